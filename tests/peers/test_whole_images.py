"""With no flag, a run sees what wide, tall and transparent images show, and its checkpoint says how."""

import json
import subprocess

import pytest
from data_support import encode, kiln, picture, preview, write_files
from PIL import Image
from run_support import rows_of, train_command
from safetensors import safe_open
from safetensors.numpy import load_file, save_file


def stamped(label, i):
    """The class is the colour of a stamp in the margin."""
    page = Image.new("RGB", (72, 24), "white")
    page.paste([(200, 0, 0), (0, 0, 200)][label], (1, 1 + i % 9, 13, 13 + i % 9))
    return page


def tall(label, i):
    return stamped(label, i).transpose(Image.Transpose.ROTATE_90)


def drawn(label, i):
    """The class is the direction of a black bar, on a ground of transparent black."""
    sheet = Image.new("RGBA", (24, 24))
    sheet.paste((0, 0, 0, 255), (0, 6 + i % 7, 24, 11 + i % 7))
    return sheet.transpose(Image.Transpose.TRANSPOSE) if label else sheet


def folders(root, make):
    return write_files(
        root / make.__name__,
        {
            f"{split}/{name}/{i}.png": encode(make(label, i), "PNG")
            for split, count in (("train", 32), ("val", 8))
            for label, name in enumerate("ab")
            for i in range(count)
        },
    )


def train(data, output, *flags):
    """What the run says, and its last top-1."""
    result = subprocess.run(train_command(data, output, *flags), capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stderr, float(rows_of(output / "log.csv")[-1]["val_top1"])


def card_of(checkpoint):
    with safe_open(checkpoint, "numpy") as file:
        return json.loads(file.metadata()["kiln.model"])


def view_of(run):
    preprocessing = card_of(run / "last.safetensors")["preprocessing"]
    return preprocessing["crop_mode"], preprocessing["crop_pct"], preprocessing["alpha"]


def top1(checkpoint, data, *flags):
    return json.loads(kiln("eval", "--checkpoint", checkpoint, "--data", data, "--json", *flags).stdout)[
        "top1"
    ]


@pytest.mark.parametrize(
    ("make", "said", "blind"),
    [
        (stamped, "--crop-mode squash", ("--crop-mode", "center")),
        (tall, "--crop-mode squash", ("--crop-mode", "center")),
        (drawn, "--alpha grey", ("--alpha", "drop")),
    ],
)
def test_marks_that_a_crop_or_a_dropped_alpha_would_hide_are_learnt(tmp_path, make, said, blind):
    data = folders(tmp_path, make)
    messages, score = train(data, tmp_path / "run", "--epochs", 12)
    assert said in messages
    assert score == top1(tmp_path / "run", data) == 100
    assert top1(tmp_path / "run", data, *blind) == 50


@pytest.mark.parametrize(("make", "view"), [(stamped, ("squash", 1, "drop")), (drawn, ("center", 1, "grey"))])
def test_older_weights_keep_their_view_but_a_run_from_them_suits_its_data(tmp_path, make, view):
    data = folders(tmp_path, make)
    train(data, tmp_path / "first", "--epochs", 12)
    card = card_of(tmp_path / "first/last.safetensors")
    del card["preprocessing"]["crop_mode"], card["preprocessing"]["alpha"]
    card["preprocessing"]["size"] = card["preprocessing"]["size"]["width"]
    metadata = {"kiln.version": "2", "kiln.model": json.dumps(card)}
    older = tmp_path / "older.safetensors"
    save_file(load_file(tmp_path / "first/last.safetensors"), older, metadata)
    assert top1(older, data) == 50

    assert train(data, tmp_path / "tuned", "--epochs", 4, "--initial-checkpoint", older)[1] == 100
    assert view_of(tmp_path / "tuned") == view


def test_photos_with_a_panorama_among_them_are_cropped(tmp_path):
    shapes = [(48, 32), (32, 48), (40, 30), (32, 32)] * 8

    def photo(label, i):
        return picture(*((120, 30) if i % 8 == 0 else shapes[i]), seed=label)

    data = folders(tmp_path, photo)
    train(data, tmp_path / "auto", "--epochs", 1)
    train(data, tmp_path / "asked", "--epochs", 1, "--crop", "resized", "--crop-mode", "center")
    assert view_of(tmp_path / "auto") == ("center", 1, "grey")
    auto, asked = (rows_of(tmp_path / run / "log.csv")[0]["train_loss"] for run in ("auto", "asked"))
    assert auto == asked


def test_crops_that_were_asked_for_stand_with_a_warning(tmp_path):
    messages, _ = train(folders(tmp_path, stamped), tmp_path / "run", "--epochs", 1, "--scale", 0.5, 1)
    assert "wide or tall" in messages and "has no effect" not in messages
    assert view_of(tmp_path / "run")[0] == "center"


@pytest.mark.parametrize("flags", [(), ("--crop-mode", "border")])
def test_every_training_sample_shows_both_ends(tmp_path, flags):
    page = Image.new("RGB", (160, 40), "black")
    page.paste((255, 0, 0), (0, 0, 8, 40))
    page.paste((0, 0, 255), (152, 0, 160, 40))
    write_files(tmp_path, {"a.png": encode(page, "PNG"), "list.txt": b"a.png\n" * 50})
    samples = [pixels for _, _, pixels in preview(tmp_path / "list.txt", 48, *flags)]
    assert all(pixels[..., 0].max() > 200 and pixels[..., 2].max() > 200 for pixels in samples)
    assert len({pixels.tobytes() for pixels in samples}) > 40
