"""The scripts that users meet before kiln itself: the build's advice, the bundle and gpu-check."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from step_support import BIN

ROOT = Path(__file__).resolve().parents[2]
FROM_THE_HOST = re.compile(r"lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|cud\w+|cublas\w*|nccl|nv\w+)\.so|ld-linux")


def run(*command, **options):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    run(
        ROOT / "tools/bundle",
        folder / "made",
        env=os.environ | {"KILN_BUILD": str(BIN.resolve().parent)},
        check=True,
    )
    return Path(shutil.move(folder / "made", folder / "moved elsewhere"))


@pytest.fixture
def environment(tmp_path):
    return os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}


def test_a_driver_without_the_toolkit_is_told_what_to_install(tmp_path):
    script(tmp_path / "nvidia-smi", "echo GPU 0")
    bare = {
        "PATH": f"{tmp_path}:/usr/bin:/bin",
        "CUDA_HOME": str(tmp_path),
        "KILN_BUILD": str(tmp_path / "build"),
    }
    result = run(ROOT / "tools/build", env=bare)
    assert result.returncode == 1
    assert "apt-get install cuda-toolkit-13-0" in result.stderr
    assert "-DKILN_CUDA=OFF" in result.stderr


def configure(folder, driver, *flags):
    """Runs tools/build up to its compiling, and returns the architectures that nvcc would be given."""
    script(folder / "cmake", f'[ "$1" = --build ] || exec {shutil.which("cmake")} "$@"')
    script(folder / "nvidia-smi", driver)
    host = {"PATH": f"{folder}:{os.environ['PATH']}", "KILN_BUILD": str(folder / "build")}
    result = run(ROOT / "tools/build", *flags, env=os.environ | host)
    assert result.returncode == 0, result.stderr
    return set(re.findall(r"arch=compute_(\d+)", (folder / "build/build.ninja").read_text()))


@pytest.mark.skipif(not (BIN / "kiln_standin").exists(), reason="built without CUDA")
@pytest.mark.parametrize(
    ("driver", "own"),
    [("exit 9", set()), pytest.param("echo 8.6; echo 8.9; echo 8.6", {"86", "89"}, marks=pytest.mark.slow)],
)
def test_the_quickstart_builds_for_its_host_and_a_later_build_for_every_card(driver, own, tmp_path):
    assert configure(tmp_path, driver, "--this-host") == own
    assert configure(tmp_path, driver) == {"75", "80", "90"}
    assert configure(tmp_path, driver, "--this-host") == {"75", "80", "90"}


@pytest.mark.parametrize(
    ("text", "check"),
    [
        ("int* none() { return nullptr; }", None),
        ("int* none() { return 0; }", "modernize-use-nullptr"),
        ("using outer::Unused;", "misc-unused-using-decls"),
        ('#include "empty.cpp"', "bugprone-suspicious-include"),
    ],
)
def test_clang_tidy_finds_faults_in_a_source_that_a_unit_includes(text, check, tmp_path):
    tidy = shutil.which("clang-tidy", path=f"{sys.prefix}/tidy/bin:{os.environ['PATH']}")
    if tidy is None:
        pytest.skip("tools/setup --lint installs clang-tidy")
    source, other, unit = tmp_path / "src/b.cpp", tmp_path / "src/a.cpp", tmp_path / "build/unity_0_cxx.cxx"
    for path, content in {
        tmp_path / "src/empty.cpp": "",
        tmp_path / "src/outer.h": "#pragma once\nnamespace outer { struct Unused {}; }",
        other: '#include "outer.h"\nusing outer::Unused;\nUnused used_by_a_neighbour;',
        source: f'#include "outer.h"\n{text}',
        unit: f'#include "{other}"\n#include "{source}"',
        tmp_path / "build/compile_commands.json": json.dumps(
            [{"directory": str(unit.parent), "command": f"g++ -c {unit}", "file": str(unit)}]
        ),
    }.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(content + "\n")
    result = run(sys.executable, ROOT / "tools/lib/tidy.py", tidy, unit.parent, source)
    assert result.returncode == (check is not None), result.stdout + result.stderr
    assert re.findall(r"b\.cpp:2:.*\[([a-z-]+)", result.stdout) == ([check] if check else [])


def test_the_bundle_is_small_and_brings_its_own_libraries(bundle, environment):
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 40e6
    result = run(
        bundle / "bin/kiln",
        "selftest",
        "--filter",
        "conv_3x3",
        env=environment | {"LD_DEBUG": "files"},
        cwd="/",
    )
    assert result.returncode == 0
    after_the_script = result.stderr[re.search(r"bundle-\d+/kiln\b", result.stderr).start() :]
    loaded = re.findall(r"calling init: (.+)", after_the_script)
    assert any("libdnnl" in path for path in loaded)
    own = (str(bundle), environment["XDG_CACHE_HOME"])
    assert [path for path in loaded if not path.startswith(own) and not FROM_THE_HOST.search(path)] == []


def test_gpu_check_goes_on_after_a_failure(tmp_path):
    kiln = script(tmp_path / "kiln", "echo broken on purpose; exit 3")
    script(tmp_path / "compute-sanitizer", 'echo sanitized "$2"')
    result = run(
        sys.executable,
        ROOT / "tools/gpu-check",
        "selftest",
        "racecheck",
        "--kiln",
        kiln,
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
    )
    report = (tmp_path / "gpu-check.md").read_text()
    assert result.returncode == 1
    for text in [
        "| selftest | FAILED: exit status 3",
        "broken on purpose",
        "| racecheck | passed",
        "sanitized racecheck",
    ]:
        assert text in report


def gpu_check(folder, *parts, card="9.0"):
    script(folder / "nvidia-smi", f'echo "$*" >>{folder}/nvidia-smi.calls; echo {card}')
    options = {"cwd": folder, "env": os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}}
    run(sys.executable, ROOT / "tools/gpu-check", *parts, "--kiln", folder / "kiln", **options)
    return (folder / "gpu-check.md").read_text()


def test_gpu_check_leaves_the_cards_settings_alone(tmp_path):
    script(tmp_path / "ncu", f'echo "$*" >{tmp_path}/ncu.calls')
    gpu_check(tmp_path, "traffic")
    for setting in ["--clock-control none", "--pipeline-boost-state dynamic", "--cache-control none"]:
        assert setting in (tmp_path / "ncu.calls").read_text()
    assert all(
        call.startswith("--query-gpu") for call in (tmp_path / "nvidia-smi.calls").read_text().splitlines()
    )


@pytest.mark.skipif(not (BIN / "kiln_standin").exists(), reason="built without CUDA")
def test_gpu_check_reports_the_engines_that_won_in_the_precisions_that_the_card_has(tmp_path):
    small = "--model cifar_resnet8 --img-size 8 -b 2"
    script(tmp_path / "kiln", f'KILN_STANDIN_COMPUTE_CAPABILITY=75 exec {BIN}/kiln_standin "$@" {small}')
    report = gpu_check(tmp_path, "engines", card="7.5")
    assert "| engines | passed" in report
    assert re.search(r"norm\+conv_forward\+sums fp16 .*: engine 2 .*; used", report)
    assert "fp16 on that cache" in report and "One card cannot show" in report
    assert "bf16" not in report


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_default_build_has_code_for_every_card_that_nvcc_knows():
    targets = re.search(r'set\(CMAKE_CUDA_ARCHITECTURES "(.*?)"', (ROOT / "cmake/Cuda.cmake").read_text())[
        1
    ].split(";")
    machine_code = [int(target.removesuffix("-real")) for target in targets]
    ptx = [int(target) for target in targets if target.isdigit()]
    cards = [
        int(number) for number in re.findall(r"sm_(\d+)", run("nvcc", "--list-gpu-code", check=True).stdout)
    ]
    assert cards
    for card in cards:
        assert any(code // 10 == card // 10 and code <= card for code in machine_code) or min(ptx) <= card


@pytest.mark.slow
def test_gpu_check_runs_its_whole_flow_from_the_bundle(bundle, environment, tmp_path):
    result = run(sys.executable, bundle / "tools/gpu-check", "--device", "cpu", env=environment, cwd=tmp_path)
    report = (tmp_path / "gpu-check.md").read_text()
    assert result.returncode == 0, report
    for text in [
        "| selftest | passed",
        "| train | passed",
        "| bench | passed",
        "| PyTorch eager |",
        "| PyTorch compiled |",
    ]:
        assert text in report


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_quickstart_recipe_reaches_90_percent(ranks, tmp_path):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", ranks]
    train = [BIN / "kiln", "train", "--config", ROOT / "recipes/quickstart.toml", "--output", tmp_path]
    result = run(*mpirun, *train, "-b", 128 // ranks, check=True)
    print(result.stderr)
    assert float(list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))[-1]["val_top1"]) >= 90
    assert ranks == 1 or "2 ranks hold identical weights" in result.stderr
