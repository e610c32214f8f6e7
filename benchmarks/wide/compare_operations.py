"""Runs operations.cpp and operations.py, and sums up their cells. Over several rounds a cell's least time counts."""

import math
import re
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class Cell(NamedTuple):
    microseconds: float
    checksums: list[float]


Cells = dict[str, Cell]


def measure(cells: Cells, *command: object) -> None:
    output = subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout
    for line in output.splitlines():
        name, microseconds, checksums = line.split("\t")
        cell = Cell(float(microseconds), [float(x) for x in checksums.split(",")])
        cells[name] = min(cell, cells.get(name, cell))


def agree(name: str, ours: Cell, theirs: Cell) -> bool:
    if name.startswith("random/"):
        return True
    # In a row that is all padding, PyTorch's added -1e9 lets a gradient reach the logits. pairgrad's mask does not.
    tolerance = 1e-3 if re.match(r"module/(block|attention)_\d", name) and "unpadded" not in name else 1e-4
    return all(math.isclose(a, b, rel_tol=tolerance) for a, b in zip(ours.checksums, theirs.checksums))


def print_row(*columns: object) -> None:
    print("|", " | ".join(str(column) for column in columns), "|")


def print_head(*columns: str) -> None:
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_groups(speed_ups: dict[str, float]) -> None:
    """A name is GROUP/CELL, and then :SIZE unless the cell has a shape of its own."""

    def mean(names: list[str]) -> str:
        return f"{statistics.geometric_mean(speed_ups[name] for name in names):.2f}" if names else ""

    size_of = {name: name.partition(":")[2] or "own shapes" for name in speed_ups}
    sizes = list(dict.fromkeys(size_of.values()))
    groups: dict[str, list[str]] = {}
    for name in sorted(speed_ups):
        groups.setdefault(name.partition("/")[0], []).append(name)
    print("Geometric means of the speed-ups over PyTorch:\n")
    print_head("group", "cells", "speed-up", *sizes, "cells slower", "over twice as slow")
    for group, names in (groups | {"all": list(speed_ups)}).items():
        by_size = (mean([name for name in names if size_of[name] == size]) for size in sizes)
        slower = (sum(speed_ups[name] < limit for name in names) for limit in (1, 0.5))
        print_row(group, len(names), mean(names), *by_size, *slower)


def print_summary(ours: Cells, theirs: Cells, worst: int) -> None:
    speed_ups = {name: theirs[name].microseconds / ours[name].microseconds for name in ours if name in theirs}
    print_groups(speed_ups)
    print()
    print_head("worst cells", "PyTorch µs", "pairgrad µs", "speed-up")
    for name in sorted(speed_ups, key=lambda name: speed_ups[name])[:worst]:
        print_row(name, f"{theirs[name].microseconds:.1f}", f"{ours[name].microseconds:.1f}", f"{speed_ups[name]:.2f}")
    differing = [name for name in speed_ups if not agree(name, ours[name], theirs[name])]
    print(f"\nChecksums that differ: {', '.join(differing) or 'none'}.")
    if unpaired := sorted(ours.keys() ^ theirs.keys()):
        print(f"On one side only: {', '.join(unpaired)}.")


def compare_operations(program: Path, wanted: str, sizes: list[str], seconds: float, rounds: int, worst: int) -> None:
    ours: Cells = {}
    theirs: Cells = {}
    for _ in range(rounds):
        measure(ours, program, wanted, seconds, *sizes)
        measure(theirs, sys.executable, "-B", Path(__file__).with_name("operations.py"), wanted, seconds, *sizes)
    if ours or theirs:
        print_summary(ours, theirs, worst)
    else:
        print(f"No cell matches {wanted}.")
