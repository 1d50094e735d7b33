"""Learning rates and their schedulers."""

import tiny
import torch
import torch.distributed as dist
from torch.optim import lr_scheduler

from . import LATE, rank, train, wrap

_SCHEDULES = {
    "linear": lambda optimizer, length: lr_scheduler.LinearLR(optimizer, 1, 0, length),
    "cosine": lambda optimizer, length: lr_scheduler.CosineAnnealingLR(optimizer, length),
    "collapsing": lambda optimizer, length: lr_scheduler.StepLR(optimizer, 1, 0.1),
    "floor": lambda optimizer, length: lr_scheduler.LinearLR(optimizer, 1, 1e-4, length // 2),
    "restarts": lambda optimizer, length: lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 15),
    "cycles": lambda optimizer, length: lr_scheduler.CyclicLR(optimizer, 0, 0.03, 10, cycle_momentum=False),
    "from_zero": lambda optimizer, length: lr_scheduler.LambdaLR(optimizer, lambda step: min(step / 20, 1)),
    "warm_cosine": lambda optimizer, length: lr_scheduler.SequentialLR(
        optimizer, [lr_scheduler.LinearLR(optimizer), lr_scheduler.CosineAnnealingLR(optimizer, length)], [5]
    ),
    "sequence": lambda optimizer, length: lr_scheduler.SequentialLR(
        optimizer, [lr_scheduler.ConstantLR(optimizer, 1, 100), lr_scheduler.CosineAnnealingLR(optimizer, 5)], [100]
    ),
}


def scheduled(name, length="60", each_step="1"):
    model = wrap(tiny.network())
    optimizer = tiny.sgd(model)
    scheduler = _SCHEDULES[name](optimizer, int(length))
    train(model, optimizer, after=lambda step: [scheduler.step() for _ in range(int(each_step))])


def by_epoch(epochs, stepped="", stop_at=None):
    model = tiny.network()
    optimizer, loader = tiny.sgd(model), torch.utils.data.DataLoader(tiny.data(400), tiny.BATCH, shuffle=True)
    scheduler = lr_scheduler.StepLR(optimizer, 30)
    for _ in range(int(epochs)):
        tiny.loop(model, optimizer, (batch for _, batch in zip(range(int(stop_at or 999)), loader, strict=False)))
        if stepped and not stop_at:
            scheduler.step()


def first_group_frozen():
    model = tiny.network()
    train(
        model, torch.optim.SGD([{"params": model[0].parameters(), "lr": 0}, {"params": model[1:].parameters()}], 0.03)
    )


def zero():
    model = tiny.network()
    train(model, tiny.sgd(model, 0))


def plateau(metric):
    model = wrap(tiny.network())
    optimizer = tiny.sgd(model)
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)

    def validate(step):
        value = torch.tensor(1 / step + (step == LATE and rank() == 1))
        if metric == "reduced":
            dist.all_reduce(value)
        scheduler.step(value)

    train(model, optimizer, LATE + 50, after=lambda step: step % 50 or validate(step))


def second_group_differs():
    model = wrap(net := tiny.network())
    parts = [{"params": net[0].parameters()}, {"params": net[1:].parameters(), "lr": 0.03 / (1 + rank())}]
    train(model, torch.optim.SGD(parts, 0.03))


def population():
    """Each rank trains a model of its own at its own rate."""
    model = tiny.network(seed=rank())
    train(model, tiny.sgd(model, 0.03 / (1 + rank())))


def stages():
    """Two pipeline stages, with different rates."""
    from torch.distributed import pipelining

    part = [tiny.network()[:2], tiny.network()[2:]][rank()]
    stage = pipelining.PipelineStage(part, rank(), 2, torch.device("cpu"))
    schedule = pipelining.ScheduleGPipe(stage, 2, torch.nn.functional.mse_loss)
    optimizer = tiny.sgd(part, 0.03 / (1 + rank()))
    for inputs, target in torch.utils.data.DataLoader(tiny.data(480), tiny.BATCH):
        optimizer.zero_grad()
        schedule.step(target=target) if rank() else schedule.step(inputs)
        optimizer.step()
