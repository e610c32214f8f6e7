"""Time pairgrad beside PyTorch on single operations and on whole models, one after the other, and print the ratios.

Run it with the Python that has PyTorch. A speed-up is PyTorch's time over pairgrad's.
"""

import argparse
import re
from pathlib import Path

from compare_backend import compare_backend
from compare_models import compare_models
from compare_operations import compare_operations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["operations", "models", "backend"], help="by default the first two")
    parser.add_argument("--programs", type=Path, required=True, help="the folder of pairgrad-operations and -models")
    parser.add_argument("--match", default="", metavar="REGEX", help="only the cells or models whose names match")
    parser.add_argument("--sizes", nargs="+", default=[], help="NxC; by default small is 24x16 and large 160x64")
    parser.add_argument("--seconds", type=float, help="by default 0.1 for a cell and 2 for a model")
    parser.add_argument("--rounds", type=int, help="by default 1 for the cells and 3 for the models")
    parser.add_argument("--worst", type=int, default=15, help="how many cells to list")
    parser.add_argument("--no-inductor", action="store_true", help="for the back end: spare its minutes of compiling")
    args = parser.parse_args()
    try:
        re.compile(args.match)
    except re.error as error:
        parser.error(f"--match: {error}")

    if args.part == "backend":
        program = args.programs / "pairgrad-models"
        return compare_backend(program, args.match, args.seconds or 2, args.rounds or 3, not args.no_inductor)
    if args.part != "models":
        program = args.programs / "pairgrad-operations"
        compare_operations(program, args.match, args.sizes, args.seconds or 0.1, args.rounds or 1, args.worst)
    if args.part is None:
        print()
    if args.part != "operations":
        compare_models(args.programs / "pairgrad-models", args.match, args.seconds or 2, args.rounds or 3)


if __name__ == "__main__":
    main()
