"""Scores a trained model on the test set that was saved with it."""

import argparse

import torch
from model import make_model, score
from torch.utils.data import TensorDataset

import hpckit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    saved = torch.load(parser.parse_args().model, weights_only=True)

    model = make_model().eval()
    model.load_state_dict(saved["model"])
    hpckit.log(split="test", **score(model, TensorDataset(*saved["test"])))


if __name__ == "__main__":
    main()
