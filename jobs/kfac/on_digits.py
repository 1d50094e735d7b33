"""`on_digits.py SCRIPT ARGUMENTS` runs a CIFAR-10 example of kfac-pytorch, unedited, on CPUs and on the digits."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from typing import Any

import torch
import torchvision
from sklearn.datasets import load_digits


def digits(root: str, train: bool, download: bool, transform: object) -> torch.utils.data.TensorDataset:
    """Replace torchvision's CIFAR10 with 8 x 8 digits, without augmentation. Every fifth image is held out."""
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    chosen = (torch.arange(len(labels)) % 5 != 0) == train
    images = pixels[chosen].float().view(-1, 1, 8, 8).repeat(1, 3, 1, 1)
    return torch.utils.data.TensorDataset((images - 5) / 6, labels[chosen])


def drop_options(kind: Any, *names: str) -> None:
    """Make a class's constructor ignore these keyword arguments."""
    original = kind.__init__

    def without_them(*args: Any, **options: Any) -> None:
        original(*args, **{name: value for name, value in options.items() if name not in names})

    kind.__init__ = without_them


def main() -> None:
    torchvision.datasets.CIFAR10 = digits
    drop_options(torch.nn.parallel.DistributedDataParallel, "device_ids")  # refused for a model on the CPU
    drop_options(torch.utils.data.DataLoader, "prefetch_factor", "persistent_workers")  # refused without workers
    torch.symeig = lambda matrix, eigenvectors: torch.linalg.eigh(matrix, UPLO="U")  # gone since torch 2.0
    torch.set_num_threads = lambda count: None  # the examples take four, whatever the rank was given
    torch.manual_seed(0)  # branch main seeds only CUDA, so K-FAC and SGD would start from different weights
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
