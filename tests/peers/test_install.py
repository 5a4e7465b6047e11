"""kiln installed to a temporary prefix, and every example built against that and run."""

import gzip
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from step_support import BIN

EXAMPLES = sorted(
    path.parent.name for path in (Path(__file__).parents[2] / "examples").glob("*/CMakeLists.txt")
)
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
# What makes an example that is a whole kiln command line use its own part. The others take no arguments.
TRAINING_FLAGS = {
    "custom_optimizer": ["--opt", "adabelief", "--lr", "0.01"],
    "custom_task": ["--task", "rotation"],
    "tensor_train": ["--model", "tt_convnet", "--img-size", "32", "--crop", "pad"],
}


def run(*command, cwd=None):
    result = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing, as an unpacked tarball is."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BIN.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def programs(prefix, tmp_path_factory):
    """Each example's program, built from a copy that cannot reach the checkout."""
    folder = tmp_path_factory.mktemp("examples")

    def build(name):
        source = shutil.copytree(prefix / "share/doc/kiln/examples" / name, folder / name)
        binaries = source / "build/bin"
        options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_RUNTIME_OUTPUT_DIRECTORY={binaries}"]
        run("cmake", "-S", source, "-B", source / "build", "-G", "Ninja", *options)
        run("cmake", "--build", source / "build")
        (program,) = binaries.iterdir()
        return program

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(EXAMPLES, pool.map(build, EXAMPLES), strict=True))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The first fortieth of Fashion-MNIST."""
    folder = tmp_path_factory.mktemp("fashion-mnist")
    for source in FASHION_MNIST.glob("*.gz"):
        whole = gzip.decompress(source.read_bytes())
        header, count = 4 + 4 * whole[3], int.from_bytes(whole[4:8], "big")
        end = header + (len(whole) - header) // 40
        (folder / source.stem).write_bytes(whole[:4] + (count // 40).to_bytes(4, "big") + whole[8:end])
    return folder


def train(program, data, output, *flags):
    common = ["--config", "quickstart", "--data", data, "--output", output, "--device", "cpu", "-b", "32"]
    run(program, "train", *common, "--cache-dir", data.parent / "cache", *flags, cwd=data.parent)


def test_the_installed_program_names_its_libraries_and_recipes(prefix):
    version = run(prefix / "bin/kiln", "--version")
    assert version.startswith("kiln 0.")
    assert "oneDNN" in version and "libjpeg-turbo" in version
    assert ("cuDNN 9." in version) == (BIN / "kiln_standin").exists()
    recipes = sorted(path.stem for path in (prefix / "share/kiln/recipes").iterdir())
    assert "quickstart" in recipes
    assert f"Built in: {', '.join(recipes)}" in " ".join(run(prefix / "bin/kiln", "train", "--help").split())


def test_the_package_does_not_refer_to_the_checkout(prefix):
    files = list(prefix.glob("lib*/**/cmake/kiln/*.cmake"))
    assert files
    for file in files:
        assert str(Path(__file__).resolve().parents[2]) not in file.read_text(), file


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_runs(name, programs, data, tmp_path):
    if name not in TRAINING_FLAGS:
        run(programs[name], cwd=tmp_path)
        return
    train(programs[name], data, tmp_path, "--epochs", "1", "--epoch-size", "128", *TRAINING_FLAGS[name])
    assert (tmp_path / "finished").exists()


def test_the_example_optimizer_learns_and_resumes_exactly(programs, data, tmp_path):
    program, flags = programs["custom_optimizer"], TRAINING_FLAGS["custom_optimizer"]
    train(program, data, tmp_path / "whole", *flags)
    train(program, data, tmp_path / "resumed", *flags, "--resume", tmp_path / "whole/last.1.safetensors")
    whole, resumed = (load_file(tmp_path / name / "last.safetensors") for name in ("whole", "resumed"))
    assert "optimizer.1.fc.weight" in whole
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)
    checkpoint = tmp_path / "resumed/last.safetensors"
    scores = run(program, "eval", "--checkpoint", checkpoint, "--data", data, "--device", "cpu", "--json")
    assert json.loads(scores)["top1"] > 70


def test_the_example_optimizer_is_short_checked_and_has_a_kernel(programs):
    program = programs["custom_optimizer"]
    assert len((program.parents[2] / "adabelief.h").read_text().splitlines()) <= 30
    assert "0 of 3 checks failed" in run(program, "selftest", "--device", "cpu", "--filter", "adabelief")
    assert (b"update_kernelI9AdaBelief" in program.read_bytes()) == (BIN / "kiln_standin").exists()
