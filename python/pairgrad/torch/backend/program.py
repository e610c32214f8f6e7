"""A run of noted calls, made into formulas."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ... import _core
from .. import passes
from .attention import fuse_attention
from .calls import Call, input_term
from .placeholders import has_memory
from .report import tally
from .table import Layout
from .terms import formula_of, in_order, op


class Step(NamedTuple):
    """Tensors are numbered as they appear: an input when it is first used, and a result when it is made."""

    call: Call
    operands: tuple[int, ...]
    first_result: int

    @property
    def results(self) -> range:
        return range(self.first_result, self.first_result + len(self.call.results))


Settle = Callable[[int, Tensor], Tensor]


class Program:
    """Computes the `wanted` tensors from the inputs."""

    def __init__(self, inputs: Sequence[tuple[int, Layout]], steps: Sequence[Step], wanted: Sequence[int]) -> None:
        self.inputs, self.size = [number for number, _ in inputs], len(steps)
        layouts = dict(inputs) | {i: x for step in steps for i, x in zip(step.results, step.call.results)}
        needed, useful = set(wanted), []
        for step in reversed(steps):
            if not needed.isdisjoint(step.results):
                needed.update(step.operands)
                useful.append(step)

        # PyTorch sees a formula as one node. A tensor that the program holds may get a hook, or be asked for its
        # gradient, so whatever comes after it must be in another node.
        ends = {number for number in _owners(steps, wanted)[0] if layouts[number].requires_grad}
        runs: list[list[Step]] = [[]]
        has_ended = False
        for step in reversed(useful):
            if has_ended and not step.call.is_view:
                runs.append([])
                has_ended = False
            runs[-1].append(step)
            has_ended = has_ended or not ends.isdisjoint(step.results)
        self.parts: list[_Part] = []
        needed = set(wanted)
        for run in reversed(runs):
            self.parts.insert(0, _Part(layouts, run, [i for step in run for i in step.results if i in needed]))
            needed.update(self.parts[0].inputs)

    def run(self, inputs: Sequence[Tensor], settle: Settle, doomed: Sequence[Tensor] = ()) -> dict[int, Tensor]:
        """`settle` gets each result before anything else does, and returns the tensor that holds it from then on.

        The `doomed` tensors are about to be written over, so a backward pass needs copies of them.
        """
        values = dict(zip(self.inputs, inputs))
        tally.taken += self.size
        for part in self.parts:
            part.run(values, settle, doomed)
        return values


def _owners(steps: Sequence[Step], numbers: Sequence[int]) -> tuple[set[int], list[Step]]:
    """The tensors that own the memory of these, and the steps that take the views in between."""
    views = {i: step for step in steps if step.call.is_view for i in step.results}
    owners, between = set(), set()
    for number in numbers:
        while number in views:
            between.add(views[number])
            number = views[number].operands[0]
        owners.add(number)
    return owners, sorted(between, key=lambda step: step.first_result)


class _Part:
    """One formula. A view of its results must share their memory as it would have in PyTorch, so PyTorch takes it."""

    def __init__(self, layouts: dict[int, Layout], steps: Sequence[Step], wanted: Sequence[int]) -> None:
        self.layouts, self.steps = layouts, steps
        made = {i for step in steps for i in step.results}
        self.inputs = sorted({i for step in steps for i in step.operands} - made)
        terms = {number: input_term(layouts[number]) for number in self.inputs}
        for step in steps:
            terms.update(zip(step.results, step.call.in_pairgrad([terms[i] for i in step.operands])))
        owners, self.views = _owners(steps, wanted)
        self.outputs = sorted(owners & made)
        # A formula's outputs are row-major, so each is given with its axes in the order in which they must lie.
        self.orders = [_memory_order(layouts[number]) for number in self.outputs]
        outputs = [op.permute(terms[i], order) if order else terms[i] for i, order in zip(self.outputs, self.orders)]
        # An input that no gradient reaches must not be linked to the node, or its own graph would stay alive.
        reached = set(in_order(outputs, lambda term: term.needs_gradient))
        self.unlinked = {i for i in self.inputs if layouts[i].requires_grad and terms[i] not in reached}
        fuse_attention(outputs)
        self.formula = formula_of([terms[number] for number in self.inputs], outputs)

    def in_pytorch(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The formula's twin."""
        values = dict(zip(self.inputs, inputs))
        for call, operands, first_result in self.steps:
            values.update(enumerate(call.in_pytorch([values[i] for i in operands]), first_result))
        outputs = (values[i].permute(order) if order else values[i] for i, order in zip(self.outputs, self.orders))
        return [y.clone(memory_format=torch.contiguous_format) for y in outputs]

    def run(self, values: dict[int, Tensor], settle: Settle, doomed: Sequence[Tensor]) -> None:
        if self.outputs:
            given = [values[i].detach() if i in self.unlinked else values[i] for i in self.inputs]
            if any(x.requires_grad for x in given):
                given = [x.clone() if _may_change(x, doomed) else x for x in given]
            for number, order, y in zip(self.outputs, self.orders, self._compute(given)):
                y = y.movedim(list(range(len(order))), order) if order else y
                values[number] = settle(number, y if self.layouts[number].requires_grad else y.detach())
        for call, operands, first_result in self.views:
            tensors = [values[i] if i in values else self.layouts[i].empty("meta") for i in operands]
            for number, y in enumerate(call.in_pytorch(tensors), first_result):
                values[number] = settle(number, y)

    def _compute(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        try:
            return passes.apply(self.formula, self.in_pytorch, inputs)
        except _core.Error as error:  # PyTorch then has a result where pairgrad has none, or an error of its own.
            tally.taken -= len(self.steps)
            tally.leave(f"a run of {len(self.steps)} operations", str(error))
        return self.in_pytorch(inputs)


def _may_change(x: Tensor, doomed: Sequence[Tensor]) -> bool:
    """Whether the backward pass needs a copy. A vector without a gradient is often a running statistic."""
    is_doomed = any(has_memory(each) and x.untyped_storage() is each.untyped_storage() for each in doomed)
    return is_doomed or x.is_inference() or (x.dim() <= 1 and not x.requires_grad)


def _memory_order(layout: Layout) -> list[int]:
    """The axes from the largest stride to the smallest, or nothing if that is row-major."""
    order = sorted(range(len(layout.shape)), key=lambda axis: -layout.strides[axis])
    long = [axis for axis in order if layout.shape[axis] > 1]
    return [] if long == sorted(long) else order


# A model's blocks are alike, and so are its steps.
program_for = functools.lru_cache(maxsize=256)(Program)
