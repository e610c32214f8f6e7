"""A run of noted calls, made into one formula."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ... import _core
from .. import passes
from .attention import fuse_attention
from .calls import Call, input_term
from .report import tally
from .table import Layout
from .terms import formula_of, op


class Step(NamedTuple):
    """Tensors are numbered as they appear: an input when it is first used, and a result when it is made."""

    call: Call
    operands: tuple[int, ...]
    first_result: int


class Program:
    """Computes the `wanted` tensors from the inputs."""

    def __init__(self, inputs: Sequence[tuple[int, Layout]], steps: Sequence[Step], wanted: Sequence[int]) -> None:
        self.inputs, self.steps = [number for number, _ in inputs], steps
        self.layouts = dict(inputs)
        terms = {number: input_term(layout) for number, layout in inputs}
        made_by = {}
        for step in steps:
            results = step.call.in_pairgrad([terms[i] for i in step.operands])
            for number, (term, layout) in enumerate(zip(results, step.call.results), step.first_result):
                terms[number], self.layouts[number], made_by[number] = term, layout, step

        # A view must share its memory as it would have in PyTorch. So pairgrad computes only the tensor that owns the
        # memory, and PyTorch takes the view of that.
        views, owners = set(), set()
        for number in wanted:
            while number in made_by and made_by[number].call.is_view:
                views.add(made_by[number])
                number = made_by[number].operands[0]
            owners.add(number)
        self.views = sorted(views, key=lambda step: step.first_result)
        self.outputs = sorted(owners - set(self.inputs))
        # A formula's outputs are row-major, so each is given with its axes in the order in which they must lie.
        self.orders = [_memory_order(self.layouts[number]) for number in self.outputs]
        outputs = [op.permute(terms[i], order) if order else terms[i] for i, order in zip(self.outputs, self.orders)]
        fuse_attention(outputs)
        self.formula = formula_of([terms[number] for number in self.inputs], outputs)

    def in_pytorch(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The formula's twin."""
        values = dict(zip(self.inputs, inputs))
        for call, operands, first_result in self.steps:
            values.update(enumerate(call.in_pytorch([values[i] for i in operands]), first_result))
        outputs = (values[i].permute(order) if order else values[i] for i, order in zip(self.outputs, self.orders))
        return [y.clone(memory_format=torch.contiguous_format) for y in outputs]

    def run(
        self, inputs: Sequence[Tensor], settle: Callable[[int, Tensor], Tensor], doomed: Sequence[int] = ()
    ) -> dict[int, Tensor]:
        """`settle` gets each result before a view is taken of it, and returns the tensor that holds it from then on.

        The `doomed` inputs are about to be written over, so a backward pass needs copies of them.
        """
        values = dict(zip(self.inputs, inputs))
        tally.taken += len(self.steps)
        if self.outputs:
            given = [x.clone() if i in doomed else x for i, x in enumerate(inputs)] if doomed else inputs
            for number, order, y in zip(self.outputs, self.orders, self._compute(given)):
                y = y.movedim(list(range(len(order))), order) if order else y
                values[number] = settle(number, y if self.layouts[number].requires_grad else y.detach())
        for call, operands, first_result in self.views:
            tensors = [values[i] if i in values else self.layouts[i].empty("meta") for i in operands]
            for number, y in enumerate(call.in_pytorch(tensors), first_result):
                values[number] = settle(number, y)
        return values

    def _compute(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        try:
            return passes.apply(self.formula, self.in_pytorch, inputs)
        except _core.Error as error:  # PyTorch then has a result where pairgrad has none, or an error of its own.
            tally.taken -= len(self.steps)
            tally.leave(f"a run of {len(self.steps)} operations", str(error))
        return self.in_pytorch(inputs)


def _memory_order(layout: Layout) -> list[int]:
    """The axes from the largest stride to the smallest, or nothing if that is row-major."""
    order = sorted(range(len(layout.shape)), key=lambda axis: -layout.strides[axis])
    long = [axis for axis in order if layout.shape[axis] > 1]
    return [] if long == sorted(long) else order


# A model's blocks are alike, and so are its steps.
program_for = functools.lru_cache(maxsize=256)(Program)
