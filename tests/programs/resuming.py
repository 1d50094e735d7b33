"""A job that stops once and resumes. Without arguments it does so exactly; each word changes one thing."""

import itertools
import os
import signal
import sys
from pathlib import Path

import tiny
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, DistributedSampler, Subset

import hpckit

BATCHES, STEPS = 20, 80
SCHEDULES = {
    "warm-up": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 10, 1 - step / 200)),
    "cosine": lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 2 * STEPS),
    "constant": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: 1),
    "cycles": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step % 10 / 20),
}


def stop():
    """End this attempt as the warning before a time limit does."""
    hpckit.should_stop()
    os.kill(os.getpid(), signal.SIGUSR1)
    while not hpckit.should_stop():
        pass
    sys.exit(1)


def checkpoint(name="checkpoint.pt"):
    return Path(os.environ["HPCKIT_RUN_DIR"], name)


def batches(words, step):
    if "random-batches" in words or "own-slices" in words:
        return without_loader(words, step)
    dataset = Subset(tiny.data(), [0] * 320) if "synthetic" in words else tiny.data(320)
    sampler = DistributedSampler(dataset, shuffle="unshuffled" not in words)
    loader = DataLoader(dataset, tiny.BATCH, sampler=sampler)
    if "seeded-shuffle" in words:
        own = Subset(dataset, range(dist.get_rank(), 320, 2))
        loader = DataLoader(own, tiny.BATCH, shuffle=True, generator=torch.Generator().manual_seed(0))
    length = 15 if "capped" in words else BATCHES
    first, skip = (0, 0) if "data-from-start" in words else divmod(step, length)
    first += bool(step) * (("next-epoch" in words) - ("same-epoch" in words))
    skip = 0 if "no-skip" in words else skip // 2 if "short-skip" in words else skip
    return (
        batch
        for epoch in itertools.count(first)
        for _ in [sampler.set_epoch(epoch)]
        for batch in itertools.islice(loader, skip if epoch == first else 0, length)
    )


def without_loader(words, step):
    inputs, targets = tiny.data(320).tensors
    for number in itertools.count(0 if "data-from-start" in words else step):
        generator = torch.Generator().manual_seed(2 * number + dist.get_rank())
        start = (2 * (number % BATCHES) + dist.get_rank()) * tiny.BATCH
        rows = torch.randint(320, [tiny.BATCH], generator=generator)
        rows = slice(start, start + tiny.BATCH) if "own-slices" in words else rows
        yield inputs[rows], targets[rows]


def restore(words, model, optimizer, scheduler):
    if not checkpoint().exists() or "never-loads" in words:
        return 0
    state = torch.load(checkpoint())
    if "empty-step" in words:  # as torch.distributed.checkpoint takes one, to create the state that it loads into
        from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

        get_optimizer_state_dict(model, optimizer)
    (model if "wrong-keys" in words else model.module).load_state_dict(state["model"], strict=False)
    if "no-optimizer" not in words and not ("first-rank-only" in words and dist.get_rank()):
        optimizer.load_state_dict(state["optimizer"])
    else:
        optimizer.param_groups[0]["lr"] = state["optimizer"]["param_groups"][0]["lr"]
    if "no-scheduler" not in words:
        scheduler.load_state_dict(state["scheduler"])
    if "first-rate" in words:
        optimizer.param_groups[0]["lr"] = scheduler.base_lrs[0] * scheduler.lr_lambdas[0](0)
    return state["step"]


def train(words):
    model = DDP(tiny.network())
    optimizer = tiny.sgd(model) if "plain-sgd" in words else torch.optim.Adam(model.parameters(), 0.02)
    scheduler = SCHEDULES[next((word for word in words if word in SCHEDULES), "warm-up")](optimizer)
    is_resumed, step = checkpoint().exists(), restore(words, model, optimizer, scheduler)
    if is_resumed and "new-stage" in words:
        optimizer = tiny.sgd(model, 0.01)
        scheduler = SCHEDULES["warm-up"](optimizer)
    stops_at = 40 if "at-epoch-end" in words else 30
    for batch in itertools.islice(batches(words, step), STEPS - step):
        tiny.loop(model, optimizer, [batch])
        scheduler.step()
        step += 1
        if step == stops_at and not is_resumed and dist.get_rank() == 0:
            parts = {"model": model.module, "optimizer": optimizer, "scheduler": scheduler}
            torch.save({"step": step, **{name: part.state_dict() for name, part in parts.items()}}, checkpoint())
        if step == stops_at + 15 * ("goes-on" in words) and not is_resumed:
            stop()


def main(*words):
    dist.init_process_group("gloo")
    train(words)
    tiny.finish()


if __name__ == "__main__":
    main(*sys.argv[1:])
