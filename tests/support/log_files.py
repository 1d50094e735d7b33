"""Writes a log file and reads its metrics back."""

from pathlib import Path

import hpckit


def read(text, name="job.out"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return hpckit.load(name).metrics


def losses(metrics, split="train"):
    return list(metrics.loc[metrics["split"] == split, "loss"].dropna())
