"""Python imports this as it starts under `pairgrad run`.

It has each PyTorch model swapped at its first call, and turns CPU autocast off.
"""

import atexit
import importlib.machinery
import importlib.util
import os
import sys
import weakref
from typing import Any

LOG = os.environ.get("PAIRGRAD_RUN_LOG", os.devnull)
noted: set[str] = set()


def note(event: str) -> bool:
    """Records the event, and tells whether that is its first time in any process of the run."""
    if event in noted:
        return False
    noted.add(event)
    try:
        os.mkdir(os.path.join(LOG, event))
    except OSError as error:  # A process on another machine, or one that outlives the command, has no log.
        return not isinstance(error, FileExistsError)
    return True


def say_if_nothing_was_swapped(command_pid: str) -> None:
    if str(os.getpid()) == command_pid and note("settled"):
        print("pairgrad: nothing was swapped", file=sys.stderr)


def refuse_cpu_autocast(torch: Any) -> None:
    """Many CPUs emulate bfloat16, slowly. Every form of autocast is entered through this one function."""
    set_enabled = torch.set_autocast_enabled

    def set_enabled_except_on_cpu(*args: Any, **kwargs: Any) -> None:
        set_enabled(*args, **kwargs)
        if torch.is_autocast_enabled("cpu"):
            set_enabled("cpu", False)
            if note("float32"):
                print("pairgrad: computing in float32, not under CPU autocast (see --keep-autocast)", file=sys.stderr)

    torch.set_autocast_enabled = set_enabled_except_on_cpu


def watch_calls(torch: Any) -> None:
    try:  # At once, so that the back end sees every autograd.Function that the program goes on to define
        if "pairgrad.torch" not in sys.modules:  # Or else that is what is importing PyTorch
            importlib.import_module("pairgrad.torch")
    except ImportError as error:
        print(f"pairgrad: {sys.executable} cannot import it: {error}", file=sys.stderr)
        return
    call = torch.nn.Module.__call__
    seen: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def swap(model: Any) -> None:
        from pairgrad.torch.swapping import swap_within

        known = {name for name, module in model.named_modules() if id(module) in seen}
        result = swap_within(model)
        seen.update({id(module): module for module in model.modules()})
        if (set(result.swapped) | set(result.left_alone)) - known:
            print(result, file=sys.stderr)
        if result.swapped:
            note("settled")

    def watched_call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and id(self) not in seen:
            swap(self)
        return call(self, *args, **kwargs)

    torch.nn.Module.__call__ = watched_call


class AfterTorch:
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != "torch":
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if not isinstance(finder, AfterTorch))
        spec: Any = next(filter(None, others), None)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                watch_calls(module)
                if not os.environ.get("PAIRGRAD_RUN_KEEP_AUTOCAST"):
                    refuse_cpu_autocast(module)

            spec.loader.exec_module = execute_and_watch
        return spec


sys.meta_path.insert(0, AfterTorch())
atexit.register(say_if_nothing_was_swapped, os.environ.get("PAIRGRAD_RUN_PID", ""))

# This file hides any other of its name, which must still run.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
if hidden and hidden.loader:
    hidden.loader.exec_module(importlib.util.module_from_spec(hidden))
