"""timm's side of the recipe job: its loader, mixing, loss, optimizer and schedule, as in its train.py."""

import math
import tomllib
from argparse import Namespace
from typing import Any

import timm.data
import timm.loss
import timm.optim
import timm.scheduler
import timm.utils
import torch

from comparison import torch_models
from comparison.contests import RSB_A3, SMALL_A3
from comparison.torch_setup import Setup


def draw_as_kiln(layer: torch.nn.Module) -> None:
    if isinstance(layer, torch.nn.Conv2d):
        torch.nn.init.kaiming_normal_(layer.weight)
    elif isinstance(layer, torch.nn.Linear):
        torch.nn.init.xavier_uniform_(layer.weight)
        torch.nn.init.zeros_(layer.bias)


def measure(args: Namespace) -> dict[str, float]:
    recipe: dict[str, Any] = tomllib.loads(RSB_A3.read_text()) | SMALL_A3
    setup = Setup(args)
    timm.utils.random_seed(args.seed)

    def loader(split: str, **options: Any) -> Any:
        images = timm.data.create_dataset("", str(args.data / split))
        return timm.data.create_loader(
            images, batch_size=args.batch_size, use_prefetcher=False, num_workers=1, **options
        )

    train = loader(
        "train",
        input_size=recipe["img-size"],
        is_training=True,
        auto_augment=recipe["aa"],
        interpolation=recipe["train-interpolation"],
    )
    test = loader(
        "test",
        input_size=recipe["val-img-size"],
        crop_pct=recipe["crop-pct"],
        interpolation=recipe["interpolation"],
    )
    classes = len(train.dataset.reader.class_to_idx)
    mix = timm.data.Mixup(
        recipe["mixup"], recipe["cutmix"], label_smoothing=recipe["smoothing"], num_classes=classes
    )
    criterion = timm.loss.BinaryCrossEntropy(target_threshold=recipe["bce-target-thresh"])
    model = setup.place(torch_models.create(recipe["model"], classes).apply(draw_as_kiln))
    rate = recipe["lr-base"] * math.sqrt(args.batch_size / recipe["lr-base-size"])
    optimizer = timm.optim.create_optimizer_v2(model, recipe["opt"], rate, recipe["weight-decay"])
    scheduler, _ = timm.scheduler.create_scheduler_v2(
        optimizer,
        recipe["sched"],
        args.epochs,
        **{key.replace("-", "_"): recipe[key] for key in ["min-lr", "warmup-lr", "warmup-epochs"]},
        step_on_epochs=False,
        updates_per_epoch=len(train),
    )

    for epoch in range(args.epochs):
        total = 0.0
        for step, (images, labels) in enumerate(train):
            scheduler.step_update(epoch * len(train) + step)
            images, targets = mix(setup.place(images), labels.to(args.device))
            with setup.autocast():
                loss = criterion(model(images), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()

    model.eval()
    with torch.no_grad(), setup.autocast():
        right = sum((model(setup.place(x)).argmax(1).cpu() == labels).sum().item() for x, labels in test)
    return {"top1": 100 * right / len(test.dataset), "loss": total / len(train)}
