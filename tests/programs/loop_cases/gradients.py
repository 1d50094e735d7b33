"""Ways to clear, accumulate, scale and clip gradients."""

import contextlib

import tiny
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.nn.utils import clip_grad_norm_

from . import LATE, batches, groups, rank, train, wrap


def _clearing(clear, steps=60, lr=0.002, **options):
    model = wrap(tiny.network())
    optimizer = torch.optim.SGD(model.parameters(), lr, **options)
    for step, (inputs, target) in enumerate(batches(steps), 1):
        clear(model, step)
        mse_loss(model(inputs), target).backward()
        optimizer.step()


def never_cleared():
    _clearing(lambda model, step: None)


def never_cleared_until_nan():
    _clearing(lambda model, step: None, steps=400, lr=0.1, momentum=0.9)


def not_cleared_late():
    _clearing(lambda model, step: step < LATE and model.zero_grad(), LATE + 50)


def cleared_every_fourth_step():
    _clearing(lambda model, step: step % 4 or model.zero_grad())


def never_cleared_in_a_closure():
    model = tiny.network()
    optimizer = tiny.sgd(model, 0.002)
    for inputs, target in batches():
        optimizer.step(lambda inputs=inputs, target=target: mse_loss(model(inputs), target).backward())


def cleared_by(how):
    def clear(model, step):
        if how == "module":
            model.zero_grad(set_to_none=False)
        for parameter in model.parameters():
            if how == "none":
                parameter.grad = None
            elif how == "data" and parameter.grad is not None:
                parameter.grad.data.zero_()

    _clearing(clear, lr=0.03, fused=how == "none")


def _gan(clears_generator):
    critic, generator = tiny.network(), nn.Linear(4, 8)
    of_critic, of_generator, losses = tiny.sgd(critic, 0.01), tiny.sgd(generator, 0.01), []
    for real, _ in batches():
        critic.zero_grad()
        on_real = nn.functional.softplus(-critic(real)).mean()
        on_real.backward()
        fake = generator(torch.randn(8, 4))
        on_fake = nn.functional.softplus(critic(fake.detach())).mean()
        on_fake.backward()
        of_critic.step()
        clears_generator and generator.zero_grad()
        nn.functional.softplus(-critic(fake)).mean().backward()
        of_generator.step()
        losses.append(on_real.item() + on_fake.item())
    return losses


def gan():
    return _gan(clears_generator=True)


def generator_never_cleared():
    _gan(clears_generator=False)


def cleared_between_micro_batches(at="0"):
    model, losses = wrap(tiny.network()), []
    optimizer = tiny.sgd(model)
    for step, group in enumerate(groups(int(at) + 40, 4), 1):
        for index, (inputs, target) in enumerate(group):
            if index == 0 or step > int(at):
                optimizer.zero_grad(set_to_none=at == "0")
            loss = mse_loss(model(inputs), target)
            (loss / 4).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def adversarial():
    model, losses = tiny.network(), []
    optimizer = tiny.sgd(model)
    for inputs, target in batches():
        for _ in range(2):
            inputs = inputs.detach().requires_grad_()
            mse_loss(model(inputs), target).backward()
            inputs = inputs + 0.05 * inputs.grad.sign()
        optimizer.zero_grad()
        loss = mse_loss(model(inputs.detach()), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def sharpness_aware():
    model, losses = tiny.network(), []
    optimizer = tiny.sgd(model)
    for inputs, target in batches():
        for sign in (1, -1):
            optimizer.zero_grad()
            loss = mse_loss(model(inputs), target)
            loss.backward()
            if sign == 1:
                losses.append(loss.item())
                shifts = [0.01 * each.grad for each in model.parameters()]
            for parameter, shift in zip(model.parameters(), shifts, strict=True):
                parameter.data += sign * shift
        optimizer.step()
    return losses


def bad_batches_skipped():
    model, losses = tiny.network(), []
    optimizer = tiny.sgd(model)
    for index, (inputs, target) in enumerate(batches(200)):
        is_bad = index in (3, 4, 6, 101, 190)
        loss = mse_loss(model(inputs), target + 100 * is_bad)
        loss.backward()
        if not is_bad:
            optimizer.step()
            losses.append(loss.item())
        optimizer.zero_grad()
    return losses


def with_scaler(clip="unscaled", overflows="never", fused="", init_scale="16", steps="60", scaler=None):
    model = wrap(tiny.network())
    optimizer = torch.optim.SGD(model.parameters(), 0.03, fused=bool(fused))
    scaler = scaler or torch.amp.GradScaler("cpu", init_scale=2.0 ** int(init_scale), enabled=clip != "disabled")
    is_overflow = {
        "never": lambda step: False,
        "always": lambda step: True,
        "late": lambda step: step >= LATE,
        "rare": lambda step: step % 10 == 0,
        "twice": lambda step: step in (20, 45),
    }[overflows]
    losses = []
    for step, (inputs, target) in enumerate(batches(int(steps)), 1):
        loss = mse_loss(model(inputs), target)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        if is_overflow(step):
            next(model.parameters()).grad[0, 0] = torch.inf
        if clip == "unscaled":
            scaler.unscale_(optimizer)
        clip_grad_norm_(model.parameters(), {"multiplied": scaler.get_scale(), "infinite": torch.inf}.get(clip, 1.0))
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    return losses


def with_sharded_scaler(clip="unscaled"):
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    return with_scaler(clip, "twice", scaler=ShardedGradScaler("cpu", growth_interval=10))


def fsdp_clip(how):
    from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy

    strategy = ShardingStrategy.NO_SHARD if how == "unsharded" else None
    model = FullyShardedDataParallel(tiny.network(), sharding_strategy=strategy, device_id=torch.device("cpu"))
    own = model.clip_grad_norm_ if how == "own" else lambda limit: clip_grad_norm_(model.parameters(), limit)
    train(model, steps=40, after_backward=lambda step: own(1.0))


def clipped_on_one_rank(at="1"):
    model = wrap(tiny.network())
    clip = lambda step: rank() or step < int(at) or clip_grad_norm_(model.parameters(), 0.05)  # noqa: E731
    train(model, steps=int(at) + 50, after_backward=clip)


def wrapper_bypassed():
    model = wrap(tiny.network())
    train(model.module)


def always_no_sync(at="0"):
    model = wrap(tiny.network())
    with contextlib.ExitStack() as stack:
        start = lambda step: step == int(at) + 1 and stack.enter_context(model.no_sync())  # noqa: E731
        train(model, steps=int(at) + 50, before=start)


def gradient_norms(how):
    """Returns the norms in place of the losses."""
    model, norms = tiny.network(), []

    def measure(step):
        if how == "clip":
            norms.append(clip_grad_norm_(model.parameters(), 1.0).item())
        else:
            nn.utils.get_total_norm(list(model.parameters()))
            norms.append(nn.utils.get_total_norm([each.grad for each in model.parameters()]).item())

    train(model, after_backward=measure)
    return norms
