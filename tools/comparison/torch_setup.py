"""PyTorch's best fair settings, which every job shares."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Setup:
    def __init__(self, args: Namespace) -> None:
        self.device, self.precision, self.peer = args.device, args.precision, args.only
        self.optimizer = getattr(args, "opt", "nesterov")
        self.on_gpu = args.device == "cuda"
        torch.manual_seed(0)
        torch.set_num_threads(args.threads)
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high" if self.on_gpu else "highest")
        self.compiles = self.peer in ("compiled", "autotuned")
        self.scaler = torch.amp.GradScaler(self.device, init_scale=128, enabled=self.precision == "fp16")

    def place(self, model_or_images: Any) -> Any:
        return model_or_images.to(self.device, memory_format=torch.channels_last)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, PRECISIONS[self.precision], enabled=self.precision != "fp32")

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        mode = "max-autotune" if self.peer == "autotuned" else None
        return torch.compile(function, mode=mode) if self.compiles else function

    def training_step(
        self, model: nn.Module, optimizer: torch.optim.Optimizer, smoothing: float
    ) -> Callable[[torch.Tensor, torch.Tensor], None]:
        @self.compiled
        def loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
            with self.autocast():
                return nn.functional.cross_entropy(model(images), labels, label_smoothing=smoothing)

        def step(images: torch.Tensor, labels: torch.Tensor) -> None:
            optimizer.zero_grad()
            self.scaler.scale(loss(images, labels)).backward()
            self.scaler.step(optimizer)
            self.scaler.update()

        return step


def nesterov(model: nn.Module, lr: float, weight_decay: float) -> torch.optim.Optimizer:
    """As kiln's, which decays neither biases nor batch norm."""
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": weight_decay},
        {"params": [p for p in model.parameters() if p.ndim <= 1]},
    ]
    return torch.optim.SGD(groups, lr, momentum=0.9, nesterov=True, fused=True)
