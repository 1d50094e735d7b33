"""Trains a small ResNet on scikit-learn's handwritten digits, on any number of ranks.

It saves after each epoch and when it is told to stop, and a resumed run ends with the same weights.
"""

from __future__ import annotations

import argparse
import itertools
import os
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from torchvision.models.resnet import BasicBlock, ResNet

import hpckit


def load_data() -> tuple[TensorDataset, TensorDataset]:
    """Return the training and validation sets. Every fifth of the 1,797 images is held out."""
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 16
    labels = torch.tensor(digits.target)
    held_out = torch.arange(len(labels)) % 5 == 0
    return TensorDataset(images[~held_out], labels[~held_out]), TensorDataset(images[held_out], labels[held_out])


def make_model() -> nn.Module:
    """Build torchvision's ResNet-10, cut after its second stage and with a stem for 8 x 8 grey pixels.

    GroupNorm, unlike BatchNorm, gives the same model however the global batch is split over ranks.
    """
    model = ResNet(BasicBlock, [1, 1, 1, 1], norm_layer=lambda channels: nn.GroupNorm(8, channels))
    model.conv1 = nn.Conv2d(1, 64, kernel_size=3, padding=1, bias=False)
    model.layer3 = model.layer4 = nn.Identity()
    model.fc = nn.Linear(128, 10)
    return model


def accuracy(model: nn.Module, data: TensorDataset, device: torch.device) -> float:
    """Compute the accuracy over all ranks, without the padding that a DistributedSampler would add."""
    images, labels = (tensor[dist.get_rank() :: dist.get_world_size()].to(device) for tensor in data.tensors)
    with torch.no_grad():
        correct = (model(images).argmax(dim=1) == labels).sum()
    dist.all_reduce(correct)
    return float(correct) / len(data)


def save(checkpoint: Path, parts: dict[str, Any], step: int) -> None:
    """Write the checkpoint through a rename, as the job may be killed at any moment."""
    if dist.get_rank() == 0:
        unfinished = checkpoint.with_suffix(".part")
        torch.save({"step": step, **{name: part.state_dict() for name, part in parts.items()}}, unfinished)
        unfinished.replace(checkpoint)


def restore(checkpoint: Path, parts: dict[str, Any]) -> int:
    """Load the checkpoint if there is one. Returns the number of steps already taken."""
    if not checkpoint.exists():
        return 0
    state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    for name, part in parts.items():
        part.load_state_dict(state[name])
    return int(state["step"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=64, help="for each rank")
    parser.add_argument("--lr", type=float, default=0.05)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    device = hpckit.init()
    torch.manual_seed(options.seed)
    train_data, val_data = load_data()
    sampler = DistributedSampler(train_data, seed=options.seed, drop_last=True)
    loader = DataLoader(train_data, options.batch_size, sampler=sampler, drop_last=True)
    # After its first step DDP would regroup the gradients, and a resumed run would add them up in another order.
    model = DistributedDataParallel(make_model().to(device), find_unused_parameters=True)
    optimizer = torch.optim.SGD(model.parameters(), options.lr, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, options.lr, total_steps=options.epochs * len(loader))

    checkpoint = Path(os.environ.get("HPCKIT_RUN_DIR", "."), "checkpoint.pt")
    parts = {"model": model.module, "optimizer": optimizer, "schedule": schedule}
    step = restore(checkpoint, parts)

    for epoch in range(step // len(loader) + 1, options.epochs + 1):
        sampler.set_epoch(epoch)
        model.train()
        for images, labels in itertools.islice(loader, step % len(loader), None):
            if hpckit.should_stop():
                save(checkpoint, parts, step)
                return
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            step += 1
        model.eval()
        val_accuracy = accuracy(model.module, val_data, device)
        hpckit.log(step, split="val", epoch=epoch, accuracy=val_accuracy)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: validation accuracy {val_accuracy:.3f}")
        save(checkpoint, parts, step)


if __name__ == "__main__":
    main()
    dist.barrier()  # until rank 0 has saved
    time.sleep(0.3)  # gloo can abort a process that exits while it still releases a collective
    dist.destroy_process_group()
