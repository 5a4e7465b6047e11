"""Programs take turns, each turn in a fresh process, so that a noisy machine slows them all alike."""

import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    resident_bytes: int  # At its peak.

    @property
    def json(self) -> Any:
        return json.loads(self.output)


def run(*command: object, environment: dict[str, str] | None = None) -> Finished:
    words = [str(word) for word in command]
    start = time.perf_counter()
    try:
        process = subprocess.Popen(
            words, stdout=subprocess.PIPE, text=True, env=os.environ | (environment or {})
        )
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}")
    with process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"failed: {shlex.join(words)}")
    return Finished(output, time.perf_counter() - start, 1024 * usage.ru_maxrss)


@dataclass(frozen=True)
class Turn:
    value: float
    peak_bytes: float | None = None
    remark: str = ""


@dataclass(frozen=True)
class Contest:
    title: str
    unit: str
    entrants: dict[str, Callable[[], Turn]]  # kiln first.
    is_time: bool = False


def play(contest: Contest, rounds: int) -> dict[str, list[Turn]]:
    turns: dict[str, list[Turn]] = {name: [] for name in contest.entrants}
    for _ in range(rounds):
        for name, take_turn in contest.entrants.items():
            turns[name].append(take_turn())
            print(f"{name}: {turns[name][-1].value:.2f} {contest.unit}", file=sys.stderr, flush=True)
    return turns


def span(values: Sequence[float]) -> str:
    return f"{min(values):.2f} to {max(values):.2f}"


def table(contest: Contest, turns: dict[str, list[Turn]]) -> str:
    """A speed-up is taken within each round, where the two programs met the same noise."""
    heading = ["", f"{contest.unit} (median)", "range", "kiln's speed-up", "range", "peak memory, GB"]
    rows = [heading, ["---"] * len(heading)]
    remarks = []
    own = [turn.value for turn in next(iter(turns.values()))]
    for name, taken in turns.items():
        values = [turn.value for turn in taken]
        ratios = [b / a if contest.is_time else a / b for a, b in zip(own, values, strict=True)]
        peaks = [turn.peak_bytes for turn in taken if turn.peak_bytes is not None]
        memory = f"{max(peaks) / 1e9:.2f}" if peaks else ""
        speed_up = [f"{statistics.median(ratios):.2f}x", span(ratios)]
        rows.append([name, f"{statistics.median(values):.2f}", span(values), *speed_up, memory])
        if any(turn.remark for turn in taken):
            remarks.append(f"\n{name}: {', '.join(turn.remark for turn in taken)}")
    return "\n".join([contest.title, "", *(f"| {' | '.join(row)} |" for row in rows), *remarks, ""])
