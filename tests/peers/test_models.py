"""Every model in fp32 against timm, or a PyTorch reference, in float64."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial

import model_references as references
import pytest
import timm
import torch
from data_support import kiln
from run_support import class_folders
from safetensors.torch import load_file
from step_support import BIN, kiln_steps, normalized, random_batches, relative_error, torch_steps
from timm.data import resolve_model_data_config
from timm.models._hub import save_for_hf
from torch.utils.flop_counter import FlopCounterMode

CLASSES = 10
SETTINGS = {"lr": 0.01, "weight_decay": 0, "smoothing": 0}
LISTED = {row["name"]: row for row in json.loads(subprocess.check_output([BIN / "kiln", "models", "--json"]))}
IN_TIMM = [name for name in LISTED if timm.is_model(name)]
# A member of each family.
QUICK = {"resnet18d", "resnetv2_50", "darknet53", "hrnet_w18", "wide_resnet50_2", "seresnext50_32x4d"}
SMALL = [
    "regnety_002",
    "mobilenetv2_050",
    "mobilenetv3_small_100",
    "mobilenetv4_conv_small",
    "tf_efficientnet_b0",
    "convnext_atto",
    "convnextv2_atto",
]
QUICK |= {*SMALL, "tf_efficientnetv2_s"}
CORNERS = {torch.nn.ReLU: [0], torch.nn.LeakyReLU: [0], torch.nn.ReLU6: [0, 6], torch.nn.Hardswish: [-3, 3]}


def quick_or_slow(names, quick=QUICK):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


def branches_at_full_strength(name):
    return {"zero_init_last": False} if re.search("resne|regnet|darknet", name) else {}


@contextmanager
def clearing_corners(model):
    """A ReLU's input that rounds to the other side of zero in fp32 moves gradients by whole percents.

    So a forward pass in this context nudges the bias that feeds each ReLU until no input is near zero.
    """
    norms = []
    feeder = {}

    def nudge(activation, inputs):
        shifts = torch.linspace(0, 0.02, 8)
        corners = torch.tensor(CORNERS[type(activation)])
        moved = [inputs[0] + shift * feeder["gain"] for shift in shifts]
        clearances = torch.stack([(x[..., None] - corners).abs().amin((0, 2, 3, 4)) for x in moved])
        best = shifts[clearances.argmax(0)]
        feeder["bias"] += best
        return inputs[0] + best[:, None, None] * feeder["gain"]

    def note(layer, _):
        norms.extend([layer] if isinstance(layer, torch.nn.BatchNorm2d) else [])
        feeder.update(bias=layer.bias, gain=1)

    def note_gate(_, __, gate):
        feeder.update(bias=norms[-1].bias, gain=gate)

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if isinstance(module, torch.nn.BatchNorm2d | torch.nn.Conv2d) and module.bias is not None:
                hooks.enter_context(module.register_forward_pre_hook(note))
            elif name.endswith(".se.gate"):
                hooks.enter_context(module.register_forward_hook(note_gate))
            elif type(module) in CORNERS:
                hooks.enter_context(module.register_forward_pre_hook(nudge))
        yield


def fill_zeros(model):
    """ConvNeXt's branches start all but shut, and every bias starts at zero."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1:
                parameter.normal_(0, 0.2) if name.endswith("bias") else parameter.uniform_(0.3, 1.2)
            elif isinstance(model, timm.models.ConvNeXt):
                torch.nn.init.kaiming_normal_(parameter)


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
    assert (actual["logits"].softmax(1) - expected["logits"].softmax(1)).abs().max() < 1e-3
    assert errors["loss"] < 1e-5
    assert errors["statistics"] < 1e-4
    assert errors["gradients"] < 1e-3


@pytest.mark.parametrize("name", quick_or_slow(IN_TIMM))
def test_logits_and_gradients_match_timm(name, tmp_path):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=CLASSES, **branches_at_full_strength(name))
    fill_zeros(model)
    # 36 makes the maps odd, where the d variant's pool hangs over the edge.
    # 52 gives TensorFlow's padding both odd and even maps.
    size = 64 if "hrnet" in name else 52 if re.search("mobile|efficient|convnext", name) else 36
    assert_same_network(name, model, size, tmp_path, leaky_slope=0.01)


@pytest.mark.parametrize("name", quick_or_slow(IN_TIMM))
def test_parameters_and_flops_match_timm(name):
    size = 224 if name.startswith(("resnet", "hrnet")) else timm.get_pretrained_cfg(name).input_size[1]
    model = timm.create_model(name, device="meta").eval()
    with FlopCounterMode(display=False) as counter:
        model(torch.empty(1, 3, size, size, device="meta"))
    assert LISTED[name]["parameters"] == sum(parameter.numel() for parameter in model.parameters())
    assert LISTED[name]["flops"] == counter.get_total_flops()


def test_kiln_has_every_member_of_each_family():
    families = {
        "wide_resnet": 2,
        "resnext": 4,
        "seresne": 2,
        "regnet": 18,
        "mobilenet": 8,
        "efficientnet": 5,
        "tf_": 7,
        "convnext": 11,
    }
    assert {start: sum(name.startswith(start) for name in IN_TIMM) for start in families} == families


@pytest.mark.parametrize("name", ["resnet18", "resnetv2_50", "darknet53", *SMALL])
def test_each_block_is_dropped_at_timms_rate(name):
    model = timm.create_model(name, drop_path_rate=0.3, device="meta")
    blocks = [block for block in model.modules() if getattr(block, "has_skip", True)]
    rates = [getattr(getattr(block, "drop_path", None), "drop_prob", 0) for block in blocks]
    graph = kiln("plan", "--model", name, "-b", 2, "--drop-path", 0.3, "--graph").stdout
    drawn = [float(rate) for rate in re.findall(r"dropout.*rate ([\d.]+)", graph)]
    assert drawn == pytest.approx([rate for rate in rates if rate > 0], abs=1e-6)


TAGGED = [name for name in timm.list_pretrained() if name.partition(".")[0] in LISTED]
UNUSUAL_TAGS = {
    "efficientnet_b1.ft_in1k",
    "tf_efficientnet_b0.ap_in1k",
    "mobilenetv3_large_100.miil_in21k",
    "convnext_base.clip_laiona",
    "resnet18d.ra4_e3600_r224_in1k",
    "resnet50.a1h_in1k",
}


@pytest.mark.parametrize("name", quick_or_slow(TAGGED, UNUSUAL_TAGS))
def test_a_tag_brings_the_normalisation_of_its_weights(name):
    described = json.loads(kiln("models", name, "--json").stdout)
    for key in ("mean", "std"):
        assert described[key] == pytest.approx(getattr(timm.get_pretrained_cfg(name), key))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("models") / "data", list("abcdefghij"), 1, 1)


@pytest.mark.parametrize("name", quick_or_slow([*SMALL, "seresnext50_32x4d"], SMALL))
def test_first_weights_are_drawn_as_timms(name, data, tmp_path):
    kiln(
        "train",
        "--model",
        name,
        "--data",
        data,
        "--img-size",
        32,
        "-b",
        10,
        "--epochs",
        1,
        "--lr",
        0,
        "--output",
        tmp_path,
    )
    drawn = load_file(tmp_path / "last.safetensors")
    torch.manual_seed(0)
    for key, expected in timm.create_model(name, num_classes=CLASSES).named_parameters():
        if expected.ndim > 1:
            noise = 5 / expected.numel() ** 0.5
            assert drawn[key].std().item() == pytest.approx(expected.std().item(), rel=noise), key
        # timm's ResNets leave these biases as PyTorch draws them, and kiln starts them at zero.
        elif "resne" not in name or not re.search(r"fc\d?\.bias", key):
            assert torch.equal(drawn[key], expected), key


@pytest.mark.parametrize(
    "name", quick_or_slow([n for n in IN_TIMM if not n.startswith(("resnet", "darknet", "hrnet"))], SMALL)
)
def test_weights_go_to_kiln_and_back_with_the_same_settings(name, tmp_path):
    model = timm.create_model(name, **branches_at_full_strength(name))
    fill_zeros(model)
    save_for_hf(model, tmp_path / "in", safe_serialization=True)
    kiln("export", "--checkpoint", tmp_path / "in", "--output", tmp_path / "out")
    back = timm.create_model(f"local-dir:{tmp_path / 'out'}", pretrained=True)
    torch.testing.assert_close(back.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert json.dumps(resolve_model_data_config(back)) == json.dumps(resolve_model_data_config(model))

    # A bare file has the model's own size and normalisation.
    bare = (tmp_path / "in/model.safetensors").rename(tmp_path / "bare.safetensors")
    kiln("export", "--checkpoint", bare, "--model", f"{name}.some_tag", "--output", tmp_path / "guessed")
    guessed = timm.create_model(f"local-dir:{tmp_path / 'guessed'}", pretrained=True)
    torch.testing.assert_close(guessed.state_dict(), model.state_dict(), rtol=0, atol=0)
    for key in ("input_size", "mean", "std"):
        assert tuple(guessed.pretrained_cfg[key]) == model.pretrained_cfg[key]
    shutil.rmtree(tmp_path)


def test_fine_tuning_starts_a_small_head_and_resumes_under_any_name(data, tmp_path):
    save_for_hf(timm.create_model("efficientnet_b0"), tmp_path / "weights", safe_serialization=True)
    run = ["train", "--data", data, "--img-size", 32, "-b", 10, "--lr", 0, "--epochs", 1]
    tuned = [*run, "--initial-checkpoint", tmp_path / "weights", "--output"]
    assert "warning" not in kiln(*tuned, tmp_path / "a", "--model", "efficientnet_b0.ra_in1k").stderr
    head = load_file(tmp_path / "a/last.safetensors")["classifier.weight"]
    assert head.std().item() == pytest.approx(1280**-0.5, rel=0.05)
    assert "Resuming" in kiln(*tuned, tmp_path / "a", "--model", "efficientnet_b0", "--epochs", 2).stderr
    assert "is of efficientnet_b0" in kiln(*tuned, tmp_path / "b", "--model", "tf_efficientnet_b0").stderr
    assert (
        "from scratch" in kiln(*run, "--output", tmp_path / "c", "--model", "regnetx_002.pycls_in1k").stderr
    )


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
