"""Runs the commands that a page of the manual gives, at a small size."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from data_support import KILN
from keypoint_support import write_pins
from run_support import class_folders

ROOT = Path(__file__).parents[2]

# Later flags override earlier ones. A model is replaced by its family's smallest.
SMALLER = {
    "train": "--epochs 1 --warmup-epochs 0 -b 4 --epoch-size 8 --img-size 32",
    "sweep": "--epochs 1 --warmup-epochs 0 -b 4 --epoch-size 8 --img-size 16 --seeds 1 --model cifar_resnet8",
    "data preview": "--img-size 32",
    "bench step": "-b 2 --img-size 32 --steps 1",
    "bench data": "--seconds 0.05",
    "bench kernels": "--shape 2x8x8x8 --samples 2",
}
SMALLER_RECIPES = {
    "counting": "--img-size 72",
    "counting-probe": "--img-size 36",
    "keypoint": "--model pose_hrnet_w18",
}


def furnish(folder):
    """Fills `folder` with what the pages speak of."""
    class_folders(folder / "photos", ["cat", "dog"], 8, 2)
    for name in "new.jpg", "a.jpg", "b.jpg":
        shutil.copy(folder / "photos/val/cat/cat0.png", folder / name)
    (folder / "imagenet").symlink_to("photos")
    (folder / "recipes").symlink_to(ROOT / "recipes")
    return folder


def add_coco(folder):
    pins = write_pins(folder / "coco", 8, 2)
    (pins / "annotations").mkdir()
    for split in "train", "val":
        (pins / f"{split}.json").rename(pins / f"annotations/person_keypoints_{split}2017.json")


def commands_of(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [command for line in lines if (command := re.sub(r"(^|\s)#.*", "", line).strip())]


def shrunk(command):
    command, arrow, target = command.partition(" > ")
    command = re.sub(r"^mpirun -np \d+", "mpirun --allow-run-as-root --oversubscribe -np 2", command)
    command = re.sub(r"--model resnet50", "--model resnet18", command) if " plan " not in command else command
    flags = [flags for words, flags in SMALLER.items() if f" {words} " in f"{command} "]
    if "--benchmark" in command:  # A program's own, which takes matrices.
        flags = ["--shape 9x40 --samples 2"]
    flags += [flags for name, flags in SMALLER_RECIPES.items() if f"--config {name} " in command]
    return " ".join([command, *flags]) + arrow + target


def follow(page, folder, skip=r"$^"):
    """Runs each command but those that `skip` matches, in order, in `folder`."""
    environment = os.environ | {
        "PATH": f"{KILN.parent.resolve()}:{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(folder / "cache"),
        "OMP_WAIT_POLICY": "passive",
    }
    commands = [command for command in commands_of(page) if not re.search(skip, command)]
    assert commands
    for command in map(shrunk, commands):
        if "plan" in shlex.split(command) and not KILN.with_name("kiln_standin").exists():
            continue  # Built without CUDA.
        result = subprocess.run(
            command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, f"{page}: {command}\n{result.stderr}"
