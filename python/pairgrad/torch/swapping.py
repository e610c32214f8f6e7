"""`accelerate`: which of a model's modules get a stand-in, and how they keep their identity."""

import functools
import re
import warnings
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from .stand_in import StandIn, stand_in_for


@dataclass
class Acceleration:
    """What `accelerate` did, by the modules' names. Printing it gives a summary."""

    swapped: dict[str, nn.Module] = field(default_factory=dict, repr=False)
    left_alone: dict[str, str] = field(default_factory=dict)  # With the reason

    def undo(self) -> None:
        for module in self.swapped.values():
            if vars(module).pop("_pairgrad", None):
                module.__class__ = type(module).__bases__[0]

    def __str__(self) -> str:
        lines = [f"pairgrad swapped {len(self.swapped)} module(s)"]
        for reason in dict.fromkeys(self.left_alone.values()):
            names = [name or "the model" for name, why in self.left_alone.items() if why == reason]
            lines.append(f"left alone {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {reason}")
        return "\n  ".join(lines)


def accelerate(model: nn.Module) -> Acceleration:
    """Makes the model's triangle multiplications, triangle attentions and transitions run on pairgrad, in place.

    Each kind is first compared with the original, and one that differs is left alone, with a warning.
    """
    result = swap_within(model)
    if result.left_alone or not result.swapped:
        warnings.warn(str(result), stacklevel=2)
    return result


def swap_within(model: nn.Module) -> Acceleration:
    result = Acceleration()
    verdicts: dict[str, StandIn | str] = {}
    for name, module in model.named_modules():
        if "_pairgrad" in vars(module):
            result.swapped[name] = module
        elif _looks_swappable(module):
            traits = _traits(module)
            key = repr([id(type(module)), traits, [x.shape for x in module.parameters()]])
            if key not in verdicts:
                verdicts[key] = _verdict(module)
            verdict = verdicts[key]
            if isinstance(verdict, str):
                result.left_alone[name] = verdict
            else:
                vars(module)["_pairgrad"] = verdict, traits
                original: Any = type(module)
                module.__class__ = _accelerated(original)
                result.swapped[name] = module
    return result


def _looks_swappable(module: nn.Module) -> bool:
    pattern = "Triang(le|ular)(Mul|Att)|Transition$|ResidueMLP$"
    named = [each for each in type(module).__mro__ if re.search(pattern, each.__name__)]
    return bool(named) and not named[0].__module__.startswith("pairgrad.")


def _is_hooked(module: nn.Module, part: nn.Module) -> bool:
    hooks = part._forward_hooks or part._forward_pre_hooks or part._backward_hooks or part._backward_pre_hooks
    return "forward" in vars(part) or (part is not module and bool(hooks))


def _traits(module: nn.Module) -> list[Any]:
    """All but the weights that could change what a module computes."""
    plain = (bool, int, float, str)
    return [
        (
            type(part).__qualname__ if part is module else f"{type(part).__module__}.{type(part).__qualname__}",
            _is_hooked(module, part),
            [
                (k, v)
                for k, v in vars(part).items()
                if type(v) in plain and k != "training" and not k.startswith("_is_")
            ],
        )
        for part in module.modules()
    ]


def _verdict(module: nn.Module) -> StandIn | str:
    if any(_is_hooked(module, part) for part in module.modules()):
        return "it has hooks on its layers, or a replaced forward"
    try:
        with warnings.catch_warnings():  # They would be about calls that the program never makes.
            warnings.simplefilter("ignore")
            return stand_in_for(module)
    except ValueError as error:
        return str(error)
    except Exception as error:  # Another project's code may raise anything.
        return f"it could not be compared on the CPU ({type(error).__name__}: {error})"


def _blank(original: type) -> nn.Module:
    return object.__new__(_accelerated(original))


@functools.cache
def _accelerated(original: Any) -> Any:
    """A subclass of the same name, so that the module keeps its parameters, hooks and attributes."""

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        stand_in, traits = self._pairgrad
        arguments = {**dict(zip(stand_in.defaults, args)), **kwargs}
        binds = len(arguments) == len(args) + len(kwargs) and all(name in stand_in.defaults for name in kwargs)
        is_unchanged = torch.compiler.is_compiling() or _traits(self) == traits
        if binds and is_unchanged and stand_in.can_take(self, arguments):
            return stand_in(self, arguments)
        return original.forward(self, *args, **kwargs)

    def reduce(self: Any, protocol: int) -> Any:
        return _blank, (original,), self.__getstate__()

    members = {"__module__": original.__module__, "__qualname__": original.__qualname__, "__reduce_ex__": reduce}
    return type(original)(
        original.__name__, (original,), {**members, "forward": functools.wraps(original.forward)(forward)}
    )
