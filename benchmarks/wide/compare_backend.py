"""Runs the models of models.py eagerly, under Inductor and under the back end, and their C++ twins, in alternation."""

import re
import statistics
import sys
import tempfile
from pathlib import Path

from compare_models import TUNED_ALLOCATOR, run

MODELS = "mol_energy edge triplet msa mlp gru gpt mol_forces".split()


def print_model(program: Path, name: str, seconds: float, rounds: int, with_inductor: bool) -> None:
    options = ("--seconds", seconds, "--threads", 2)
    with tempfile.TemporaryDirectory() as folder:
        # Inductor's cache starts empty, so its first round has the wait of a first call.
        python = (*TUNED_ALLOCATOR, f"TORCHINDUCTOR_CACHE_DIR={folder}", sys.executable, "-B")
        file = Path(folder) / "model.npz"
        twin = (*python, Path(__file__).with_name("models.py"), name, file, *options)
        commands = {"C++": (program, name, "--save", file, *options), "eager": twin}
        if with_inductor and name != "mol_forces":  # It has no second derivatives.
            commands["inductor"] = (*twin, "--compile", "inductor")
        commands["pairgrad"] = (*twin, "--compile", "pairgrad")
        results = [{engine: run(*command) for engine, command in commands.items()} for _ in range(rounds)]

    def over_ours(*engines: str) -> float:
        ratios = (min(each[e]["ms"] for e in engines if e in each) / each["pairgrad"]["ms"] for each in results)
        return float(statistics.median(ratios))

    times = [
        f"{statistics.median(each[engine]['ms'] for each in results):.2f}" if engine in commands else ""
        for engine in ("eager", "inductor", "pairgrad", "C++")
    ]
    ratios = [f"{x:.2f}" for x in (over_ours("eager", "inductor"), over_ours("eager"), 1 / over_ours("C++"))]
    waits = [f"{results[0][e]['wait_s']:.1f}" if e in commands else "" for e in ("inductor", "pairgrad")]
    error = f"{results[0]['pairgrad']['gradient_error']:.0e}"
    print(f"| {' | '.join([name, *times, *ratios, *waits, error])} |", flush=True)


def compare_backend(program: Path, wanted: str, seconds: float, rounds: int, with_inductor: bool) -> None:
    print(
        "| model | eager ms | Inductor ms | back end ms | C++ ms | speed-up on the faster | on eager | time over C++ "
        f"| Inductor's wait s | our wait s | gradient error |\n{'|---' * 11}|"
    )
    for name in MODELS:
        if re.search(wanted, name):
            print_model(program, name, seconds, rounds, with_inductor)
