"""Several labels an image: each way to list them, and the scores against scikit-learn."""

import json

import numpy as np
import pytest
from data_support import check, encode, kiln, write_files
from PIL import Image
from run_support import rows_of, train_command
from sklearn import metrics

TAGS = ["blue sky", "green", "red"]
MARKS = np.random.default_rng(0).random((120, 3)) < [0.5, 0.3, 0.15]
MARKS[0] = False


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tag is a brighter channel, under heavy noise."""
    random = np.random.default_rng(1)
    pixels = [
        70 + 70 * marks[::-1] + random.integers(-30, 31, 3) + random.integers(-35, 36, (12, 12, 3))
        for marks in MARKS
    ]
    files = {f"img/{i}.png": encode(Image.fromarray(p.astype(np.uint8)), "PNG") for i, p in enumerate(pixels)}
    return write_files(tmp_path_factory.mktemp("tags"), files)


def listing(header, row, names=TAGS, count=None):
    rows = [
        row(f"img/{i}.png", [n for n, m in zip(names, marks, strict=True) if m], marks)
        for i, marks in enumerate(MARKS[:count])
    ]
    return "".join(f"{line}\n" for line in [header, *rows] if line)


def row_for_each(file, tags, _):
    return "\n".join(f"{file},{tag}" for tag in tags or [""])


def marks_between(separator, words=("0", "1")):
    return lambda file, _, marks: separator.join([file, *(words[int(mark)] for mark in marks)])


WORDS = ["blue", "green", "red"]
NUMBERS = ["0", "1", "2"]
FORMS = {
    "semicolons.csv": (TAGS, "file,labels", lambda file, tags, _: f"{file},{'; '.join(tags)}"),
    "bars.csv": (TAGS, "Image,Tags,Age", lambda file, tags, _: f"{file},{'|'.join(tags)},7"),
    "commas.csv": (TAGS, "file,labels", lambda file, tags, _: f'{file},"{", ".join(tags)}"'),
    "spaces.csv": (WORDS, "image_name,tags", lambda file, tags, _: f"{file},{' '.join(tags)}"),
    "numbers.csv": (NUMBERS, "Id,Target", lambda file, tags, _: f"{file},{' '.join(tags)}"),
    "python.csv": (TAGS, "file,labels", lambda file, tags, _: f'{file},"{tags}"'),
    "bare.txt": (WORDS, "", lambda file, tags, _: " ".join([file, *tags])),
    "bare.csv": (TAGS, "", lambda file, tags, _: ",".join([file, *tags])),
    "rows.csv": (TAGS, "file,label", row_for_each),
    "columns.csv": (TAGS, "file," + ",".join(TAGS), marks_between(",")),
    "excel.csv": (TAGS, "\ufeffMy tags\r\nfile;" + ";".join(TAGS), marks_between(";", ("FALSE", "TRUE"))),
    "floats.tsv": (TAGS, "file\t" + "\t".join(TAGS), marks_between("\t", ("", "1.0"))),
    "signs.txt": (WORDS, "file " + " ".join(WORDS), marks_between(" ", ("-1", "1"))),
    "marks.txt": (NUMBERS, "", marks_between(" ")),
    "lists.jsonl": (TAGS, "", lambda file, tags, _: json.dumps({"file_name": file, "labels": tags})),
    "marks.jsonl": (
        TAGS,
        "",
        lambda file, _, m: json.dumps({"file": file} | dict(zip(TAGS, m.tolist(), strict=True))),
    ),
}


def write_list(folder, name):
    names, header, row = FORMS[name]
    (folder / name).write_text(listing(header, row, names))
    return folder / name


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_each_image_its_tags(folder, name):
    path, names = write_list(folder, name), FORMS[name][0]
    found = check(path, "--multi-label")
    assert (found["images"], found["classes"], found["counts"]["train"]) == (
        120,
        names,
        MARKS.sum(0).tolist(),
    )
    lines = kiln(
        "data", "preview", path, "--multi-label", "--count", 120, "--img-size", 4, "-o", "/dev/null"
    ).stdout
    expected = listing("", lambda file, tags, _: f"{folder / file}\t{';'.join(tags)}", names)
    assert sorted(lines.splitlines()) == sorted(expected.splitlines())


@pytest.mark.parametrize("name", ["semicolons.csv", "rows.csv", "columns.csv"])
def test_without_the_flag_such_a_list_is_refused_with_its_name(folder, name):
    _, header, row = FORMS[name]
    (folder / "some.csv").write_text(
        listing(header, lambda file, tags, marks: tags and row(file, tags, marks))
    )
    assert "--multi-label" in kiln("data", "check", folder / "some.csv", status=1).stderr


def test_a_column_that_is_no_tag_is_named_and_can_be_left_out(folder):
    path = folder / "more.csv"
    path.write_text("file,age,a,b,never\nimg/1.png,1,0,1,0\nimg/2.png,40,1,1,0\n")
    error = kiln("data", "check", path, "--multi-label", status=1).stderr
    assert all(words in error for words in ["line 3", "'age'", "--label-column"])
    found = check(path, "--multi-label", "--label-column", "a,b,never")
    assert (found["classes"], found["counts"]["train"]) == (["a", "b", "never"], [1, 2, 0])


@pytest.mark.parametrize(
    ("header", "first", "expected"),
    [
        ("car,text,is_valid", "1,0,True", ["car", "text"]),
        ("car,bus,caption", "1,0,a street", ["bus", "car"]),
        ("target,car,bus", "1,0,1", "'target' may hold the tags"),
        ("car,van,bus", "1,n/a,0", "'van'"),
    ],
)
def test_no_column_of_marks_is_dropped_in_silence(folder, header, first, expected):
    path = folder / "columns.csv"
    path.write_text(f"file,{header}\nimg/1.png,{first}\nimg/2.png,0,1,0\n")
    if isinstance(expected, list):
        assert check(path, "--multi-label")["classes"] == expected
    else:
        assert expected in kiln("data", "check", path, "--multi-label", status=1).stderr


def test_validation_keeps_a_known_tag_whole_and_refuses_an_unknown_one(folder):
    train = write_list(folder, "semicolons.csv")
    (folder / "few.csv").write_text("file,labels\nimg/1.png,blue sky\nimg/2.png,red\n")
    assert check(train, "--multi-label", "--val-data", folder / "few.csv")["counts"]["validation"] == [
        1,
        0,
        1,
    ]
    (folder / "few.csv").write_text("file,labels\nimg/1.png,red;pink\n")
    error = kiln("data", "check", train, "--multi-label", "--val-data", folder / "few.csv", status=1).stderr
    assert "line 2: the class 'pink'" in error


@pytest.fixture(scope="module")
def run(folder, tmp_path_factory):
    output = tmp_path_factory.mktemp("run")
    flags = "--multi-label", "--epochs", 6, "--lr", 0.1, "--crop", "none"
    kiln(*train_command(write_list(folder, "columns.csv"), output, *flags)[1:])
    return output


def test_a_run_learns_the_tags_and_shows_its_scores(run):
    assert max(float(row["val_map"]) for row in rows_of(run / "log.csv")) > 90
    page = (run / "report.html").read_text()
    assert all(words in page for words in ["val_map", "val_f1", "blue sky"])


def test_the_scores_are_scikit_learns(folder, run):
    # Other tags than the images show, so that every kind of mistake is there.
    truth = MARKS ^ (np.random.default_rng(2).random(MARKS.shape) < 0.2)
    rows = [f"img/{i}.png,{','.join(map(str, marks.astype(int)))}" for i, marks in enumerate(truth)]
    (folder / "noisy.csv").write_text("\n".join(["file," + ",".join(TAGS), *rows]))
    scores = json.loads(kiln("eval", "--checkpoint", run, "--data", folder / "noisy.csv", "--json").stdout)
    lines = kiln(
        "predict", "--checkpoint", run, "--all-probabilities", folder / "noisy.csv"
    ).stdout.splitlines()
    answers = [json.loads(line) for line in lines]
    chances = np.array([answer["probabilities"] for answer in answers])
    assert scores == pytest.approx(
        {
            "images": 120,
            "bad": 0,
            "loss": metrics.log_loss(truth.flatten(), chances.flatten()),
            "map": 100 * metrics.average_precision_score(truth, chances),
            "f1": 100 * metrics.f1_score(truth, chances >= 0.5, average="micro"),
            "macro_f1": 100 * metrics.f1_score(truth, chances >= 0.5, average="macro"),
        },
        rel=1e-4,
    )
    for answer, own in zip(answers, chances, strict=True):
        assert answer["labels"] == [tag for tag, chance in zip(TAGS, own, strict=True) if chance >= 0.5]
        assert answer["top"][0]["probability"] == pytest.approx(own.max())


def test_mixing_blends_the_tags_as_it_does_a_label(tmp_path):
    """With one tag an image, the loss is that of --bce-loss."""
    files = {f"{i % 3}/{i}.png": encode(Image.new("RGB", (12, 12), (30 * i, 0, 99)), "PNG") for i in range(8)}
    data = write_files(tmp_path / "data", files)

    def loss(name, *flags):
        mixing = "--mixup 2 --cutmix 2 --mixup-mode elem --smoothing 0.1 --epochs 2 --val-fraction 0".split()
        kiln(*train_command(data, tmp_path / name, *mixing, *flags)[1:])
        return [float(row["train_loss"]) for row in rows_of(tmp_path / name / "log.csv")]

    assert loss("tags", "--multi-label") == pytest.approx(loss("label", "--bce-loss"), rel=1e-5)
