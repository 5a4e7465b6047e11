"""A user's own models: a Dense on a feature map against PyTorch, and a head that only training uses.

The files in fixtures/dense-version-1 were written by the last kiln with format version 1, from own_models.cpp
and the commands below. Never write them again: they stand for the files that users have.
"""

import json
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from run_support import rows_of
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from step_support import BIN
from torch import nn

VERSION_1 = Path(__file__).parent / "fixtures/dense-version-1"
CHANNELS = 4
PIXELS = (np.arange(16 * 36) ** 2 % 251).astype(np.uint8).reshape(16, 6, 6)
SESSION_INPUT = torch.sin(torch.arange(48.0) ** 2).reshape(2, 1, 6, 4)
TRAIN = (
    "train --data data --output run -b 4 --opt momentum --lr 0.05 --sched constant --model-ema-decay 0.9 "
    "--no-aug --mean 0.5 --std 0.25 --device cpu --threads 1 --workers 1 --no-monitor --cache-dir cache"
)


class FlatNet(nn.Module):
    def __init__(self, pixels):
        super().__init__()
        self.conv = nn.Conv2d(1, CHANNELS, 3, 2, 1, bias=False)
        self.fc = nn.Linear(CHANNELS * pixels, 3)
        self.side = nn.Conv2d(CHANNELS * pixels, 3, 1, bias=False)

    def forward(self, x):
        x = F.relu(self.conv(x)).flatten(1)
        return self.fc(x) + self.side(x[:, :, None, None]).flatten(1)


def program(folder, *words):
    command = [BIN.resolve() / "own_models", *map(str, words)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def session_step(folder, source):
    logits = [float(line) for line in program(folder, "session", source, "out").split()]
    return torch.tensor(logits).reshape(2, 3), load_file(folder / "out")


def write_data(folder):
    (folder / "data").mkdir()
    for split in "train", "t10k":
        (folder / f"data/{split}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, *PIXELS.shape) + PIXELS.tobytes()
        )
        (folder / f"data/{split}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 2049, 16) + bytes(i % 3 for i in range(16))
        )
    Image.fromarray(PIXELS[0]).save(folder / "a.png")


@pytest.fixture
def folder(tmp_path):
    write_data(tmp_path)
    return tmp_path


def in_pytorchs_order(name):
    """Version 1 has the columns by row, column and channel."""
    tensors = load_file(VERSION_1 / name)
    for key, value in tensors.items():
        if key.endswith(("fc.weight", "side.weight")):
            tensors[key] = value.reshape(3, -1, CHANNELS).transpose(1, 2).reshape(value.shape)
    return tensors


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-6)


def probabilities(folder, checkpoint):
    top = json.loads(program(folder, "predict", "--checkpoint", checkpoint, "--json", "a.png"))["top"]
    return torch.tensor([entry["probability"] for entry in sorted(top, key=lambda entry: entry["index"])])


def test_a_session_reads_and_writes_pytorchs_columns(tmp_path):
    torch.manual_seed(0)
    model = FlatNet(3 * 2)
    save_file(model.state_dict(), tmp_path / "in")
    logits, saved = session_step(tmp_path, "in")

    expected = model(SESSION_INPUT)
    assert_same(logits, expected)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0)
    F.cross_entropy(expected, torch.tensor([0, 2])).backward()
    optimizer.step()
    for key, parameter in model.named_parameters():
        assert_same(saved[key], parameter)
        assert_same(saved[f"optimizer.0.{key}"], optimizer.state[parameter]["exp_avg"])
        assert_same(1000 * saved[f"optimizer.1.{key}"], 1000 * optimizer.state[parameter]["exp_avg_sq"])
    assert safe_open(tmp_path / "out", "pt").metadata()["kiln.version"] == "3"


def test_a_session_of_version_1_goes_on_as_it_would_have(tmp_path):
    _, saved = session_step(tmp_path, VERSION_1 / "session-step-1.safetensors")
    assert_same(saved, in_pytorchs_order("session-step-2.safetensors"))


def test_a_run_of_version_1_goes_on_as_it_would_have(folder):
    (folder / "run").mkdir()
    shutil.copy(VERSION_1 / "run-epoch-1.safetensors", folder / "run/last.safetensors")
    program(folder, *TRAIN.split(), "--model", "flat_net", "--epochs", 2)
    saved = load_file(folder / "run/last.safetensors")
    assert {"ema.fc.weight", "optimizer.0.side.weight"} < saved.keys()
    assert_same(saved, in_pytorchs_order("run-epoch-2.safetensors"))


def test_weights_of_version_1_are_predicted_with_exported_and_started_from(folder):
    source = VERSION_1 / "export"
    weights = in_pytorchs_order("export/model.safetensors")
    model = FlatNet(3 * 3)
    model.load_state_dict(weights)
    expected = model((torch.tensor(PIXELS[:1, None]) / 255 - 0.5) / 0.25).softmax(1)[0]
    assert_same(probabilities(folder, source), expected)

    program(folder, "export", "--checkpoint", source, "--output", "again")
    assert_same(load_file(folder / "again/model.safetensors"), weights)
    assert_same(probabilities(folder, "again"), expected)

    flags = "--model", "flat_net", "--epochs", 1, "--lr", 0, "--initial-checkpoint", source
    program(folder, *TRAIN.split(), *flags)
    started = load_file(folder / "run/last.safetensors")
    assert_same({key: started[key] for key in weights}, weights)


def test_a_head_that_only_training_uses_is_trained_kept_and_left_out_of_inference(folder):
    heads = []
    for epochs in 1, 2:
        program(folder, *TRAIN.split(), "--model", "two_headed_net", "--epochs", epochs)
        heads.append(load_file(folder / "run/last.safetensors")["aux.weight"].clone())
    assert not torch.equal(*heads)

    program(folder, "export", "--checkpoint", "run/last.safetensors", "--output", "export")
    w = load_file(folder / "export/model.safetensors")
    x = F.linear(
        (torch.tensor(PIXELS[:1]).flatten(1) / 255 - 0.5) / 0.25, w["hidden.weight"], w["hidden.bias"]
    )
    x = F.batch_norm(x, w["bn.running_mean"], w["bn.running_var"], w["bn.weight"], w["bn.bias"])
    expected = F.linear(F.relu(x), w["fc.weight"], w["fc.bias"]).softmax(1)[0]
    assert_same(probabilities(folder, "export"), expected)


def test_terms_are_logged_under_their_own_names(folder):
    program(folder, *TRAIN.split(), "--model", "flat_net", "--task", "shifting_terms", "--epochs", 1)
    [row] = rows_of(folder / "run/log.csv")
    for name, factor in ("twice", 2), ("thrice", 3), ("half", 0.5):
        assert float(row[f"train_{name}"]) == pytest.approx(factor * float(row["train_loss"]), rel=1e-4)
