"""Splits scikit-learn's handwritten digits into a training, a validation and a test set."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--split-seed", type=int, default=0)
    options = parser.parse_args()

    digits = load_digits()
    order = np.random.default_rng(options.split_seed).permutation(len(digits.target))
    options.out.mkdir(parents=True, exist_ok=True)
    for split, chosen in zip(("test", "val", "train"), np.split(order, [300, 600])):
        np.save(options.out / f"{split}-images.npy", (digits.data[chosen] / 16).astype(np.float32))
        np.save(options.out / f"{split}-labels.npy", digits.target[chosen].astype(np.int64))
        print(f"{len(chosen)} images for {split}")


if __name__ == "__main__":
    main()
