"""Ways to scale, divide and accumulate a loss. Each returns the loss that it would print."""

import contextlib

import tiny
import torch
import torch.distributed as dist
from torch.nn.functional import mse_loss

from . import groups, wrap

_STEPS = 100


def _divide(gradients, by, how):
    if how == "foreach":
        torch._foreach_div_(gradients, by)
    for gradient in gradients:
        if how == "data":
            gradient.data.mul_(1 / by)
        elif how != "foreach":
            gradient /= by


def _clip(model, how):
    if how == "torch":
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.7)
    elif how == "value":
        torch.nn.utils.clip_grad_value_(model.parameters(), 0.1)
    elif how == "by_hand":
        norm = torch.stack([each.grad.norm() for each in model.parameters()]).norm()
        _divide([each.grad for each in model.parameters()], max(norm.item() / 0.7, 1), "data")


def scaled(*words):
    """Take `key=value` words: the scale, the micro-batches, who divides by their number, and how it clips."""
    how = dict(word.split("=") for word in words)
    count, by_hand, losses = int(how.get("passes", 1)), how.get("average") == "by_hand", []
    model = tiny.network() if by_hand else wrap(tiny.network())
    optimizer = tiny.sgd(model, 0.01)
    scales = {
        "dynamic": lambda step: 2.0 ** (12 - step // 7 % 11),
        "tensor": lambda step: torch.tensor(4096.0),
        "late": lambda step: 1024 if step > 70 else 1,
    }
    for step, group in enumerate(groups(_STEPS, count), 1):
        scale = scales.get(how.get("scale"), lambda step: float(how.get("scale", 1)))(step)
        group, parts = group[: 2 if "short" in how and step % 10 == 0 else None], []
        optimizer.zero_grad()
        for index, (inputs, target) in enumerate(group, 1):
            with model.no_sync() if "no_sync" in how and index < len(group) else contextlib.nullcontext():
                parts.append(loss := mse_loss(model(inputs), target))
                loss = loss / count if how.get("divides") == "loss" else loss
                (loss if scale == 1 else loss * scale).backward()
        gradients = [each.grad for each in model.parameters()]
        for gradient in gradients if by_hand else ():
            dist.all_reduce(gradient)
            gradient /= dist.get_world_size()
        _clip(model, how.get("clip_first"))
        if "never_unscaled" not in how:
            _divide(gradients, scale * (len(group) if how.get("divides") == "gradients" else 1), how.get("with"))
        _clip(model, how.get("clip"))
        optimizer.step()
        losses.append(torch.stack(parts).mean().item())
    return losses


def unequal(how):
    """The micro-batches have 8, 3 and 5 samples in turn, and one less in every other step."""
    model, losses = tiny.network(), []
    optimizer = tiny.sgd(model)
    for step, group in enumerate(groups(_STEPS, 3, (8, 3, 5))):
        group = [(inputs[step % 2 :], target[step % 2 :]) for inputs, target in group]
        samples, total = sum(len(inputs) for inputs, _ in group), 0
        optimizer.zero_grad()
        for inputs, target in group:
            outputs = model(inputs)
            mean, summed = mse_loss(outputs, target), mse_loss(outputs, target, reduction="sum")
            by_how = {"share": mean * (len(inputs) / samples), "size": mean * len(inputs), "sum": summed}
            by_how.get(how, summed / samples).backward()
            total += summed.item()
        if how in ("size", "sum"):
            _divide([each.grad for each in model.parameters()], samples, "foreach")
        optimizer.step()
        losses.append(total / samples)
    return losses


def own_means(divided=""):
    """Each micro-batch's loss is a sum over its own count, which differs between them."""
    model, losses = tiny.network(), []
    optimizer = tiny.sgd(model, 0.01)
    for group in groups(_STEPS, 3, (8, 3, 5)):
        parts = [(model(inputs) - target).square().sum() / torch.tensor(len(inputs)) for inputs, target in group]
        optimizer.zero_grad()
        for part in parts:
            (part / 3 if divided else part).backward()
        optimizer.step()
        losses.append(torch.stack(parts).mean().item())
    return losses


def averaged_in_hooks():
    """The hooks sum the gradients over the ranks, and the loop divides them."""
    model, losses = tiny.network(), []
    optimizer = tiny.sgd(model)
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(lambda parameter: dist.all_reduce(parameter.grad))
    for ((inputs, target),) in groups(_STEPS, 1):
        optimizer.zero_grad()
        (loss := mse_loss(model(inputs), target)).backward()
        _divide([each.grad for each in model.parameters()], 2, "data")
        optimizer.step()
        losses.append(loss.item())
    return losses


def overflows():
    """A dynamic scale by hand, which skips the update on an overflow."""
    model, losses, scale = tiny.network(), [], 2.0**130
    optimizer = tiny.sgd(model)
    for ((inputs, target),) in groups(_STEPS, 1):
        optimizer.zero_grad()
        ((loss := mse_loss(model(inputs), target)) * min(scale, 2.0**127)).backward()
        gradients = [each.grad for each in model.parameters()]
        if scale > 2.0**100 or not all(each.isfinite().all() for each in gradients):
            scale /= 2**16
            continue
        _divide(gradients, scale, "foreach")
        optimizer.step()
        losses.append(loss.item())
    return losses
