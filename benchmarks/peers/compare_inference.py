"""Time a pair block's forward pass in OpenVINO and in pairgrad, on two threads, and print the ratios.

Run it with the Python that has PyTorch and OpenVINO. The fastest variant that agrees with PyTorch is found first;
it and pairgrad then run in alternation, and the ratio is the median over the rounds.
"""

import argparse
import statistics
import sys
from pathlib import Path

from compare import SIZES, Result, run

VARIANTS = ("matmul", "matmul-rows", "matmul-mha", "matmul-mha-rows", "einsum", "einsum-rows")
TOLERANCE = 1e-4


def run_variant(variant: str, work: list[str]) -> Result:
    return run(sys.executable, "-B", Path(__file__).with_name("inference_peer.py"), variant, *work)


def fastest(variants: list[str], work: list[str]) -> str:
    times = {}
    for variant in variants:
        result = run_variant(variant, work)
        if result["error"] < TOLERANCE:
            times[variant] = result["ms"]
        else:
            print(f"{variant} is left out: it differs from PyTorch by {result['error']}", file=sys.stderr)
    if not times:
        sys.exit("No variant agrees with PyTorch.")
    return min(times, key=lambda variant: times[variant])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairgrad", type=Path, required=True, help="the pairgrad-bench program")
    parser.add_argument("--sizes", nargs="+", default=SIZES, help="NxC")
    parser.add_argument("--variants", nargs="+", default=VARIANTS, choices=VARIANTS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", default="1.5", help="how long each run keeps timing")
    args = parser.parse_args()

    print("| size | fastest variant | OpenVINO ms | pairgrad ms | speed-up |\n|---|---|---|---|---|")
    for size in args.sizes:
        work = [*size.split("x"), "--seconds", args.seconds]
        best = fastest(args.variants, work)
        pairgrad = [args.pairgrad, "pair_block", *work, "--forward", "--threads", 2]
        rounds = [(run_variant(best, work)["ms"], run(*pairgrad)["ms"]) for _ in range(args.rounds)]
        theirs, ours = (statistics.median(times) for times in zip(*rounds))
        speed_up = statistics.median(t / o for t, o in rounds)
        print(f"| {size} | {best} | {theirs:.2f} | {ours:.2f} | {speed_up:.2f} |", flush=True)


if __name__ == "__main__":
    main()
