"""The keypoint recipe from the command line."""

import csv
import json
import shutil
import subprocess

import numpy as np
import pytest
import timm
import torch
from data_support import KILN, check, kiln
from keypoint_support import write_coco, write_pins
from PIL import Image
from pycocotools.coco import COCO
from run_support import rows_of
from safetensors.torch import load_file, save_file
from torch import nn

RECIPE = ["train", "--config", "keypoint", "--model", "pose_hrnet_w18"]
TINY = [*RECIPE, "--img-size", 64, "-b", 2, "--epochs", 1, "--threads", 1, "--workers", 1]
TERMS = ["train_focal", "train_pull", "train_push", "train_offset"]


def log_of(run):
    with open(run / "log.csv") as file:
        rows = list(csv.DictReader(file))
    timings = "images_per_s", "input_wait_percent", "seconds_"
    return [{key: row[key] for key in row if not key.startswith(timings)} for row in rows]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_pins(tmp_path_factory.mktemp("pins"), train=16, val=3)


@pytest.fixture(scope="module")
def trunk(tmp_path_factory):
    """timm's classifier, with running statistics that keep its signal alive."""
    torch.manual_seed(0)
    model = timm.create_model("hrnet_w18", num_classes=3)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
            nn.init.uniform_(module.weight, 0.2, 0.6)
    with torch.no_grad():
        model(torch.randn(8, 3, 64, 64))
    file = tmp_path_factory.mktemp("timm") / "hrnet.safetensors"
    save_file(model.state_dict(), file)
    return model.eval(), file


@pytest.fixture(scope="module")
def run(data, trunk, tmp_path_factory):
    """That trunk, unchanged, under new heads."""
    output = tmp_path_factory.mktemp("run")
    still = ["--lr", 0, "--bn-momentum", 0, "--epoch-size", 2]
    kiln(*TINY, *still, "--data", data, "--output", output, "--initial-checkpoint", trunk[1])
    return output


def test_the_log_names_each_term(run):
    row = log_of(run)[0]
    assert sum(float(row[term]) for term in TERMS) == pytest.approx(float(row["train_loss"]), rel=1e-5)
    assert {"val_ap", "val_pck"} < row.keys()


def test_predictions_match_pytorch_on_the_classifiers_trunk(run, trunk, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    x = (torch.tensor(pixels) / 255 - torch.tensor([0.470, 0.447, 0.408])) / torch.tensor(
        [0.278, 0.274, 0.289]
    )
    model, weights = trunk[0], load_file(run / "last.safetensors")

    def head(name):
        hidden = torch.conv2d(x, weights[f"{name}.0.weight"], weights[f"{name}.0.bias"], padding=1).relu()
        return torch.conv2d(hidden, weights[f"{name}.2.weight"], weights[f"{name}.2.bias"])[0]

    with torch.no_grad():
        x = model.bn1(model.conv1(x.permute(2, 0, 1)[None])).relu()
        x = model.stages(model.bn2(model.conv2(x)).relu())[0]
        heat, offsets = head("hm").sigmoid(), head("reg")
    flags = ["--json", "--peak-threshold", 0.01, "--max-peaks", 1]
    found = json.loads(kiln("predict", "--checkpoint", run, tmp_path / "a.png", *flags).stdout)["instances"]
    points = np.reshape([instance["keypoints"] for instance in found], (-1, 2, 3))
    for k in range(2):
        row, column = divmod(heat[k].argmax().item(), 16)
        expected = [
            *(4 * (offsets[:, row, column] + torch.tensor([column, row]))).tolist(),
            heat[k].max().item(),
        ]
        assert max(points[:, k].tolist(), key=lambda point: point[2]) == pytest.approx(expected, abs=2e-3)


def test_eval_predict_and_their_files(run, data, tmp_path):
    scores = json.loads(kiln("eval", "--checkpoint", run, "--data", data, "--json").stdout)
    assert scores.keys() == {"images", "ap", "ap50", "ap75", "ar", "pck", "bad"}
    assert scores["images"] == 3

    files = ["--results", tmp_path / "results.json", "--draw", tmp_path / "drawn"]
    kiln("predict", "--checkpoint", run, data / "val.json", "--peak-threshold", 0.01, *files)
    results = COCO(data / "val.json").loadRes(str(tmp_path / "results.json")).anns.values()
    assert {(result["image_id"], result["category_id"]) for result in results} == {(3, 4), (10, 4), (17, 4)}
    changed = np.asarray(Image.open(tmp_path / "drawn/val-0.png")) != np.asarray(
        Image.open(data / "val-0.png")
    )
    assert 0 < changed.mean() < 0.9

    for flag, path in (("--results", data / "val.json"), ("--draw", data)):
        assert flag in kiln("predict", "--checkpoint", run, data / "val.json", flag, path, status=2).stderr


@pytest.mark.parametrize(
    "words",
    [
        "predict --checkpoint {run} {data}/val-0.png --results",
        "eval --checkpoint {run} --data {data} --per-image-csv",
        "data preview {data} -o",
        "report {run} -o",
        "bench kernels --plot",
    ],
)
def test_an_output_replaces_no_file_of_another_kind(words, run, data, tmp_path):
    for name, content in ("a.json", b'{"images": []}'), ("a.jpg", b"\xff\xd8\xff"):
        (tmp_path / name).write_bytes(content)
        assert name in kiln(*words.format(run=run, data=data).split(), tmp_path / name, status=2).stderr
        assert (tmp_path / name).read_bytes() == content


def test_results_replace_results_and_need_distinct_ids(run, data, tmp_path):
    for name in "7.png", "007.png":
        shutil.copy(data / "val-0.png", tmp_path / name)
    words = "predict", "--checkpoint", run, "--results", tmp_path / "results", tmp_path / "7.png"
    kiln(*words)
    kiln(*words)
    assert "same image_id" in kiln(*words, tmp_path / "007.png", status=1).stderr


def test_a_test_split_is_held_out_whatever_results_lie_beside_it(data, tmp_path):
    folder = shutil.copytree(data, tmp_path / "copy")
    (folder / "val.json").rename(folder / "test.json")
    (folder / "test_keypoints_results.json").write_text("[]")
    assert check(folder)["splits"] == {"train": 16, "validation": 3}


def test_other_or_no_annotations_are_refused(run, data, tmp_path):
    coco = json.loads((data / "train.json").read_text())
    words = *TINY, "--epoch-size", 2, "--data", tmp_path / "a.json", "--image-root", data
    coco["annotations"][-1]["keypoints"][0] += 1
    for message, annotations in ("other images or labels", coco["annotations"]), ("no instance", []):
        (tmp_path / "a.json").write_text(json.dumps(coco | {"annotations": annotations}))
        assert message in kiln(*words, "--resume", run, "--output", tmp_path / "run", status=1).stderr


def test_the_report_draws_predictions_and_eval_lists_them(run, data, tmp_path):
    assert (run / "report.html").read_text().partition("<h2>Predictions")[2].count("<img") == 3
    files = ["--per-class-csv", tmp_path / "types.csv", "--per-image-csv", tmp_path / "found.csv"]
    model = ["--checkpoint", run, "--peak-threshold", 0.01, "--json"]
    pck = json.loads(kiln("eval", *model, "--data", data, *files).stdout)["pck"]
    head, tail = rows_of(tmp_path / "types.csv")
    assert (head["keypoint"], float(head["points"])) == ("head", len(COCO(data / "val.json").anns))
    assert (float(head["pck"]) + float(tail["pck"])) / 2 == pytest.approx(pck)
    best = json.loads(kiln("predict", *model, data / "val-0.png").stdout)["instances"][0]
    first = list(rows_of(tmp_path / "found.csv")[0].values())
    assert [float(cell) for cell in first[2:]] == pytest.approx([best["score"], *best["keypoints"]], abs=1e-3)


def test_data_commands_recognise_coco(data, tmp_path):
    assert check(data) == {
        "images": 19,
        "splits": {"train": 16, "validation": 3},
        "classes": ["head", "tail"],
        "counts": {"train": [], "validation": []},
        "bad": [],
    }
    file = write_coco(tmp_path / "a.json", ["a"], [(Image.new("RGB", (64, 32)), [{"keypoints": [10, 6, 2]}])])
    kiln("data", "preview", file, "-o", tmp_path / "sheet.png", "--img-size", 128, "--hflip", 1)
    rows, columns = np.asarray(Image.open(tmp_path / "sheet.png")).max(2).nonzero()
    assert (columns.mean(), rows.mean()) == pytest.approx((128 - 20, 32 + 12), abs=2.5)
    assert "--mixup" in kiln("data", "preview", file, "--mixup", 1, status=1).stderr


def test_keypoints_of_unknown_side_are_not_flipped(tmp_path):
    labelled = (Image.new("RGB", (64, 64)), [{"keypoints": [10, 6, 2, 20, 6, 2]}])
    file = write_coco(tmp_path / "a.json", ["lwrist", "rwrist"], [labelled])

    def is_flipped(*flags):
        kiln("data", "preview", file, "-o", tmp_path / "sheet.png", "--img-size", 64, "--hflip", 1, *flags)
        return np.asarray(Image.open(tmp_path / "sheet.png")).max(2).nonzero()[1].mean() > 32

    assert not is_flipped()
    assert is_flipped("--flip-pairs", "lwrist", "rwrist")
    assert is_flipped("--flip-unpaired")


def test_two_ranks_resume_exactly(data, tmp_path):
    def train(output, *flags):
        launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", 2]
        moves = ["--hflip", 0.5, "--rotate", 30, "--zoom", 0.7, 1.3, "--translate", 0.1]
        words = [*launcher, KILN, *TINY, *moves, "--data", data, "--output", tmp_path / output, *flags]
        return subprocess.run(map(str, words), capture_output=True, text=True, check=True).stderr

    assert "identical weights" in train("whole")
    assert "Stopped" in train("resumed", "--time-limit", 0.001)
    assert "Resuming" in train("resumed")
    whole, resumed = (load_file(tmp_path / output / "last.safetensors") for output in ("whole", "resumed"))
    assert all(torch.equal(whole[key], resumed[key]) for key in whole)
    assert log_of(tmp_path / "whole") == log_of(tmp_path / "resumed")
    assert float(log_of(tmp_path / "whole")[0]["lr"]) == pytest.approx(2e-4)


@pytest.mark.slow
def test_other_keypoints_get_new_last_layers(run, tmp_path):
    images = [(Image.new("RGB", (64, 64)), [{"keypoints": [9, 9, 2] * 3}])] * 2
    file = write_coco(tmp_path / "three.json", ["a", "b", "c"], images)
    kiln(*TINY, "--data", file, "--output", tmp_path / "run", "--initial-checkpoint", run)
    lines = (tmp_path / "run/warm_start.txt").read_text().splitlines()
    new = {line.split("\t")[0] for line in lines if not line.endswith("\tloaded")}
    assert new == {"hm.2.weight", "hm.2.bias", "em.2.weight", "em.2.bias"}


@pytest.mark.slow
def test_a_step_on_the_standin_matches_the_cpu(data, tmp_path):
    # At this size batch norm amplifies rounding, layer after layer. A large epsilon bounds its gain.
    words = [*TINY, "--img-size", 32, "--epoch-size", 2, "--bn-eps", 1, "--data", data / "train.json"]
    kiln(*words, "--output", tmp_path / "cpu")
    on_gpu = ["--device", "cuda", "--precision", "fp32", "--no-tf32", "--output", tmp_path / "gpu"]
    subprocess.run(map(str, [KILN.with_name("kiln_standin"), *words, *on_gpu]), check=True)
    cpu, gpu = (log_of(tmp_path / output)[0] for output in ("cpu", "gpu"))
    for term in TERMS:
        assert float(gpu[term]) == pytest.approx(float(cpu[term]), rel=1e-3, abs=1e-7)


@pytest.mark.slow
def test_the_full_size_step_is_planned_for_an_h100():
    plan = json.loads(kiln("plan", "--model", "pose_hrnet_w32", "-b", 4, "--target", "h100", "--json").stdout)
    assert 0 < plan["arena_bytes"] < 80e9


@pytest.mark.slow
def test_the_recipe_learns_pins(tmp_path):
    data = write_pins(tmp_path / "pins", train=480, val=100)
    shortened = ["--img-size", 128, "-b", 8, "--lr", 1e-3, "--epochs", 8]
    kiln(*RECIPE, *shortened, "--data", data, "--output", tmp_path / "run")
    scores = json.loads(kiln("eval", "--checkpoint", tmp_path / "run", "--data", data, "--json").stdout)
    print(scores)
    assert scores["pck"] >= 90
