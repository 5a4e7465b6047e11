"""The first release's examples, and its manual's programs and commands, unchanged on today's kiln."""

import re
import shutil

import pytest
from installed import build_project, install, run, run_example, small_fashion_mnist, train
from manual import ROOT, add_coco, follow, furnish

pytestmark = pytest.mark.slow

RELEASE = "a4bd013"
# These blocks declare something and then, in their last paragraph, use it. That part belongs in a function.
ENDING_IN_A_STATEMENT = {"optimizers_0", "library_1"}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Holds no source of kiln, so an example cannot fall back on building its own."""
    folder = tmp_path_factory.mktemp("release")
    run(
        "git",
        "archive",
        "--output",
        folder / "release.tar",
        RELEASE,
        "README.md",
        "docs",
        "examples",
        cwd=ROOT,
    )
    run("tar", "-xf", "release.tar", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("install"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_fashion_mnist(tmp_path_factory.mktemp("fashion-mnist"))


@pytest.mark.parametrize(
    "name", ["custom_model", "custom_op", "custom_optimizer", "custom_task", "tensor_train"]
)
def test_an_example_builds_and_runs(name, release, prefix, data, tmp_path):
    source = release / "examples" / name
    (program,) = build_project(source, source / "build", prefix).iterdir()
    (tmp_path / "run").mkdir()
    run_example(name, program, data, tmp_path / "run")
    if (source / "README.md").exists():
        (tmp_path / "build").symlink_to(program.parent)
        follow(source / "README.md", furnish(tmp_path), skip="^cmake ")


def test_the_manuals_programs_build_and_run(release, prefix, data, tmp_path):
    source = shutil.copytree(ROOT / "tests/install/released_manual", tmp_path / "source")
    for page in (release / "docs").glob("*.md"):
        for number, block in enumerate(re.findall(r"^```cpp\n(.*?)^```", page.read_text(), re.M | re.S)):
            name = f"{page.stem}_{number}"
            if name in ENDING_IN_A_STATEMENT:
                block, _, statement = block.rpartition("\n\n")
                (source / f"{name}_last.h").write_text(statement)
            (source / f"{name}.h").write_text(block)
    programs = build_project(source, tmp_path / "build", prefix)

    run(programs / "custom_op")
    run(programs / "session", cwd=tmp_path)
    assert (tmp_path / "model.safetensors").exists()
    for name, flags in [
        ("models", ["--model", "tiny"]),
        ("optimizers", ["--opt", "relative", "--lr", "0.01"]),
    ]:
        train(programs / name, data, tmp_path / name, "--epochs", "1", *flags)
        assert (tmp_path / name / "finished").exists()


@pytest.mark.parametrize(
    "pages",
    [
        ["README.md", "docs/watching.md"],
        ["docs/your-images.md"],
        ["docs/data.md"],
        ["docs/counting.md"],
        ["docs/keypoints.md"],
        ["docs/kernel-lab.md"],
    ],
    ids=lambda pages: pages[-1],
)
def test_the_manuals_commands_run(pages, release, tmp_path):
    add_coco(furnish(tmp_path))
    for page in pages:
        # Left out: building kiln, downloading weights, and timing every kernel.
        follow(release / page, tmp_path, skip="^tools/|^hf |resnet18.a1|kernels$")
