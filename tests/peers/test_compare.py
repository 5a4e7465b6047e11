"""tools/compare at tiny sizes, and the parts of gpu-check that read other programs' figures."""

import gzip
import json
import os
import struct
import sys

import pytest
import torch
from run_support import class_folders
from step_support import BIN
from test_tools import ROOT, run, script
from torch.utils.flop_counter import FlopCounterMode

sys.path.insert(0, str(ROOT / "tools"))
from comparison import jpegs, rounds, torch_models  # noqa: E402

KILN = BIN / "kiln"
TINY = ["--model", "cifar_resnet8", "--steps", 2]


def compare(*words):
    return run(sys.executable, ROOT / "tools/compare", *words, "--kiln", KILN, "--rounds", 1)


def medians(result):
    assert result.returncode == 0, result.stderr
    rows = [line.split("|") for line in result.stdout.splitlines() if line.startswith("|")]
    return {row[1].strip(): float(row[2]) for row in rows[2:]}


@pytest.mark.parametrize(
    "name", ["resnet18", "resnet50", "cifar_resnet20", "condconv_resnet20", "cifar_resnetv2_20", "wrn_16_4"]
)
def test_a_written_out_peer_does_the_work_that_kiln_does(name):
    own = json.loads(run(KILN, "models", name, "--json").stdout)
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = torch_models.create(name, own["classes"]).eval()
        model(torch.empty(1, 3, own["image_size"], own["image_size"]))
    assert sum(parameter.numel() for parameter in model.parameters()) == own["parameters"]
    assert counter.get_total_flops() == pytest.approx(own["flops"], rel=1e-3)


@pytest.mark.parametrize(
    ("is_time", "speed_up"), [(False, "2.00x | 0.50 to 3.00"), (True, "0.50x | 0.33 to 2.00")]
)
def test_programs_take_turns_and_ratios_are_taken_within_rounds(is_time, speed_up):
    turns = iter(rounds.Turn(value, 1e9 * value) for value in [2, 1, 9, 3, 4, 8])
    contest = rounds.Contest(
        "title", "s", {"kiln": lambda: next(turns), "peer": lambda: next(turns)}, is_time
    )
    assert f"| peer | 3.00 | 1.00 to 8.00 | {speed_up} | 8.00 |" in rounds.table(
        contest, rounds.play(contest, 3)
    )


@pytest.mark.parametrize(
    "words",
    [
        ["step", *TINY, "-b", 4],
        ["update", *TINY, "--opt", "muon"],
        ["update", *TINY],
        pytest.param(["infer", *TINY, "-b", 4], marks=pytest.mark.slow),
    ],
)
def test_a_job_times_both_programs(words):
    found = medians(compare(*words))
    assert list(found) == ["kiln", "PyTorch eager"]
    assert min(found.values()) > 0


def test_bad_input_is_named(tmp_path):
    assert "holds no JPEG files" in compare("input", tmp_path).stderr
    unknown = compare("step", "--model", "resnet5")
    assert unknown.returncode == 1
    assert "unknown model 'resnet5'" in unknown.stderr


@pytest.mark.slow
def test_a_peer_alone_prints_json():
    flags = "--model resnet18 --device cpu --precision fp32 --batch-size 2 --img-size 32 --steps 1 --warmup 1"
    result = json.loads(compare("step", "--only", "eager", *flags.split()).stdout)
    assert result["images_per_s"] > 0
    assert result["peak_bytes"] > 3 * 4 * result["parameters"]


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--aa", "rand-m9-mstd0.5-inc1"]])
def test_the_input_job_times_both_pipelines(tmp_path, flags):
    found = medians(compare("input", jpegs.write_data_set(tmp_path, 50), "--seconds", 0.1, *flags))
    assert found["kiln, 1 core"] > 0
    assert found["torchvision + Pillow, 1 core"] > 0


@pytest.mark.slow
def test_the_recipe_job_trains_both_programs(tmp_path):
    class_folders(tmp_path, ["a", "b"], 8, 2)
    (tmp_path / "val").rename(tmp_path / "test")
    done = compare("recipe", tmp_path, "--epochs", 2, "-b", 8)
    assert list(medians(done)) == ["kiln", "PyTorch eager"]


@pytest.mark.slow
def test_the_train_job_times_only_runs_that_reach_the_accuracy(tmp_path):
    labels = torch.arange(2560, dtype=torch.uint8) % 2
    images = torch.randint(100, (2560, 8, 8), dtype=torch.uint8) + 100 * labels[:, None, None]
    for split in ["train", "t10k"]:
        for name, data in [("images-idx3", images), ("labels-idx1", labels)]:
            header = struct.pack(f">2x2B{data.ndim}I", 8, data.ndim, *data.shape)
            (tmp_path / f"{split}-{name}-ubyte.gz").write_bytes(
                gzip.compress(header + data.numpy().tobytes())
            )
    assert list(medians(compare("train", "--data", tmp_path))) == ["kiln", "PyTorch eager"]
    assert "short of 101%" in compare("train", "--data", tmp_path, "--top1", 101).stderr


@pytest.mark.parametrize(("planned", "verdict"), [(3e6, "passed"), (2e6, "FAILED")])
def test_gpu_check_holds_the_plan_to_nsight_computes_bytes(planned, verdict, tmp_path):
    (tmp_path / "metrics.csv").write_text(
        '==PROF== Connected\n"ID","Metric Name","Metric Unit","Metric Value"\n'
        '"0","dram__bytes_read.sum","byte","1,024,000,000"\n"0","dram__bytes_write.sum","byte","512,000,000"\n'
    )
    script(
        tmp_path / "ncu",
        'until [ "$1" = --log-file ]; do shift; done; cp metrics.csv "$2"; shift 2; exec "$@"',
    )
    kiln = script(tmp_path / "kiln", f"echo '{json.dumps({'bytes_per_image': planned})}'")
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    run(sys.executable, ROOT / "tools/gpu-check", "traffic", "--kiln", kiln, cwd=tmp_path, env=environment)
    report = (tmp_path / "gpu-check.md").read_text()
    assert f"| traffic | {verdict}" in report
    assert "an image moves 3 MB" in report


@pytest.mark.parametrize(("plain", "verdict"), [(80, "passed"), (120, "FAILED")])
def test_gpu_check_fails_a_default_that_is_slower_than_the_plain_path(tmp_path, plain, verdict):
    rates = f'case "$*" in *never*) rate={plain};; *) rate=100;; esac'
    kiln = script(tmp_path / "kiln", rates + """; echo '{"images_per_s":' $rate '}'""")
    run(sys.executable, ROOT / "tools/gpu-check", "rewrites", "--kiln", kiln, cwd=tmp_path)
    report = (tmp_path / "gpu-check.md").read_text()
    assert f"| rewrites | {verdict}" in report
    assert f"{plain} without the Gram tail too" in report


@pytest.mark.slow
def test_gpu_checks_speed_parts_run_on_the_cpu(tmp_path):
    parts = ["update", "infer", "rewrites", "jpeg", "kernels"]
    result = run(
        sys.executable, ROOT / "tools/gpu-check", *parts, "--device", "cpu", "--kiln", KILN, cwd=tmp_path
    )
    report = (tmp_path / "gpu-check.md").read_text()
    assert result.returncode == 0, report
    assert "training on JPEG files keeps" in report
