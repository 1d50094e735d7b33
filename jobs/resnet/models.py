"""ResNets as flat sequences, which a pipeline can cut anywhere: stem, residual blocks, pooling, classifier."""

from __future__ import annotations

import re
from typing import Callable

import torch
from torch import nn

Norm = Callable[[int], nn.Module]
NORMS: dict[str, Norm] = {"batch": nn.BatchNorm2d, "group": lambda channels: nn.GroupNorm(4, channels)}


def make_model(name: str, norm: str, classes: int, seed: int) -> nn.Sequential:
    """Build a ResNet by name. The same seed gives the same weights on every rank."""
    torch.manual_seed(seed)
    small = re.fullmatch(r"cifar-resnet(\d+)", name)
    if small and int(small[1]) % 6 == 2 and int(small[1]) > 2:
        return cifar_resnet(int(small[1]) // 6, NORMS[norm], classes)
    if name in ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152"):
        return imagenet_resnet(name, NORMS[norm], classes)
    raise SystemExit(
        f"no model {name!r}. Use cifar-resnetN with N = 8, 14, 20, 26, 32 and so on, "
        "or resnetN with N = 18, 34, 50, 101 or 152."
    )


class Block(nn.Module):  # type: ignore[misc]
    """Two convolutions and a shortcut without parameters, which drops pixels and adds channels of zeros."""

    def __init__(self, before: int, after: int, norm: Norm) -> None:
        super().__init__()
        self.stride, self.new_channels = after // before, after - before
        self.residual = nn.Sequential(
            convolution(before, after, self.stride), norm(after), nn.ReLU(), convolution(after, after), norm(after)
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        shortcut = features
        if self.new_channels:
            shortcut = nn.functional.pad(features[..., :: self.stride, :: self.stride], [0] * 5 + [self.new_channels])
        return torch.relu(self.residual(features) + shortcut)


def convolution(before: int, after: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(before, after, kernel_size=3, stride=stride, padding=1, bias=False)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return layer


def pooling() -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def cifar_resnet(blocks_per_width: int, norm: Norm, classes: int) -> nn.Sequential:
    """Build the CIFAR-10 ResNet of He et al., section 4.2."""
    widths = [width for width in (16, 32, 64) for _ in range(blocks_per_width)]
    stem = nn.Sequential(convolution(3, 16), norm(16), nn.ReLU())
    blocks = [Block(before, after, norm) for before, after in zip([16, *widths], widths)]
    return nn.Sequential(stem, *blocks, pooling(), nn.Linear(64, classes))


def imagenet_resnet(name: str, norm: Norm, classes: int) -> nn.Sequential:
    """Build torchvision's ResNet, initialised as in Goyal et al.: identity blocks and a classifier near zero."""
    import torchvision  # takes seconds, so only when needed

    net = torchvision.models.get_model(name, num_classes=classes, norm_layer=norm, zero_init_residual=True)
    nn.init.normal_(net.fc.weight, std=0.01)
    stem = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool)
    return nn.Sequential(stem, *net.layer1, *net.layer2, *net.layer3, *net.layer4, pooling(), net.fc)
