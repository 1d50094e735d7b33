"""Writes the event files in this directory. Needs `pip install tensorboard tensorboardX`.

The committed files are from TensorBoard 2.22.0 and tensorboardX 2.6.5.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from tensorboard.summary import Writer
from tensorboardX import SummaryWriter

with tempfile.TemporaryDirectory() as simple, tempfile.TemporaryDirectory() as tensor:
    writers = {"simple_value": SummaryWriter(simple), "tensor": Writer(tensor)}
    writers["simple_value"].add_text("note", "loss 9.0")
    writers["simple_value"].add_histogram("weights", np.arange(5), 0)
    for (name, writer), directory in zip(writers.items(), (simple, tensor), strict=True):
        for step, loss in ((0, 1.0), (1, 0.5), (300, 0.25)):
            writer.add_scalar("Loss/train", loss, step)
        writer.add_scalar("Loss/test", 0.75, 300)
        writer.close()
        shutil.copy(next(Path(directory).iterdir()), Path(__file__).with_name(f"{name}.tfevents"))
