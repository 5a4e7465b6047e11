"""Today's recipes: their settings, rates, losses and targets against timm's and torchvision's."""

import itertools
import json
import math
import tomllib

import numpy as np
import pytest
import timm
import timm.layers
import timm.loss
import timm.optim
import timm.scheduler
import torch
from data_support import encode, kiln, picture, preview, write_files
from manual import ROOT
from PIL import Image
from run_support import rows_of
from safetensors.torch import load_file, save_file
from timm.data.mixup import mixup_target

# As published: epochs, warm-up, global batch, optimizer, rate, decay, BCE, smoothing, policy, mixup, erasing,
# drop path, repeats, training size.
PUBLISHED = {
    "rsb-a1": (600, 5, 2048, "lamb", 5e-3, 0.01, True, 0.1, "rand-m7-mstd0.5-inc1", 0.2, 0, 0.05, 3, 224),
    "rsb-a2": (300, 5, 2048, "lamb", 5e-3, 0.02, True, 0, "rand-m7-mstd0.5-inc1", 0.1, 0, 0.05, 3, 224),
    "rsb-a3": (100, 5, 2048, "lamb", 8e-3, 0.02, True, 0, "rand-m6-mstd0.5-inc1", 0.1, 0, 0, 1, 160),
    "torchvision-v2": (600, 5, 1024, "momentum", 0.5, 2e-5, False, 0.1, "ta_wide", 0.2, 0.1, 0, 4, 176),
    "convnext": (
        300,
        20,
        4096,
        "adamw",
        4e-3,
        0.05,
        False,
        0.1,
        "rand-m9-mstd0.5-inc1",
        0.8,
        0.25,
        0.1,
        1,
        224,
    ),
}
SMALL = "mobilenetv3_small_100"
CLASSES = 7
UNCHANGED = "--img-size 32 --crop none --crop-pct 1 --hflip 0".split()


def train(data, output, *flags):
    fixed = f"--threads 1 -j 1 --no-monitor --val-fraction 0 --num-classes {CLASSES} --scratch-defaults"
    kiln("train", "--data", data, "--output", output, *fixed.split(), *flags)
    return rows_of(output / "log.csv")


def lively_model(name, path):
    """timm's, with no tensor at zero and a head that has opinions. Its weights go to `path`."""
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=CLASSES)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter) * (parameter.ndim == 1)
        model.get_classifier().bias.normal_(0, 2)
    save_file(model.state_dict(), path)
    return model


def normalized(pixels):
    mean, std = (torch.tensor(v) for v in (timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD))
    return ((torch.tensor(np.stack(pixels)) / 255 - mean) / std).permute(0, 3, 1, 2)


@pytest.fixture(scope="module")
def black_and_white(tmp_path_factory):
    files = {f"{i}/a.png": encode(Image.new("RGB", (32, 32), (255 * i,) * 3), "PNG") for i in range(2)}
    return write_files(tmp_path_factory.mktemp("recipes") / "data", files)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    files = {f"{int(i > 5)}/{i}.png": encode(picture(32, 32, i), "PNG") for i in range(8)}
    return write_files(tmp_path_factory.mktemp("recipes") / "data", files)


def read_pictures(folder):
    paths = sorted(folder.glob("*/*.png"))
    return [Image.open(path) for path in paths], torch.tensor([int(path.parent.name) for path in paths])


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_recipe_has_its_published_settings(name):
    recipe = {"bce-loss": False, "reprob": 0, "drop-path": 0, "aug-repeats": 1, "img-size": 224}
    recipe |= tomllib.loads((ROOT / f"recipes/{name}.toml").read_text())
    keys = (
        "epochs warmup-epochs lr-base-size opt lr-base weight-decay bce-loss "
        "smoothing aa mixup reprob drop-path"
    )
    assert tuple(recipe[key] for key in [*keys.split(), "aug-repeats", "img-size"]) == PUBLISHED[name]
    assert recipe["cutmix"] == 1


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_recipes_rates_are_its_peers(black_and_white, tmp_path, name):
    epochs, (_, warmup, batch, rule, rate, *_) = 30, PUBLISHED[name]
    flags = f"--config {name} --model cifar_resnet8 --img-size 8 --val-img-size 8 -b 2 --epochs {epochs}"
    ours = [float(row["lr"]) for row in train(black_and_white, tmp_path, *flags.split())]

    peak = rate * (2 / batch if rule == "momentum" else math.sqrt(2 / batch))
    optimizer = torch.optim.SGD([torch.zeros(1)], peak)
    theirs = []
    if name.startswith("rsb"):
        schedule, _ = timm.scheduler.create_scheduler_v2(
            optimizer, "cosine", epochs, min_lr=1e-6, warmup_lr=1e-4, warmup_epochs=warmup
        )
        for epoch in range(epochs):
            schedule.step(epoch)
            theirs.append(optimizer.param_groups[0]["lr"])
    else:
        schedulers = torch.optim.lr_scheduler
        start, end = (0.01, 0) if name == "torchvision-v2" else (1e-12, 1e-6)
        parts = [
            schedulers.LinearLR(optimizer, start, total_iters=warmup),
            schedulers.CosineAnnealingLR(optimizer, epochs - warmup, end),
        ]
        schedule = schedulers.SequentialLR(optimizer, parts, [warmup])
        for _ in range(epochs):
            theirs.append(schedule.get_last_lr()[0])
            optimizer.step()
            schedule.step()
    # The start of the warm-up is a fixed rate in kiln, which is right at the recipe's own batch.
    first = warmup if name == "torchvision-v2" else 0
    assert ours[first:] == pytest.approx(theirs[first:], rel=1e-6, abs=1e-12)
    assert name != "torchvision-v2" or ours[0] == pytest.approx(0.01 * rate)


CRITERIA = {
    "rsb-a1": timm.loss.BinaryCrossEntropy(),
    "rsb-a2": timm.loss.BinaryCrossEntropy(target_threshold=0.2),
    "rsb-a3": timm.loss.BinaryCrossEntropy(target_threshold=0.2),
    "torchvision-v2": torch.nn.CrossEntropyLoss(),
    "convnext": timm.loss.SoftTargetCrossEntropy(),
}


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("rsb-a3", "convnext") else pytest.param(name, marks=pytest.mark.slow)
        for name in PUBLISHED
    ],
)
def test_a_recipes_loss_on_mixed_images_is_its_peers(black_and_white, tmp_path, name):
    """One image is black and one white, so a sample's mean level is the share of the white one."""
    smoothing, mixup = PUBLISHED[name][7], PUBLISHED[name][9]
    model = lively_model(SMALL, tmp_path / "first.safetensors").eval()
    draws = {}  # By whether it is a CutMix, and whether both images have a share above the threshold.
    for seed in itertools.count():
        mixing = "--mixup", mixup, "--cutmix", 1, "--seed", seed
        _, labels, pixels = zip(*preview(black_and_white, 32, *UNCHANGED[2:], *mixing), strict=True)
        share = abs(pixels[0].mean() / 255 - 1 + int(labels[0]))
        kind = np.ptp(pixels[0]) > 0, abs(share - 0.5) < 0.29
        if abs(abs(share - 0.5) - 0.3) > 0.01 and kind != (False, False):
            draws.setdefault(kind, (seed, torch.tensor([int(label) for label in labels]), pixels, share))
        if len(draws) == 3:
            break

    for seed, labels, pixels, share in draws.values():
        expected = CRITERIA[name](model(normalized(pixels)), mixup_target(labels, CLASSES, share, smoothing))

        flags = (
            f"--config {name} --model {SMALL} -b 2 --epochs 1 --aa none --reprob 0 "
            "--aug-repeats 1 --drop-path 0"
        )
        rest = "--seed", seed, "--bn-stats", "frozen", "--initial-checkpoint", tmp_path / "first.safetensors"
        (row,) = train(black_and_white, tmp_path / str(seed), *flags.split(), *UNCHANGED, *rest)
        assert float(row["train_loss"]) == pytest.approx(expected.item(), rel=3e-3)


def assert_same_step(pictures, tmp_path, model, name, loss, flags):
    """One step of plain gradient descent, from the weights that `lively_model` wrote."""
    step = f"--model {name} -b 8 --epochs 1 --opt gd --lr 1 --weight-decay 0 --sched constant {flags}".split()
    first = tmp_path / "first.safetensors"
    (row,) = train(pictures, tmp_path / "run", *step, *UNCHANGED, "--initial-checkpoint", first)
    assert float(row["train_loss"]) == pytest.approx(loss.item(), rel=1e-4)
    loss.backward()
    after = load_file(tmp_path / "run/last.safetensors")
    ours = torch.cat([(parameter.data - after[key]).flatten() for key, parameter in model.named_parameters()])
    theirs = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    assert (ours - theirs).norm() < 5e-3 * theirs.norm()
    return after


@pytest.mark.parametrize(
    ("flags", "criterion"),
    [
        (
            "--bce-loss --bce-sum --bce-pos-weight 3",
            timm.loss.BinaryCrossEntropy(sum_classes=True, pos_weight=3.0),
        ),
        (
            "--smoothing 0 --class-weights 1=5",
            torch.nn.CrossEntropyLoss(torch.tensor([1.0, 5, 1, 1, 1, 1, 1])),
        ),
        (
            "--smoothing 0 --class-weights balanced",
            torch.nn.CrossEntropyLoss(1 / torch.tensor([6.0, 2, 1, 1, 1, 1, 1])),
        ),
        (
            "--multi-label --class-weights 2,3,1,1,1,1,1",
            timm.loss.BinaryCrossEntropy(0, pos_weight=torch.tensor([2.0, 3, 1, 1, 1, 1, 1])),
        ),
    ],
)
def test_a_losss_step_is_pytorchs(pictures, tmp_path, flags, criterion):
    model = lively_model(SMALL, tmp_path / "first.safetensors").eval()
    images, labels = read_pictures(pictures)
    loss = criterion(model(normalized(images)), labels)
    assert_same_step(pictures, tmp_path, model, SMALL, loss, f"{flags} --bn-stats frozen")


@pytest.mark.parametrize("split_bn", ["", "--split-bn"])
def test_augmentation_splits_step_as_timms(pictures, tmp_path, split_bn):
    model = lively_model("resnet18", tmp_path / "first.safetensors")
    if split_bn:
        model = timm.layers.convert_splitbn_model(model, 3)
    images, labels = read_pictures(pictures)
    greys = [image.convert("L").convert("RGB") for image in images]
    loss = timm.loss.JsdCrossEntropy(3)(model(normalized(images + greys + greys)), labels)
    flags = f"--aug-splits 3 --jsd --grayscale-prob 1 {split_bn}"
    after = assert_same_step(pictures, tmp_path, model, "resnet18", loss, flags)
    for key, value in model.state_dict().items():
        assert "running" not in key or torch.allclose(after[key], value, rtol=1e-3, atol=1e-4), key

    kiln("export", "--checkpoint", tmp_path / "run", "--output", tmp_path / "export")
    timm.create_model(f"local-dir:{tmp_path / 'export'}", pretrained=True)


@pytest.mark.parametrize(
    "name",
    ["regnetx_002", "mobilenetv2_050", SMALL, "convnext_atto"]
    + [
        pytest.param(name, marks=pytest.mark.slow)
        for name in [
            "resnet18d",
            "resnetv2_50",
            "darknet53",
            "hrnet_w18",
            "efficientnet_b0",
            "mobilenetv4_conv_small",
        ]
    ],
)
def test_layer_decay_scales_each_tensor_as_timm_does(pictures, tmp_path, name):
    """Lion moves each weight by its rate exactly."""
    model = lively_model(name, tmp_path / "first.safetensors")
    flags = (
        f"--model {name} -b 8 --epochs 1 --opt lion --lr 0.01 --weight-decay 0 --sched constant --img-size 64"
    )
    train(
        pictures,
        tmp_path / "run",
        *flags.split(),
        "--layer-decay",
        0.9,
        "--initial-checkpoint",
        tmp_path / "first.safetensors",
    )
    after = load_file(tmp_path / "run/last.safetensors")
    groups = timm.optim.param_groups_layer_decay(model, layer_decay=0.9)
    scales = {parameter: group["lr_scale"] for group in groups for parameter in group["params"]}
    for key, parameter in model.named_parameters():
        moved = (after[key] - parameter).abs().max().item()
        # A bias before a batch norm may have no gradient at all.
        assert moved == pytest.approx(0.01 * scales[parameter], rel=2e-3) or (moved == 0 and "bias" in key), (
            key
        )


@pytest.mark.slow
def test_the_default_tags_are_timms(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    for name in [entry["name"] for entry in json.loads(kiln("models", "--json").stdout)]:
        known = timm.is_model(name)
        error = kiln("export", "--model", name, "--pretrained", "--output", tmp_path, status=2 - known).stderr
        assert (
            f"{timm.get_pretrained_cfg(name).hf_hub_id}:" in error
            if known
            else "timm has no weights" in error
        )
