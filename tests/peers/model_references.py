"""Plain PyTorch versions of the networks that timm lacks, under kiln's tensor names."""

import torch
from torch import nn
from torch.nn import functional


def conv3x3(inputs, outputs, stride=1):
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)


class CondConv(nn.Module):
    """Blends the filters and convolves each sample alone, where kiln blends the results."""

    def __init__(self, inputs, outputs, stride=1, experts=3):
        super().__init__()
        self.stride, self.experts = stride, experts
        self.weight = nn.Parameter(torch.randn(experts * outputs, inputs, 3, 3) / (3 * inputs**0.5))
        self.routing = nn.Linear(inputs, experts)
        # Large enough to beat the temperature, and not so large that one expert takes all.
        nn.init.normal_(self.routing.weight, std=15 / inputs**0.5)

    def forward(self, x):
        shares = (self.routing(x.mean((2, 3))) / 30).softmax(1)
        filters = torch.einsum("ne,eoihw->noihw", shares, self.weight.unflatten(0, (self.experts, -1)))
        pairs = zip(x, filters, strict=True)
        return torch.stack(
            [functional.conv2d(sample, own, stride=self.stride, padding=1) for sample, own in pairs]
        )


class Block(nn.Module):
    def __init__(self, inputs, width, stride, conv):
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, width, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = conv(width, width), nn.BatchNorm2d(width)
        self.relu = nn.ReLU()

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        if y.shape != x.shape:
            x = functional.pad(functional.avg_pool2d(x, 2), (0, 0, 0, 0, y.shape[1] // 4, y.shape[1] // 4))
        return self.relu(x + y)


class PreActivationBlock(nn.Module):
    def __init__(self, inputs, width, stride, first):
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), conv3x3(inputs, width, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(width), conv3x3(width, width)
        self.downsample = nn.Conv2d(inputs, width, 1, stride, bias=False) if first else None
        self.relu = nn.ReLU()

    def forward(self, x):
        p = self.relu(self.bn1(x))
        return self.conv2(self.relu(self.bn2(self.conv1(p)))) + (self.downsample(p) if self.downsample else x)


def add_stages(net, blocks, widening, make_block):
    inputs = 16
    for stage, (width, stride) in enumerate([(16 * widening, 1), (32 * widening, 2), (64 * widening, 2)], 1):
        rest = [make_block(width, width, 1, False) for _ in range(blocks - 1)]
        net.add_module(f"layer{stage}", nn.Sequential(make_block(inputs, width, stride, True), *rest))
        inputs = width


def add_head(net, features, classes):
    net.add_module("pool", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()))
    net.add_module("fc", nn.Linear(features, classes))
    return net


def cifar_resnet(blocks, classes, conv=conv3x3):
    net = nn.Sequential()
    for name, module in [("conv1", conv(3, 16)), ("bn1", nn.BatchNorm2d(16)), ("relu", nn.ReLU())]:
        net.add_module(name, module)
    add_stages(net, blocks, 1, lambda inputs, width, stride, _: Block(inputs, width, stride, conv))
    return add_head(net, 64, classes)


def wide_resnet(blocks, widening, classes):
    net = nn.Sequential()
    net.add_module("conv1", conv3x3(3, 16))
    add_stages(net, blocks, widening, PreActivationBlock)
    net.add_module("norm", nn.BatchNorm2d(64 * widening))
    net.add_module("relu", nn.ReLU())
    return add_head(net, 64 * widening, classes)


class TensorTrain(nn.Module):
    """Forms the whole matrix, which kiln never does: 4 * 16 * 3 inputs to 2 * 1 * 5 outputs, at rank 3."""

    def __init__(self):
        super().__init__()
        shapes = [(4, 2 * 3), (3 * 16, 1 * 3), (3 * 3, 5)]
        self.cores = nn.ModuleList(nn.Linear(inputs, outputs, bias=False) for inputs, outputs in shapes)
        self.bias = nn.Parameter(torch.randn(10))

    def forward(self, x):
        first, middle, last = (core.weight for core in self.cores)
        matrix = torch.einsum(
            "ari,bsrj,csk->abcijk", first.view(2, 3, 4), middle.view(1, 3, 3, 16), last.view(5, 3, 3)
        )
        return x.permute(0, 2, 3, 1).flatten(1) @ matrix.reshape(10, 192).T + self.bias
