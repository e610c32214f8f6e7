"""The `pairgrad` command."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from . import __version__


def run(command: list[str]) -> int:
    """Runs the command with a sitecustomize that accelerates the models of every Python process under it."""
    path = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    with tempfile.NamedTemporaryFile(prefix="pairgrad-") as log:
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(path), "PAIRGRAD_RUN_LOG": log.name}
        child = subprocess.Popen([sys.executable, *command] if command[0].endswith(".py") else command, env=environment)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the child too.
        signal.signal(signal.SIGTERM, lambda number, _: child.send_signal(number))
        status = child.wait()
        if not log.read():
            print("pairgrad: nothing was swapped, so the program ran as it would without pairgrad", file=sys.stderr)
    return status if status >= 0 else 128 - status


def main() -> int:
    parser = argparse.ArgumentParser(prog="pairgrad", description="Fast pair modules for PyTorch models on a CPU.")
    parser.add_argument("--version", action="version", version=f"pairgrad {__version__}")
    actions = parser.add_subparsers(dest="action", required=True)
    running = actions.add_parser("run", help="run a Python program with its pair modules accelerated")
    running.add_argument("command", nargs=argparse.REMAINDER, help="the program and its arguments")
    converting = actions.add_parser("convert", help="write a checkpoint's pair stack under pairgrad's names")
    converting.add_argument("checkpoint", type=Path, help="a PyTorch or safetensors file, or the index of its shards")
    converting.add_argument("out", type=Path, help="a .safetensors file")
    converting.add_argument("--prefix", help="the stack to take, if not the deepest")
    either = argparse.BooleanOptionalAction
    converting.add_argument("--transpose-bias", action=either, help="the ending node's convention, for OpenFold3")
    converting.add_argument("--attention-first", action=either, help="the order, for a template stack")
    converting.add_argument("--overwrite", action="store_true", help="replace the output if it is there")
    args = parser.parse_args()

    if args.action == "run":
        command = args.command[1:] if args.command[:1] == ["--"] else args.command
        if not command:
            running.error("give a command, as in: pairgrad run boltz predict input.yaml")
        try:
            return run(command)
        except OSError as error:
            parser.exit(127, f"pairgrad: cannot run {command[0]}: {error.strerror}\n")
    if args.out.suffix != ".safetensors" or not args.out.parent.is_dir():
        converting.error(f"{args.out} must end in .safetensors, and be in a folder that exists")
    if args.out.exists() and args.checkpoint.exists() and args.out.samefile(args.checkpoint):
        converting.error("the output would replace the checkpoint")
    if args.out.exists() and not args.overwrite:
        converting.error(f"{args.out} is there already; give --overwrite to replace it")
    from .convert import convert  # Only now, since importing PyTorch takes seconds

    try:
        convert(args.checkpoint, args.out, args.prefix, args.transpose_bias, args.attention_first)
    except Exception as error:  # A damaged file can raise nearly anything.
        cause = str(error) if isinstance(error, ValueError | OSError) else f"it is damaged or unusual ({error!r})"
        parser.exit(1, f"pairgrad: cannot convert {args.checkpoint}: {cause}\n")
    return 0
