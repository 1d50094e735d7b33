"""The options that define an experiment, and the optimizer and learning rates that follow from them."""

from __future__ import annotations

import argparse
from pathlib import Path

import torch
from torch import nn


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """Build the shared argument parser. The defaults are those of He et al. for CIFAR-10."""
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    add = parser.add_argument
    add("--data", choices=["cifar10", "imagenet", "digits"], default="cifar10")
    add("--data-dir", type=lambda text: Path(text).expanduser(), default="data")
    add("--workers", type=int, default=0, help="processes that load data, for each rank")
    add("--model", default="cifar-resnet32", help="cifar-resnetN with N = 6n + 2, or torchvision's resnetN")
    add("--norm", choices=["batch", "group"], default="batch")
    add("--batch-size", type=positive, default=128, help="samples in one forward pass, and so BatchNorm's batch")
    add("--grad-accum", type=positive, default=1, help="forward passes of each replica in one step")
    add("--epochs", type=positive, default=164)
    add("--lr", type=float, default=0.1)
    add("--base-batch", type=positive, help="the global batch that --lr is for; another one scales it in proportion")
    add("--warmup-epochs", type=float, default=0, help="epochs from --lr to the scaled learning rate")
    add("--decay-at", type=epoch_list, default="82,123", help="epochs after which the learning rate falls to a tenth")
    add("--nesterov", action="store_true")
    add("--weight-decay", type=float, default=1e-4)
    add("--no-norm-decay", action="store_true", help="no weight decay on the normalisation layers")
    add("--seed", type=int, default=0)
    return parser


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def epoch_list(text: str) -> list[float]:
    return [float(word) for word in text.replace(",", " ").split()]


def learning_rate(options: argparse.Namespace, global_batch: int, epoch: float) -> float:
    """Return the learning rate after `epoch` epochs. The scaling and its gradual warm-up are from Goyal et al."""
    base: float = options.lr
    rate: float = base * global_batch / (options.base_batch or global_batch)
    if epoch < options.warmup_epochs and rate > base:
        rate = base + (rate - base) * epoch / options.warmup_epochs
    return rate * 0.1 ** sum(1 for decay in options.decay_at if epoch >= decay)


def make_optimizer(options: argparse.Namespace, model: nn.Module) -> torch.optim.Optimizer | None:
    """Build SGD. Returns None for a pipeline stage without parameters, which torch's optimizers refuse."""
    by_decay: dict[float, list[nn.Parameter]] = {}
    for layer in model.modules():
        exempt = options.no_norm_decay and isinstance(layer, (nn.BatchNorm2d, nn.GroupNorm))
        for parameter in layer.parameters(recurse=False):
            by_decay.setdefault(0 if exempt else options.weight_decay, []).append(parameter)
    groups = [{"params": parameters, "weight_decay": decay} for decay, parameters in by_decay.items()]
    return torch.optim.SGD(groups, options.lr, momentum=0.9, nesterov=options.nesterov) if groups else None
