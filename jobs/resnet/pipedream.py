"""Trains a ResNet in the stages of a PipeDream stage map, each of which may have any number of replicas.

Every step ends with a flush, so the updates are those of one process, and no old weights need to be kept.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import torch
import torch.distributed as dist
from recipe import make_parser
from stages import Stage
from torch import nn
from training import Batch, World, prepare, train


class ReplicatedStage(Stage):
    def __init__(self, options: argparse.Namespace, world: World, model: nn.Sequential, image: torch.Tensor) -> None:
        parts, ranks = read_stage_map(options.stage_map, model, world.size)
        super().__init__(options, world, parts, ranks, image)
        if self.micro_batches < max(map(len, ranks)):
            raise SystemExit(f"{self.micro_batches} micro-batches leave a replica without work. Raise grad_accum.")
        groups = [dist.new_group(members) for members in ranks]  # every rank must take part in creating each
        self.group = groups[self.stage]
        self.last_replicas = len(ranks[-1])

    def compute_gradients(self, batches: list[Batch]) -> None:
        """Run all forward passes, then all backward passes. One order on every rank avoids a deadlock."""
        numbers = self.share(self.micro_batches)
        passes = [self.forward(number, images) for number, (images, _) in zip(numbers, batches)]
        for number, (inputs, outputs), (_, labels) in zip(numbers, passes, batches):
            if not self.after:
                # Scaled so that the mean over the last stage's replicas is the loss of the global batch.
                (nn.functional.cross_entropy(outputs, labels) * self.last_replicas / self.micro_batches).backward()
            else:
                outputs.backward(self.receive(self.after, number, self.output, len(labels)))
            if self.before:
                self.send(self.before, number, inputs.grad)
        if self.optimizer:
            self.combine_gradients()

    def combine_gradients(self) -> None:
        """All-reduce the stage's gradients. DDP would reduce in the first backward pass, and miss the rest."""
        gradients = [parameter.grad for parameter in self.model.parameters()]
        flat = torch.cat([gradient.flatten() for gradient in gradients]) / self.last_replicas
        dist.all_reduce(flat, group=self.group)
        for gradient, combined in zip(gradients, flat.split([gradient.numel() for gradient in gradients])):
            gradient.copy_(combined.view_as(gradient))


def read_stage_map(path: Path, model: nn.Sequential, world_size: int) -> tuple[list[nn.Module], list[list[int]]]:
    """Read a stage map. Returns each stage's part of the model, and each stage's ranks."""
    stage_map = json.loads(path.read_bytes())
    stage_of, ranks_of = stage_map["module_to_stage_map"], stage_map["stage_to_rank_map"]
    stages = range(len(ranks_of))
    if len(stage_of) != len(model) or stage_of != sorted(stage_of) or set(stage_of) != set(stages):
        raise SystemExit(
            f"{path}: module_to_stage_map must give each of this model's {len(model)} modules a stage, "
            f"rising from 0 to {stages[-1]}. It is {stage_of}."
        )
    ranks = [ranks_of[str(stage)] for stage in stages]
    if sorted(rank for members in ranks for rank in members) != list(range(world_size)):
        raise SystemExit(f"{path}: stage_to_rank_map must name each of the {world_size} ranks once. It is {ranks_of}.")
    return [model[stage_of.index(stage) :][: stage_of.count(stage)] for stage in stages], ranks


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--stage-map", type=Path, required=True, help="a PipeDream configuration file")
    options, world = parser.parse_args(), World()
    data, model = prepare(options, world)
    train(options, data, ReplicatedStage(options, world, model, data.val[0][0]))


if __name__ == "__main__":
    main()
