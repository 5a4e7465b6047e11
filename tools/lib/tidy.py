"""Usage: tidy.py CLANG_TIDY BUILD SOURCE...

Runs clang-tidy on the units of the build that hold these sources. A unit is a source itself, or a generated
file that includes sources: a layer compiled as one, or a kernel file as the emulator takes it.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CONFIG = Path(__file__).resolve().parents[2] / ".clang-tidy"
# These checks pass over included files. A source with a line that they could object to is read again, alone.
MAIN_FILE_CHECKS = {"misc-unused-using-decls": r"^using (?!namespace )[^=;]+;"}
# Leaves out CMake's units (.cxx), which are made of the #includes that bugprone-suspicious-include forbids.
WRITTEN_FILES = json.dumps([{"name": suffix} for suffix in (".h", ".cuh", ".cpp", ".cu")])

Entry = dict[str, str]


def sources_in(unit: Path, build: Path) -> set[Path]:
    if not unit.is_relative_to(build) or not unit.exists():
        return {unit}
    names = re.findall(r'^#include "(/.*)"', unit.read_text(), re.MULTILINE)
    return {source for name in names for source in sources_in(Path(name).resolve(), build)}


def main_file_checks_for(source: Path) -> list[str]:
    text = source.read_text()
    return [check for check, line in MAIN_FILE_CHECKS.items() if re.search(line, text, re.MULTILINE)]


def plan_readings(build: Path, sources: set[Path]) -> list[tuple[Entry, list[str]]]:
    """Pairs of a compile command and clang-tidy's options. The longest come first, to fill every core."""
    units, alone = [], []
    unread = set(sources)
    entries = {entry["file"]: entry for entry in json.loads((build / "compile_commands.json").read_text())}
    for file, entry in entries.items():
        unit = Path(file).resolve()
        held = sources_in(unit, build) & sources
        if not held or unit.suffix == ".cu":
            continue
        units.append((sum(source.stat().st_size for source in held), entry))
        for source in (held & unread) - {unit}:
            if source.suffix == ".cpp" and (checks := main_file_checks_for(source)):
                own = entry | {"file": str(source), "command": entry["command"].replace(file, str(source))}
                alone.append((own, [f"--checks=-*,{','.join(checks)}"]))
        unread -= held
    if unread:
        names = sorted(os.path.relpath(source) for source in unread)
        print("Not in this build, so not read by clang-tidy:", *names, file=sys.stderr)
    units.sort(key=lambda unit: unit[0], reverse=True)
    return [(entry, [f"--line-filter={WRITTEN_FILES}"]) for _, entry in units] + alone


def passes(tidy: list[str], entry: Entry, options: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "compile_commands.json").write_text(json.dumps([entry]))
        result = subprocess.run(
            [*tidy, *options, "-p", folder, entry["file"]], capture_output=True, text=True
        )
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> None:
    program, build, *sources = sys.argv[1:]
    # conda's clang would otherwise look for a standard library of its own.
    target = subprocess.check_output(["g++", "-dumpmachine"], text=True).strip()
    tidy = [program, f"--config-file={CONFIG}", "--quiet"]
    tidy += [f"--extra-arg=--target={target}", "--extra-arg=-Wno-error"]
    readings = plan_readings(Path(build).resolve(), {Path(source).resolve() for source in sources})
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda reading: passes(tidy, *reading), readings))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
