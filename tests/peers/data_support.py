"""Runs `kiln data` commands for the tests of the input layer."""

import io
import json
import math
import os
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

KILN = Path(os.environ.get("KILN_BIN", Path(__file__).parents[2] / "build/bin")) / "kiln"
# Between the tiles of a preview.
GAP = 2


def kiln(*arguments, status=0):
    result = subprocess.run([KILN, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result


def check(data, *flags):
    return json.loads(kiln("data", "check", data, "--json", *flags).stdout)


def preview(data, size, *flags):
    """The first training batch, as (name, class, pixels) for each sample. `size` may be (height, width)."""
    height, width = size if isinstance(size, tuple) else (size, size)
    sizes = ("--input-size", 3, *size) if isinstance(size, tuple) else ("--img-size", size)
    sheet = Path(f"{data}.preview.png")
    result = kiln("data", "preview", data, "-o", sheet, *sizes, "--count", 4096, *flags)
    assert "bad image" not in result.stderr
    lines = result.stdout.splitlines()
    pixels = np.asarray(Image.open(sheet))
    columns = math.ceil(math.sqrt(len(lines)))
    samples = []
    for i, line in enumerate(lines):
        top, left = i // columns * (height + GAP), i % columns * (width + GAP)
        samples.append((*line.split("\t"), pixels[top : top + height, left : left + width]))
    return samples


def write_files(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)
    return folder


def encode(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def picture(width, height, seed=0):
    """Smooth colour with sharp edges and grain, so that a shift of one pixel or a wrong filter shows."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 256, (7, 9, 3), dtype=np.uint8))
    pixels = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC)).astype(int)
    pixels[height // 3 : height // 2] = 255 - pixels[height // 3 : height // 2]
    pixels[:, width // 2 : width // 2 + 2] = 255
    return Image.fromarray((pixels + random.integers(-20, 21, pixels.shape)).clip(0, 255).astype(np.uint8))


def difference(left, right):
    return np.abs(np.asarray(left).astype(int) - np.asarray(right).astype(int))
