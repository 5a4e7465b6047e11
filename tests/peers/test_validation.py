"""What a run validates on and goes by: the split, skewed classes, patience, plateaus and growing sizes."""

import json
import math
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import timm.scheduler
import torch
from data_support import KILN, check, kiln, write_files
from PIL import Image
from run_support import class_folders, rows_of, train_command
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sklearn import metrics

STANDIN = KILN.with_name("kiln_standin")


def train(data, output, *flags, status=0):
    return kiln(*train_command(data, output, "--no-monitor", *flags)[1:], status=status).stderr


def column(run, name):
    return [float(row[name]) for row in rows_of(run / "log.csv")]


def settings_of(run):
    return json.loads((run / "args.json").read_text())


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """One folder of 190 cats and 10 dogs."""
    folder = class_folders(tmp_path_factory.mktemp("skewed") / "data", ["cat", "dog"], 190, 0) / "train"
    for i in range(10, 190):
        (folder / f"dog/dog{i}.png").unlink()
    return folder


@pytest.fixture(scope="module")
def even(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("even") / "data", ["a", "b", "c", "d"], 8, 6)


def held_out(run, data, tmp_path):
    kiln("eval", "--checkpoint", run, "--data", data, "--held-out", "--per-image-csv", tmp_path / "held.csv")
    return rows_of(tmp_path / "held.csv")


def test_one_folder_gets_a_stratified_split_and_a_balanced_goal(skewed, tmp_path):
    said = train(skewed, tmp_path / "run", "--epochs", 2)
    assert "holds out 40 of 200 images" in said
    assert "best balanced_accuracy" in said
    assert "highest val_balanced_accuracy" in (tmp_path / "run/summary.txt").read_text()
    labels = [row["label"] for row in held_out(tmp_path / "run", skewed, tmp_path)]
    assert (labels.count("cat"), labels.count("dog")) == (38, 2)
    assert "--held-out" in kiln("eval", "--checkpoint", tmp_path / "run", "--data", skewed).stderr
    assert "160 training and 40 validation" in train(skewed, tmp_path / "run", "--epochs", 3)


def test_a_run_on_all_images_stays_so(skewed, tmp_path):
    assert "200 training and 0 validation" in train(skewed, tmp_path, "--epochs", 1, "--val-fraction", 0)
    assert "200 training and 0 validation" in kiln("train", "--output", tmp_path, "--epochs", 2).stderr
    assert (
        "--held-out"
        in kiln("eval", "--checkpoint", tmp_path, "--data", skewed, "--held-out", status=1).stderr
    )
    assert "this run has none" in train(skewed, tmp_path, "--epochs", 3, "--patience", 1, status=1)


def test_the_default_split_never_costs_a_run_its_only_batch(skewed, tmp_path):
    assert "200 training and 0 validation" in train(skewed, tmp_path, "--epochs", 1, "-b", 200)


def test_an_image_that_is_listed_twice_is_not_on_both_sides(skewed, tmp_path):
    dogs, cats = sorted(skewed.glob("dog/*")), sorted(skewed.glob("cat/*"))[:20]
    lines = [f"{path} {path.parent.name}\n" for path in cats + 4 * dogs] + [
        f"{dog.parent}/./{dog.name} dog\n" for dog in dogs
    ]
    (tmp_path / "list.txt").write_text("".join(lines))
    assert "56 training and 6 validation" in train(tmp_path / "list.txt", tmp_path / "run", "--epochs", 1)


def test_the_split_survives_a_move_and_added_images(skewed, tmp_path):
    def held_names(run, data):
        return {row["file"].rpartition("/")[2] for row in held_out(run, data, tmp_path)}

    train(skewed, tmp_path / "first", "--epochs", 1)
    before = held_names(tmp_path / "first", skewed)
    moved = shutil.copytree(skewed, tmp_path / "elsewhere")
    assert "Resuming" in train(moved, tmp_path / "first", "--epochs", 2)
    for name in "cat", "dog":
        shutil.copy(moved / f"{name}/{name}0.png", moved / f"{name}/a.png")
    said = train(moved, tmp_path / "second", "--epochs", 1, "--initial-checkpoint", tmp_path / "first")
    assert "the first weights know these classes" in said
    assert held_names(tmp_path / "second", moved) <= before | {"a.png"}


@pytest.mark.parametrize("by", ["name", "position"])
@pytest.mark.parametrize("change", ["rename", "swap", "repair"])
def test_a_trained_image_never_becomes_a_held_out_one(skewed, tmp_path, by, change):
    data, run = shutil.copytree(skewed, tmp_path / "data"), tmp_path / "run"
    train(data, run, "--epochs", 1, "--split-by", by)
    # The dogs come last, where the quick check of the data samples no image.
    held = [Path(row["file"]) for row in held_out(run, data, tmp_path) if row["label"] == "dog"]
    trained = sorted(set(data.glob("dog/*")) - set(held))
    if change == "repair":
        Image.open(held[0]).rotate(90).save(held[0])
        assert held_out(run, data, tmp_path)[-1]["file"] == str(held[-1])
        assert "Resuming" in train(data, run, "--epochs", 2)
        return
    if change == "swap":
        images = held[0].read_bytes(), trained[0].read_bytes()
        trained[0].write_bytes(images[0])
        held[0].write_bytes(images[1])
    else:
        for i, path in enumerate(sorted(data.glob("dog/*"), reverse=True)):
            path.rename(path.with_name(f"puppy{i}.png"))
    assert "has changed" in kiln("eval", "--checkpoint", run, "--data", data, "--held-out", status=1).stderr
    assert "held other images out" in train(data, run, "--epochs", 2, status=1)


def test_a_row_from_another_folder_leaves_the_split_alone(skewed, tmp_path):
    lines = [f"{path} {path.parent.name}\n" for path in sorted(skewed.glob("*/*"))]
    extra = shutil.copy(skewed / "cat/cat0.png", tmp_path / "new.png")
    held = []
    for name, rows in ("a", lines), ("b", [*lines, f"{extra} cat\n"]):
        (tmp_path / f"{name}.txt").write_text("".join(rows))
        train(tmp_path / f"{name}.txt", tmp_path / name, "--epochs", 1)
        held.append({row["file"] for row in held_out(tmp_path / name, tmp_path / f"{name}.txt", tmp_path)})
    assert len(held[0] & held[1]) >= len(held[0]) - 1


def test_namesakes_are_drawn_apart(skewed, tmp_path):
    files = {
        f"{name}/{i:02}/scan.png": path.read_bytes()
        for name in "ab"
        for i, path in enumerate(sorted(skewed.glob("cat/*"))[:50])
    }
    write_files(tmp_path, files | {"list.txt": "".join(f"{name} {name[0]}\n" for name in files).encode()})
    train(tmp_path / "list.txt", tmp_path / "run", "--epochs", 1)
    numbers = [
        int(Path(row["file"]).parent.name)
        for row in held_out(tmp_path / "run", tmp_path / "list.txt", tmp_path)
    ]
    assert len(numbers) == 20
    assert max(numbers) - min(numbers) > 25


@pytest.mark.parametrize("flag", ["--data-as-is", "--multi-label"])
def test_an_image_with_two_labels_is_not_on_both_sides(skewed, tmp_path, flag):
    cats = sorted(skewed.glob("cat/*"))[:60]
    lines = [f"{cat},cat\n" for cat in cats] + [f"{cat.parent}/./{cat.name},pet\n" for cat in cats[:25]]
    (tmp_path / "list.csv").write_text("".join(lines))
    said = train(tmp_path / "list.csv", tmp_path / "run", "--epochs", 1, flag)
    trained, held = map(int, re.search(r"(\d+) training and (\d+) validation", said).groups())
    if flag == "--multi-label":
        assert trained + held == len(cats)
        return
    words = "--checkpoint", tmp_path / "run", "--data", tmp_path / "list.csv", flag, "--held-out"
    kiln("eval", *words, "--per-image-csv", tmp_path / "held.csv")
    rows = Counter(Path(row["file"]) for row in rows_of(tmp_path / "held.csv"))
    assert rows == {path: 2 if path in cats[:25] else 1 for path in rows}


def test_held_out_finds_the_training_split(even, tmp_path):
    train(even, tmp_path / "run", "--epochs", 1, "--val-fraction", 0.25)
    splits = [Path(row["file"]).parents[1].name for row in held_out(tmp_path / "run", even, tmp_path)]
    assert splits == 8 * ["train"]


def as_stored_without(run, *keys):
    """Makes the run one that was stored before kiln had those flags."""
    for path in run.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
        progress = json.loads(metadata["kiln.progress"])
        for key in keys:
            del progress["settings"][key]
        del metadata["kiln.checksum"]
        save_file(load_file(path), path, metadata | {"kiln.progress": json.dumps(progress)})


@pytest.mark.parametrize("fraction", [0, 0.2])
def test_a_run_from_before_these_defaults_resumes_as_it_was(skewed, tmp_path, fraction):
    flags = (
        "--sched",
        "constant",
        "--val-fraction",
        fraction,
        "--split-by",
        "position",
        "--eval-metric",
        "top1",
    )
    train(skewed, tmp_path / "whole", *flags, "--epochs", 2)
    train(skewed, tmp_path / "old", *flags, "--epochs", 1)
    as_stored_without(
        tmp_path / "old", "split-by", "train-interpolation", "vflip", *["val-fraction"][: fraction == 0]
    )
    said = kiln(
        "train", "--data-dir", skewed, "--output", tmp_path / "old", "--epochs", 2, "--vflip", 0
    ).stderr
    assert "--vflip was not set" in said
    assert column(tmp_path / "old", "train_loss") == column(tmp_path / "whole", "train_loss")


def test_data_check_counts_the_usable_images_of_each_class(skewed, tmp_path):
    data = shutil.copytree(skewed, tmp_path / "data")
    (data / "dog/dog0.png").write_bytes(b"")
    assert check(data)["counts"] == {"train": [190, 9]}
    lines = [line.split() for line in kiln("data", "check", data).stdout.splitlines()]
    assert ["190", "cat"] in lines
    assert ["9", "dog"] in lines


@pytest.mark.parametrize("remedy", ["--balanced-sampling", "--class-weights=balanced"])
def test_a_remedy_finds_the_dogs_that_a_plain_run_misses(skewed, tmp_path, remedy):
    def dogs_found(name, *flags):
        train(skewed, tmp_path / name, "--epochs", 2, "--lr", 0.01, "-b", 16, "--crop", "none", *flags)
        kiln(
            "eval", "--checkpoint", tmp_path / name, "--data", skewed, "--per-class-csv", tmp_path / "by.csv"
        )
        return float(rows_of(tmp_path / "by.csv")[1]["top1"])

    assert dogs_found("remedy", remedy) >= dogs_found("plain") + 50


def test_the_means_over_classes_are_scikit_learns(even, tmp_path):
    train(even, tmp_path / "run", "--epochs", 3)
    assert settings_of(tmp_path / "run")["eval-metric"] == ""
    part = shutil.copytree(even / "val", tmp_path / "part")
    shutil.rmtree(part / "d")
    for path in sorted(part.glob("a/*"))[:4]:
        path.unlink()
    for path in sorted(even.glob("val/d/*"))[:2]:
        shutil.copy(path, part / "c")
    words = (
        "eval",
        "--checkpoint",
        tmp_path / "run",
        "--data",
        part,
        "--json",
        "--per-image-csv",
        tmp_path / "a.csv",
    )
    scores = json.loads(kiln(*words).stdout)
    truth, guesses = ([row[key] for row in rows_of(tmp_path / "a.csv")] for key in ("label", "prediction"))
    assert scores["macro_f1"] == pytest.approx(100 * metrics.f1_score(truth, guesses, average="macro"))
    recall = metrics.recall_score(truth, guesses, labels=["a", "b", "c"], average="macro")
    assert scores["balanced_accuracy"] == pytest.approx(100 * recall)
    assert len({round(scores[key], 3) for key in ("top1", "balanced_accuracy", "macro_f1")}) == 3


def best_epoch(run):
    return int((run / "best.txt").read_text().split()[1])


def test_the_metric_picks_the_best_epoch_and_the_loss_breaks_a_tie(even, tmp_path):
    train(even, tmp_path / "loss", "--epochs", 6, "--eval-metric", "loss", "--sched", "constant")
    losses = column(tmp_path / "loss", "val_loss")
    # With four classes, every epoch has a top-5 of 100.
    train(even, tmp_path / "tie", "--epochs", 6, "--eval-metric", "top5", "--sched", "constant")
    assert best_epoch(tmp_path / "loss") == best_epoch(tmp_path / "tie") == losses.index(min(losses)) + 1 > 1
    assert "'top1'" in train(even, tmp_path / "typo", "--eval-metric", "top-1", status=1)


@pytest.mark.parametrize(("start", "spared"), [("", 1), ("--warmup-epochs 2.5", 3), ("--grow-from 8", 6)])
def test_patience_ends_a_run_until_it_is_raised(even, tmp_path, start, spared):
    flags = "--epochs", 12, "--freeze", "running", "--lr", 0, "--grow-until", 0.5, *start.split()
    assert "Stopping early" in train(even, tmp_path, *flags, "--patience", 2)
    assert (tmp_path / "finished").exists()
    assert "raise --patience" in train(even, tmp_path, *flags, "--patience", 2)
    assert column(tmp_path, "epoch")[-1] == spared + 2
    train(even, tmp_path, *flags, "--patience", 4)
    assert column(tmp_path, "epoch")[-1] == spared + 4


def test_patience_runs_from_the_best_epoch_also_in_a_tie(even, tmp_path):
    train(even, tmp_path, "--epochs", 30, "--sched", "constant", "--eval-metric", "top5", "--patience", 2)
    best = int((tmp_path / "best.txt").read_text().split()[1])
    assert best > 1
    assert column(tmp_path, "epoch")[-1] == best + 2


STILL = (
    "--freeze",
    "running",
    "--lr",
    1e-20,
    "--sched",
    "plateau",
    "--patience-epochs",
    0,
    "--decay-rate",
    0.5,
)


def falls_of(run):
    return [round(math.log2(1e-20 / rate)) for rate in column(run, "lr")]


def test_a_plateau_waits_for_the_full_size(even, tmp_path):
    train(even, tmp_path, *STILL, "--epochs", 8, "--grow-from", 8, "--grow-until", 0.5)
    assert falls_of(tmp_path) == [0, 0, 0, 0, 0, 0, 1, 2]


def test_patience_and_a_plateau_count_afresh_on_other_validation_data(even, tmp_path):
    flags = *STILL, "--eval-metric", "loss", "--patience", 3
    for name, split in ("a", "train"), ("b", "val"):
        train(even / "train", tmp_path / name, *flags, "--epochs", 3, "--val-data", even / split)
    # One of the two goes to data on which it scores lower.
    for name, split in ("a", "val"), ("b", "train"):
        for epochs in 5, 20:
            train(even / "train", tmp_path / name, *flags, "--epochs", epochs, "--val-data", even / split)
        assert falls_of(tmp_path / name) == [0, 0, 1, 2, 2, 3, 4]


@pytest.mark.parametrize(("metric", "mode"), [("top1", "max"), ("loss", "min")])
def test_a_plateau_falls_as_timms_does_across_a_resume(even, tmp_path, metric, mode):
    flags = (
        f"--sched plateau --patience-epochs 1 --decay-rate 0.5 --min-lr 0.02 --lr 0.1 --eval-metric {metric}"
    )
    for epochs in 9, 20:
        train(even, tmp_path, *flags.split(), "--warmup-epochs", 2, "--epochs", epochs)
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    schedule, _ = timm.scheduler.create_scheduler_v2(
        optimizer,
        "plateau",
        patience_epochs=1,
        decay_rate=0.5,
        min_lr=0.02,
        warmup_epochs=2,
        plateau_mode=mode,
    )
    theirs = []
    for epoch, score in enumerate(column(tmp_path, f"val_{metric}")):
        theirs.append(optimizer.param_groups[0]["lr"])
        schedule.step(epoch + 1, score)
    assert column(tmp_path, "lr")[2:] == pytest.approx(theirs[2:])
    assert theirs[-1] < 0.05


EVERYTHING = (
    "--epochs 4 --img-size 28 --grow-from 12 --aa rand-m9-mstd0.5 --train-interpolation random --vflip 0.5 "
    "--aug-repeats 2 --balanced-sampling --mixup 0.2 --mixup-off-epoch 3 --bce-loss --lr-noise 0 "
    "--checkpoint-every 3 --checkpoint-hist 20"
).split()


def test_the_size_grows_and_a_resume_is_exact_at_every_size(even, tmp_path):
    train(even, tmp_path / "whole", *EVERYTHING)
    assert column(tmp_path / "whole", "img_size") == [12, 12, 20, 28]
    expected = load_file(tmp_path / "whole/last.safetensors")
    for age in 1, 3, 4, 7:
        earlier = tmp_path / f"whole/last.{age}.safetensors"
        train(even, tmp_path / str(age), *EVERYTHING, "--resume", earlier, "--workers", 3)
        resumed = load_file(tmp_path / f"{age}/last.safetensors")
        assert all(resumed[key].equal(expected[key]) for key in expected)


def test_a_small_size_trains_as_a_run_of_that_size_does(even, tmp_path):
    train(even, tmp_path / "grown", "--epochs", 2, "--sched", "constant", "--img-size", 28, "--grow-from", 12)
    train(even, tmp_path / "small", "--epochs", 1, "--sched", "constant")
    assert column(tmp_path / "grown", "train_loss")[0] == column(tmp_path / "small", "train_loss")[0]
    assert "--grow-from" in train(even, tmp_path / "no", "--grow-from", 12, status=1)


def test_two_ranks_grow_and_repeat_as_one_does(even, tmp_path):
    flags = (
        "--no-monitor --epochs 2 --img-size 20 --grow-from 12 --aug-repeats 2 "
        "--balanced-sampling --bn-stats frozen"
    )
    train(even, tmp_path / "one", *flags.split())
    command = train_command(even, tmp_path / "two", *flags.split(), "-b", 4)
    subprocess.run(["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "2", *command], check=True)
    assert column(tmp_path / "two", "train_loss") == pytest.approx(
        column(tmp_path / "one", "train_loss"), rel=1e-3
    )


@pytest.mark.skipif(not STANDIN.exists(), reason="built without CUDA")
@pytest.mark.parametrize(
    "flags",
    [
        "--grow-from 8 --bce-loss --mixup 1 --class-weights 1,2,3,4 --balanced-sampling --aug-repeats 2",
        "--multi-label --cutmix 1 --layer-decay 0.5",
    ],
)
def test_the_cuda_back_end_trains_and_embeds_as_the_cpu_does(even, tmp_path, flags):
    found = {}
    for device in "cpu", "cuda":
        run, vectors = tmp_path / device, tmp_path / f"{device}.npy"
        on = ["--device", device, "--precision", "fp32", "--no-tf32"]
        short = ["--epochs", 2, "--epoch-size", 16, "--no-monitor", *flags.split()]
        subprocess.run(train_command(even, run, *on, *short, program=STANDIN), check=True)
        predict = ["predict", even / "val/a", "--checkpoint", run / "last.safetensors", "--features", vectors]
        subprocess.run([STANDIN, *predict, *on], check=True)
        found[device] = column(run, "train_loss") + column(run, "val_loss") + list(np.load(vectors).flat)
    assert found["cuda"] == pytest.approx(found["cpu"], rel=2e-3, abs=1e-4)
