"""Runs models.cpp and models.py in alternation. Each figure is the median over the rounds."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

MODELS = (
    "mol_energy mol_forces edge edge_einsum3 edge_broadcast edge_test edge_einsum3_test edge_broadcast_test "
    "triplet triplet_test msa mlp gru gpt"
).split()
# Stops glibc returning large blocks to the system, which costs PyTorch a page fault per reused page.
TUNED_ALLOCATOR = ("env", "MALLOC_MMAP_MAX_=0", "MALLOC_TRIM_THRESHOLD_=2147483647")


def run(*command: object) -> dict[str, Any]:
    output = subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout
    result: dict[str, Any] = json.loads(output.splitlines()[-1])
    return result


def print_model(program: Path, name: str, seconds: float, rounds: int) -> float:
    """Returns the speed-up."""
    twin = (*TUNED_ALLOCATOR, sys.executable, "-B", Path(__file__).with_name("models.py"))
    options = ("--seconds", seconds, "--threads", 2)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "model.npz"
        results = [
            (run(program, name, "--save", file, *options), run(*twin, name, file, *options)) for _ in range(rounds)
        ]
    ours, theirs = (statistics.median(result["ms"] for result in side) for side in zip(*results))
    speed_up: float = statistics.median(b["ms"] / a["ms"] for a, b in results)
    a, b = results[0]
    loss_error = abs(a["loss"] / b["loss"] - 1)
    gradient_error = f"{b['gradient_error']:.0e}" if "gradient_error" in b else ""
    print(f"| {name} | {theirs:.2f} | {ours:.2f} | {speed_up:.2f} | {loss_error:.0e} | {gradient_error} |", flush=True)
    return speed_up


def compare_models(program: Path, wanted: str, seconds: float, rounds: int) -> None:
    names = [name for name in MODELS if re.search(wanted, name)]
    if not names:
        print(f"No model matches {wanted}.")
        return
    print("| model | PyTorch ms | pairgrad ms | speed-up | loss error | gradient error |\n|---|---|---|---|---|---|")
    speed_ups = [print_model(program, name, seconds, rounds) for name in names]
    print(f"| geometric mean | | | {statistics.geometric_mean(speed_ups):.2f} | | |")
