"""The training loop that all the programs here share. What differs between them is a `Worker`."""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any, ContextManager, Iterator, Tuple

import torch
import torch.distributed as dist
from data import Data, Order, Seeded, load_data
from models import make_model
from recipe import learning_rate, make_optimizer
from torch import nn
from torch.utils.data import DataLoader

import hpckit

Batch = Tuple[torch.Tensor, torch.Tensor]


class World:
    """All the ranks, through torch.distributed."""

    def __init__(self) -> None:
        self.device = hpckit.init()
        self.rank: int = dist.get_rank()
        self.size: int = dist.get_world_size()

    def total(self, count: int) -> int:
        """Sum `count` over all ranks. This is also a barrier."""
        counts = torch.tensor([count], device=self.device)
        dist.all_reduce(counts)
        return int(counts)

    def close(self) -> None:
        self.total(0)
        time.sleep(0.3)  # gloo can abort a process that exits while it still releases a collective
        dist.destroy_process_group()


class Worker:
    """One rank's part in a step. This one has the whole model, and exchanges nothing."""

    def __init__(self, options: argparse.Namespace, world: World, model: nn.Module) -> None:
        self.world = world
        self.model = model.to(world.device)
        self.module = self.model  # what a step calls: the model, or a wrapper around it
        self.optimizer = make_optimizer(options, self.model)
        self.stage, self.replica, self.replicas = 0, world.rank, world.size
        self.micro_batches: int = options.grad_accum * world.size  # in a step, on all replicas together

    def share(self, batches: int) -> range:
        """Return the numbers of this replica's batches. The replicas take them in turn."""
        return range(self.replica, batches, self.replicas)

    def compute_gradients(self, batches: list[Batch]) -> None:
        for number, (images, labels) in enumerate(batches, 1):
            with contextlib.nullcontext() if number == len(batches) else self.accumulating():
                (nn.functional.cross_entropy(self.module(images), labels) / len(batches)).backward()

    def accumulating(self) -> ContextManager[Any]:
        """Return the context for every micro-batch of a step but the last."""
        return contextlib.nullcontext()

    def predict(self, number: int, images: torch.Tensor) -> torch.Tensor | None:
        """Return the scores for a validation batch, or None if another rank gets them."""
        return self.model(images)


def prepare(options: argparse.Namespace, world: World) -> tuple[Data, nn.Sequential]:
    """Load the data and build the model. Only rank 0 downloads, while the others wait."""
    torch.backends.cudnn.deterministic = True  # or one seed would not give one result, even in one layout
    data = load_data(options.data, options.data_dir, download=True) if world.rank == 0 else None
    world.total(0)
    data = data or load_data(options.data, options.data_dir, download=False)
    return data, make_model(options.model, options.norm, data.classes, options.seed)


def train(options: argparse.Namespace, data: Data, worker: Worker) -> None:
    """Train from the latest checkpoint, and save after each epoch and when told to stop."""
    order = Order(len(data.train), options.batch_size, worker.micro_batches, options.seed)
    if not order.steps_per_epoch:
        raise SystemExit(
            f"the global batch of {order.global_batch} is more than the {order.samples} samples. Lower it."
        )
    checkpoints = Path(os.environ.get("HPCKIT_RUN_DIR", "."), "checkpoints")
    steps = range(restore(checkpoints, worker), options.epochs * order.steps_per_epoch)
    share = worker.share(order.micro_batches)
    batches = load(Seeded(data.train), order.batches(steps, share), options.workers, worker.world.device)
    for step in steps:
        if step % 10 == 0 and hpckit.should_stop():  # should_stop() waits for the GPU
            save(checkpoints, worker, step)
            sys.exit(1)
        worker.compute_gradients([next(batches) for _ in share])
        if worker.optimizer:
            for group in worker.optimizer.param_groups:
                group["lr"] = learning_rate(options, order.global_batch, step / order.steps_per_epoch)
            worker.optimizer.step()
            worker.optimizer.zero_grad()
        epoch, position = divmod(step + 1, order.steps_per_epoch)
        if position == 0:
            accuracy = validate(options, data, worker)
            hpckit.log(step + 1, split="val", epoch=epoch, accuracy=accuracy)
            if worker.world.rank == 0:
                print(f"epoch {epoch}: validation accuracy {accuracy:.4f}", flush=True)
            save(checkpoints, worker, step + 1)
    worker.world.close()


def load(dataset: Any, keys: Any, workers: int, device: torch.device) -> Iterator[Batch]:
    for images, labels in DataLoader(dataset, batch_sampler=keys, num_workers=workers, pin_memory=device.type != "cpu"):
        yield images.to(device, non_blocking=True), labels.to(device, non_blocking=True)


def validate(options: argparse.Namespace, data: Data, worker: Worker) -> float:
    """Return the validation accuracy. Every image counts once, whereas a DistributedSampler would repeat some."""
    keys = torch.arange(len(data.val)).split(options.batch_size)
    share, correct = worker.share(len(keys)), 0
    batches = load(data.val, [keys[number].tolist() for number in share], options.workers, worker.world.device)
    worker.model.eval()
    with torch.no_grad():
        for (images, labels), number in zip(batches, share):
            scores = worker.predict(number, images)
            correct += 0 if scores is None else int((scores.argmax(dim=1) == labels).sum())
    worker.model.train()
    return worker.world.total(correct) / len(data.val)


def save(checkpoints: Path, worker: Worker, step: int) -> None:
    """Write a file for each stage, then rename their directory, as the job may be killed at any moment."""
    unfinished, finished = checkpoints / "unfinished", checkpoints / f"step-{step}"
    if worker.replica == 0:
        unfinished.mkdir(parents=True, exist_ok=True)
        state = {"model": worker.model.state_dict(), "optimizer": worker.optimizer and worker.optimizer.state_dict()}
        torch.save(state, unfinished / f"stage-{worker.stage}.pt")
    worker.world.total(0)
    if worker.world.rank == 0 and not finished.exists():
        earlier = list(checkpoints.glob("step-*"))
        unfinished.rename(finished)
        for directory in earlier:
            shutil.rmtree(directory)
    worker.world.total(0)


def restore(checkpoints: Path, worker: Worker) -> int:
    """Load the latest checkpoint if there is one. Returns the number of steps already taken."""
    step = max((int(directory.name[len("step-") :]) for directory in checkpoints.glob("step-*")), default=0)
    if step:
        file = checkpoints / f"step-{step}" / f"stage-{worker.stage}.pt"
        state = torch.load(file, map_location="cpu", weights_only=True)
        worker.model.load_state_dict(state["model"])
        if worker.optimizer:
            worker.optimizer.load_state_dict(state["optimizer"])
    return step
