"""The model and the data that training and evaluation share."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset


def make_model() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def load_split(directory: Path, split: str) -> TensorDataset:
    parts = (np.load(directory / f"{split}-{part}.npy") for part in ("images", "labels"))
    return TensorDataset(*map(torch.from_numpy, parts))


def score(model: nn.Module, data: TensorDataset) -> dict[str, float]:
    images, labels = data.tensors
    with torch.no_grad():
        logits = model(images)
    accuracy = (logits.argmax(dim=1) == labels).double().mean()
    return {"loss": float(nn.functional.cross_entropy(logits, labels)), "accuracy": float(accuracy)}
