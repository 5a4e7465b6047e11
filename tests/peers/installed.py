"""Installs kiln to a prefix, and builds and runs projects against that."""

import gzip
import subprocess
from pathlib import Path

from step_support import BIN

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
# What makes an example that is a whole kiln command line use its own part. The others take no arguments.
TRAINING_FLAGS = {
    "custom_optimizer": ["--opt", "adabelief", "--lr", "0.01"],
    "cautious_lion": ["--opt", "clion", "--lr", "0.001"],
    "custom_task": ["--task", "rotation"],
    "tensor_train": ["--model", "tt_convnet", "--img-size", "32", "--crop", "pad"],
}


def run(*command, cwd=None):
    result = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(folder):
    """Returns the prefix, which is moved after installing, as an unpacked tarball is."""
    run("cmake", "--install", BIN.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def build_project(source, build, prefix):
    """Returns the folder of its programs."""
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_RUNTIME_OUTPUT_DIRECTORY={build / 'bin'}"]
    run("cmake", "-S", source, "-B", build, "-G", "Ninja", *options)
    run("cmake", "--build", build)
    return build / "bin"


def small_fashion_mnist(folder):
    """Writes the first fortieth of it."""
    for source in FASHION_MNIST.glob("*.gz"):
        whole = gzip.decompress(source.read_bytes())
        header, count = 4 + 4 * whole[3], int.from_bytes(whole[4:8], "big")
        end = header + (len(whole) - header) // 40
        (folder / source.stem).write_bytes(whole[:4] + (count // 40).to_bytes(4, "big") + whole[8:end])
    return folder


def train(program, data, output, *flags):
    common = ["--config", "quickstart", "--data", data, "--output", output, "--device", "cpu", "-b", "32"]
    run(program, "train", *common, "--cache-dir", data.parent / "cache", *flags, cwd=data.parent)


def run_example(name, program, data, folder):
    if name == "row_sums":  # Its check fails unless CUDA code ran. test_install.py follows its tutorial.
        run(program, "--version")
        return
    if name not in TRAINING_FLAGS:
        run(program, cwd=folder)
        return
    train(program, data, folder, "--epochs", "1", "--epoch-size", "128", *TRAINING_FLAGS[name])
    assert (folder / "finished").exists()
