"""Time a Boltz layer before and after `accelerate`, and pairgrad's PyTorch block beside its C++ one, in alternation.

Run it with the Python that has pairgrad and Boltz. Each ratio is the median over the rounds.
"""

import argparse
import statistics
import sys
from pathlib import Path

from compare import run

WORK = (("256", "--forward"), ("384", "--forward"), ("128",))


def print_row(title: str, first: list[object], second: list[object], rounds: int) -> None:
    results = [(run(*first), run(*second)) for _ in range(rounds)]
    times = [f"{statistics.median(each[side]['ms'] for each in results):.0f}" for side in (0, 1)]
    speed = statistics.median(a["ms"] / b["ms"] for a, b in results)
    memory = statistics.median(b["extra_mb"] / a["extra_mb"] for a, b in results)
    print(f"| {title} | {times[0]} | {times[1]} | {speed:.2f} | {memory:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairgrad", type=Path, required=True, help="the pairgrad-bench program")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    peer = [sys.executable, "-B", Path(__file__).with_name("time_peer.py")]

    print("| work | before, ms | after, ms | speed-up | memory |\n|---|---|---|---|---|")
    for allocator in (["--plain-malloc"], []):
        for n, *forward in WORK:
            title = f"{'forward' if forward else 'training'}, N = {n}{'' if allocator else ', tuned allocator'}"
            work = ["pairformer_block", n, 128, *forward, *allocator]
            print_row(title, [*peer, "torch", *work], [*peer, "torch-pairgrad", *work], args.rounds)
    block = ["pair_block", 128, 128]
    print_row("PairBlock, C++ to PyTorch", [args.pairgrad, *block], [*peer, "torch-pairgrad", *block], args.rounds)


if __name__ == "__main__":
    main()
