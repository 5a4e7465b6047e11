"""PyTorch's side of the train job: the quickstart's recipe, with the data on the device and no loader."""

import gzip
import math
import struct
import time
import tomllib
from argparse import Namespace
from pathlib import Path

import torch

from comparison import torch_models
from comparison.contests import QUICKSTART
from comparison.torch_setup import Setup, nesterov


def read_idx(path: Path) -> torch.Tensor:
    data = bytearray(gzip.decompress(path.read_bytes()))
    shape = struct.unpack_from(f">{data[3]}I", data, 4)
    return torch.frombuffer(data, dtype=torch.uint8, offset=4 + 4 * len(shape)).view(shape)


def measure(args: Namespace) -> dict[str, float]:
    recipe = tomllib.loads(QUICKSTART.read_text())
    start = time.perf_counter()
    setup = Setup(args)

    def read_split(name: str) -> tuple[torch.Tensor, torch.Tensor]:
        images = read_idx(args.data / f"{name}-images-idx3-ubyte.gz")[:, None].to(args.device)
        return images, read_idx(args.data / f"{name}-labels-idx1-ubyte.gz").to(args.device).long()

    def normalized(images: torch.Tensor) -> torch.Tensor:
        return setup.place((images / 255 - recipe["mean"]) / recipe["std"])

    images, labels = read_split("train")
    test_images, test_labels = read_split("t10k")
    model = setup.place(torch_models.create(recipe["model"], int(labels.max()) + 1, recipe["in-chans"]))
    optimizer = nesterov(model, recipe["lr"], recipe["weight-decay"])
    step = setup.training_step(model, optimizer, recipe["smoothing"])

    batch = recipe["batch-size"]
    steps = len(images) // batch
    warmup, total = recipe["warmup-epochs"] * steps, recipe["epochs"] * steps

    def share_of_peak(done: int) -> float:
        return (
            done / warmup
            if done < warmup
            else (1 + math.cos(math.pi * (done - warmup) / (total - warmup))) / 2
        )

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_peak)
    for _ in range(recipe["epochs"]):
        model.train()
        for chosen in torch.randperm(len(images), device=args.device)[: steps * batch].view(steps, batch):
            flipped = torch.rand(batch, 1, 1, 1, device=args.device) < recipe["hflip"]
            some = images[chosen]
            step(normalized(torch.where(flipped, some.flip(3), some)), labels[chosen])
            schedule.step()
        # After each epoch, as kiln does.
        model.eval()
        with torch.no_grad(), setup.autocast():
            guesses = torch.cat([model(normalized(some)).argmax(1) for some in test_images.split(batch)])
        top1 = 100 * (guesses == test_labels).float().mean().item()
    return {"seconds": time.perf_counter() - start, "top1": top1}
