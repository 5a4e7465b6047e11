"""kiln installed to a temporary prefix, and every example built against that and run."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from installed import TRAINING_FLAGS, build_project, install, run, run_example, small_fashion_mnist, train
from manual import ROOT, follow
from run_support import class_folders, rows_of
from safetensors.torch import load_file
from step_support import BIN

EXAMPLES = sorted(
    path.parent.name for path in (Path(__file__).parents[2] / "examples").glob("*/CMakeLists.txt")
)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("install"))


@pytest.fixture(scope="module")
def programs(prefix, tmp_path_factory):
    """Each example's program, built from a copy that cannot reach the checkout."""
    folder = tmp_path_factory.mktemp("examples")

    def build(name):
        source = shutil.copytree(prefix / "share/doc/kiln/examples" / name, folder / name)
        return min(build_project(source, source / "build", prefix).iterdir())

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(EXAMPLES, pool.map(build, EXAMPLES), strict=True))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_fashion_mnist(tmp_path_factory.mktemp("fashion-mnist"))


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


def test_every_public_header_compiles_alone(prefix, tmp_path):
    build_project(ROOT / "tests/install/headers", tmp_path, prefix)
    assert len(list(tmp_path.rglob("*.h.cpp.o"))) == len(list((ROOT / "include/kiln").rglob("*.h")))


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_runs(name, programs, data, tmp_path):
    run_example(name, programs[name], data, tmp_path)


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name != "tensor_train"])
def test_the_tutorial_can_be_followed(name, programs, tmp_path):
    class_folders(tmp_path / "photos", ["cat", "dog"], 8, 2)
    (tmp_path / "build").symlink_to(programs[name].parent)
    skip = "^cmake " if (BIN / "kiln_standin").exists() else "^cmake |_emulated"  # The fixture has built it.
    follow(f"examples/{name}/README.md", tmp_path, skip=skip)
    if name == "cautious_lion":
        assert {row["opt"] for row in rows_of(tmp_path / "runs/lion/sweep.csv")} == {"clion", "adamw", "muon"}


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
