"""A run's events, as TensorBoard's own reader sees them."""

import io
import os
import subprocess
import time

import numpy as np
import pytest
from data_support import KILN
from PIL import Image
from run_support import class_folders, rows_of, train_command
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import (
    STORE_EVERYTHING_SIZE_GUIDANCE,
    EventAccumulator,
)

STEPS_PER_EPOCH = 12
STANDIN = KILN.with_name("kiln_standin")


@pytest.fixture
def data(tmp_path):
    return class_folders(tmp_path / "data", "abc", 32, 4)


def events_of(run, split):
    return EventAccumulator(str(run / "tensorboard" / split), STORE_EVERYTHING_SIZE_GUIDANCE).Reload()


def curve(events, tag):
    return {event.step: event.value for event in events.Scalars(tag)}


def check_equals_log(run):
    train, val, rows = events_of(run, "train"), events_of(run, "val"), rows_of(run / "log.csv")
    for column in rows[0].keys() - {"step"}:
        events = val if "val_" in column else train
        tag = column.removeprefix("train_").replace("val_", "", 1)
        expected = {int(row["step"]): float(row[column]) for row in rows}
        assert curve(events, tag) == pytest.approx(expected, rel=1e-6), column
    for events in train, val:
        readers = {
            "scalars": events.Scalars,
            "histograms": events.Histograms,
            "images": events.Images,
            "tensors": events.Tensors,
        }
        for kind, read in readers.items():
            for tag in events.Tags()[kind]:
                steps = [event.step for event in read(tag)]
                assert steps == sorted(set(steps)), tag


def test_every_kind_of_event_is_read_and_is_right(data, tmp_path):
    run, last = tmp_path / "run", 2 * STEPS_PER_EPOCH
    flags = "--epochs 2 --model-ema-decay 0.9 --log-interval 1 --histogram-interval 12"
    flags += " --precision fp16 --loss-scale 64"
    subprocess.run(train_command(data, run, *flags.split()), check=True)
    check_equals_log(run)
    train, rows = events_of(run, "train"), rows_of(run / "log.csv")
    for tag in "loss", "top1":
        second_epoch = list(curve(train, f"step/{tag}").values())[STEPS_PER_EPOCH:]
        assert np.mean(second_epoch) == pytest.approx(float(rows[1][f"train_{tag}"]), rel=1e-5)
    assert curve(train, "step/lr")[last] == pytest.approx(float(rows[1]["lr"]))
    assert set(curve(train, "step/loss_scale").values()) == {64}
    for tag in "skipped_steps", "images_per_s", "input_ready_batches", "input_wait_percent":
        assert len(curve(train, f"step/{tag}")) == last

    tensors = load_file(run / "last.safetensors")
    trained = {
        name for name in tensors if not name.startswith(("ema.", "optimizer.")) and "running" not in name
    }
    assert set(train.Tags()["histograms"]) == {
        f"{kind}/{name}" for kind in ("weights", "gradients") for name in trained
    }
    gradient_squares = 0
    for name in trained:
        assert [event.step for event in train.Histograms(f"weights/{name}")] == [1, 12, last]
        histogram, values = (
            train.Histograms(f"weights/{name}")[-1].histogram_value,
            tensors[name].astype(float),
        )
        assert (histogram.min, histogram.max, histogram.num) == (values.min(), values.max(), values.size)
        assert histogram.sum == pytest.approx(values.sum())
        counts, edges = np.histogram(values, 32)
        assert histogram.bucket_limit == pytest.approx(edges[1:])
        assert np.abs(counts - histogram.bucket).sum() <= 2  # A value may lie on an edge.
        gradient_squares += train.Histograms(f"gradients/{name}")[-1].histogram_value.sum_squares
    assert gradient_squares**0.5 == pytest.approx(curve(train, "step/gradient_norm")[last], rel=1e-4)

    for event in train.Images("samples"):
        sheet = Image.open(io.BytesIO(event.encoded_image_string))
        assert sheet.size == (event.width, event.height) == (3 * 14 - 2, 3 * 14 - 2)
    assert b"model-ema-decay = 0.9" in train.Tensors("settings")[0].tensor_proto.string_val[0]


def test_curves_do_not_double_back_after_a_kill(data, tmp_path):
    run = tmp_path / "run"
    # One long epoch after the first checkpoint leaves many steps that were logged and not saved.
    flags = "--epochs 3 --epoch-size 1600 --log-interval 1 --histogram-interval 50"
    command = train_command(data, run, *flags.split())
    with subprocess.Popen(command) as process:
        while not (run / "last.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.001)
        (file,) = (run / "tensorboard/train").iterdir()
        size = file.stat().st_size
        while file.stat().st_size < size + 10_000:
            assert process.poll() is None
            time.sleep(0.001)
        process.kill()
    before = curve(events_of(run, "train"), "step/loss")
    assert max(before) > 200
    file.write_bytes(file.read_bytes()[:-7])  # As if the kill had cut a record short.

    subprocess.run(command, check=True)
    check_equals_log(run)
    after = curve(events_of(run, "train"), "step/loss")
    assert list(after) == list(range(1, 601))
    assert before.items() <= after.items()


def test_a_run_continued_elsewhere_brings_its_epochs(data, tmp_path):
    subprocess.run(train_command(data, tmp_path / "a", "--epochs", 2, "--no-monitor"), check=True)
    assert not {"tensorboard", "report.html"} & set(os.listdir(tmp_path / "a"))
    flags = ["--epochs", 3, "--resume", tmp_path / "a", "--no-monitor=false"]
    subprocess.run(train_command(data, tmp_path / "b", *flags), check=True)
    check_equals_log(tmp_path / "b")


@pytest.mark.skipif(not STANDIN.exists(), reason="built without CUDA")
def test_a_gpu_run_logs_its_usage_and_16_bit_gradients(data, tmp_path):
    flags = "--epochs 1 --epoch-size 16 --device cuda --precision fp16 --loss-scale 64 --half-gradients"
    environment = os.environ | {"LD_LIBRARY_PATH": str(STANDIN.parent / "standin_nvml")}
    subprocess.run(
        train_command(data, tmp_path / "run", *flags.split(), program=STANDIN), check=True, env=environment
    )
    train = events_of(tmp_path / "run", "train")
    assert curve(train, "gpu/utilization_percent") == {1: 87}
    assert curve(train, "gpu/memory_gb") == {1: 12}
    gradients = [
        train.Histograms(tag)[0] for tag in train.Tags()["histograms"] if tag.startswith("gradients/")
    ]
    norm = sum(event.histogram_value.sum_squares for event in gradients) ** 0.5
    assert norm == pytest.approx(curve(train, "step/gradient_norm")[1], rel=1e-4)


@pytest.mark.parametrize("interval", [1, 2])
def test_each_tensors_update_ratio_and_gradient_norm(data, tmp_path, interval):
    """With a step to an epoch, the two last checkpoints lie either side of one step of plain descent."""
    flags = ["--opt", "gd", "--weight-decay", 0, "--sched", "constant", "--epoch-size", 8, "--epochs", 4]
    subprocess.run(train_command(data, tmp_path / "run", *flags, "--tensor-interval", interval), check=True)
    events = events_of(tmp_path / "run", "train")
    before, after = (load_file(tmp_path / f"run/{name}.safetensors") for name in ("last.1", "last"))
    for name in "conv1.weight", "bn1.bias", "fc.weight":
        change = np.linalg.norm(after[name] - before[name])
        ratios, norms = curve(events, f"update_ratio/{name}"), curve(events, f"gradient_norm/{name}")
        assert sorted(norms) == sorted({1, *range(interval, 5, interval)})
        assert ratios[4] == pytest.approx(change / np.linalg.norm(before[name]), rel=1e-4)
        assert norms[4] == pytest.approx(change / 0.02, rel=1e-3)
