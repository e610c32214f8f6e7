"""The table of the PyTorch functions that pairgrad takes, and what its entries share.

An entry is a translation. It gets `out`, the shape and type that PyTorch gives the result, and then the call's own
arguments with a term for each tensor. It returns the result as a term. PyTorch has checked the call already. Arguments
that do not fit the translation's signature, or that it refuses, leave the call to PyTorch.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from .terms import DTYPES, Term, op

Translation = TypeVar("Translation", bound=Callable[..., Any])
Value = Term | bool | int | float
Dims = int | Sequence[int] | None

TRANSLATIONS: dict[Any, Callable[..., Any]] = {}
FOR_FLOATS: set[Any] = set()
# For a function that writes over its first argument, the one that returns a new tensor instead
OUT_OF_PLACE: dict[Any, Any] = {}


class Layout(NamedTuple):
    """All that is known of a tensor before its numbers are."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool

    def empty(self, device: str) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)


class Unsupported(Exception):
    """Says why a call is left to PyTorch."""


def require(condition: object, otherwise: str = "pairgrad lacks this form of it") -> None:
    if not condition:
        raise Unsupported(otherwise)


def takes(names: str, floats: bool = False) -> Callable[[Translation], Translation]:
    """A bare name stands for the function of `torch`, the method of `Tensor`, and that method's in-place form.

    With `floats`, the tensors must have one float type. The CPU demands that, and the meta device does not.
    """
    homes: dict[str, list[Any]]
    homes = {"": [torch, Tensor], "F": [torch.nn.functional], "linalg": [torch.linalg], "Tensor": [Tensor]}
    homes["native"] = [torch._C._nn]  # What some of `F` call, and so what a traced graph has in their place

    def enter(translation: Translation) -> Translation:
        for prefix, _, name in (each.rpartition(".") for each in names.split()):
            for home in homes[prefix]:
                function = getattr(home, name, None)
                function = function if callable(function) else getattr(function, "__get__", None)  # A property's
                if function:
                    TRANSLATIONS[function] = translation
                    FOR_FLOATS.update([function] if floats else [])
                    if in_place := getattr(home, f"{name}_", None):
                        OUT_OF_PLACE[in_place] = function
        return translation

    return enter


def typed(x: Value, dtype: torch.dtype) -> Any:
    """A term or a number in the given type. PyTorch's rules of promotion are thus the ones that count."""
    if isinstance(x, Term):
        return x if x.dtype == dtype else op.cast(x, DTYPES[dtype])
    require(not isinstance(x, int) or -(2**63) <= x < 2**63)
    return float(x) if dtype.is_floating_point else bool(x) if dtype == torch.bool else int(x)


def scalar(x: Value, dtype: torch.dtype) -> Term:
    """As `typed`, but always a term."""
    return typed(x, dtype) if isinstance(x, Term) else op.scalar(typed(x, dtype), DTYPES[dtype])


def axes(x: Term, dims: Dims) -> list[int]:
    """Counted from the front. None stands for all."""
    require(x.rank > 0 or dims is None)
    return list(range(x.rank)) if dims is None else [i % x.rank for i in ([dims] if isinstance(dims, int) else dims)]
