"""For each job, the commands that kiln and PyTorch run, and how their results are read."""

import csv
import itertools
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from comparison.rounds import Contest, Finished, Turn, run

ROOT = Path(__file__).resolve().parents[2]
QUICKSTART = ROOT / "recipes/quickstart.toml"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
PEERS = ["eager", "malloc", "compiled", "autotuned"]
TUNED_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
INPUT_SIZE = 224
INPUT_BATCH = 48
RSB_A3 = ROOT / "recipes/rsb-a3.toml"
# What takes the place of that recipe's settings.
SMALL_A3 = {
    "model": "cifar_resnet8",
    "img-size": 24,
    "val-img-size": 32,
    "warmup-epochs": 1,
    "conv-init": "he_in",
    "dense-init": "glorot_uniform",
}


def default_kiln() -> Path:
    bundled = ROOT / "bin/kiln"
    return bundled if bundled.exists() else ROOT / "build/bin/kiln"


def last_epoch(output: Path | str) -> dict[str, str]:
    return list(csv.DictReader(Path(output, "log.csv").read_text().splitlines()))[-1]


def jpeg_files(folder: Path) -> list[Path]:
    files = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    return files or sys.exit(f"{folder} holds no JPEG files")


def flags_of(args: Namespace, *names: str) -> list[str]:
    values = {name.replace("_", "-"): getattr(args, name) for name in names}
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def run_peer(args: Namespace, peer: str, *flags: object) -> Finished:
    command = [sys.executable, ROOT / "tools/compare", args.job, "--only", peer, *flags]
    return run(*command, environment={} if peer == "eager" else TUNED_MALLOC)


def entrants(
    args: Namespace, kiln: Callable[[], Turn], torch: Callable[[str], Turn]
) -> dict[str, Callable[[], Turn]]:
    return {"kiln": kiln} | {f"PyTorch {peer}": partial(torch, peer) for peer in args.peers}


def setting(args: Namespace) -> str:
    return f"{args.precision}, {args.device}" + (f", {args.threads} threads" if args.device == "cpu" else "")


def kiln_update_seconds(args: Namespace, flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        profile = run(args.kiln, "bench", "step", "--json", f"--trace={folder}/trace", *flags).json["profile"]
    return float(sum(launch["seconds"] for launch in profile["launches"] if launch["layer"] == "optimizer"))


def model_contest(args: Namespace, name: str, batch: int) -> Contest:
    model = run(args.kiln, "models", name, "--json", *flags_of(args, "img_size", "num_classes")).json
    flags = flags_of(args, "device", "precision", "threads", "steps", "warmup", "tune_seconds")
    flags += [f"--model={name}", f"--num-classes={model['classes']}"]
    flags += flags_of(args, "opt") if args.job == "update" else []
    sizes = [f"--batch-size={batch}", f"--img-size={model['image_size']}"]

    def run_torch(peer: str, *more: str) -> Finished:
        finished = run_peer(args, peer, *flags, *more)
        if (count := finished.json["parameters"]) != model["parameters"]:
            sys.exit(f"PyTorch's {name} has {count} parameters, and kiln's {model['parameters']}")
        return finished

    if args.job == "update":
        update = entrants(
            args,
            lambda: Turn(1e3 * kiln_update_seconds(args, flags + sizes)),
            lambda peer: Turn(1e3 * run_torch(peer).json["seconds"]),
        )
        return Contest(f"The update of {name}, {args.opt}, {setting(args)}", "ms", update, is_time=True)

    def rate(finished: Finished) -> Turn:
        # A GPU's memory is as each program counts it, and a CPU's is the whole process's.
        peak = finished.json["peak_bytes"] if args.device == "cuda" else finished.resident_bytes
        return Turn(finished.json["images_per_s"], peak)

    bench = [args.kiln, "bench", args.job, "--json", *flags, *sizes]
    bench += ["--no-ema"] if args.job == "step" else []
    title = f"{name}, batch {batch}, {model['image_size']} px, {setting(args)}"
    rates = entrants(args, lambda: rate(run(*bench)), lambda peer: rate(run_torch(peer, *sizes)))
    return Contest(title, "images/s", rates)


def model_contests(args: Namespace) -> Iterator[Contest]:
    return (model_contest(args, name, batch) for name in args.model for batch in args.batch_size)


def input_contests(args: Namespace) -> Iterator[Contest]:
    files = jpeg_files(args.data)
    cores = sorted(os.sched_getaffinity(0))
    shared = flags_of(args, "seconds", "aa")

    def on_cores(count: int, start: Callable[[], Finished]) -> Turn:
        os.sched_setaffinity(0, cores[:count])
        return Turn(start().json["images_per_s"])

    def kiln(workers: int) -> Turn:
        flags = [f"--data={args.data}", f"--img-size={INPUT_SIZE}", f"--batch-size={INPUT_BATCH}", *shared]
        flags += [f"--workers={workers}", "--cache-mb=0", "--json"]
        return on_cores(workers, lambda: run(args.kiln, "bench", "data", *flags))

    more = sorted(({2**power for power in range(len(cores).bit_length())} | {len(cores)}) - {1})
    turns: dict[str, Callable[[], Turn]] = {
        "kiln, 1 core": partial(kiln, 1),
        "torchvision + Pillow, 1 core": lambda: on_cores(
            1, lambda: run_peer(args, "eager", args.data, *shared)
        ),
    }
    turns |= {f"kiln, {count} cores": partial(kiln, count) for count in more}
    title = f"{len(files)} JPEG files to flipped random crops of {INPUT_SIZE} px"
    yield Contest(f"{title}, with {args.aa}" if args.aa else title, "images/s", turns)


def train_contests(args: Namespace) -> Iterator[Contest]:
    """kiln's time is its whole process's, with checkpoints. PyTorch's starts once it is imported."""
    flags = flags_of(args, "device", "precision", "threads", "data", "tune_seconds")

    def turn(name: str, seconds: float, top1: float, finished: Finished) -> Turn:
        if top1 < args.top1:
            sys.exit(f"{name} ended at {top1:.2f}% after {seconds:.1f} s, short of {args.top1:g}%")
        return Turn(seconds, finished.resident_bytes if args.device == "cpu" else None, f"{top1:.2f}%")

    def kiln() -> Turn:
        with tempfile.TemporaryDirectory() as output:
            finished = run(args.kiln, "train", "--config", QUICKSTART, "--output", output, *flags)
            return turn("kiln", finished.seconds, float(last_epoch(output)["val_top1"]), finished)

    def torch(peer: str) -> Turn:
        finished = run_peer(args, peer, *flags)
        return turn(f"PyTorch {peer}", finished.json["seconds"], finished.json["top1"], finished)

    title = f"{QUICKSTART.name} to {args.top1:g}% or more, {setting(args)}"
    yield Contest(title, "s", entrants(args, kiln, torch), is_time=True)


def airbench_contests(args: Namespace) -> Iterator[Contest]:
    """Both times are of the steps and the test, without decoding, whitening, compiling or tuning."""
    flags = flags_of(args, "device", "precision", "threads", "epochs", "batch_size", "tune_seconds")
    own_scores: list[float] = []

    def kiln() -> Turn:
        with tempfile.TemporaryDirectory() as output:
            run(args.kiln, "train", "--config=airbench", f"--data={args.data}", f"--output={output}", *flags)
            log = list(csv.DictReader(Path(output, "log.csv").read_text().splitlines()))
        seconds = sum(float(row["seconds_training"]) + float(row["seconds_validating"]) for row in log)
        own_scores.append(float(log[-1]["val_top1"]))
        return Turn(seconds, remark=f"{own_scores[-1]:.2f}%")

    def torch(peer: str) -> Turn:
        result = run_peer(args, peer, args.data, *flags).json
        # A shorter run's score depends too much on its seed.
        if args.epochs >= 8 and own_scores and own_scores[-1] < result["top1"] - 0.5:
            sys.exit(f"kiln ended at {own_scores[-1]:.2f}%, over 0.5 points below {result['top1']:.2f}%")
        return Turn(result["seconds"], remark=f"{result['top1']:.2f}%")

    title = f"airbench, {args.epochs} epoch(s), {setting(args)}"
    yield Contest(title, "s", entrants(args, kiln, torch), is_time=True)


def recipe_contests(args: Namespace) -> Iterator[Contest]:
    flags = flags_of(args, "device", "precision", "threads", "epochs", "batch_size")
    seeds = {name: itertools.count(args.seed) for name in ["kiln", *args.peers]}

    def kiln() -> Turn:
        own = [f"--{key}={value}" for key, value in SMALL_A3.items()] + [f"--seed={next(seeds['kiln'])}"]
        with tempfile.TemporaryDirectory() as output:
            paths = f"--data={args.data}", f"--output={output}", f"--val-every={args.epochs}"
            seconds = run(args.kiln, "train", "--config=rsb-a3", *paths, *flags, *own).seconds
            last = last_epoch(output)
        return Turn(seconds, remark=f"{float(last['val_top1']):.2f}% (loss {float(last['train_loss']):.4f})")

    def torch(peer: str) -> Turn:
        done = run_peer(args, peer, args.data, *flags, f"--seed={next(seeds[peer])}")
        return Turn(done.seconds, remark=f"{done.json['top1']:.2f}% (loss {done.json['loss']:.4f})")

    title = f"rsb-a3 scaled down, {args.epochs} epoch(s), {setting(args)}"
    yield Contest(title, "s", entrants(args, kiln, torch), is_time=True)


JOBS: dict[str, Callable[[Namespace], Iterator[Contest]]] = {
    "step": model_contests,
    "update": model_contests,
    "infer": model_contests,
    "input": input_contests,
    "train": train_contests,
    "airbench": airbench_contests,
    "recipe": recipe_contests,
}
