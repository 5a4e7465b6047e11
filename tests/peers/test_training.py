import copy

import timm
import torch
from step_support import kiln_steps, normalized, random_batches, relative_error, torch_steps

SETTINGS = {"lr": 0.002, "weight_decay": 0.05, "smoothing": 0.1}


def redraw_until_clear_of_kinks(model, pixels):
    """Where a ReLU's input is within rounding of zero, or a pool's two largest of each other, either choice
    is right, and it moves the gradients by percents. Rounding grows with depth as the layers shrink."""
    probe, margins = copy.deepcopy(model), []

    def watch(module, inputs):
        gaps = x = inputs[0]
        if module is probe.maxpool:
            windows = torch.nn.functional.unfold(x.flatten(0, 1)[:, None], 3, padding=1, stride=2)
            first, second = windows.topk(2, dim=1).values.unbind(1)
            gaps = (first - second)[first > 0]
        margins.append(gaps.abs().min() * x.numel())

    for module in probe.modules():
        if isinstance(module, torch.nn.ReLU | torch.nn.MaxPool2d):
            module.register_forward_pre_hook(watch)
    while not margins or min(margins) < 0.25:
        margins.clear()
        with torch.no_grad():
            probe(normalized(pixels.random_(256)))


def test_five_resnet18_steps_match_pytorch(tmp_path):
    """kiln in fp32 against PyTorch in float64. Errors are relative, by the norm of each tensor."""
    torch.manual_seed(0)
    model = timm.create_model("resnet18", num_classes=10, zero_init_last=False)
    first = {key: value.double() for key, value in model.state_dict().items()}
    images, labels = random_batches(steps=5, batch=4, size=48, classes=10)
    expected = torch_steps(
        copy.deepcopy(model), images, labels, **SETTINGS, before_step=redraw_until_clear_of_kinks
    )
    actual = kiln_steps("resnet18", model, images, labels, tmp_path, classes=10, **SETTINGS)
    assert actual.keys() == expected.keys()

    worst = {"loss": (actual["losses"] / expected["losses"] - 1).abs().max().item()}
    for key in expected.keys() - {"logits", "losses"}:
        _, kind, name = key.split(".", 2)
        # A weight is judged by how far it has moved, or its unchanged first value would hide any error.
        origin = first[name] if kind == "weight" else 0
        kind = "statistic" if "running" in name else kind
        error = relative_error(actual[key].double() - origin, expected[key] - origin)
        assert error == error, key
        worst[kind] = max(worst.get(kind, 0), error)
    print(worst)
    assert worst["loss"] < 1e-4
    assert worst["gradient"] < 1e-3
    assert worst["weight"] < 5e-3
    assert worst["statistic"] < 1e-4
