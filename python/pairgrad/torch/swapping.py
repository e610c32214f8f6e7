"""`accelerate`: which of a model's modules run on pairgrad, and how they keep their identity."""

import functools
import os
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from .backend import run_recorded


@dataclass
class Acceleration:
    """What `accelerate` did, by the modules' names. Printing it gives a summary."""

    swapped: dict[str, nn.Module] = field(default_factory=dict, repr=False)
    left_alone: dict[str, str] = field(default_factory=dict)  # With the reason

    def undo(self) -> None:
        for module in self.swapped.values():
            module.__class__ = _original_class(module)

    def __str__(self) -> str:
        lines = [f"pairgrad swapped {len(self.swapped)} module(s)"]
        for reason in dict.fromkeys(self.left_alone.values()):
            names = [name or "the model" for name, why in self.left_alone.items() if why == reason]
            lines.append(f"left alone {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {reason}")
        return "\n  ".join(lines)


def accelerate(model: nn.Module, packages: Collection[str] | None = None) -> Acceleration:
    """Makes the model's blocks run their own code on pairgrad, in place.

    With `packages`, only blocks whose classes come from one of those do.
    """
    result = swap_within(model, packages)
    if result.left_alone or not result.swapped:
        warnings.warn(str(result), stacklevel=2)
    return result


def swap_within(model: nn.Module, packages: Collection[str] | None = None) -> Acceleration:
    result = Acceleration()
    blocks = set(_blocks(model, is_block=not _holds_a_stack(model)))
    for name, module in model.named_modules():
        original = _original_class(module)
        package = original.__module__.split(".")[0]
        if module not in blocks or package == "pairgrad" or (packages is not None and package not in packages):
            continue
        if isinstance(module, torch.jit.ScriptModule | torch.fx.GraphModule) or "forward" in vars(module):
            result.left_alone[name] = "it is scripted or compiled, or its forward has been replaced"
        elif nn.utils.parametrize.is_parametrized(module):  # Which works by a class of its own too
            result.left_alone[name] = "it is parametrized"
        else:
            module.__class__ = _accelerated(original)
            result.swapped[name] = module
    return result


def _is_composite(module: nn.Module) -> bool:
    """A lone layer, such as a Linear, has nothing to be planned with."""
    return any(True for child in module.children() for _ in child.parameters())


def _is_stack(module: nn.Module) -> bool:
    return isinstance(module, nn.ModuleList | nn.Sequential) and any(map(_is_composite, module.children()))


def _holds_a_stack(module: nn.Module) -> bool:
    return any(map(_is_stack, module.modules()))


def _blocks(module: nn.Module, is_block: bool) -> Iterator[nn.Module]:
    """The members of stacks, and every module of several layers that holds no stack.

    Those are what a model repeats. A block within a block counts only when it is called by itself.
    """
    if is_block and next(each for each in type(module).__mro__ if "forward" in vars(each)) is not nn.Module:
        yield module
    for child in module.children():
        yield from _blocks(child, _is_composite(child) and (_is_stack(module) or not _holds_a_stack(child)))


def _original_class(module: nn.Module) -> Any:
    return vars(type(module)).get("_before_pairgrad", type(module))


def _blank(original: type) -> nn.Module:
    return object.__new__(_accelerated(original))


@functools.cache
def _accelerated(original: Any) -> Any:
    """A subclass of the same name, so that the module keeps its parameters, hooks and attributes."""

    @functools.wraps(original.forward)
    def forward(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # The back end that was chosen gets the module's own code.
            return original.forward(*args, **kwargs)
        return run_recorded(original.forward, original.__name__, args, kwargs)

    def reduce(self: Any, protocol: int) -> Any:
        # A program that knows nothing of pairgrad must write files that do not need it.
        return object.__new__ if "PAIRGRAD_RUN_LOG" in os.environ else _blank, (original,), self.__getstate__()

    def plain(self: Any) -> Any:
        """What `torch.jit.script` compiles in its place."""
        module = object.__new__(original)
        vars(module).update(vars(self))
        return module

    members = {"__module__": original.__module__, "__qualname__": original.__qualname__, "_before_pairgrad": original}
    members |= {"forward": forward, "__reduce_ex__": reduce, "__prepare_scriptable__": plain}
    return type(original)(original.__name__, (original,), members)
