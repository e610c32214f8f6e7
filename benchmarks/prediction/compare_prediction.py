"""Time a reduced `boltz predict` (Boltz-2, random weights) by stage, with and without pairgrad, and extrapolate.

A mode is one of these, or several of the middle three joined by +:
  stock     Boltz as it is, under bfloat16 autocast
  fp32      Boltz with precision 32
  pairgrad  the unchanged command under `pairgrad run`, which computes in float32
  tuned     glibc keeps freed memory
  flops     counts matrix products, once; this and later reports then show GFLOP/s

The modes alternate, and a speed-up is the median of the rounds' ratios. An extrapolation is each part's median call
times its calls at Boltz's defaults, and leaves out start-up. The structures mean nothing. The widths are Boltz-2's as
others have reported them, and were not checked against the published checkpoint.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from tables import report
from workload import FULL, REDUCED, Workload

TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def run(workload: Workload, mode: str, turn: int) -> None:
    words, result = mode.split("+"), workload.result(mode, turn)
    command = [sys.executable, "-B", str(Path(__file__).with_name("time_prediction.py"))]
    command += [workload.to_json(), mode, str(result)]
    if "pairgrad" in words:
        command = [sys.executable, "-c", "import pairgrad.cli; pairgrad.cli.main()", "run", *command]
    environment = os.environ | (TUNED_ALLOCATOR if "tuned" in words else {})
    if workload.one_core:
        environment |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    result.parent.mkdir(exist_ok=True)
    log = result.with_suffix(".log")
    with log.open("w") as file:
        if subprocess.run(command, env=environment, stdout=file, stderr=file).returncode:
            sys.exit(f"{mode} failed; see {log}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, required=True, help="the folder for the checkpoint and the results")
    parser.add_argument("--modes", nargs="+", default=["stock", "fp32", "pairgrad"], help="by default the first three")
    parser.add_argument("--rounds", type=int, default=1, help="by default 1")
    parser.add_argument("--full", action="store_true", help="the published depths, in a checkpoint of 2 GB")
    parser.add_argument("--one-core", action="store_true", help="one thread, by its CPU time: for a busy machine")
    parser.add_argument("--parts", action="store_true", help="report the parts of each stage too")
    parser.add_argument("--report", action="store_true", help="only print an earlier run's table again")
    sizes = ("residues", "msa", "recycles", "steps", "seed")
    for name in sizes:
        parser.add_argument(f"--{name}", type=int, default=getattr(Workload, name), help="by default %(default)s")
    for name, depth in REDUCED.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, metavar="DEPTH", help=f"by default {depth}")
    args = parser.parse_args()
    for mode in args.modes:
        if mode not in ("stock", "flops") and not set(mode.split("+")) <= {"fp32", "pairgrad", "tuned"}:
            parser.error(f"{mode} is not a mode; see --help")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    depths = {name: getattr(args, name) or (FULL if args.full else REDUCED)[name] for name in FULL}
    chosen = {name: getattr(args, name) for name in sizes}
    workload = Workload(args.work.resolve(), one_core=args.one_core, depths=depths, **chosen)
    runs = [(mode, turn) for turn in range(args.rounds) for mode in args.modes if mode != "flops" or turn == 0]
    if not args.report:
        from preparation import prepare  # Only now, since importing Boltz takes seconds

        prepare(workload)
        for mode, turn in runs:
            run(workload, mode, turn)
    elif not all(workload.result(*each).exists() for each in runs):
        parser.error("no earlier run had these options")
    report(workload, args.modes, args.rounds, args.parts)


if __name__ == "__main__":
    main()
