"""PyTorch's side of the airbench job: the CIFAR-10 speedrun that recipes/airbench.toml describes."""

import math
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from comparison.torch_setup import PRECISIONS, Setup

MEAN = torch.tensor([0.4914, 0.4822, 0.4465]).view(3, 1, 1)
DEVIATION = torch.tensor([0.2470, 0.2435, 0.2616]).view(3, 1, 1)
WHITENING_IMAGES = 5000
SMOOTHING = 0.2


class Group(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(width, eps=1e-12, momentum=0.4)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width, eps=1e-12, momentum=0.4)
        for conv, norm in [(self.conv1, self.bn1), (self.conv2, self.bn2)]:
            nn.init.dirac_(conv.weight[: conv.in_channels])
            norm.weight.requires_grad_(False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = functional.gelu(self.bn1(functional.max_pool2d(self.conv1(x), 2)))
        return functional.gelu(self.bn2(self.conv2(x)))


class Network(nn.Module):
    """Its tensors have the names of kiln's model."""

    def __init__(self, classes: int = 10) -> None:
        super().__init__()
        self.whiten = nn.Conv2d(3, 24, 2)
        self.whiten.weight.requires_grad_(False)
        self.groups = nn.Sequential(Group(24, 64), Group(64, 256), Group(256, 256))
        self.fc = nn.Linear(256, classes, bias=False)
        nn.init.uniform_(self.fc.weight, -math.sqrt(3), math.sqrt(3))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = functional.max_pool2d(self.groups(functional.gelu(self.whiten(x))), 3)
        return self.fc(x.flatten(1)) / 256


def whitening_filters(images: torch.Tensor) -> torch.Tensor:
    patches = functional.unfold(images, 2).transpose(1, 2).flatten(0, 1)
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (directions / (variances + 5e-4).sqrt()).T.reshape(-1, 3, 2, 2)
    return torch.cat([filters, -filters])


def orthogonalized(x: torch.Tensor) -> torch.Tensor:
    """For a matrix that is no taller than it is wide."""
    x = x / (x.norm() + 1e-7)
    for _ in range(3):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.7750 * gram) @ x
    return x


class Optimizer:
    """For gradients of the loss summed over the batch."""

    def __init__(self, model: Network, steps: int, whitening_steps: int, setup: Setup | None = None) -> None:
        trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.velocities = {p: torch.zeros_like(p) for p in trained.values() if p.ndim == 4}
        self.steps, self.done = steps, 0
        self.orthogonalized = setup.compiled(orthogonalized) if setup else orthogonalized
        self.dtype = PRECISIONS[setup.precision] if setup else model.fc.weight.dtype
        shifts = [p for name, p in trained.items() if ".bn" in name]
        kinds = [([model.whiten.bias], 0.053, whitening_steps), (shifts, 0.053, steps)]
        groups = [
            {"params": tensors, "peak": peak, "steps": length, "weight_decay": 0.004 / peak}
            for tensors, peak, length in [*kinds, ([model.fc.weight], 0.67, steps)]
        ]
        self.rest = torch.optim.SGD(groups, momentum=0.85, nesterov=True, fused=True)

    @torch.no_grad()
    def step(self) -> None:
        for group in self.rest.param_groups:
            group["lr"] = group["peak"] * max(0, 1 - self.done / group["steps"])
        self.rest.step()
        for weight, velocity in self.velocities.items():
            assert weight.grad is not None
            direction = weight.grad + 0.6 * velocity.mul_(0.6).add_(weight.grad)
            change = self.orthogonalized(direction.flatten(1).to(self.dtype)).view(weight.shape)
            weight *= math.sqrt(len(weight)) / weight.norm()
            weight.sub_(change, alpha=0.24 * (1 - self.done / self.steps))
        self.done += 1


def read_split(folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    classes = sorted(path for path in folder.iterdir() if path.is_dir())
    files = [(file, label) for label, path in enumerate(classes) for file in sorted(path.iterdir())]
    pixels = np.stack([np.asarray(Image.open(file).convert("RGB")) for file, _ in files])
    images = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - MEAN) / DEVIATION
    return images, torch.tensor([label for _, label in files])


def shifted(padded: torch.Tensor) -> torch.Tensor:
    """A random 32 x 32 part of each image."""
    images = torch.empty_like(padded[:, :, :32, :32])
    choices = torch.randint(25, (len(padded),), device=padded.device)
    for choice in range(25):
        top, left = divmod(choice, 5)
        images[choices == choice] = padded[choices == choice, :, top : top + 32, left : left + 32]
    return images


def batches(
    images: torch.Tensor, labels: torch.Tensor, size: int, epochs: int
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    flips = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
    padded = functional.pad(torch.where(flips, images.flip(3), images), [2] * 4, "reflect")
    for epoch in range(epochs):
        seen = shifted(padded).flip(3) if epoch % 2 else shifted(padded)
        order = torch.randperm(len(images), device=images.device)
        for chosen in order.split(size)[: len(images) // size]:
            yield seen[chosen], labels[chosen]


def logits_over_views(model: nn.Module, images: torch.Tensor) -> torch.Tensor:
    padded = functional.pad(images, [1] * 4, "reflect")
    views = [(images, 1 / 4), (padded[:, :, :-2, :-2], 1 / 8), (padded[:, :, 2:, 2:], 1 / 8)]
    return torch.stack([share * (model(view) + model(view.flip(3))) for view, share in views]).sum(0)


def measure(args: Namespace) -> dict[str, float]:
    """The clock starts with the images on the device and the first weights made, and stops with the score."""
    setup = Setup(args)
    (images, labels), (tests, answers) = (
        (setup.place(pixels), classes.to(args.device))
        for pixels, classes in [read_split(args.data / "train"), read_split(args.data / "test")]
    )
    model = setup.place(Network())
    steps = len(images) // args.batch_size

    @setup.compiled
    def loss(batch: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        with setup.autocast():
            return functional.cross_entropy(model(batch), classes, label_smoothing=SMOOTHING, reduction="sum")

    def start_afresh() -> None:
        model.load_state_dict(Network().state_dict())
        model.whiten.weight.copy_(whitening_filters(images[torch.randperm(len(images))[:WHITENING_IMAGES]]))

    def train(epochs: int) -> float:
        optimizer = Optimizer(model.train(), epochs * steps, 3 * steps, setup)
        for step, (batch, classes) in enumerate(batches(images, labels, args.batch_size, epochs)):
            # Backward can stop at the first group once the whitening's bias has no rate left.
            model.whiten.bias.requires_grad_(step < 3 * steps)
            model.zero_grad()
            loss(setup.place(batch), classes).backward()
            optimizer.step()
            if not setup.on_gpu:
                print(f"step {step + 1} of {epochs * steps}", file=sys.stderr, flush=True)
        model.whiten.bias.requires_grad_(True)
        with torch.no_grad(), setup.autocast():
            guesses = [logits_over_views(model.eval(), part).argmax(1) for part in tests.split(2000)]
        return 100 * (torch.cat(guesses) == answers).float().mean().item()

    start_afresh()
    if setup.on_gpu:
        train(min(4, args.epochs))  # Compiles and tunes both forms of the step.
        start_afresh()
        torch.cuda.synchronize()
    start, processor = time.perf_counter(), time.process_time()
    top1 = train(args.epochs)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "processor_seconds": time.process_time() - processor, "top1": top1}
