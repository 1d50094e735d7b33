"""Writes scikit-learn's digits as DIRECTORY/train/CLASS/N.png, and every fifth into DIRECTORY/val instead."""

import sys
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits

digits = load_digits()
for index, (pixels, label) in enumerate(zip(digits.images, digits.target)):
    directory = Path(sys.argv[1], "train" if index % 5 else "val", str(label))
    directory.mkdir(parents=True, exist_ok=True)
    Image.fromarray((pixels * 15).astype("uint8")).save(directory / f"{index}.png")
