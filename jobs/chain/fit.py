"""Trains a small network on the prepared digits, in one process."""

import argparse
from pathlib import Path

import torch
from model import load_split, make_model, score
from torch import nn
from torch.utils.data import DataLoader

import hpckit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    loader = DataLoader(load_split(options.data, "train"), batch_size=32, shuffle=True, drop_last=True)
    validation = load_split(options.data, "val")
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), options.lr, momentum=0.9)
    for epoch in range(1, options.epochs + 1):
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        hpckit.log(epoch * len(loader), split="val", epoch=epoch, **score(model, validation))
    # The test set goes with the weights, so that evaluation needs only this file.
    test = load_split(options.data, "test").tensors
    torch.save({"model": model.state_dict(), "test": list(test)}, options.out / "model.pt")


if __name__ == "__main__":
    main()
