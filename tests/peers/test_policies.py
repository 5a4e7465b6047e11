"""The edits of --aa against Pillow, and which of them a policy draws against timm and torchvision."""

import collections
import random
import subprocess

import numpy as np
import pytest
import timm.data.auto_augment as timm_aa
import torch
from data_support import difference, encode, kiln, picture, preview, write_files
from PIL import Image
from step_support import BIN
from torchvision.transforms import autoaugment

FILL = (124, 116, 104)
FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
FACTORS = [0, 0.1, 0.73, 1.9]
SHEARS = [-0.99, -0.21, 0, 0.3]
SHIFTS = [-200, -20.7, -3, 0.43, 25.25]
EDITS = {
    "autocontrast": (timm_aa.auto_contrast, [None]),
    "equalize": (timm_aa.equalize, [None]),
    "invert": (timm_aa.invert, [None]),
    "posterize": (timm_aa.posterize, [0, 1, 4, 7, 8]),
    "solarize": (timm_aa.solarize, [0, 77, 127.5, 256]),
    "solarize_add": (timm_aa.solarize_add, [0, 99, 128]),
    "color": (timm_aa.color, FACTORS),
    "contrast": (timm_aa.contrast, FACTORS),
    "brightness": (timm_aa.brightness, FACTORS),
    "sharpness": (timm_aa.sharpness, FACTORS),
    "blur": (timm_aa.gaussian_blur, [0.1, 0.9, 2]),
    "rotate": (timm_aa.rotate, [-135, -27.3, 0, 0.2, 30, 90]),
    "shear_x": (timm_aa.shear_x, SHEARS),
    "shear_y": (timm_aa.shear_y, SHEARS),
    "translate_x": (timm_aa.translate_x_abs, SHIFTS),
    "translate_y": (timm_aa.translate_y_abs, SHIFTS),
}
SIZE = 200, 100  # Of the image that the driver draws for.
DRAWS = 20_000


def drive(*words, pixels=b""):
    return subprocess.run(
        [BIN / "edit_driver", *map(str, words)], input=pixels, capture_output=True, check=True
    ).stdout


def images():
    noise = np.random.default_rng(0).integers(0, 2, (40, 40, 3), dtype=np.uint8) * 255
    dim = picture(67, 45).point(lambda level: 60 + level // 3)
    return [
        picture(67, 45),
        dim,
        dim.convert("L"),
        Image.fromarray(noise),
        Image.new("RGB", (1, 3), (9, 0, 200)),
    ]


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_is_pillows_within_one_level(kind):
    function, amounts = EDITS[kind]
    cases = [(amount, name) for amount in amounts for name in FILTERS]
    for image in images():
        pixels = np.asarray(image)
        words = [word for amount, name in cases for word in (kind, amount or 0, name)]
        results = drive("apply", *image.size, len(image.mode), *words, pixels=pixels.tobytes())
        for result, (amount, name) in zip(
            np.frombuffer(results, np.uint8).reshape(-1, *pixels.shape), cases, strict=True
        ):
            fill = FILL if image.mode == "RGB" else FILL[0]
            expected = function(
                image, *[amount][: amount is not None], resample=FILTERS[name], fillcolor=fill
            )
            errors = difference(result, expected)
            assert errors.max() <= 1, (image, amount, name)
            assert errors.mean() < 0.2 or errors.size < 10, (image, amount, name)


def drawn_by_kiln(policy):
    lines = [line.split() for line in drive("draw", policy, DRAWS).decode().splitlines()]
    return [list(zip(line[::2], map(float, line[1::2]), strict=True)) for line in lines]


def drawn_by_timm(policy):
    kinds = {function: kind for kind, (function, _) in EDITS.items()}
    special = {
        timm_aa.translate_x_rel: lambda share: ("translate_x", share * SIZE[0]),
        timm_aa.translate_y_rel: lambda share: ("translate_y", share * SIZE[1]),
        timm_aa.desaturate: lambda factor: ("color", 1 - factor),
        timm_aa.gaussian_blur_rand: lambda factor: ("blur", random.uniform(0.1, 2 * factor)),
    }

    def recorder(function):
        edit = special.get(function, lambda amount=0: (kinds[function], amount))
        return lambda edits, *amount, **_: [*edits, edit(*amount)]

    is_rand = policy.startswith("rand")
    transform = (timm_aa.rand_augment_transform if is_rand else timm_aa.auto_augment_transform)(
        policy, {"img_mean": FILL}
    )
    for op in transform.ops if is_rand else sum(transform.policy, []):
        op.aug_fn = recorder(op.aug_fn)
    random.seed(0)
    np.random.seed(0)
    return [transform([]) for _ in range(DRAWS)]


def assert_drawn_alike(ours, theirs):
    """In how often each sequence of kinds comes, and in each kind's amounts."""
    counts = [
        collections.Counter(tuple(kind for kind, _ in edits[:2]) for edits in side) for side in (ours, theirs)
    ]
    for kinds in counts[0] | counts[1]:
        a, b = counts[0][kinds], counts[1][kinds]
        assert abs(a - b) <= 4.5 * (a + b) ** 0.5, kinds
    for kind in {kind for edits in theirs for kind, _ in edits}:
        a, b = (
            np.sort([x for edits in side for k, x in edits if k == kind]).round(4) for side in (ours, theirs)
        )
        assert abs(len(a) - len(b)) <= 4.5 * (len(a) + len(b)) ** 0.5, kind
        # Kolmogorov and Smirnov's distance.
        gap = max(abs(np.searchsorted(a, b, "right") / len(a) - np.searchsorted(b, b, "right") / len(b)))
        assert gap < 2.3 * (1 / len(a) + 1 / len(b)) ** 0.5, kind


@pytest.mark.parametrize(
    "policy",
    ["rand-m9-mstd0.5-inc1", "rand-m7", "rand-m12-mmax15-n3-p0.8-mstd101-inc1", "rand-mstd1-tweights",
     "rand-m4-t3aw", "rand-m6-t3a",
     "original", "originalr-mstd0.5", "v0", "v0r", "3a"],
)  # fmt: skip
def test_a_policy_draws_as_timms_does(policy):
    assert_drawn_alike(drawn_by_kiln(policy), drawn_by_timm(policy))


def test_trivial_augment_draws_as_torchvisions_does(monkeypatch):
    def record(image, name, amount, **_):
        kind = name.lower().replace("shear", "shear_").replace("translate", "translate_")
        amount += kind in ("brightness", "color", "contrast", "sharpness")
        return [] if kind == "identity" else [(kind, int(amount) if "translate" in kind else amount)]

    monkeypatch.setattr(autoaugment, "_apply_op", record)
    torch.manual_seed(0)
    transform, image = autoaugment.TrivialAugmentWide(), Image.new("RGB", SIZE)
    space = transform._augmentation_space(31)
    transform._augmentation_space = lambda _: space
    assert_drawn_alike(drawn_by_kiln("ta_wide"), [transform(image) for _ in range(DRAWS)])


def test_the_comparison_tells_two_magnitudes_apart():
    with pytest.raises(AssertionError):
        assert_drawn_alike(drawn_by_kiln("rand-m8-mstd0.5-inc1"), drawn_by_timm("rand-m9-mstd0.5-inc1"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    files = {f"{'ab'[i < 4]}/{i}.png": encode(picture(16, 16, i), "PNG") for i in range(36)}
    return write_files(tmp_path_factory.mktemp("policies") / "data", files)


PLAIN = "--crop", "none", "--crop-pct", 1, "--hflip", 0


def test_a_vertical_flip_and_grey(data):
    for name, _, pixels in preview(data, 16, *PLAIN, "--vflip", 1, "--grayscale-prob", 1):
        assert np.array_equal(pixels, np.asarray(Image.open(name).convert("L").convert("RGB"))[::-1])


def test_a_policy_follows_the_seed_and_not_the_workers(data):
    def changed(*flags):
        samples = preview(data, 16, *PLAIN, "--aa", "rand-m9-n3-p1", *flags)
        assert all(difference(pixels, Image.open(name)).any() for name, _, pixels in samples)
        return np.stack([pixels for *_, pixels in sorted(samples, key=lambda sample: sample[0])])

    assert np.array_equal(changed("-j", 1), changed("-j", 3))
    assert not np.array_equal(changed("--seed", 1), changed())


def test_repeats_are_apart_in_the_batch_and_augmented_anew(data):
    samples = preview(data, 16, "--aug-repeats", 3)
    names = [name for name, *_ in samples]
    assert names == names[:12] * 3
    assert len(set(names)) == 12
    assert len({pixels.tobytes() for *_, pixels in samples}) > 30


def test_balanced_sampling_draws_each_class_alike_and_repeats_only_the_rare(data):
    samples = preview(data, 16, "--balanced-sampling")
    times = collections.Counter((label, name) for name, label, _ in samples)
    assert sorted(n for (label, _), n in times.items() if label == "a") == [1] * 18
    assert sorted(n for (label, _), n in times.items() if label == "b") == [4, 4, 5, 5]


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ("rnd-m9", "did you mean 'rand'"),
        ("rand-q3", "'q3'"),
        ("rand-m9x", "m9x"),
        ("augmix-m5", "augmix"),
        ("v0-m3", "mstd"),
    ],
)
def test_a_bad_policy_is_named(data, policy, words):
    error = kiln("data", "preview", data, "-o", "/dev/null", "--aa", policy, status=2).stderr
    assert "--aa" in error
    assert words in error
