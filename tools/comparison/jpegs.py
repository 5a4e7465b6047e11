"""A data set of JPEG files for timing, on a host that has none."""

import os
import random
from pathlib import Path

CLASSES = 10
DISTINCT = 50


def write_photos(folder: Path) -> list[Path]:
    """Noise of ImageNet's usual size, with enough detail to take about its usual 110 kB."""
    from PIL import Image

    source = random.Random(0)
    paths = [folder / f"{number}.jpg" for number in range(DISTINCT)]
    for path in paths:
        noise = Image.frombytes("RGB", (225, 170), source.randbytes(225 * 170 * 3))
        noise.resize((500, 375), Image.Resampling.BICUBIC).save(path, quality=90)
    return paths


def write_data_set(folder: Path, count: int) -> Path:
    """Class folders of `count` links to a few photos. Each link is still read and decoded."""
    photos = write_photos(folder)
    for number in range(count):
        link = folder / f"train/{number % CLASSES}/{number}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        os.link(photos[number % len(photos)], link)
    return folder / "train"
