"""A model's mode, the shapes in its loss, and spikes."""

import tiny
import torch
from torch import nn
from torch.nn import functional

from . import LATE, train, wrap


class FunctionalDropout(nn.Module):
    def forward(self, inputs):
        return functional.dropout(inputs, 0.1, self.training)


_LAYERS = {
    "dropout": lambda: nn.Dropout(0.1),
    "functional": FunctionalDropout,
    "batch_norm": lambda: nn.BatchNorm1d(8),
    "no_rate": lambda: nn.Dropout(0.0),
    "none": nn.Identity,
}


def validated(layer, back="", at="20"):
    net = nn.Sequential(_LAYERS[layer](), tiny.network())

    def validate(step):
        if step % int(at) == 0:
            net.eval()
            with torch.no_grad():
                net(torch.ones(4, 8))
            back and net.train()

    train(wrap(net), steps=int(at) + 40, after=validate)


def frozen(what):
    net = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.1), tiny.network())
    teacher = nn.Sequential(nn.Dropout(0.1), tiny.network())
    part, at = {"batch_norm": (net[0], 20), "from_the_start": (net, 1), "teacher": (teacher, 20)}[what]
    train(net, before=lambda step: step == at and part.eval())


def shapes(how):
    losses = {
        "mse": lambda out, target: functional.mse_loss(out, target[:, 0]),
        "l1": lambda out, target: nn.L1Loss()(out[:, 0], target),
        "huber_term": lambda out, target: (
            functional.mse_loss(out, target) + functional.huber_loss(out, target[:, 0]) / 9
        ),
        "by_hand": lambda out, target: ((out - target[:, 0]) ** 2).mean(),
        "no_more_elements": lambda out, target: functional.mse_loss(out.T, target[:, 0]),
        "constant": lambda out, target: functional.mse_loss(out, torch.tensor(3.0)),
        "pairs": lambda out, target: ((out - out.T) - (target - target.T)).square().mean(),
    }
    train(wrap(tiny.network()), loss_of=losses[how])


def spike(recovers=""):
    """One huge update saturates the hidden layers, or only jolts them."""
    model = tiny.network()
    optimizer = tiny.sgd(model, 0.01)

    def set_rate(step):
        optimizer.param_groups[0]["lr"] = 0.01 if step != LATE else 2 if recovers else 300

    clip = lambda step: nn.utils.clip_grad_norm_(model.parameters(), 5)  # noqa: E731
    train(model, optimizer, LATE + 200, before=set_rate, after_backward=clip)
