"""The `pairgrad` command."""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

from . import __version__

HAS_PROC = sys.platform == "linux"


def has_ended(pid: int) -> bool:
    """A zombie has ended too: its parent may wait for the watcher's stderr to close before it reaps it."""
    try:
        if HAS_PROC:
            return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] == b"Z"
        state = subprocess.run(["/bin/ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
        return state.strip()[:1] in (b"", b"Z")
    except OSError:
        return True


def watch(log: Path) -> None:
    """Leaves a process that outlives this one, to remove the log and to say if nothing was swapped.

    A command in Python says that itself as it exits, but a shell script cannot.
    """
    pid = os.getpid()
    if child := os.fork():
        with contextlib.suppress(ChildProcessError):  # If SIGCHLD is ignored
            os.waitpid(child, 0)
        return
    try:
        os.setsid()  # With the second fork: the command has no child of ours, and its signals do not come here.
        if os.fork() == 0:
            os.closerange(0, 2)
            os.closerange(3, max(map(int, os.listdir("/proc/self/fd" if HAS_PROC else "/dev/fd"))) + 1)
            while not has_ended(pid):
                time.sleep(0.05 if HAS_PROC else 0.5)
            settled = (log / "settled").exists()
            shutil.rmtree(log)
            if not settled:
                os.write(2, b"pairgrad: nothing was swapped\n")
    finally:
        os._exit(0)


def run(command: list[str], keep_autocast: bool) -> NoReturn:
    """Becomes the command, with a sitecustomize that accelerates the models of every Python process under it."""
    path = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    log = Path(tempfile.mkdtemp(prefix="pairgrad-"))  # A folder, in which the processes note what has been said
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(path),
        "PAIRGRAD_RUN_LOG": str(log),
        "PAIRGRAD_RUN_PID": str(os.getpid()),
        "PAIRGRAD_RUN_KEEP_AUTOCAST": "1" if keep_autocast else "",
    }
    if os.getpid() != 1:  # A container's first process would adopt the watcher, and take it along as it ends.
        watch(log)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, which the command would inherit.
        signal.signal(number, signal.SIG_DFL)
    words = [sys.executable, *command] if command[0].endswith(".py") else command
    try:
        os.execvpe(words[0], words, environment)
    except OSError as error:
        (log / "settled").mkdir()
        print(f"pairgrad: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


def main() -> int:
    parser = argparse.ArgumentParser(prog="pairgrad", description="Fast pair modules for PyTorch models on a CPU.")
    parser.add_argument("--version", action="version", version=f"pairgrad {__version__}")
    actions = parser.add_subparsers(dest="action", required=True)
    running = actions.add_parser("run", help="run a Python program with its pair modules accelerated")
    running.add_argument("--keep-autocast", action="store_true", help="do not replace CPU autocast with float32")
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
        if not command or not command[0]:
            running.error("give a command, as in: pairgrad run boltz predict input.yaml")
        run(command, args.keep_autocast)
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
