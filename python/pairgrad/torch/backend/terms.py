"""Formulas as graphs of pairgrad's operations, which can be rewritten before they are run."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ... import _core
from ..passes import Formula

DTYPES = {getattr(torch, name): getattr(_core.DType, name) for name in ("bool", "int64", "float32", "float64")}
_serials = itertools.count()


class Term:
    """One call of an operation, on other terms and on plain values. An input has no operation."""

    # PyTorch says what these are for the arguments and the results of its own calls. Terms in between have neither.
    shape: tuple[int, ...]
    dtype: torch.dtype
    _weights: "Term | None" = None

    def __init__(self, operation: Any = None, *arguments: Any) -> None:
        self.operation, self.arguments, self.serial = operation, arguments, next(_serials)
        self.needs_gradient: bool = operation is not _core.stop_gradient and any(x.needs_gradient for x in self.inputs)

    def like(self, other: Any) -> "Term":
        """Gives it the shape and the type of a layout, or of another term."""
        self.shape, self.dtype = other.shape, other.dtype
        self.needs_gradient &= other.dtype.is_floating_point
        return self

    @functools.cached_property
    def detached(self) -> "Term":
        return op.stop_gradient(self).like(self) if self.needs_gradient else self

    def as_weights(self) -> "Term":
        """[in, out], from PyTorch's [out, in]. That is a view, unless a loop uses it again, which repays a copy."""
        if self._weights is None:
            self._weights = op.permute(self, (1, 0))
        else:
            self._weights.operation = lambda x, order: _core.contiguous(_core.permute(x, order))
        return self._weights

    @property
    def inputs(self) -> list["Term"]:
        return [x for x in self.arguments if isinstance(x, Term)]

    @property
    def rank(self) -> int:
        return len(self.shape)


class _Operations:
    """`op.softmax(x, -1)` is the term for that call of the C++ function."""

    def __getattr__(self, name: str) -> Callable[..., Term]:
        return functools.partial(Term, getattr(_core, name))


op = _Operations()


def listed(terms: Sequence[Term]) -> Term:
    """For an operation that takes a list of tensors."""
    return Term(lambda *values: values, *terms)


def in_order(outputs: Sequence[Term], follows: Callable[[Term], bool] = lambda _: True) -> list[Term]:
    """The terms that the outputs need, in the order in which the program made them."""
    stack = list(filter(follows, outputs))
    found = set(stack)
    while stack:
        new = set(filter(follows, stack.pop().inputs)) - found
        found |= new
        stack += new
    return sorted(found, key=lambda term: term.serial)


def formula_of(inputs: Sequence[Term], outputs: Sequence[Term]) -> Formula:
    """Calls the operations one by one. The engine defers the large ones, and plans them together."""
    terms = [term for term in in_order(outputs) if term.operation]
    places = {term: place for place, term in enumerate([*inputs, *terms])}
    rest: list[Any] = [None] * len(terms)  # Of the values: after the inputs come the results, and then the constants.

    def place_of(argument: Any) -> int:
        if isinstance(argument, Term):
            return places[argument]
        rest.append(argument)
        return len(inputs) + len(rest) - 1

    # A value is dropped after its last use, since the planner would store any that might still be read.
    last_use = {x: term for term in terms for x in term.inputs if x not in outputs}
    steps = [
        (
            t.operation,
            list(map(place_of, t.arguments)),
            places[t],
            [places[x] for x in t.inputs if last_use.get(x) is t],
        )
        for t in terms
    ]
    results = [places[term] for term in outputs]

    def formula(given: list[_core.Tensor]) -> list[_core.Tensor]:
        values = given + rest
        for operation, arguments, place, spent in steps:
            values[place] = operation(*[values[i] for i in arguments])
            for i in spent:
                values[i] = None
        return [values[i] for i in results]

    return formula
