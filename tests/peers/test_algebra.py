"""The algebra and the oracle that checks it, against PyTorch in float64. The formulas are those of cases/."""

import json
import subprocess

import pytest
import torch
import torch.nn.functional as F
from step_support import BIN


def number(value):
    return torch.tensor(value, dtype=torch.float64)


FORMULAS = {
    "divide": lambda a, b: a / b,
    "numbers_on_either_side": lambda x: (2 - x) * 3 + (1 + 5 / x) - 0.5 * (-x / 4 - 1),
    "maximum": lambda a, b: torch.maximum(a, b) + torch.maximum(number(0.5), a),
    "minimum": lambda a, b: torch.minimum(a, b) + torch.minimum(b, number(0.5)),
    "maximum_of_equals": lambda a, b: torch.maximum(a, torch.maximum(a, b)) - torch.minimum(b, b),
    "clamp": lambda x: x.clamp(-0.5, 1),
    "pow_whole": lambda x: x**2 + x**3 + x**0,
    "pow": lambda x: x**1.7 + x**-0.5 * 9,
    "exp": torch.exp,
    "log": torch.log,
    "sqrt": torch.sqrt,
    "rsqrt": torch.rsqrt,
    "abs": torch.abs,
    "broadcast_both_ways": lambda a, b: a * b.sigmoid(),
    "broadcast_three_ways": lambda x, a, b, c: F.silu(x * a + b) * c,
    "layer_norm_as_a_formula": lambda x, gamma, beta: F.layer_norm(x, [24], gamma, beta),
    "sum_of_alternate_axes": lambda x: (x * x).sum((2, 0)),
    "mean_of_pixels": lambda x: x.mean((1, 2)),
    "max_of_pixels": lambda x: x.amax((1, 2)),
    "max_of_channels": lambda x: x.amax(-1),
    "over_all_axes": lambda x: x.sum() * 1e-4 + (x * x).mean() + x.amax(),
    "log_softmax_inner_axis": lambda x: x.log_softmax(1),
    "log_softmax_wide": lambda x: x.log_softmax(1),
    "slice_odd_channels": lambda x: x[..., 2:-4],
    "slice_rows": lambda x: x[:, -3:7],
    "concat_odd_channels": lambda *parts: torch.cat(parts, 3),
    "concat_19_parts": lambda *parts: torch.cat(parts, 1),
    "permute_to_nchw": lambda x: x.permute(0, 3, 1, 2),
    "permute_space_to_depth": lambda x: x.permute(0, 1, 3, 2, 4, 5),
    "matmul_shared_left": torch.matmul,
    "matmul_broadcast": torch.matmul,
    "matmul_vector_left": torch.matmul,
    "matmul_vector_right": torch.matmul,
}


@pytest.fixture(scope="module")
def cases():
    return json.loads(subprocess.check_output([BIN / "case_driver", *FORMULAS]))


def assert_as_pytorch(name, case, formula):
    inputs = [number(x["values"]).reshape(x["shape"]).requires_grad_() for x in case["inputs"]]
    y = formula(*inputs).flatten()
    expected = [y.detach(), *torch.autograd.grad(y @ number(case["weights"]), inputs)]
    for source, tolerance in ("oracle", 1e-6), ("kiln", 2e-5):
        for actual, wanted in zip(case[source], expected, strict=True):
            error = (number(actual) - wanted.flatten()).abs().max() / wanted.abs().max()
            assert error < tolerance, f"{name} from {source}"


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula(name, cases):
    assert_as_pytorch(name, cases[name], FORMULAS[name])


def test_every_activation_is_pytorchs_of_that_name(cases):
    names = [name.removeprefix("act_chain_") for name in cases if name.startswith("act_chain_")]
    assert {"leaky_relu", "gelu", "hard_swish"} <= set(names)
    for name in names:
        function = getattr(F, name, None) or getattr(F, name.replace("_", ""))
        slope = [0.1] if name == "leaky_relu" else []
        assert_as_pytorch(name, cases[f"act_chain_{name}"], lambda x, f=function, s=slope: f(x, *s) * x)
