"""Help, hints and colour."""

import os
import pty
import re
import subprocess

import pytest
from data_support import KILN, kiln


def commands(*family):
    listing = kiln(*family, "--help").stdout.partition("Subcommands:")[2]
    words = re.findall(r"^  (\w+)", listing, re.MULTILINE)
    return [command for word in words for command in commands(*family, word)] if words else [family]


def test_every_command_has_grouped_help_and_an_example():
    found = commands()
    assert {("train",), ("report",), ("data", "check"), ("bench", "kernels")} <= set(found)
    for command in found:
        text = kiln(*command, "--help").stdout
        assert re.search(rf"^Example:\n.*kiln {' '.join(command)}", text, re.MULTILINE), command
        assert set(re.findall(r"^(\w[\w -]*):$", text, re.MULTILINE)) - {
            "Options",
            "Positionals",
            "Example",
        }, command
    assert "--epochs INT=90" in kiln("train", "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "meant"),
    [
        ("trian", "train"),
        ("bench stpe", "step"),
        ("train --epoch 3", "--epochs"),
        ("train --wieght-decay=0", "--weight-decay"),
        ("train --img_size 3", "--img-size"),
        ("eval --batch 3", "--batch-size"),
        ("train --sched cosien", "cosine"),
        ("train --opt adamww", "adamw"),
        ("models resnet-50", "resnet50"),
        ("models hrnet_w81", "hrnet_w18"),
        ("train --config keypiont", "keypoint"),
    ],
)
def test_a_slip_gets_a_hint(arguments, meant):
    result = subprocess.run([KILN, *arguments.split()], capture_output=True, text=True, check=False)
    assert result.returncode in (1, 2)
    assert f"did you mean '{meant}'?" in result.stderr


def test_a_config_key_gets_a_hint_only_if_one_is_near(tmp_path):
    (tmp_path / "a.toml").write_text("warmup_epoch = 5")
    assert "did you mean 'warmup-epochs'?" in kiln("train", "--config", tmp_path / "a.toml", status=2).stderr
    (tmp_path / "a.toml").write_text("flavour = 5")
    assert "did you mean" not in kiln("train", "--config", tmp_path / "a.toml", status=2).stderr


@pytest.mark.parametrize(("no_color", "is_colored"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_declines(no_color, is_colored):
    reader, terminal = pty.openpty()
    subprocess.run(
        [KILN, "trian"],
        stderr=terminal,
        env=os.environ | {"TERM": "xterm", "NO_COLOR": no_color},
        check=False,
    )
    assert (b"\033[" in os.read(reader, 4096)) == is_colored
    assert "\033" not in kiln("trian", status=2).stderr
