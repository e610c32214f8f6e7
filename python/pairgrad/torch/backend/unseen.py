"""Calls of which PyTorch tells a mode nothing. They need real tensors, to link gradients to or for their memory.

Importing this wraps each, so that it pauses the recording.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .recording import is_within_a_recording, paused
from .report import tally


def _untraced(function: Any) -> Any:
    """Has PyTorch's tracer skip this function, but not its callees. `torch.compiler.disable` would break export."""
    frames: Any = torch._C._dynamo.eval_frame
    if hasattr(frames, "skip_code"):  # In older releases
        frames.skip_code(function.__code__)
    else:
        strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
        frames.set_code_exec_strategy(function.__code__, strategy)
    return function


def _with_pause(function: Callable[..., Any], name: str) -> Any:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not is_within_a_recording():
            return function(*args, **kwargs)
        tally.leave(name, "its work cannot be noted")
        with paused():
            return function(*args, **kwargs)

    return _untraced(wrapper)


def _wrap_all() -> None:
    custom: Any = torch.autograd.Function
    method = vars(custom)["apply"]  # Written in Python in some releases, and in C++ in others

    def apply(cls: type, *args: Any, **kwargs: Any) -> Any:
        return method.__get__(None, cls)(*args, **kwargs)

    custom.apply = classmethod(_with_pause(_untraced(apply), "autograd.Function"))
    for owner, name, title in [
        (torch._C.ScriptFunction, "__call__", "TorchScript"),
        (torch._C.ScriptMethod, "__call__", "TorchScript"),
        (torch.nn.Parameter, "__new__", "Parameter"),
        (torch.utils.dlpack, "to_dlpack", "to_dlpack"),
        (torch, "to_dlpack", "to_dlpack"),
    ]:
        setattr(owner, name, _with_pause(getattr(owner, name), title))


_wrap_all()
