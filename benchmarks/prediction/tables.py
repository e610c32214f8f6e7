"""Prints the measurements, and their extrapolation to Boltz's defaults."""

import collections
import json
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from workload import Workload

Rounds = dict[str, list[dict[str, Any]]]  # Each mode's figures, round by round


def extrapolated(result: dict[str, Any], parts: bool) -> dict[str, float]:
    totals: dict[str, float] = collections.defaultdict(float)
    for key, calls in result["calls"].items():
        for row in [key.split("|")[0], "total", *([key] if parts else [])]:
            totals[row] += statistics.median_low(calls) * result["counts"][key]
    return totals


def print_row(name: str, cells: Iterable[str], gflop: str = "") -> None:
    print(f"{name:44}{gflop:>8}" + "".join(f"{cell:>18}" for cell in cells))


def medians(figures: Rounds, row: str) -> list[float]:
    return [statistics.median(each[row] for each in rounds) for rounds in figures.values()]


def print_speed_ups(figures: Rounds, row: str) -> None:
    for base in ("stock", "fp32"):
        if base in figures:
            ratios = ([a[row] / b[row] for a, b in zip(figures[base], rounds)] for rounds in figures.values())
            print_row(f"speed-up over {base}", (f"{statistics.median(each):.2f}" for each in ratios))


def rmsd(*results: Path) -> float:
    a, b = (np.load(path.with_suffix(".npz"))["coords"] for path in results)
    return float(np.sqrt(np.square(a - b).sum(-1).mean()))


def report(workload: Workload, modes: list[str], rounds: int, parts: bool) -> None:
    counted = workload.result("flops", 0)
    flop = extrapolated(json.loads(counted.read_text()), parts) if counted.exists() else {}
    paths = {mode: [workload.result(mode, turn) for turn in range(rounds)] for mode in modes if mode != "flops"}
    found = {mode: [json.loads(path.read_text()) for path in each] for mode, each in paths.items()}
    totals = {mode: [extrapolated(result, parts) for result in results] for mode, results in found.items()}

    print(f"{workload.residues} residues, MSA of {workload.msa}, medians of {rounds} round(s)")
    print(f"EXTRAPOLATED to Boltz's defaults: seconds{' (GFLOP/s)' if flop else ''}")
    print_row("", totals, "GFLOP" if flop else "")
    for row in sorted(next(iter(totals.values()), [flop])[0], key=lambda row: (row == "total", row)):
        gflop = flop.get(row, 0) / 1e9
        cells = (f"{x:.1f} ({gflop / x:3.0f})" if flop else f"{x:.1f}" for x in medians(totals, row))
        print_row(row, cells, f"{gflop:.0f}" if flop else "")
    if not found:
        return
    print_speed_ups(totals, "total")
    print("MEASURED in this run")
    for row in ("peak_mb_before", "resident_mb", "peak_mb", "cpu_seconds", "seconds"):
        print_row(row, (f"{x:.1f}" for x in medians(found, row)))
    print_speed_ups(found, "cpu_seconds" if workload.one_core else "seconds")
    if "fp32" in paths:
        distances = (max(map(rmsd, each, paths["fp32"])) for each in paths.values())
        print_row("RMSD from fp32, unaligned, worst round, Å", (f"{x:.2g}" for x in distances))
