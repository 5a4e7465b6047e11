"""Small runs on class folders, for the tests of what a run shows."""

import csv

import numpy as np
from data_support import KILN, encode, write_files
from PIL import Image

# Each would be markup, a formula or more than one field if it were not kept as text.
AWKWARD_NAMES = ["<script>console.error(1)", '"><img src=x>', "=1+1", "a,b;'c'", "猫 & قطة"]


def class_folders(folder, names, train_each, val_each):
    """Each class is a colour under heavy noise. Files are named after their class too."""
    random = np.random.default_rng(0)
    files = {}
    for name in names:
        color = random.integers(90, 166, 3)
        for split, count in ("train", train_each), ("val", val_each):
            for i in range(count):
                pixels = color + random.integers(-40, 41, 3) + random.integers(-50, 51, (12, 12, 3))
                files[f"{split}/{name}/{name}{i}.png"] = encode(
                    Image.fromarray(pixels.astype(np.uint8)), "PNG"
                )
    return write_files(folder, files)


def train_command(data, output, *flags, program=KILN):
    fixed = "--model cifar_resnet8 --img-size 12 -b 8 --lr 0.02 --threads 1 --workers 1"
    paths = "--data", data, "--output", output, "--cache-dir", data.parent / "cache"
    return [str(word) for word in (program, "train", *fixed.split(), *paths, *flags)]


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
