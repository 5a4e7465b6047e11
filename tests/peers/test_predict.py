"""`kiln predict` on folders and lists: its rows, tables and features, and its memory."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from data_support import KILN, encode, kiln, picture, write_files
from PIL import Image
from run_support import AWKWARD_NAMES, class_folders, rows_of, train_command
from timm.models._hub import save_for_hf

NAMES = ["a.png", "b.JPG", "deep/broken.png", "deep/er/c.png", "z/d.png"]
BAD = 2
REPORT_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    files = {name: encode(picture(50 + 9 * i, 60, i), "PNG") for i, name in enumerate(NAMES)}
    files |= {NAMES[BAD]: b"no image", ".hidden/e.png": files["a.png"], "notes.md": b""}
    return write_files(tmp_path_factory.mktemp("photos"), files)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    kiln(
        *train_command(
            class_folders(folder / "data", [*AWKWARD_NAMES, "z"], 4, 1), folder / "run", "--epochs", 2
        )[1:]
    )
    return folder / "run"


def answers(checkpoint, *words, status=1):
    lines = kiln("predict", "--checkpoint", checkpoint, "--json", *words, status=status).stdout.splitlines()
    return [json.loads(line) for line in lines]


def test_a_folder_has_a_row_for_each_image_and_for_a_bad_one(run, photos):
    rows = answers(run, photos, "-b", 2)
    assert [row["file"] for row in rows] == [str(photos / name) for name in NAMES]
    assert [len(row["top"]) for row in rows] == [5, 5, 0, 5, 5]
    assert "not a JPEG" in rows[BAD]["error"]
    (alone,) = answers(run, photos / NAMES[3], status=0)
    assert alone["top"][0] == pytest.approx(rows[3]["top"][0], rel=1e-4)


@pytest.mark.parametrize(
    "text",
    ["{0}\r\n\r\n{1}\r\n", "{0} 3\n{1} cat dog\n", "Photos\nid;File;size;age\n1;{0};2;3\n2;{1};4;5\n"],
)
def test_a_list_is_read_for_its_paths_alone(run, photos, tmp_path, text):
    (tmp_path / "list.csv").write_text(text.format(NAMES[4], NAMES[0]))
    rows = answers(run, tmp_path / "list.csv", photos / NAMES[1], "--image-root", photos, status=0)
    assert [row["file"] for row in rows] == [str(photos / NAMES[i]) for i in (4, 0, 1)]


def test_the_table_has_the_jsons_answers_and_keeps_names_as_text(run, photos, tmp_path):
    rows = answers(run, photos, "--csv", tmp_path / "a.csv", "--all-probabilities")
    table = rows_of(tmp_path / "a.csv")
    names = sorted([*AWKWARD_NAMES, "z"])
    assert [row["file"] for row in table] == [row["file"] for row in rows]
    assert table.pop(BAD)["error"] == rows.pop(BAD)["error"]
    for cells, row in zip(table, rows, strict=True):
        best = row["top"][0]
        assert (int(cells["index"]), cells["label"]) == (best["index"], best["label"].replace("=1", "'=1"))
        assert float(cells["probability"]) == pytest.approx(best["probability"]) == max(row["probabilities"])
        assert [float(cells[f"p_{name}"]) for name in names] == pytest.approx(row["probabilities"])
        assert sum(row["probabilities"]) == pytest.approx(1)


def test_only_its_own_files_are_replaced(run, photos, tmp_path):
    (tmp_path / "labels.csv").write_text("file,label\n")
    np.save(tmp_path / "mine.npy", np.zeros((2, 2), np.float32))
    words = "predict", "--checkpoint", run, photos / "a.png"
    for flag, theirs, ours in ("--csv", "labels.csv", "b.csv"), ("--features", "mine.npy", "b.npy"):
        assert "would overwrite" in kiln(*words, flag, tmp_path / theirs, status=2).stderr
        assert kiln(*words, flag, tmp_path / ours).stdout == kiln(*words, flag, tmp_path / ours).stdout == ""
    for flag, ours in ("--csv", tmp_path / "b.csv"), ("--features", tmp_path / "b.npy"):
        before = ours.read_bytes()
        for mistyped in tmp_path / "phtos", tmp_path / "phtos/*.jpg", run / "best.safetensors":
            said = kiln("predict", "--checkpoint", run, mistyped, flag, ours, status=1).stderr
            assert f"{mistyped}" in said.splitlines()[-1]
            assert ours.read_bytes() == before


def test_rows_that_go_to_a_table_leave_the_progress_bar_alone(run, photos, tmp_path):
    (tmp_path / "list.txt").write_text(f"{photos}/a.png\n" * 200)
    command = KILN, "predict", "--checkpoint", run, *"list.txt --csv a.csv -b 200 --img-size 128".split()
    ours, theirs = os.openpty()
    subprocess.run(command, cwd=tmp_path, stdout=theirs, stderr=theirs, check=True)
    shown = os.read(ours, 1 << 16)
    # All rows come within a moment of the first, which draws the bar.
    assert re.search(rb"\d+ of 200", shown)
    assert shown.count(b"\r") < 50


def test_ranks_give_the_rows_of_one(run, photos):
    command = [
        KILN,
        "predict",
        "--checkpoint",
        run,
        "--features",
        "-b",
        "1",
        "--threads",
        "1",
        *photos.glob("**/?.*"),
    ]
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "3"]
    one, three = (
        subprocess.run(start + command, capture_output=True, check=True).stdout for start in ([], launcher)
    )
    assert one == three
    assert len(one.splitlines()) == 5


@pytest.mark.parametrize("name", ["mobilenetv3_small_100", "convnext_atto"])
def test_features_are_timms_and_imagenets_classes_have_names(photos, tmp_path, name):
    torch.manual_seed(0)
    model = timm.create_model(name, pretrained_cfg_overlay={"input_size": (3, 64, 64)})
    model(torch.randn(8, 3, 64, 64))
    with torch.no_grad():
        model.get_classifier().bias[[1, 999]] = torch.tensor([30.0, 20.0])
    save_for_hf(model.eval(), tmp_path / "timm", safe_serialization=True)

    rows = answers(tmp_path / "timm", "--features", photos, "--features-npy", tmp_path / "f.npy")
    features = np.load(tmp_path / "f.npy")
    assert np.isnan(features[BAD]).all()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    for row, own in zip(rows, features, strict=True):
        if "error" not in row:
            with torch.no_grad():
                expected = model.forward_head(
                    model.forward_features(transform(Image.open(row["file"]))[None]), True
                )[0]
            assert np.array_equal(own, np.float32(row["features"]))
            assert np.linalg.norm(own - expected.numpy()) < 0.02 * expected.norm()
            assert [guess["label"] for guess in row["top"][:2]] == ["goldfish", "toilet tissue"]

    (tmp_path / "names.txt").write_text("".join(f"kind{i}\n" for i in range(1000)))
    (named,) = answers(tmp_path / "timm", "--class-map", tmp_path / "names.txt", photos / "a.png", status=0)
    assert named["top"][0]["label"] == "kind1"


@pytest.mark.slow
def test_memory_stays_flat_up_to_100_000_images(run, photos, tmp_path):
    def peak_megabytes(count):
        (tmp_path / "list.txt").write_text(f"{photos / 'a.png'}\n" * count)
        flags = "--csv", tmp_path / "a.csv", "--all-probabilities", "--features", tmp_path / "a.npy", "--json"
        # A child's peak starts from its parent's, so the parent must be smaller than this process.
        command = [
            sys.executable,
            "-c",
            REPORT_PEAK,
            KILN,
            "predict",
            "--checkpoint",
            run,
            tmp_path / "list.txt",
            *flags,
        ]
        done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
        assert len(rows_of(tmp_path / "a.csv")) == len(np.load(tmp_path / "a.npy")) == count
        return int(done.stderr.split()[-1]) / 1000

    # The names are kept, twice for a moment. The features alone would take 26 MB more.
    names = 3 * 100_000 * len(os.fsencode(photos / "a.png")) / 1e6
    assert peak_megabytes(100_000) < peak_megabytes(1000) + names + 3
