"""Heights and widths apart, and a size for validation. No size here is square, so swapped axes show."""

import json
import subprocess

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import torch.nn.functional as F
from data_support import KILN, encode, kiln, picture, preview, write_files
from keypoint_support import write_coco, write_pins
from PIL import Image
from run_support import rows_of
from safetensors.torch import load_file
from timm.data import create_dataset, create_transform, resolve_model_data_config
from timm.models._hub import save_for_hf

SIZES = ("--input-size", 3, 40, 72, "--val-input-size", 3, 48, 96)


def train(data, output, *flags, model="cifar_resnet8", status=0):
    quick = ("-b", 4, "--epochs", 1, "--threads", 1, "--workers", 1, "--cache-dir", data.parent / "cache")
    return kiln("train", "--model", model, "--data", data, "--output", output, *quick, *flags, status=status)


def scores_of(checkpoint, data, *flags):
    return json.loads(kiln("eval", "--checkpoint", checkpoint, "--data", data, "--json", *flags).stdout)


def timm_loss(model, data, use_test_size):
    config = resolve_model_data_config(model, use_test_size=use_test_size)
    samples = create_dataset("", data / "val", transform=create_transform(**config))
    images, labels = torch.utils.data.default_collate(list(samples))
    with torch.no_grad():
        return pytest.approx(F.cross_entropy(model.eval()(images), labels).item(), rel=2e-3)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    files = {
        f"{split}/{i % 2}/{i}.png": encode(picture(130 + 3 * i, 80, seed=i), "PNG")
        for split, numbers in (("train", range(8)), ("val", range(8, 14)))
        for i in numbers
    }
    return write_files(tmp_path_factory.mktemp("sizes") / "data", files)


@pytest.fixture(scope="module")
def run(data):
    flags = ("--no-zero-init-last", "--bn-momentum", 1, "--lr", 0.01, "--cutmix", 1, "--reprob", 0.5)
    train(data, data.parent / "run", *SIZES, *flags, model="resnet18")
    return data.parent / "run"


def test_timm_scores_an_export_as_the_run_did_at_both_sizes(run, data, tmp_path):
    kiln("export", "--checkpoint", run, "--output", tmp_path / "out")
    model = timm.create_model(f"local-dir:{tmp_path / 'out'}", pretrained=True)
    assert model.pretrained_cfg["input_size"] == [3, 40, 72]
    assert model.pretrained_cfg["test_input_size"] == [3, 48, 96]

    validated, trained = timm_loss(model, data, True), timm_loss(model, data, False)
    assert float(rows_of(run / "log.csv")[0]["val_loss"]) == validated
    assert scores_of(run, data)["loss"] == validated
    assert validated != scores_of(run, data, "--use-train-size")["loss"] == trained
    assert scores_of(run, data, "--input-size", 3, 96, 48)["loss"] != validated


def test_timms_sizes_are_imported(data, tmp_path):
    torch.manual_seed(0)
    sizes = {"input_size": (3, 64, 40), "test_input_size": (3, 80, 48), "interpolation": "bilinear"}
    model = timm.create_model("resnet18", num_classes=2, zero_init_last=False, pretrained_cfg_overlay=sizes)
    save_for_hf(model, tmp_path, safe_serialization=True)
    assert scores_of(tmp_path, data)["loss"] == timm_loss(model, data, True)
    assert scores_of(tmp_path, data, "--use-train-size")["loss"] == timm_loss(model, data, False)


def test_a_run_is_served_at_the_size_that_scored_it_and_timms_weights_as_in_timm(run, data, tmp_path):
    def predict(*flags, model=run):
        return kiln("predict", "--checkpoint", model, "--json", *flags, data / "val/0/8.png").stdout

    def onnx_input(*flags, model=run):
        kiln("export", "--checkpoint", model, "--output", tmp_path / "a.onnx", *flags)
        return onnxruntime.InferenceSession(tmp_path / "a.onnx").get_inputs()[0].shape[1:]

    trained = predict("--use-train-size")
    assert trained == predict("--input-size", 3, 40, 72) != predict("--input-size", 3, 72, 40)
    assert predict() == predict("--input-size", 3, 48, 96) != trained
    assert onnx_input() == [3, 48, 96]
    assert onnx_input("--use-train-size") == [3, 40, 72]

    timms = tmp_path / "timm"
    save_for_hf(
        timm.create_model(
            "resnet18",
            num_classes=2,
            pretrained_cfg_overlay={"input_size": (3, 64, 40), "test_input_size": (3, 80, 48)},
        ),
        timms,
        safe_serialization=True,
    )
    assert predict(model=timms) == predict("--input-size", 3, 64, 40, model=timms)
    assert onnx_input(model=timms) == [3, 64, 40]


def test_a_stopped_run_keeps_both_sizes_and_resumes_exactly(data, tmp_path):
    flags = (*SIZES, "--epochs", 2, "--mixup", 1)
    train(data, tmp_path / "whole", *flags)
    assert "Stopped" in train(data, tmp_path / "stopped", *flags, "--time-limit", 0.001).stderr
    assert "at 40x72x3, validated at 48x96" in kiln("train", "--output", tmp_path / "stopped").stderr
    whole, stopped = (load_file(tmp_path / name / "last.safetensors") for name in ("whole", "stopped"))
    assert all(torch.equal(whole[name], stopped[name]) for name in whole)


def test_a_typed_size_replaces_either_kind_in_a_config_or_a_stored_run(data, tmp_path):
    (tmp_path / "square.toml").write_text("img-size = 16\nin-chans = 1\n")
    (tmp_path / "wide.toml").write_text("input-size = [1, 8, 24]\nval-input-size = [1, 12, 20]\n")
    said = train(data, tmp_path / "a", "--config", tmp_path / "square.toml", "--input-size", 3, 8, 24).stderr
    assert "at 8x24x3," in said and "no effect" not in said
    said = train(data, tmp_path / "b", "--config", tmp_path / "wide.toml").stderr
    assert "at 8x24x1, validated at 12x20" in said
    said = train(data, tmp_path / "b", "--epochs", 2, "--img-size", 12, "--val-img-size", 16).stderr
    assert "at 12x12x1, validated at 16x16" in said


def test_training_crops_keep_the_proportions_of_the_input(tmp_path):
    y, x = np.indices((100, 250), dtype=np.uint8)  # Red is x and green is y.
    ramps = encode(Image.fromarray(np.dstack([x, y, x])), "PNG")
    write_files(tmp_path, {"a.png": ramps, "list.txt": b"a.png\n" * 200})

    def ratios(*flags):
        samples = np.array([pixels for _, _, pixels in preview(tmp_path / "list.txt", (20, 60), *flags)], int)
        spans = abs(samples[:, -1, -1] - samples[:, 0, 0])
        return (spans[:, 0] * 60 / 59) / (spans[:, 1] * 20 / 19)

    assert np.percentile(ratios(), [2, 98]) == pytest.approx([3 * 3 / 4, 3 * 4 / 3], rel=0.1)
    assert np.median(ratios("--ratio", 1, 1, "--scale", 0.1, 0.3)) == pytest.approx(1, rel=0.05)


def test_images_are_wide_or_tall_against_the_input(tmp_path):
    write_files(tmp_path / "in", {"a.png": encode(picture(120, 30), "PNG")})
    for shape, is_squashed in ((16, 64), False), ((64, 16), True):
        said = kiln("data", "preview", tmp_path / "in", "--input-size", 3, *shape, "-o", tmp_path / "a.png")
        assert ("squash" in said.stderr) == is_squashed


def test_commands_without_data_take_a_shape():
    shape = ("--input-size", 1, 32, 96)
    model = json.loads(kiln("models", "resnet18", *shape, "--json").stdout)
    assert model["input_size"] == [1, 32, 96]
    first = next(layer for layer in model["layers"] if layer["name"] == "conv1")
    assert first["output"] == [1, 16, 48, 64] and first["parameters"] == 64 * 7 * 7
    for command in "step", "infer":
        kiln("bench", command, "--model", "cifar_resnet8", *shape, "-b", 2, "--steps", 1, "--warmup", 1)


def test_counting_and_its_probe_train(data, tmp_path):
    train(data, tmp_path / "count", "--task", "counting", "--input-size", 3, 16, 40)
    assert np.isfinite(float(rows_of(tmp_path / "count/log.csv")[0]["train_loss"]))
    probe = ("--task", "probe", "--probe-layers", "conv1", "--input-size", 3, 64, 160)
    train(data, tmp_path / "probe", *probe, model="alexnet_counter")
    # Turned on its side, the map has as many features, but in other places.
    turned = train(
        data, tmp_path / "no", *probe, "--val-input-size", 3, 160, 64, model="alexnet_counter", status=1
    )
    assert "probe.conv1.weight" in turned.stderr


def test_keypoint_targets_are_drawn_where_the_points_are(tmp_path):
    points = {"keypoints": [150, 20, 2, 150, 20, 2], "bbox": [140, 10, 20, 20]}
    file = write_coco(tmp_path / "train.json", ["head", "tail"], [(Image.new("RGB", (200, 100)), [points])])
    for shape, place in ((64, 192), (32 + 96, 12.8)), ((192, 64), (48, 80 + 6.4)):
        pixels = preview(file, shape, "--no-aug")[0][2].sum(axis=2)
        y, x = np.indices(shape) + 0.5
        assert [np.average(x, weights=pixels), np.average(y, weights=pixels)] == pytest.approx(place, abs=2)


def test_keypoints_are_validated_at_their_own_size(tmp_path):
    data = write_pins(tmp_path / "pins", train=4, val=2)
    sizes = ("--input-size", 3, 32, 64, "--val-input-size", 3, 96, 64)
    train(data, tmp_path / "run", "--config", "keypoint", *sizes, model="pose_hrnet_w18")
    assert scores_of(tmp_path / "run", data)["pck"] == float(rows_of(tmp_path / "run/log.csv")[0]["val_pck"])


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--input-size 32 48", 2, "--input-size"),
        ("--input-size 32 48 3", 2, "1 or 3 channels, a height and a width"),
        ("--input-size 3 32.5 48", 2, "1 or 3 channels, a height and a width"),
        ("--input-size 3 0 48", 2, "--input-size"),
        ("--val-input-size 1 32 48", 2, "the model takes 3"),
        ("--img-size 8 --val-img-size 12 --normalize position", 1, "--normalize position"),
        ("--task counting --input-size 3 16 21", 1, "even, not 16x21"),
        ("--model hrnet_w18 --img-size 32 --val-input-size 3 32 48", 1, "cannot validate at the 32x48"),
    ],
)
def test_a_mistake_is_named_before_the_run_begins(data, tmp_path, flags, status, message):
    assert message in train(data, tmp_path / "run", *flags.split(), status=status).stderr
    assert not (tmp_path / "run/args.json").exists()


def test_statistics_per_position_do_not_turn_with_the_image(data, tmp_path):
    train(data, tmp_path / "wide", "--normalize", "position", "--input-size", 3, 8, 12)
    tall = ("--input-size", 3, 12, 8)
    assert "8x12" in kiln("eval", "--checkpoint", tmp_path / "wide", "--data", data, *tall, status=1).stderr


def test_a_task_that_was_written_for_squares_is_given_nothing_else(data, tmp_path):
    words = ["train", "--task", "rotation", "--model", "cifar_resnet8", "--input-size", "3", "8", "24"]
    command = [KILN.with_name("kiln_rotation"), *words, "--data", data, "--output", tmp_path / "run"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1 and "square images, not 8x24" in result.stderr
