"""The manual's commands run, its flags exist and its links hold. test_install.py follows the tutorials."""

import os
import re

import pytest
from data_support import KILN, kiln
from manual import ROOT, add_coco, commands_of, follow, furnish
from test_command_line import commands

PAGES = sorted(
    path.relative_to(ROOT)
    for pattern in ("*.md", "docs/*.md", "examples/*/*.md")
    for path in ROOT.glob(pattern)
)
WITH_CUDA = KILN.with_name("kiln_standin").exists()


@pytest.fixture
def folder(tmp_path):
    return furnish(tmp_path)


def test_the_readme_and_watching_its_runs(folder):
    # CI itself runs these two, and test_tools.py the quickstart.
    follow("README.md", folder, skip="^tools/")
    assert all(
        os.access(ROOT / c.split()[0], os.X_OK) for c in commands_of("README.md") if c.startswith("tools/")
    )
    follow("docs/watching.md", folder)
    assert (folder / "runs/a/report.html").exists()


def test_your_own_images(folder):
    follow("docs/your-images.md", folder, skip="^hf |resnet18.a1")


def test_data(folder):
    follow("docs/data.md", folder)


def test_optimizers(folder):
    follow("docs/optimizers.md", folder)


def test_sweeps(folder):
    follow("docs/sweeps.md", folder)


def test_coming_from_timm(folder):
    follow("docs/coming-from.md", folder, skip="tfrecords/")


def test_tasks(folder):
    follow("docs/tasks.md", folder)


def test_counting(folder):
    follow("docs/counting.md", folder)


def test_keypoints(folder):
    add_coco(folder)
    follow("docs/keypoints.md", folder)


def test_the_kernel_lab(folder):
    # Its first command times every kernel, as tests/lab does.
    follow("docs/kernel-lab.md", folder, skip="kernels$")


@pytest.mark.skipif(not WITH_CUDA, reason="built without CUDA")
@pytest.mark.parametrize(
    "page", ["CONTRIBUTING.md", "docs/architecture.md", "docs/gram-tail.md", "docs/depthwise.md"]
)
def test_the_pages_for_contributors(page, folder):
    follow(page, folder)


def test_models(folder):
    follow("docs/models.md", folder, skip="build-example")


@pytest.mark.skipif(not WITH_CUDA, reason="built without CUDA")
def test_every_flag_in_a_kiln_command_exists():
    helps = {" ".join(command): kiln(*command, "--help").stdout for command in commands()}
    checked = 0
    for page in PAGES:
        for line in commands_of(page) + re.findall(r"`(kiln [^`]+)`", (ROOT / page).read_text()):
            for name, text in helps.items():
                for flag in re.findall(r"(?<= )--[\w-]+", line.partition(f"kiln {name} ")[2].join("  ")):
                    assert re.search(rf"{flag}\b(?!-)", text), f"{page}: {line}"
                    checked += 1
    assert checked > 100


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```", "", (ROOT / page).read_text(), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!http)([^)]+)\)", text):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], (
                link
            )
