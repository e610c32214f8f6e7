"""`accelerate`: which of a model's modules get a stand-in, and how they keep their identity."""

import functools
import os
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from .stand_in import StandIn, stand_in_for

# A comparison on one small input cannot see all that other code might do, such as clamping or a window.
PACKAGES = ("boltz", "openfold", "openfold3", "protenix", "transformers")
_BOOKKEEPING = {*vars(nn.Module()), "_pairgrad", "_is_hf_initialized", "_compiled_call_impl"}
_OPAQUE = "opaque"


@dataclass
class Acceleration:
    """What `accelerate` did, by the modules' names. Printing it gives a summary."""

    swapped: dict[str, nn.Module] = field(default_factory=dict, repr=False)
    left_alone: dict[str, str] = field(default_factory=dict)  # With the reason

    def undo(self) -> None:
        for module in self.swapped.values():
            _restore(module)

    def __str__(self) -> str:
        lines = [f"pairgrad swapped {len(self.swapped)} module(s)"]
        for reason in dict.fromkeys(self.left_alone.values()):
            names = [name or "the model" for name, why in self.left_alone.items() if why == reason]
            lines.append(f"left alone {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {reason}")
        return "\n  ".join(lines)


def accelerate(model: nn.Module, packages: Collection[str] = PACKAGES) -> Acceleration:
    """Makes the model's triangle multiplications, triangle attentions and transitions run on pairgrad, in place.

    Each kind is first compared with the original. One that differs, or whose `forward` is not from one of the
    `packages`, is left alone, with a warning.
    """
    result = swap_within(model, packages)
    if result.left_alone or not result.swapped:
        warnings.warn(str(result), stacklevel=2)
    return result


def swap_within(model: nn.Module, packages: Collection[str] = PACKAGES) -> Acceleration:
    result = Acceleration()
    verdicts: dict[str, StandIn | str] = {}
    for name, module in model.named_modules():
        if not _looks_swappable(module):
            continue
        if "_pairgrad" not in vars(module) or _traits(module) != module._pairgrad[1]:  # type: ignore[index]
            _restore(module)
            traits = _traits(module)
            key = repr([id(type(module)), traits, [x.shape for x in module.parameters()]])
            if key not in verdicts:
                verdicts[key] = _verdict(module, packages)
            if isinstance(verdict := verdicts[key], str):
                result.left_alone[name] = verdict
                continue
            vars(module)["_pairgrad"] = verdict, traits, packages
            original: Any = type(module)
            module.__class__ = _accelerated(original)
        result.swapped[name] = module
    return result


def _restore(module: nn.Module) -> None:
    vars(module).pop("_pairgrad", None)
    module.__class__ = _original_class(module)


def _original_class(module: nn.Module) -> Any:
    return vars(type(module)).get("_before_pairgrad", type(module))


def _looks_swappable(module: nn.Module) -> bool:
    pattern = "Triang(le|ular)(Mul|Att)|(?<!StructureModule)Transition$|ResidueMLP$"
    named = [each for each in type(module).__mro__ if re.search(pattern, each.__name__)]
    return bool(named) and not named[0].__module__.startswith("pairgrad.")


def _is_hooked(module: nn.Module, part: nn.Module) -> bool:
    hooks = part._forward_hooks or part._forward_pre_hooks or part._backward_hooks or part._backward_pre_hooks
    return "forward" in vars(part) or (part is not module and bool(hooks))


def _described(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_described, value))
    return value if isinstance(value, bool | int | float | str | torch.dtype | None) else _OPAQUE


def _traits(module: nn.Module) -> list[Any]:
    """All but the weights that could change what a module computes."""
    traits = []
    for part in module.modules():
        forward = _original_class(part).forward
        attributes = {name: _described(value) for name, value in vars(part).items() if name not in _BOOKKEEPING}
        attributes |= dict.fromkeys([name for name, x in part._buffers.items() if x is not None], _OPAQUE)
        traits.append((forward.__module__, forward.__qualname__, _is_hooked(module, part), attributes))
    return traits


def _verdict(module: nn.Module, packages: Collection[str]) -> StandIn | str:
    traits = _traits(module)
    for _, _, is_hooked, attributes in traits:
        if is_hooked:
            return "it has hooks on its layers, or a replaced forward"
        if unseen := [name for name, value in attributes.items() if value == _OPAQUE]:
            return f"its {unseen[0]} is a buffer or an object, whose effect cannot be checked"
    try:
        with warnings.catch_warnings():  # They would be about calls that the program never makes.
            warnings.simplefilter("ignore")
            stand_in = stand_in_for(module)
    except ValueError as error:
        return str(error)
    except Exception as error:  # Another project's code may raise anything.
        return f"it could not be compared on the CPU ({type(error).__name__}: {error})"
    for source, *_ in traits:
        if (package := source.split(".")[0]) not in ("torch", *packages):
            return f"it runs code from {package}; if that is a plain copy, add it to accelerate's packages"
    return stand_in


def _blank(original: type) -> nn.Module:
    return object.__new__(_accelerated(original))


@functools.cache
def _accelerated(original: Any) -> Any:
    """A subclass of the same name, so that the module keeps its parameters, hooks and attributes."""

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if "_pairgrad" in self.__dict__ and not torch.compiler.is_compiling() and _traits(self) != self._pairgrad[1]:
            if reason := swap_within(self, self._pairgrad[2]).left_alone.get(""):
                warnings.warn(f"pairgrad: a {original.__name__} changed, and runs its own code again: {reason}")
        if "_pairgrad" in self.__dict__:
            stand_in = self._pairgrad[0]
            arguments = {**dict(zip(stand_in.defaults, args)), **kwargs}
            binds = len(arguments) == len(args) + len(kwargs) and all(name in stand_in.defaults for name in kwargs)
            if binds and stand_in.can_take(self, arguments):
                return stand_in(self, arguments)
        return original.forward(self, *args, **kwargs)

    def reduce(self: Any, protocol: int) -> Any:
        state = self.__getstate__()
        if "PAIRGRAD_RUN_LOG" not in os.environ:
            return _blank, (original,), state
        # A program that knows nothing of pairgrad must write files that do not need it.
        return object.__new__, (original,), {name: x for name, x in state.items() if name != "_pairgrad"}

    members = {"__module__": original.__module__, "__qualname__": original.__qualname__, "_before_pairgrad": original}
    members |= {"forward": functools.wraps(original.forward)(forward), "__reduce_ex__": reduce}
    return type(original)(original.__name__, (original,), members)
