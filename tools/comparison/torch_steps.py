"""PyTorch's side of the step, update and infer jobs."""

import resource
import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial

import torch
from torch import nn
from torch.fx.experimental.optimization import fuse

from comparison import torch_models
from comparison.torch_setup import PRECISIONS, Setup, nesterov

Work = Callable[[], object]


def training(setup: Setup, model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> Work:
    step = setup.training_step(model, nesterov(model, 0.01, 1e-4), smoothing=0.1)
    return lambda: step(images, labels)


def muon(setup: Setup, model: nn.Module) -> torch.optim.Optimizer:
    """timm's always multiplies in bf16, which most CPUs only emulate. Here it takes the run's precision."""
    import timm.optim.muon

    rounds = partial(timm.optim.muon.zeropower_via_newtonschulz, dtype=PRECISIONS[setup.precision])
    timm.optim.muon.zeropower_via_newtonschulz = rounds
    return timm.optim.Muon(model.parameters(), lr=0.01, weight_decay=0.01)


def update(setup: Setup, model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> Work:
    """The scaler checks for overflow in every precision, as kiln does. The 16-bit cast is left out."""
    optimizer = muon(setup, model) if setup.optimizer == "muon" else nesterov(model, 0.01, 1e-4)
    # A scale of 1 that never grows leaves the gradients as they are for the next update.
    scaler = torch.amp.GradScaler(setup.device, init_scale=1, growth_interval=1 << 30)
    scaler.scale(nn.functional.cross_entropy(model(images), labels)).backward()
    weights = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
    averages = [tensor.clone() for tensor in weights]

    @setup.compiled
    def average() -> None:
        torch._foreach_lerp_(averages, weights, 1e-4)

    def work() -> None:
        scaler.step(optimizer)
        scaler.update()
        average()

    return work


def inference(setup: Setup, model: nn.Module, images: torch.Tensor, _: torch.Tensor) -> Work:
    torch.set_grad_enabled(False)
    model.eval()
    if setup.compiles:
        from torch._inductor import config

        config.freezing = True
    # Cast once, where autocast would cast the weights at every call.
    dtype = PRECISIONS[setup.precision]
    forward = setup.compiled(setup.place(model if setup.compiles else fuse(model)).to(dtype))
    images = images.to(dtype)
    return lambda: forward(images)


def measure(args: Namespace) -> dict[str, float]:
    setup = Setup(args)
    batch, size, classes = args.batch_size[0], args.img_size or 224, args.num_classes or 1000
    model = setup.place(torch_models.create(args.model[0], classes))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    # Already normalised and on the device, whereas kiln's time includes both.
    images = setup.place(torch.randn(batch, 3, size, size))
    labels = torch.randint(classes, (batch,), device=args.device)
    work = {"step": training, "update": update, "infer": inference}[args.job](setup, model, images, labels)
    del model

    def seconds_for(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            work()
        if setup.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    seconds_for(args.warmup)
    if setup.on_gpu:
        # Waited for only after many steps, so that the host can run ahead of it.
        seconds = seconds_for(args.steps) / args.steps
        peak = torch.cuda.max_memory_allocated()
    else:
        seconds = statistics.median(seconds_for(1) for _ in range(args.steps))
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"images_per_s": batch / seconds, "peak_bytes": peak, "seconds": seconds, "parameters": parameters}
