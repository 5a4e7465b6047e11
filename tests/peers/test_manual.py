"""The manual's commands run, its flags exist and its links hold. test_install.py follows the tutorials."""

import contextlib
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from data_support import KILN, kiln
from manual import ROOT, add_coco, commands_of, follow, furnish
from mock_hub import mock_hub, published
from PIL import Image, ImageDraw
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


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    files = published("resnet18", tmp_path_factory.mktemp("weights"))
    config = json.loads(files["config.json"])
    config["pretrained_cfg"]["input_size"] = [3, 64, 64]
    return {"timm/resnet18.a1_in1k": files | {"config.json": json.dumps(config).encode()}}


@pytest.fixture
def hub(weights, tmp_path, monkeypatch):
    with mock_hub(weights, tmp_path / "hub", monkeypatch) as hub:
        yield hub


def test_the_readme_and_watching_its_runs(folder, hub):
    # CI itself runs these two, and test_tools.py the quickstart.
    follow("README.md", folder, skip="^tools/")
    assert all(
        os.access(ROOT / c.split()[0], os.X_OK) for c in commands_of("README.md") if c.startswith("tools/")
    )
    follow("docs/watching.md", folder)
    assert (folder / "runs/a/report.html").exists()


def drawing(shape, seed):
    random = np.random.default_rng(seed)
    ground, ink = (tuple(random.integers(low, low + 100, 3)) for low in (0, 155))
    image = Image.new("RGB", (300, 260), ground)
    for x, y in random.integers(0, 220, (6, 2)):
        getattr(ImageDraw.Draw(image), shape)((x, y, x + 60, y + 60), outline=ink, width=5)
    return image


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_two_commands_take_one_folder_to_an_onnx_file_with_no_python(tmp_path, is_real, request):
    if not is_real:
        request.getfixturevalue("hub")
    shapes = ["ellipse", "rectangle"]
    for shape in shapes:
        (tmp_path / "photos" / shape).mkdir(parents=True)
        for seed in range(10):
            drawing(shape, seed).save(tmp_path / f"photos/{shape}/{seed}.jpg")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/kiln").symlink_to(KILN.resolve())
    bare = os.environ | {"HF_HOME": str(tmp_path / "hf"), "PATH": str(tmp_path / "bin")}
    for command in commands_of("docs/your-images.md")[:2]:
        subprocess.run(command.split(), cwd=tmp_path, env=bare, check=True)
    assert "conv1.weight\tloaded" in (tmp_path / "runs/a/warm_start.txt").read_text()

    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)
    for label in shapes:
        drawing(label, 99).save(tmp_path / "a.jpg")
        with contextlib.chdir(tmp_path):
            exec(program, names := {})
        line = kiln("predict", "--checkpoint", tmp_path / "runs/a", "--json", tmp_path / "a.jpg").stdout
        top = json.loads(line)["top"][0]
        shares = np.exp(names["logits"][0])
        assert top["label"] == names["labels"][shares.argmax()]
        assert top["label"] == label or not is_real  # The mock's weights are random.
        assert top["probability"] == pytest.approx(shares.max() / shares.sum(), abs=2e-3)


def test_your_own_images_and_serving(folder, hub):
    (folder / "photos/train").rename(folder / "one")
    shutil.rmtree(folder / "photos")
    (folder / "one").rename(folder / "photos")
    follow("docs/your-images.md", folder)
    follow("docs/serving.md", folder)


def test_labels(folder):
    (folder / "tags.csv").write_text(
        "file,tags\n" + "".join(f"photos/train/cat/cat{i}.png,cat;{i % 2}\n" for i in range(8))
    )
    follow("docs/labels.md", folder)


def test_pretrained_weights(folder, hub):
    follow("docs/timm.md", folder, skip="^python")
    follow("docs/fine-tuning.md", folder, skip="^python")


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


@pytest.mark.slow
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
