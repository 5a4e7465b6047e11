"""kiln's models in PyTorch. Those that gpu-check uses are written out, because a GPU host may lack timm."""

import re
import sys
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

DEPTHS = {
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
}


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


class CondConv(nn.Module):
    """Blends the experts' results, as kiln does, which keeps the batch in one convolution."""

    EXPERTS = 3

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__()
        self.experts = conv(inputs, self.EXPERTS * outputs, kernel, stride)
        self.routing = nn.Linear(inputs, self.EXPERTS)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shares = (self.routing(x.mean((2, 3))) / 30).softmax(1)
        results = self.experts(x).permute(0, 2, 3, 1).unflatten(3, (self.EXPERTS, -1))
        return (results * shares[:, None, None, :, None]).sum(3).permute(0, 3, 1, 2)


def conv_bn(
    inputs: int, outputs: int, kernel: int, stride: int = 1, make: Callable[..., nn.Module] = conv
) -> nn.Module:
    return nn.Sequential(make(inputs, outputs, kernel, stride), nn.BatchNorm2d(outputs))


def head(channels: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]


class Residual(nn.Module):
    def __init__(self, branch: list[nn.Module], shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = nn.Sequential(*branch), shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


class PaddedShortcut(nn.Module):
    def __init__(self, margin: int) -> None:
        super().__init__()
        self.margin = margin

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.pad(functional.avg_pool2d(x, 2), (0, 0, 0, 0, self.margin, self.margin))


class PreActivation(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, projects: bool) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(True))
        self.branch = nn.Sequential(conv_bn(inputs, width, 3, stride), nn.ReLU(True), conv(width, width, 3))
        self.projection = conv(inputs, width, 1, stride) if projects else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.activate(x)
        return self.branch(y).add_(self.projection(y) if self.projection else x)


def resnet(name: str, classes: int) -> nn.Module:
    layers = [conv_bn(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for stage, depth in enumerate(DEPTHS[name]):
        for index in range(depth):
            width, stride = 64 << stage, 2 if stage > 0 and index == 0 else 1
            if name in ("resnet18", "resnet34"):
                outputs = width
                branch = [conv_bn(inputs, width, 3, stride), nn.ReLU(True), conv_bn(width, width, 3)]
            else:
                outputs = 4 * width
                branch = [conv_bn(inputs, width, 1), nn.ReLU(True), conv_bn(width, width, 3, stride)]
                branch += [nn.ReLU(True), conv_bn(width, outputs, 1)]
            shortcut = nn.Identity() if inputs == outputs else conv_bn(inputs, outputs, 1, stride)
            layers.append(Residual(branch, shortcut))
            inputs = outputs
    return nn.Sequential(*layers, *head(inputs, classes))


def cifar_blocks(blocks: int, widening: int = 1) -> list[tuple[int, int, int]]:
    """The inputs, width and stride of each block in the three stages."""
    widths = [(16 << stage) * widening for stage in range(3) for _ in range(blocks)]
    strides = [2 if index in (blocks, 2 * blocks) else 1 for index in range(3 * blocks)]
    return list(zip([16, *widths[:-1]], widths, strides, strict=True))


def cifar_resnet(blocks: int, classes: int, channels: int, make: Callable[..., nn.Module]) -> nn.Module:
    layers = [conv_bn(channels, 16, 3, 1, make), nn.ReLU(True)]
    for inputs, width, stride in cifar_blocks(blocks):
        branch = [conv_bn(inputs, width, 3, stride, make), nn.ReLU(True), conv_bn(width, width, 3, 1, make)]
        layers.append(Residual(branch, nn.Identity() if stride == 1 else PaddedShortcut(width // 4)))
    return nn.Sequential(*layers, *head(64, classes))


def wide_resnet(blocks: int, widening: int, classes: int) -> nn.Module:
    shapes = enumerate(cifar_blocks(blocks, widening))
    body = [PreActivation(*shape, projects=index % blocks == 0) for index, shape in shapes]
    tail = [nn.BatchNorm2d(64 * widening), nn.ReLU(True), *head(64 * widening, classes)]
    return nn.Sequential(conv(3, 16, 3), *body, *tail)


def create(name: str, classes: int, channels: int = 3) -> nn.Module:
    if name in DEPTHS:
        return resnet(name, classes)
    if match := re.fullmatch(r"(cifar|condconv)_resnet(\d+)", name):
        return cifar_resnet(int(match[2]) // 6, classes, channels, conv if match[1] == "cifar" else CondConv)
    if match := re.fullmatch(r"cifar_resnetv2_(\d+)|wrn_(\d+)_(\d+)", name):
        return wide_resnet(int(match[1] or match[2]) // 6, int(match[3] or 1), classes)
    import timm

    if not timm.is_model(name):
        sys.exit(f"timm has no {name} to compare with; an empty --peers times kiln alone")
    # Zeros draw less power than data, so kiln's benchmarks start no scale at zero either.
    options = {"zero_init_last": False} if re.search("resne|regnet|darknet", name) else {}
    return timm.create_model(name, num_classes=classes, **options)
