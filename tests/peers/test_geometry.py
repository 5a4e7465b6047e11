"""Convolutions of every geometry, and batched products, against PyTorch in float64."""

import json
import subprocess

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from step_support import BIN
from torch import nn

PLAIN = {"stride": (1, 1), "padding": (0, 0, 0, 0), "groups": 1, "dilation": (1, 1)}
# Input channels, output channels, the kernel, and what differs from PLAIN.
CONVOLUTIONS = {
    "grouped": (6, 9, (3, 3), {"groups": 3, "padding": (1, 1, 1, 1)}),
    "depthwise": (3, 6, (5, 3), {"groups": 3, "stride": (2, 2), "padding": (0, 1, 0, 1)}),
    "dilated": (4, 5, (3, 3), {"dilation": (2, 3), "padding": (2, 2, 3, 3)}),
    "row": (4, 5, (1, 7), {"padding": (0, 0, 3, 3), "stride": (1, 2)}),
    "all": (6, 4, (3, 2), {"stride": (2, 3), "padding": (1, 2, 3, 0), "groups": 2, "dilation": (3, 2)}),
}


def driver(mode, **request):
    done = subprocess.run(
        [BIN / "geometry_driver", mode],
        input=json.dumps(request),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def noise(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def listed(tensor):
    return {"shape": list(tensor.shape), "values": tensor.flatten().tolist()}


def convolved(x, weight, geometry, bias=None):
    """Takes and gives NHWC, with a weight in PyTorch's layout."""
    top, bottom, left, right = geometry["padding"]
    x = F.pad(x.permute(0, 3, 1, 2), (left, right, top, bottom))
    y = F.conv2d(x, weight, bias, geometry["stride"], 0, geometry["dilation"], geometry["groups"])
    return y.permute(0, 2, 3, 1)


def assert_oracle_gives(y, a, b, **request):
    weights = torch.randn_like(y)
    (y * weights).sum().backward()
    answer = driver("oracle", a=listed(a), b=listed(b), weights=weights.flatten().tolist(), **request)
    assert answer["shape"] == list(y.shape)
    for name, expected in ("y", y), ("a", a.grad), ("b", b.grad):
        assert answer[name] == pytest.approx(expected.flatten().tolist(), abs=1e-12), name


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_the_oracles_convolution(name):
    inputs, outputs, kernel, changes = CONVOLUTIONS[name]
    geometry = PLAIN | changes
    x, taps = noise(2, 10, 13, inputs), noise(outputs, *kernel, inputs // changes.get("groups", 1))
    assert_oracle_gives(convolved(x, taps.permute(0, 3, 1, 2), geometry), x, taps, geometry=geometry)


@pytest.mark.parametrize(
    ("a_batch", "b_batch"), [((), ()), ((2, 3), (2, 3)), ((), (3,)), ((3,), ()), ((2, 1), (3,))]
)
def test_the_oracles_product(a_batch, b_batch):
    a, b = noise(*a_batch, 4, 7), noise(*b_batch, 7, 5)
    assert_oracle_gives(a @ b, a, b)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_conv_reads_trains_and_writes_pytorchs_weights(tmp_path, name, device):
    if device == "cuda" and not (BIN / "kiln_standin").exists():
        pytest.skip("built without CUDA")
    inputs, outputs, kernel, changes = CONVOLUTIONS[name]
    geometry = PLAIN | changes
    conv = nn.Conv2d(inputs, outputs, kernel, groups=changes.get("groups", 1))
    save_file({f"conv.{key}": value for key, value in conv.state_dict().items()}, tmp_path / "in")
    conv.double()
    x = torch.randn(2, 10, 13, inputs).double()
    files = {"in": str(tmp_path / "in"), "out": str(tmp_path / "out")}
    answer = driver(
        "layer", x=listed(x), channels=outputs, kernel=kernel, geometry=geometry, device=device, **files
    )

    tolerance = 2e-3 if device == "cuda" else 1e-5  # A Session on a GPU multiplies in TF32.
    y = convolved(x, conv.weight, geometry, conv.bias)
    assert answer["y"] == pytest.approx(y.flatten().tolist(), abs=tolerance)
    F.cross_entropy(y.mean((1, 2)), torch.zeros(2, dtype=torch.long)).backward()
    saved = load_file(tmp_path / "out")
    for key, value in conv.named_parameters():
        torch.testing.assert_close(saved[f"conv.{key}"].double(), value - value.grad, rtol=0, atol=tolerance)
