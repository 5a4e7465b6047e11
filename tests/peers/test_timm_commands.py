"""Commands for timm's train.py, with `kiln train` in its place. Flags at their ends make them small."""

import json

import pytest
from data_support import kiln
from run_support import class_folders, rows_of
from safetensors.torch import load_file

# The flags of the examples in timm's manual for the models that kiln has, and of a ResNet Strikes Back.
RMSPROP = (
    "--sched step --decay-epochs 2.4 --opt rmsproptf --opt-eps .001 -j 8 --warmup-lr 1e-6 "
    "--weight-decay 1e-5 "
    "--drop 0.2 --drop-path 0.2 --model-ema --model-ema-decay 0.9999 --aa rand-m9-mstd0.5 --remode pixel "
    "--reprob 0.2 --amp"
)
COMMANDS = {
    "efficientnet_b0": f"--data-dir data -b 384 --epochs 450 --decay-rate .97 {RMSPROP} --lr .048",
    "mobilenetv3_large_100": f"data -b 512 --epochs 600 --decay-rate .973 {RMSPROP} --lr .064 "
    "--lr-noise 0.42 0.9",
    "resnet50": "--data-dir data -b 64 --sched cosine --epochs 200 --lr 0.05 --amp --remode pixel "
    "--reprob 0.6 "
    "--aug-splits 3 --aa rand-m9-mstd0.5-inc1 --resplit --split-bn --jsd --dist-bn reduce",
    "resnext50_32x4d": "--data-dir data --lr 0.6 --warmup-epochs 5 --epochs 240 "
    "--weight-decay 1e-4 --sched cosine "
    "--reprob 0.4 --recount 3 --remode pixel --aa rand-m7-mstd0.5-inc1 -b 192 -j 6 --amp --dist-bn reduce",
    "seresnet50": "data --amp -b=256 --epochs=300 --drop-path=0.05 --opt=fusedlamb "
    "--weight-decay=0.02 --sched=cosine "
    "--lr=4e-3 --aa=rand-m7-mstd0.5-inc1 --mixup=0.1 --cutmix=1.0 --aug-repeats 3 --bce-target-thresh 0.2 "
    "--smoothing=0 --bce-loss --train-interpolation=bicubic --channels-last --pin-mem --val-split val -vb 64",
}
TINY = "--model cifar_resnet8 --img-size 12 -b 8 --threads 1 --no-monitor".split()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    class_folders(tmp_path / "data", ["a", "b"], 4, 2)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def only_run(folder):
    (run,) = (folder / "output/train").iterdir()
    return run, json.loads((run / "args.json").read_text())


@pytest.mark.parametrize("model", COMMANDS)
@pytest.mark.parametrize("stand_in", ["regnetx_002", pytest.param(None, marks=pytest.mark.slow)])
def test_a_published_command_runs_with_timms_defaults(folder, model, stand_in):
    smaller = "--epochs 1 -b 8 --img-size 32 --threads 1".split()
    said = kiln("train", *COMMANDS[model].split(), "--model", stand_in or model, *smaller).stderr
    assert "warning" not in said
    run, settings = only_run(folder)
    assert len(rows_of(run / "log.csv")) == 1
    assert (settings["warmup-epochs"], settings["color-jitter"]) == (5, [0])
    assert settings["weight-decay"] == {"resnet50": 2e-5, "resnext50_32x4d": 1e-4, "seresnet50": 0.02}.get(
        model, 1e-5
    )


def test_deits_policy_keeps_the_default_jitter(folder):
    kiln("train", "data", *TINY, "--epochs", 1, "--aa", "3a")
    assert only_run(folder)[1]["color-jitter"] == [0.4]


def test_without_an_output_the_same_command_resumes_and_another_starts_anew(folder):
    kiln("train", "data", *TINY, "--epochs", 1, "--model-ema")
    assert only_run(folder)[1]["model-ema-decay"] == 0.9998
    assert "already" in kiln("train", "./data/", *TINY, "--epochs", 1, "--model-ema", "-j", 1).stderr
    kiln("train", "data", *TINY, "--epochs", 1, "--lr", 0.01)
    kiln("train", "data", *TINY, "--epochs", 1, "--output", "runs", "--experiment", "x")
    assert len(list((folder / "output/train").iterdir())) == 2
    assert (folder / "runs/x/finished").exists()


def test_flags_for_what_kiln_does_anyway_change_nothing(folder):
    idle = (
        "--amp --amp-dtype bfloat16 --channels-last --torchcompile --pin-mem "
        "--dist-bn reduce --sched-on-updates"
    )
    for name, flags in ("plain", ""), ("idle", idle):
        kiln("train", "--data", "data", "--output", name, *TINY, "--epochs", 1, *flags.split())
    plain, idle = (load_file(folder / name / "last.safetensors") for name in ("plain", "idle"))
    assert all(plain[key].equal(idle[key]) for key in plain)


def test_all_unknown_flags_are_reported_at_once_with_their_equivalents(folder):
    flags = "--dataset torch/cifar10 --model-kwargs output_stride=16 --epohcs=3 --lr-k-decay -1 --sched tanh"
    lines = kiln("train", "data", *TINY, *flags.split(), status=2).stderr.splitlines()
    assert [line.split()[0] for line in lines[1:-1]] == [
        "--dataset",
        "--model-kwargs",
        "--epohcs",
        "--lr-k-decay",
    ]
    assert "--data recognises" in lines[1]
    assert "'--epochs'" in lines[3]

    (folder / "a.toml").write_text("amp = true\ntta = 2\nepohcs = 3\n")
    error = kiln("train", "--config", "a.toml", status=2).stderr
    assert all(words in error for words in ["2 unknown keys", "--val-views", "'epochs'"])
    assert "'0.2' is neither" in kiln("train", "--data", "data", "--mixup", 0.1, 0.2, status=2).stderr


def test_noise_and_a_cooldown_keep_to_their_epochs(folder):
    flags = (
        "--data data --output run --epochs 10 --lr 0.01 --min-lr 1e-4 --cooldown-epochs 2 --lr-noise 0.3 0.7"
    )
    kiln("train", *TINY, *flags.split(), "--sched", "linear")
    rates = [float(row["lr"]) for row in rows_of(folder / "run/log.csv")]
    changes = [rate / (0.01 - 0.00099 * epoch) - 1 for epoch, rate in enumerate(rates[:10])]
    assert [epoch for epoch, change in enumerate(changes) if abs(change) > 1e-6] == [3, 4, 5, 6]
    assert max(map(abs, changes)) < 0.67
    assert rates[10:] == [1e-4, 1e-4]
