"""Trains a ResNet on torch.distributed.pipelining, with a stage on each rank and --grad-accum micro-batches a step.

One rank trains the uncut model on the same micro-batches, without a pipeline, and is the run to compare with.
"""

from __future__ import annotations

import argparse

import torch
from recipe import make_parser
from stages import Stage
from torch import nn
from torch.distributed import pipelining
from training import Batch, Worker, World, prepare, train


class ScheduledStage(Stage):
    def __init__(self, options: argparse.Namespace, world: World, model: nn.Sequential, image: torch.Tensor) -> None:
        super().__init__(options, world, cut(model, world.size), [[rank] for rank in range(world.size)], image)
        # Without these examples torch would find the shapes by a trial pass, which BatchNorm would count.
        inputs = self.empty(self.input, options.batch_size).requires_grad_(bool(self.before))
        outputs = self.empty(self.output, options.batch_size).requires_grad_()
        stage = pipelining.PipelineStage(self.model, self.stage, world.size, world.device, inputs, outputs)
        kind = pipelining.Schedule1F1B if options.schedule == "1f1b" else pipelining.ScheduleGPipe
        self.schedule = kind(stage, self.micro_batches, loss_fn=nn.functional.cross_entropy)

    def compute_gradients(self, batches: list[Batch]) -> None:
        images, labels = (torch.cat(tensors) for tensors in zip(*batches))
        self.schedule.step(*([] if self.before else [images]), target=None if self.after else labels)


def cut(model: nn.Sequential, stages: int) -> list[nn.Module]:
    """Split the model into stages of equally many blocks. The stem joins the first, and the head the last."""
    blocks = len(model) - 3
    if stages > blocks:
        raise SystemExit(
            f"this model has {blocks} blocks, too few for {stages} stages. Use a deeper one or fewer ranks."
        )
    edges = [0, *(1 + blocks * stage // stages for stage in range(1, stages)), len(model)]
    return [model[start:end] for start, end in zip(edges, edges[1:])]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--schedule", choices=["1f1b", "gpipe"], default="1f1b")
    options, world = parser.parse_args(), World()
    if options.grad_accum < world.size:
        parser.error(f"{world.size} stages need as many micro-batches, not {options.grad_accum}. Raise grad_accum.")
    data, model = prepare(options, world)
    if world.size == 1:
        train(options, data, Worker(options, world, model))
    else:
        train(options, data, ScheduledStage(options, world, model, data.val[0][0]))


if __name__ == "__main__":
    main()
