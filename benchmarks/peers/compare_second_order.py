"""Time a loss on a block's input gradient in PyTorch and in pairgrad, in alternation, and print the ratios.

Run it with the Python that has PyTorch. Each time and ratio is the median over the rounds. Memory is the growth of
the peak in pairs [B, N, N, C]; PyTorch's is from one more run, with glibc's allocator left as it is.
"""

import argparse
import statistics
import sys
from pathlib import Path

from compare import run

SIZES = ("16x21x64", "1x64x32", "1x128x32", "1x128x128", "1x256x32")


def print_row(pairgrad: Path, size: str, rounds: int) -> float:
    """Returns the speed-up."""
    b, n, c = size.split("x")
    peer = [sys.executable, "-B", Path(__file__).with_name("second_order.py"), b, n, c]
    results = [(run(*peer), run(pairgrad, "smooth_block", n, c, "--batch", b, "--second-order")) for _ in range(rounds)]
    theirs, ours = (statistics.median(result["ms"] for result in side) for side in zip(*results))
    speed_up: float = statistics.median(t["ms"] / o["ms"] for t, o in results)
    their_pairs = run(*peer, "--plain-malloc")["extra_pairs"]
    our_pairs = statistics.median(o["extra_pairs"] for _, o in results)
    print(f"| {size} | {theirs:.1f} | {ours:.1f} | {speed_up:.2f} | {their_pairs} | {our_pairs:.0f} |", flush=True)
    return speed_up


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairgrad", type=Path, required=True, help="the pairgrad-bench program")
    parser.add_argument("--sizes", nargs="+", default=SIZES, help="BxNxC")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    print("| BxNxC | PyTorch ms | pairgrad ms | speed-up | PyTorch pairs | pairgrad pairs |\n|---|---|---|---|---|---|")
    speed_ups = [print_row(args.pairgrad, size, args.rounds) for size in args.sizes]
    print(f"| geometric mean | | | {statistics.geometric_mean(speed_ups):.2f} | | |")


if __name__ == "__main__":
    main()
