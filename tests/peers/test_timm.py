"""Weights that move between kiln and timm give the same predictions on both sides."""

import json
import os
import shutil
from pathlib import Path

import pytest
import timm
import torch
from data_support import encode, kiln, picture, write_files
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from timm.models._hub import save_for_hf

CLASSES = ["ant", "bee", "cow"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    files = {f"{CLASSES[i % 3]}/{i}.png": encode(picture(70 + 5 * i, 90, i), "PNG") for i in range(12)}
    return write_files(tmp_path_factory.mktemp("data"), files)


@pytest.fixture(scope="module")
def images(data):
    return sorted(data.glob("*/*.png"))[::3]


def timm_probabilities(model, images):
    config = timm.data.resolve_model_data_config(model)
    transform = timm.data.create_transform(**config)
    mode = "RGB" if config["input_size"][0] == 3 else "L"
    inputs = [transform(Image.open(image).convert(mode)) for image in images]
    with torch.no_grad():
        return model.eval()(torch.stack(inputs)).softmax(1)


def predict(checkpoint, images, *flags):
    lines = kiln("predict", "--checkpoint", checkpoint, "--json", *flags, *images).stdout.splitlines()
    return [json.loads(line)["top"] for line in lines]


def largest_difference(predictions, expected):
    """Of the probabilities, once the likeliest classes have been found equal."""
    assert [top[0]["index"] for top in predictions] == expected.argmax(1).tolist()
    pairs = zip(predictions, expected, strict=True)
    return max(abs(guess["probability"] - row[guess["index"]].item()) for top, row in pairs for guess in top)


def random_model(name, images):
    """With statistics that suit the images, so that its predictions depend on them."""
    torch.manual_seed(0)
    settings = {"input_size": (3, 64, 64), "crop_pct": 0.8, "interpolation": "bicubic"}
    settings |= {"mean": (0.3, 0.5, 0.6), "std": (0.4, 0.2, 0.3)}
    model = timm.create_model(name, num_classes=3, zero_init_last=False, pretrained_cfg_overlay=settings)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    torch.optim.swa_utils.update_bn([torch.stack([transform(Image.open(i)) for i in images])], model)
    torch.nn.init.normal_(model.get_classifier().weight, std=0.03)
    return model


@pytest.fixture(scope="module")
def saved(tmp_path_factory, data):
    model = random_model("resnet18", sorted(data.glob("*/*.png")))
    folder = tmp_path_factory.mktemp("timm")
    save_for_hf(model, folder, model_config={"label_names": CLASSES}, safe_serialization=True)
    return model, folder


def test_a_timm_folder_brings_its_preprocessing_and_labels(saved, images):
    model, folder = saved
    expected = timm_probabilities(model, images)
    assert expected.std(0).max() > 0.05
    predictions = predict(folder, images)
    assert largest_difference(predictions, expected) < 0.005
    assert all(guess["label"] == CLASSES[guess["index"]] for guess in predictions[0])


def test_an_old_config_holds_its_fields_at_the_top(saved, images, tmp_path):
    model, folder = saved
    config = json.loads((folder / "config.json").read_text())
    old = config["pretrained_cfg"] | {"architecture": "resnet18", "num_classes": 3}
    (tmp_path / "config.json").write_text(json.dumps(old))
    (tmp_path / "model.safetensors").symlink_to(folder / "model.safetensors")
    assert largest_difference(predict(tmp_path, images), timm_probabilities(model, images)) < 0.005


def test_a_bare_file_needs_its_model_named(saved, images, tmp_path):
    model, folder = saved
    bare = shutil.copy(folder / "model.safetensors", tmp_path)
    flags = ["--img-size", 64, "--crop-pct", 0.8, "--interpolation", "bicubic", "--mean", "0.3,0.5,0.6"]
    predictions = predict(bare, images, "--std", "0.4,0.2,0.3", *flags, "--model", "resnet18")
    assert largest_difference(predictions, timm_probabilities(model, images)) < 0.005
    assert "--model" in kiln("predict", "--checkpoint", bare, *images, status=1).stderr
    misfit = kiln("predict", "--checkpoint", bare, "--model", "resnet50", *images, status=1).stderr
    assert "layer2.0.downsample.1.running_mean is [128] in the file and [512] in the model" in misfit


@pytest.mark.parametrize("flags", [("--bn-eps", 0.05), ("--in-chans", 1, "--mean", 0.4, "--std", 0.3)])
def test_a_fine_tuned_export_gives_kilns_predictions_in_timm(saved, data, images, tmp_path, flags):
    run = ["--model", "resnet18", "--data", data, "-b", 6, "--epochs", 1, "--lr", 0.001]
    run += ["--initial-checkpoint", saved[1], "--model-ema-decay", 0.9]
    kiln("train", *run, *flags, "--output", tmp_path / "run")
    kiln("export", "--checkpoint", tmp_path / "run", "--use-ema", "--output", tmp_path / "timm")
    model = timm.create_model(f"local-dir:{tmp_path / 'timm'}", pretrained=True)
    assert model.pretrained_cfg["label_names"] == CLASSES
    assert model.pretrained_cfg["input_size"][1:] == [64, 64]
    predictions = predict(tmp_path / "run", images, "--use-ema")
    assert largest_difference(predictions, timm_probabilities(model, images)) < 0.005


def test_a_grey_model_starts_from_timms_sum_of_colours(saved, data, tmp_path):
    run = ["--model", "resnet18", "--data", data, "-b", 12, "--epochs", 1, "--lr", 0, "--in-chans", 1]
    kiln("train", *run, "--initial-checkpoint", saved[1], "--output", tmp_path)
    expected = timm.models.adapt_input_conv(1, saved[0].conv1.weight)
    torch.testing.assert_close(load_file(tmp_path / "last.safetensors")["conv1.weight"], expected)


@pytest.mark.slow
def test_darknet_keeps_its_leaky_slope_both_ways(data, images, tmp_path):
    model = random_model("darknet53", sorted(data.glob("*/*.png")))
    save_for_hf(model, tmp_path / "in", safe_serialization=True)
    assert largest_difference(predict(tmp_path / "in", images), timm_probabilities(model, images)) < 0.02

    kiln("export", "--checkpoint", tmp_path / "in", "--leaky-slope", 0.1, "--output", tmp_path / "out")
    exported = timm.create_model(f"local-dir:{tmp_path / 'out'}", pretrained=True)
    expected = timm_probabilities(exported, images)
    assert (expected - timm_probabilities(model, images)).abs().max() > 0.05
    assert largest_difference(predict(tmp_path / "out", images), expected) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "timm/resnet18.a1_in1k",
        "timm/resnet50.a1_in1k",
        "timm/mobilenetv3_large_100.ra_in1k",
        "timm/efficientnet_b0.ra_in1k",
        "timm/convnext_atto.d2_in1k",
    ],
)
def test_published_weights_give_timms_predictions(name, images, tmp_path):
    """On the images in the folder KILN_PHOTOS, if that is set."""
    photos = sorted(Path(os.environ["KILN_PHOTOS"]).iterdir()) if "KILN_PHOTOS" in os.environ else images
    for file in ("config.json", "model.safetensors"):
        (tmp_path / file).symlink_to(hf_hub_download(name, file))
    expected = timm_probabilities(timm.create_model(f"local-dir:{tmp_path}", pretrained=True), photos)
    predictions = predict(tmp_path, photos)
    imported = largest_difference(predictions, expected)

    kiln("export", "--checkpoint", tmp_path, "--output", tmp_path / "out")
    model = timm.create_model(f"local-dir:{tmp_path / 'out'}", pretrained=True)
    exported = largest_difference(predictions, timm_probabilities(model, photos))
    print(f"{name}: {len(photos)} images, within {imported:.4f} imported and {exported:.4f} exported")
    assert imported < 0.02
    assert exported < 0.02
