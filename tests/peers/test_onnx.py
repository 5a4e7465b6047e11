"""`kiln export --format onnx`, against ONNX's checker and ONNX Runtime."""

import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from data_support import KILN, encode, kiln, picture, write_files
from PIL import Image

OWN = KILN.with_name("own_models")
CLASSES = ["ant", "bee", "c\u00f6w"]
QUICK = [
    "cifar_resnet8", "condconv_resnet20", "cifar_resnetv2_20", "airbench", "regnety_002",
    "mobilenetv3_small_100",
    "tf_efficientnet_b0", "convnextv2_atto",
]  # fmt: skip
ALL = [entry["name"] for entry in json.loads(kiln("models", "--json").stdout)]
NO_CLASSIFIERS = ["pose_hrnet_w18", "pose_hrnet_w32", "alexnet_counter"]


def run(program, *words, status=0):
    done = subprocess.run([program, *map(str, words)], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done


def trained(folder, model, size, *flags, program=KILN):
    """One step takes every tensor off its first value. A second, at a rate of 0, fits the statistics."""
    files = {f"{CLASSES[i % 3]}/{i}.png": encode(picture(size[1], size[0], i), "PNG") for i in range(9)}
    steps = (
        "--epochs 2 --opt lion --lr 0.003 --sched multistep "
        "--decay-milestones 1 --decay-rate 0 --bn-momentum 1"
    )
    fixed = (
        "-b 9 --no-aug --crop-pct 1 --val-fraction 0 --no-monitor "
        f"--checkpoint-hist 1 --model {model} {steps}"
    )
    paths = "--data", write_files(folder / "data", files), "--output", folder / "run"
    run(program, "train", *fixed.split(), "--input-size", 3, *size, *paths, *flags)
    return folder / "run"


def logits_error(folder, program=KILN):
    """Of a multi-label run, whose probabilities give the logits back."""
    run(program, "export", "--checkpoint", folder / "run", "--format", "onnx", "--output", folder / "out")
    onnx.checker.check_model(folder / "out/model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "out/model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    lines = run(
        program, "predict", "--checkpoint", folder / "run", "--all-probabilities", folder / "data"
    ).stdout
    answers = [json.loads(line) for line in lines.splitlines()]
    chances = np.array([answer["probabilities"] for answer in answers])
    expected = np.log(chances.clip(1e-40) / (1 - chances).clip(1e-9))
    is_exact = (expected > -80) & (expected < 6)  # Beyond those, a float's probability has lost the logit.
    assert is_exact.mean() > 0.25
    assert np.ptp(expected, axis=0).max() > 0.01

    pixels = np.stack([Image.open(answer["file"]) for answer in answers]) / 255
    images = ((pixels - json.loads(metadata["mean"])) / json.loads(metadata["std"])).transpose(0, 3, 1, 2)
    batches = np.split(images.astype(np.float32), [1, 3])
    logits = np.concatenate([session.run(["logits"], {"input": batch})[0] for batch in batches])
    return np.abs(logits - expected)[is_exact].max()


@pytest.mark.parametrize(
    "model",
    [m if m in QUICK else pytest.param(m, marks=pytest.mark.slow) for m in ALL if m not in NO_CLASSIFIERS],
)
def test_a_built_in_classifier_gives_kilns_logits(tmp_path, model):
    is_small = model.startswith(("cifar", "condconv", "wrn", "airbench"))
    trained(tmp_path, model, (32, 32) if is_small else (64, 96), "--multi-label")
    assert logits_error(tmp_path) < 1e-3
    for path in [*tmp_path.glob("run/*.safetensors"), tmp_path / "out/model.onnx"]:
        path.unlink()


@pytest.mark.parametrize(
    ("model", "size"), [("formulas", (13, 14)), ("flat_net", (6, 4)), ("two_headed_net", (6, 6))]
)
def test_a_users_model_gives_kilns_logits(tmp_path, model, size):
    trained(tmp_path, model, size, "--multi-label", program=OWN)
    assert logits_error(tmp_path, OWN) < 1e-4


@pytest.mark.parametrize(
    ("model", "words"),
    [("with_no_onnx_form", "'orthonormal_rows' in odd"), ("across_the_batch", "any batch size")],
)
def test_what_onnx_cannot_hold_is_refused_by_name(tmp_path, model, words):
    checkpoint = trained(tmp_path, model, (6, 6), program=OWN)
    assert (
        words
        in run(OWN, "export", "--checkpoint", checkpoint, "--output", tmp_path / "m.onnx", status=1).stderr
    )
    assert not (tmp_path / "m.onnx").exists()


def test_the_file_describes_itself_and_replaces_only_its_own_kind(tmp_path):
    checkpoint = trained(
        tmp_path, "cifar_resnet8", (12, 16), "--mean", 0.5, "--std", 0.25, "--interpolation", "bicubic"
    )
    for _ in range(2):
        kiln("export", "--checkpoint", checkpoint, "--output", tmp_path / "new/m.onnx")
    model = onnx.load(tmp_path / "new/m.onnx")
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    assert [d.dim_param or d.dim_value for d in model.graph.input[0].type.tensor_type.shape.dim] == [
        "batch",
        3,
        12,
        16,
    ]
    assert "Transpose" not in {node.op_type for node in model.graph.node}
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    numbers = {key: json.loads(metadata[key]) for key in ["labels", "mean", "std", "input_size", "crop_pct"]}
    assert numbers == {
        "labels": CLASSES,
        "mean": [0.5] * 3,
        "std": [0.25] * 3,
        "input_size": [3, 12, 16],
        "crop_pct": 1,
    }
    assert (metadata["interpolation"], metadata["activation"]) == ("bicubic", "softmax")

    model.producer_name = "other"
    onnx.save(model, tmp_path / "theirs.onnx")
    words = "export", "--checkpoint", checkpoint, "--output"
    assert "would overwrite" in kiln(*words, tmp_path / "theirs.onnx", status=2).stderr
    assert "named as a file" in kiln(*words, tmp_path / "a.onnx", "--format", "timm", status=2).stderr
    assert "named as a file" in kiln(*words, tmp_path / "a.safetensors", status=2).stderr
