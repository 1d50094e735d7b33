"""What the two pipelines share: a rank that has one stage of the model, and knows its neighbours."""

from __future__ import annotations

import argparse

import torch
import torch.distributed as dist
from torch import nn
from training import Worker, World


class Stage(Worker):
    """One replica of a stage. Micro-batch `n` goes through replica `n % replicas` of every stage."""

    def __init__(
        self,
        options: argparse.Namespace,
        world: World,
        parts: list[nn.Module],
        ranks: list[list[int]],
        image: torch.Tensor,
    ) -> None:
        """Each stage has a part of the model and a list of ranks. `image` shows the shapes that pass between them."""
        stage = next(stage for stage, members in enumerate(ranks) if world.rank in members)
        with torch.no_grad():
            self.input = nn.Sequential(*parts[:stage]).eval()(image[None])
            self.output = parts[stage].eval()(self.input)
        super().__init__(options, world, parts[stage].train())
        self.stage, self.replica, self.replicas = stage, ranks[stage].index(world.rank), len(ranks[stage])
        self.micro_batches = options.grad_accum * len(ranks[0])
        self.before = ranks[stage - 1] if stage else []
        self.after = ranks[stage + 1] if stage + 1 < len(ranks) else []

    def predict(self, number: int, images: torch.Tensor) -> torch.Tensor | None:
        outputs = self.forward(number, images)[1]
        return None if self.after else outputs

    def forward(self, number: int, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Receive the inputs, run this stage and send the outputs on. Returns the inputs and the outputs."""
        inputs = images
        if self.before:
            inputs = self.receive(self.before, number, self.input, len(images)).requires_grad_()
        outputs = self.model(inputs)
        if self.after:
            self.send(self.after, number, outputs)
        return inputs, outputs

    def send(self, neighbours: list[int], number: int, tensor: torch.Tensor) -> None:
        dist.send(tensor.detach().contiguous(), neighbours[number % len(neighbours)])

    def receive(self, neighbours: list[int], number: int, like: torch.Tensor, samples: int) -> torch.Tensor:
        tensor = self.empty(like, samples)
        dist.recv(tensor, neighbours[number % len(neighbours)])
        return tensor

    def empty(self, like: torch.Tensor, samples: int) -> torch.Tensor:
        return torch.empty(samples, *like.shape[1:], device=self.world.device)
