"""--config airbench beside the same recipe in PyTorch, which tools/compare races it against."""

import csv
import subprocess
import sys

import numpy as np
import pytest
import torch
from manual import ROOT
from PIL import Image
from safetensors.torch import load_file, save_file
from step_support import BIN, relative_error
from torch.nn import functional

sys.path.insert(0, str(ROOT / "tools"))
from comparison import torch_airbench as peer

BATCH, STEPS = 20, 5


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """One batch of smooth pictures, so that every step sees the same ones in some order."""
    folder, random = tmp_path_factory.mktemp("cifar"), np.random.default_rng(0)
    for split in "train", "test":
        for i in range(BATCH):
            (folder / split / str(i % 10)).mkdir(parents=True, exist_ok=True)
            coarse = Image.fromarray(random.integers(0, 200, (6, 6, 3), dtype=np.uint8))
            noise = random.integers(0, 30, (32, 32, 3), dtype=np.uint8)
            pixels = np.asarray(coarse.resize((32, 32), Image.BILINEAR)) + noise
            Image.fromarray(pixels).save(folder / split / str(i % 10) / f"{i}.png")
    return folder


def train(data, output, *flags):
    command = [BIN / "kiln", "train", "--config", "airbench", "--data", data, "--output", output, "-b", BATCH]
    command += ["--device", "cpu", "--no-aug", "--cache-dir", output.parent / "cache", *flags]
    subprocess.run([str(word) for word in command], check=True)
    return load_file(output / "last.safetensors")


def test_the_first_weights_whiten_and_copy(data, tmp_path):
    first = train(data, tmp_path / "run", "--epochs", "1", "--lr", "0")
    expected = peer.whitening_filters(peer.read_split(data / "train")[0].double()).flatten(1)
    actual = first["whiten.weight"].flatten(1).double()
    signs = (actual[:12] * expected[:12]).sum(1, keepdim=True).sign().repeat(2, 1)
    assert relative_error(signs * actual, expected) < 1e-5

    filters = first["groups.1.conv1.weight"]  # Muon has rescaled it, even at a rate of 0.
    filters = filters / filters[0, 0, 1, 1]
    assert torch.equal(filters[:64], torch.nn.init.dirac_(torch.empty(64, 64, 3, 3)))
    assert filters[64:].abs().max() == pytest.approx(1 / 24, rel=1e-3)
    assert first["fc.weight"].std() == pytest.approx(1, rel=0.05)


def test_the_first_steps_and_the_test_views_match(data, tmp_path):
    torch.manual_seed(0)
    images, labels = peer.read_split(data / "train")
    model = peer.Network()
    model.whiten.weight.copy_(peer.whitening_filters(images))
    first = {name: value.clone().contiguous() for name, value in model.state_dict().items()}
    save_file(first, tmp_path / "first.safetensors")
    start = ["--initial-checkpoint", tmp_path / "first.safetensors"]
    actual = train(data, tmp_path / "run", "--epochs", STEPS, *start)

    optimizer = peer.Optimizer(model.double(), STEPS, 3)
    losses = []
    for _ in range(STEPS):
        model.zero_grad()
        losses.append(
            functional.cross_entropy(model(images.double()), labels, label_smoothing=peer.SMOOTHING)
        )
        (2000 * losses[-1]).backward()
        optimizer.step()

    log = list(csv.DictReader((tmp_path / "run/log.csv").open()))
    assert [float(row["train_loss"]) for row in log] == pytest.approx([x.item() for x in losses], rel=2e-3)
    for name, value in model.state_dict().items():
        if torch.equal(value, first[name].to(value.dtype)):
            assert torch.equal(actual[name], first[name]), name
        elif value.is_floating_point():
            # Muon amplifies a max pool's near ties. PyTorch's own fp32 ends up to 0.04 from its float64.
            assert (actual[name] - value).norm() < 0.1 * (value - first[name]).norm(), name

    model.load_state_dict({name: actual[name] for name in first if name in actual}, strict=False)
    tests, answers = peer.read_split(data / "test")
    expected = functional.cross_entropy(peer.logits_over_views(model.eval(), tests.double()), answers)
    assert float(log[-1]["val_loss"]) == pytest.approx(expected.item(), rel=1e-4)
