"""The flags of data, preprocessing and augmentation that kiln shares with timm, against timm's own code."""

import json
import random
import shutil

import numpy as np
import pytest
import timm
import torch
from data_support import difference, encode, kiln, picture, preview, write_files
from PIL import Image
from safetensors.torch import load_file, save_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, Mixup, create_dataset, create_transform
from timm.data.random_erasing import RandomErasing
from timm.models._hub import save_for_hf

STILL = ("--crop", "none", "--crop-pct", 1, "--hflip", 0)
MEAN, STD = 255 * np.array(IMAGENET_DEFAULT_MEAN), 255 * np.array(IMAGENET_DEFAULT_STD)


@pytest.fixture(autouse=True)
def seeds():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def copies(tmp_path, image, count):
    write_files(tmp_path, {"a.png": encode(image, "PNG"), "list.txt": b"a.png\n" * count})
    return tmp_path / "list.txt"


def pixels_of(samples):
    return np.array([pixels for _, _, pixels in samples])


def levels(tensor):
    return tensor.permute(1, 2, 0).numpy()


def are_alike(ours, theirs):
    """Kolmogorov and Smirnov's test, at the 0.1% level."""
    ours, theirs = np.sort(ours), np.sort(theirs)
    points = np.concatenate([ours, theirs])
    gap = np.searchsorted(ours, points) / len(ours) - np.searchsorted(theirs, points) / len(theirs)
    return np.abs(gap).max() < 1.95 * np.sqrt(1 / len(ours) + 1 / len(theirs))


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize(
    ("size", "share", "interpolation"),
    [
        (32, 1.0, "bilinear"),
        (63, 0.875, "bicubic"),
        (48, 0.5, "bilinear"),
        ((24, 57), 0.875, "bilinear"),
        ((64, 31), 1.0, "bilinear"),
    ],
)
def test_crop_modes_are_timms(tmp_path, mode, size, share, interpolation):
    shapes = [(200, 150), (37, 61), (300, 21), (50, 171), (90, 90), (128, 66)]
    images = {tmp_path / f"in/{i}.png": picture(*shape, seed=i) for i, shape in enumerate(shapes)}
    write_files(tmp_path, {path: encode(image, "PNG") for path, image in images.items()})
    peer = create_transform(
        size, crop_pct=share, crop_mode=mode, interpolation=interpolation, normalize=False
    )
    flags = ("--no-aug", "--crop-mode", mode, "--crop-pct", share, "--interpolation", interpolation)
    for name, _, pixels in preview(tmp_path / "in", size, *flags):
        error = difference(pixels, levels(peer(images[tmp_path / name])))
        assert error.max() <= 2 and error.mean() < 0.1, name


def test_evaluation_has_timms_defaults(tmp_path):
    image = picture(300, 260)
    kiln("data", "preview", copies(tmp_path, image, 1), "--no-aug", "-o", tmp_path / "out.png")
    theirs = levels(create_transform(normalize=False)(image))
    assert difference(Image.open(tmp_path / "out.png"), theirs).max() <= 2


@pytest.mark.parametrize(
    "options",
    [{}, {"scale": (0.4, 0.9), "ratio": (0.5, 1.1), "hflip": 0.2}, {"color_jitter": 0.4, "scale": (0.9, 1)}],
    ids=["defaults", "crop", "jitter"],
)
def test_training_samples_are_distributed_as_timms(tmp_path, options):
    # Red is x and green is y, so a sample's corners tell its crop.
    y, x = np.indices((120, 160), dtype=np.uint8)
    ramps = Image.fromarray(np.dstack([x, y, np.full_like(x, 90)]))
    flags = [
        word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", *np.ravel(value))
    ]
    ours = pixels_of(preview(copies(tmp_path, ramps, 1000), 8, *flags))
    peer = create_transform(8, is_training=True, normalize=False, **{"color_jitter": None} | options)
    theirs = np.array([levels(peer(ramps)) for _ in ours])

    def measures(pixels):
        first, last = pixels[:, 0, 0].astype(int), pixels[:, -1, -1].astype(int)
        return [*first.T, *(last - first).T]

    assert all(map(are_alike, measures(ours), measures(theirs)))


@pytest.mark.parametrize(("mode", "count"), [("pixel", 1), ("rand", 1), ("const", 1), ("const", 4)])
def test_erasing_is_distributed_as_timms(tmp_path, mode, count):
    ground = (255, 0, 255)
    flags = ("--reprob", 0.7, "--recount", count) + (("--remode", mode) if mode != "pixel" else ())
    ours = pixels_of(preview(copies(tmp_path, Image.new("RGB", (24, 24), ground), 1000), 24, *STILL, *flags))
    batch = torch.from_numpy((np.full(ours.shape, ground) - MEAN) / STD).permute(0, 3, 1, 2)
    erased = RandomErasing(0.7, mode=mode, max_count=count, device="cpu")(batch).permute(0, 2, 3, 1)
    theirs = (erased.numpy() * STD + MEAN).round().clip(0, 255)

    def measures(samples):
        masks = (samples != ground).any(axis=3)
        patches = [sample[mask] for sample, mask in zip(samples, masks, strict=True) if mask.any()]
        extents = [masks.sum(axis=(1, 2)), masks.any(axis=1).sum(axis=1), masks.any(axis=2).sum(axis=1)]
        return [
            *extents,
            *np.array([patch[0] for patch in patches]).T,
            [patch[:, 1].std() for patch in patches],
        ]

    assert all(map(are_alike, measures(ours), measures(theirs)))


def mixed_shares(tmp_path, mode, count, seed=0):
    """kiln's and timm's, for a batch of black and white images: the lesser image's share of each sample whose
    partner has the other colour, in levels."""
    files = {f"{level}.png": encode(Image.new("L", (16, 16), level), "PNG") for level in (0, 255)}
    write_files(tmp_path, files | {"list.txt": b"0.png 0\n255.png 1\n" * (count // 2)})
    flags = ("--mixup", 0.8, "--cutmix", 1, "--mixup-prob", 0.8, "--mixup-switch-prob", 0.3, "--seed", seed)
    flags += ("--mixup-mode", mode) if mode != "batch" else ()
    samples = preview(tmp_path / "list.txt", 16, *STILL, "--in-chans", 1, *flags)
    before = np.array([255 * int(label) for _, label, _ in samples])
    batch = torch.tensor(before, dtype=torch.float32).view(-1, 1, 1, 1).repeat(1, 1, 16, 16)
    peer = Mixup(0.8, 1, prob=0.8, switch_prob=0.3, mode=mode, num_classes=2)
    for after in pixels_of(samples), peer(batch, torch.zeros(count))[0][:, 0].numpy():
        means = after.mean(axis=(1, 2))[before != before[::-1]]
        yield np.minimum(means, 255 - means).round()


@pytest.mark.parametrize("mode", ["batch", "pair", "elem"])
def test_samples_share_a_draw_of_the_mixing_as_in_timm(tmp_path, mode):
    for batches in zip(*(mixed_shares(tmp_path, mode, 64, seed) for seed in range(4)), strict=True):
        assert len({shares[0] for shares in batches}) > 1
        assert all(np.ptp(shares) <= 1 for shares in batches) == (mode == "batch")
        assert all(np.abs(shares - shares[::-1]).max() <= 1 for shares in batches) == (mode != "elem")


def test_mixing_is_distributed_as_timms(tmp_path):
    assert are_alike(*mixed_shares(tmp_path, "elem", 4000))


@pytest.mark.parametrize(
    ("flags", "idle"),
    [
        ("--recount 2 --remode const", ["remode", "recount"]),
        ("--reprob 0.5 --recount 2 --remode const --scale 0.5 1 --mixup 1 --mixup-mode pair", []),
        ("--crop pad --scale 0.08 1 --padding 2", ["scale"]),
        ("--padding 2 --mixup-prob 0.5", ["padding", "mixup-prob"]),
        ("--mixup 1 --mixup-switch-prob 0.2", ["mixup-switch-prob"]),
        ("--no-aug --hflip 1 --cutmix 1", ["cutmix", "hflip"]),
    ],
)
def test_a_flag_without_effect_says_so(tmp_path, flags, idle):
    data = copies(tmp_path, picture(20, 20), 2)
    lines = kiln("data", "preview", data, "-o", tmp_path / "out.png", *flags.split()).stderr.splitlines()
    assert [line.split("--")[1].split()[0] for line in lines if "has no effect" in line] == idle


def test_scale_has_no_effect_on_idx_data(tmp_path):
    header = bytes([0, 0, 8, 3]) + b"".join(extent.to_bytes(4) for extent in (2, 8, 8))
    labels = bytes([0, 0, 8, 1, 0, 0, 0, 2, 0, 1])
    data = write_files(
        tmp_path / "in", {"train-images-idx3-ubyte": header + bytes(128), "train-labels-idx1-ubyte": labels}
    )
    result = kiln("data", "preview", data, "-o", tmp_path / "out.png", "--scale", 0.5, 1)
    assert "--scale has no effect with --crop pad" in result.stderr


# Their bytes sort them in another order than timm does.
NAMES = ["Auk", "bee", "Cod", "c10", "c9", "c_1", "7", "10", "Яблоко", "груша"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    files = {f"{name}/0.png": encode(picture(70 + 5 * i, 75, i), "PNG") for i, name in enumerate(NAMES)}
    return write_files(tmp_path_factory.mktemp("data"), files)


def timm_scores(model, data, class_map="", **choices):
    """As validate.py finds them."""
    config = timm.data.resolve_data_config(choices, model=model, use_test_size=not choices.get("train_size"))
    samples = create_dataset("", data, class_map=str(class_map), transform=create_transform(**config))
    images, labels = torch.utils.data.default_collate(list(samples))
    with torch.no_grad():
        logits = model.eval()(images)
    top1 = 100 * (logits.argmax(1) == labels).float().mean().item()
    return pytest.approx([top1, torch.nn.functional.cross_entropy(logits, labels).item()], abs=0.01)


def kiln_scores(checkpoint, data, *flags):
    scores = json.loads(kiln("eval", "--checkpoint", checkpoint, "--data", data, "--json", *flags).stdout)
    return [scores["top1"], scores["loss"]]


@pytest.fixture(scope="module")
def unnamed(tmp_path_factory, data):
    """timm's weights without class names, whose head knows the images in timm's order."""
    torch.manual_seed(0)
    settings = {"input_size": (3, 48, 48), "crop_pct": 0.8, "crop_mode": "border", "mean": (0.2, 0.4, 0.8)}
    settings |= {"test_input_size": (3, 64, 64), "test_crop_pct": 1.0}
    model = timm.create_model("resnet18", num_classes=len(NAMES), pretrained_cfg_overlay=settings)
    transform = create_transform(**timm.data.resolve_model_data_config(model, use_test_size=True))
    images, labels = torch.utils.data.default_collate(list(create_dataset("", data, transform=transform)))
    torch.optim.swa_utils.update_bn([images], model)
    with torch.no_grad():
        features = model.eval().forward_head(model.forward_features(images), pre_logits=True)
        model.fc.weight[labels] = 3 * torch.linalg.pinv(features).T
    folder = tmp_path_factory.mktemp("timm")
    save_for_hf(model, folder, safe_serialization=True)
    return model, folder


def test_evaluation_takes_timms_class_order_and_test_settings(unnamed, data):
    model, folder = unnamed
    scores = kiln_scores(folder, data)
    assert scores == timm_scores(model, data) and scores[0] == 100
    assert (
        kiln_scores(folder, data, "--use-train-size") == timm_scores(model, data, train_size=True) != scores
    )
    assert kiln_scores(folder, data, "--img-size", 56) == timm_scores(model, data, img_size=56) != scores


def test_an_export_gives_timm_its_class_order_and_crop_mode(unnamed, data, tmp_path):
    shutil.copytree(unnamed[1], tmp_path / "in")
    config = json.loads((tmp_path / "in/config.json").read_text())
    (tmp_path / "in/config.json").write_text(json.dumps(config | {"label_names": NAMES}))
    kiln("export", "--checkpoint", tmp_path / "in", "--crop-mode", "squash", "--output", tmp_path / "out")
    model = timm.create_model(f"local-dir:{tmp_path / 'out'}", pretrained=True)
    scores = kiln_scores(tmp_path / "in", data, "--crop-mode", "squash")
    assert scores == timm_scores(model, data, tmp_path / "out/class_map.txt")
    assert scores != timm_scores(model, data)


def test_config_json_alone_brings_an_exports_preprocessing_back(unnamed, tmp_path):
    image = picture(120, 50)
    image.putalpha(picture(120, 50, seed=1).convert("L"))
    exif = Image.Exif()
    exif[0x0112] = 6
    image.save(tmp_path / "a.png", exif=exif)

    def predict(checkpoint, *flags):
        return kiln("predict", "--checkpoint", checkpoint, "--json", *flags, tmp_path / "a.png").stdout

    flags = ("--alpha", "grey", "--no-exif", "--crop-mode", "squash")
    kiln("export", "--checkpoint", unnamed[1], *flags, "--output", tmp_path / "out")
    weights = tmp_path / "out/model.safetensors"
    save_file({name: tensor.clone() for name, tensor in load_file(weights).items()}, weights)  # No metadata.
    assert predict(tmp_path / "out") == predict(unnamed[1], *flags)
    assert (
        predict(unnamed[1])
        == predict(unnamed[1], "--alpha", "drop")
        != predict(unnamed[1], "--alpha", "grey")
    )
