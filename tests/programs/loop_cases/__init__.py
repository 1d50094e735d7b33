"""The cases of loops.py, and what they share."""

import tiny
import torch
import torch.distributed as dist
from torch.nn.functional import mse_loss
from torch.nn.parallel import DistributedDataParallel

LATE = 300  # the step at which a late fault starts


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


def wrap(model, **options):
    return DistributedDataParallel(model, **options) if dist.is_initialized() else model


def batches(count=60, size=tiny.BATCH):
    """Yield new batches, which differ between the ranks."""
    generator, truth = torch.Generator().manual_seed(rank() + 1), torch.linspace(-1, 1, 8)[:, None]
    for _ in range(count):
        inputs = torch.randn(size, 8, generator=generator)
        yield inputs, inputs @ truth


def groups(count, length, sizes=None):
    """Yield the micro-batches of each of `count` steps."""
    stream = batches(count * length)
    for _ in range(count):
        yield [[part[:size] for part in next(stream)] for size in sizes or [None] * length]


def train(model, optimizer=None, steps=60, before=None, after_backward=None, after=None, loss_of=mse_loss):
    """Run a sound loop. `before`, `after_backward` and `after` get the step."""
    optimizer, losses = optimizer or tiny.sgd(model), []
    for step, (inputs, target) in enumerate(batches(steps), 1):
        before and before(step)
        loss = loss_of(model(inputs), target)
        optimizer.zero_grad()
        loss.backward()
        after_backward and after_backward(step)
        optimizer.step()
        after and after(step)
        losses.append(loss.item())
    return losses
