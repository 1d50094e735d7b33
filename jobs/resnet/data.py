"""The data sets, and an order of samples that depends on the seed and the global batch alone.

Neither the number of ranks, nor that of loader workers, nor a restart changes what a step sees, augmentation included.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterator, NamedTuple, Sequence

import torch


class Data(NamedTuple):
    train: Any
    val: Any
    classes: int


def load_data(name: str, directory: Path, download: bool) -> Data:
    if name == "cifar10":
        return cifar10(directory, download)
    return imagenet(directory) if name == "imagenet" else digits()


def digits() -> Data:
    """Load scikit-learn's 1,797 images of 8 x 8 pixels, which need no download. Every fifth is held out."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    images = torch.tensor(pixels / 16, dtype=torch.float32).view(-1, 1, 8, 8).repeat(1, 3, 1, 1)
    samples = list(zip(images, labels.tolist()))
    return Data([sample for index, sample in enumerate(samples) if index % 5], samples[::5], 10)


def cifar10(directory: Path, download: bool) -> Data:
    from torchvision import datasets, transforms

    plain = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.491, 0.482, 0.447), (0.25,) * 3)])
    augmented = transforms.Compose([transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip(), plain])
    try:
        train = datasets.CIFAR10(str(directory), train=True, transform=augmented, download=download)
    except (OSError, RuntimeError) as error:
        raise SystemExit(
            f"CIFAR-10 is not in {directory}, and could not be downloaded: {error}\nOn a machine with internet, run: "
            f"python -c 'import sys, torchvision; torchvision.datasets.CIFAR10(sys.argv[1], download=True)' {directory}"
        ) from None
    return Data(train, datasets.CIFAR10(str(directory), train=False, transform=plain), 10)


def imagenet(directory: Path) -> Data:
    """Load ImageNet, or any other images in train/CLASS/ and val/CLASS/."""
    from torchvision import datasets, transforms

    if not ((directory / "train").is_dir() and (directory / "val").is_dir()):
        raise SystemExit(f"{directory} needs train/CLASS/ and val/CLASS/ for each class. Set params.data_dir.")
    plain = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    augmented = transforms.Compose([transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), *plain])
    centred = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), *plain])
    train, val = datasets.ImageFolder(directory / "train", augmented), datasets.ImageFolder(directory / "val", centred)
    if train.classes != val.classes:  # each is numbered by its own directories, so the labels would not match
        odd = min(set(train.classes) ^ set(val.classes))
        raise SystemExit(f"class {odd!r} is in only one of {directory}/train and {directory}/val. Give both the same.")
    return Data(train, val, len(train.classes))


class Seeded:
    """A data set indexed by `(index, seed)`, where the seed determines the sample's random augmentation."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __getitem__(self, key: Sequence[int]) -> Any:
        index, seed = key
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self.dataset[index]


class Order(NamedTuple):
    """The order of samples: each step takes the next global batch of a shuffled epoch. The remainder is dropped."""

    samples: int
    batch_size: int
    micro_batches: int
    seed: int

    @property
    def global_batch(self) -> int:
        return self.batch_size * self.micro_batches

    @property
    def steps_per_epoch(self) -> int:
        return self.samples // self.global_batch

    def batches(self, steps: range, share: range) -> Iterator[list[list[int]]]:
        """Yield the `Seeded` keys of each micro-batch in `share`, step by step."""
        for step in steps:
            epoch, position = divmod(step, self.steps_per_epoch)
            if position == 0 or step == steps.start:
                generator = torch.Generator().manual_seed(self.seed * 1_000_003 + epoch)
                indices = torch.randperm(self.samples, generator=generator)
                keys = torch.stack([indices, torch.randint(2**32, indices.shape, generator=generator)], dim=1)
            of_step = keys[position * self.global_batch :][: self.global_batch].split(self.batch_size)
            yield from (of_step[number].tolist() for number in share)
