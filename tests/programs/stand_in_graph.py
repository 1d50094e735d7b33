"""Replays a training step through a stand-in for torch.cuda.CUDAGraph, which needs no GPU."""

import gc

import tiny
import torch
from torch.nn.functional import mse_loss

network, batches = tiny.network(), list(torch.utils.data.DataLoader(tiny.data(480), tiny.BATCH))
optimizer, losses = tiny.sgd(network), []


class Graph:
    def capture_begin(self):
        pass

    def capture_end(self):
        pass

    def replay(self):
        """Do the step's work as a real graph does: in place, and without calling backward() or step()."""
        value = mse_loss(network(inputs), target)
        for parameter, gradient in zip(
            network.parameters(), torch.autograd.grad(value, network.parameters()), strict=True
        ):
            parameter.data -= 0.03 * gradient
        loss.data.copy_(value)


torch.cuda.CUDAGraph = Graph
(hooks,) = (each for each in gc.get_objects() if type(each).__name__ == "TrainingHooks")
hooks.hook_cuda_graphs()

graph, (inputs, target) = Graph(), batches[0]
graph.capture_begin()
loss = mse_loss(network(inputs), target)
loss.backward()
optimizer.step()
graph.capture_end()
for inputs, target in batches:  # noqa: B007
    graph.replay()
    losses.append(loss.item())
tiny.report(losses=losses)
