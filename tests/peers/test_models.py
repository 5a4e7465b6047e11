"""Every model in fp32 against timm, or a PyTorch reference, in float64."""

import json
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial

import model_references as references
import pytest
import timm
import torch
from step_support import BIN, kiln_steps, normalized, random_batches, relative_error, torch_steps
from torch.utils.flop_counter import FlopCounterMode

CLASSES = 10
SETTINGS = {"lr": 0.01, "weight_decay": 0, "smoothing": 0}
LISTED = {row["name"]: row for row in json.loads(subprocess.check_output([BIN / "kiln", "models", "--json"]))}
IN_TIMM = [name for name in LISTED if name.startswith(("resnet", "darknet", "hrnet"))]
QUICK = {"resnet18d", "resnetv2_50", "darknet53", "hrnet_w18"}


def quick_or_slow(names):
    return [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in names]


@contextmanager
def clearing_corners(model):
    """A ReLU's input that rounds to the other side of zero in fp32 moves gradients by whole percents.

    So a forward pass in this context nudges the bias that feeds each ReLU until no input is near zero.
    """
    norms = []

    def nudge(_, inputs):
        shifts = torch.linspace(0, 0.02, 8)
        clearances = torch.stack([(inputs[0] + shift).abs().amin((0, 2, 3)) for shift in shifts])
        best = shifts[clearances.argmax(0)]
        norms[-1].bias += best
        return inputs[0] + best[:, None, None]

    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                hooks.enter_context(module.register_forward_pre_hook(lambda norm, _: norms.append(norm)))
            elif isinstance(module, torch.nn.ReLU | torch.nn.LeakyReLU):
                hooks.enter_context(module.register_forward_pre_hook(nudge))
        yield


def randomise_norms(model, images):
    """Running statistics near the real ones keep the signal alive, so every layer shows in the logits."""
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    with torch.no_grad(), clearing_corners(model):
        for norm in norms:
            norm.weight.uniform_(0.2, 0.6)
            norm.bias.normal_(0.2, 0.2)
            norm.momentum = 1
        model.train()(normalized(images).float())
        for norm in norms:
            norm.running_mean += 0.1 * norm.running_var.sqrt() * torch.randn_like(norm.running_mean)
            norm.running_var *= torch.empty_like(norm.running_var).uniform_(0.8, 1.25)
            norm.momentum = 0.1


def assert_same_network(name, model, size, folder, **options):
    images, labels = random_batches(steps=1, batch=4, size=size, classes=CLASSES)
    randomise_norms(model, images[0])
    actual = kiln_steps(name, model, images, labels, folder, classes=CLASSES, **SETTINGS, **options)
    expected = torch_steps(model, images, labels, **SETTINGS)
    assert actual.keys() == expected.keys()

    def worst(keys):
        return torch.tensor([0] + [relative_error(actual[key], expected[key]) for key in keys]).max().item()

    # A bias ahead of a batch norm has no gradient, and rounding noise has no relative error.
    gradients = [key for key in expected if ".gradient." in key]
    flat = [key for key in gradients if expected[key].norm() < 1e-9]
    assert all(actual[key].norm() < 1e-4 for key in flat)
    errors = {
        "logits": worst(["logits"]),
        "loss": worst(["losses"]),
        "statistics": worst(key for key in expected if "running" in key),
        "gradients": worst(key for key in gradients if key not in flat),
    }
    print(name, errors)
    assert errors["logits"] < 1e-4
    assert errors["loss"] < 1e-5
    assert errors["statistics"] < 1e-4
    assert errors["gradients"] < 1e-3


@pytest.mark.parametrize("name", quick_or_slow(IN_TIMM))
def test_logits_and_gradients_match_timm(name, tmp_path):
    torch.manual_seed(0)
    model = timm.create_model(
        name, num_classes=CLASSES, **({} if "hrnet" in name else {"zero_init_last": False})
    )
    # 36 makes the maps odd, where the d variant's pool hangs over the edge.
    assert_same_network(name, model, 64 if "hrnet" in name else 36, tmp_path, leaky_slope=0.01)


@pytest.mark.parametrize("name", quick_or_slow(IN_TIMM))
def test_parameters_and_flops_match_timm(name):
    size = 256 if name == "darknet53" else 224
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = timm.create_model(name).eval()
        model(torch.empty(1, 3, size, size))
    assert LISTED[name]["parameters"] == sum(parameter.numel() for parameter in model.parameters())
    assert LISTED[name]["flops"] == counter.get_total_flops()


REFERENCES = {
    "cifar_resnet20": partial(references.cifar_resnet, 3, CLASSES),
    "condconv_resnet56": partial(references.cifar_resnet, 9, CLASSES, references.CondConv),
    "cifar_resnetv2_20": partial(references.wide_resnet, 3, 1, CLASSES),
    "wrn_16_4": partial(references.wide_resnet, 2, 4, CLASSES),
    "tensor_train": references.TensorTrain,
}


@pytest.mark.parametrize("name", REFERENCES)
def test_logits_and_gradients_match_a_reference(name, tmp_path):
    torch.manual_seed(0)
    assert_same_network(name, REFERENCES[name](), 8, tmp_path)
