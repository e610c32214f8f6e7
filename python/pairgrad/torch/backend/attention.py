"""Finds attention that a model has written out, and gives it to the kernel that never holds the logits.

The pattern is a product, then perhaps a scale, biases and masks, then a softmax and a second product.
"""

import collections
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ... import _core
from .terms import Term, in_order, listed

Tensor = _core.Tensor
# A fill from here down leaves a key no weight at all, so it acts as a mask.
_MASKING_FILL = -1e9


def _einsum(labels: Sequence[str], result: str, *operands: Tensor) -> Tensor:
    return _core.einsum(f"{','.join(labels)}->{result}", operands)


def contraction(labels: Sequence[str], result: str, operands: Sequence[Term]) -> Term:
    """An einsum that has a letter for every axis."""
    return Term(_einsum, labels, result, *operands)


@dataclass
class _Logits:
    product: Term
    # What is done to the product, in order. The tensor that a step takes is its last argument.
    steps: list[tuple[Any, ...]] = field(default_factory=list)


def _logits_of(term: Term, uses: collections.Counter[Term]) -> _Logits | None:
    if uses[term] != 1:
        return None
    if term.operation is _einsum:
        return _Logits(term) if len(term.inputs) == 2 else None
    choices: list[tuple[Any, ...]] = []  # The argument that may be the logits so far, and the step
    if term.operation in (_core.add, _core.mul):
        a, b = term.arguments
        choices = [(a, term.operation, b), (b, term.operation, a)]
    elif term.operation in (_core.div, _core.sub):
        choices = [(term.arguments[0], term.operation, term.arguments[1])]
    elif term.operation is _core.where:
        test, a, b = term.arguments
        choices = [(a, _keep, b, test), (b, _hide, a, test)]
    for inner, *step in choices:
        if not isinstance(inner, Term) or not (logits := _logits_of(inner, uses)):
            continue
        is_by_number = not isinstance(step[1], Term)
        if step[0] in (_core.mul, _core.div):
            fits = is_by_number and not logits.steps and step[1] != 0 and math.isfinite(step[1])
        elif step[0] in (_core.add, _core.sub):
            fits = not is_by_number
        else:
            fits = is_by_number and step[1] <= _MASKING_FILL
        if fits and getattr(term, "shape", None) == logits.product.shape:
            return _Logits(logits.product, [*logits.steps, tuple(step)])
    return None


def _keep(logits: Tensor, fill: float, test: Tensor) -> Tensor:
    return _core.where(test, logits, fill)


def _hide(logits: Tensor, fill: float, test: Tensor) -> Tensor:
    return _core.where(test, fill, logits)


def fuse_attention(outputs: Sequence[Term]) -> None:
    """Rewrites the graph in place."""
    terms = in_order(outputs)
    uses = collections.Counter([*outputs, *(x for term in terms for x in term.inputs)])
    for term in terms:
        if term.operation is _einsum and len(term.inputs) == 2:
            for side, weights in enumerate(term.inputs):
                if weights.operation is _core.softmax and uses[weights] == 1:
                    if (logits := _logits_of(weights.arguments[0], uses)) and _fuse(term, side, logits):
                        break


def _fuse(mixing: Term, side: int, logits: _Logits) -> bool:
    """The letters of the logits are used throughout, with `?` for the values' channels."""
    (of_query, of_key), of_logits, query, key = logits.product.arguments
    labels, of_result = mixing.arguments[:2]
    weights, value = mixing.inputs[side], mixing.inputs[1 - side]
    renamed = dict(zip(labels[side], of_logits))
    of_value, of_result = ("".join(renamed.get(x, "?") for x in each) for each in (labels[1 - side], of_result))
    keys = of_logits[weights.arguments[1]]
    if keys in of_query:
        query, key, of_query, of_key = key, query, of_key, of_query
    queries = "".join(x for x in of_logits if x not in of_key)
    heads = "".join(x for x in of_logits if x not in (queries, keys))
    channels = "".join(x for x in of_query if x not in of_logits)
    wanted = [heads + queries + channels, heads + keys + channels, heads + keys + "?", heads + queries + "?"]
    found = [of_query, of_key, of_value, of_result]
    if len(queries) != 1 or len(channels) != 1 or len(renamed) != len(of_logits):
        return False
    if any(sorted(a) != sorted(b) for a, b in zip(wanted, found)) or len({*labels[0], *labels[1]}) != len(renamed) + 1:
        return False
    sizes = [
        (x.shape[of.index(channels)], x.shape[of.index(keys)] if keys in of else 0)
        for x, of in [(query, of_query), (key, of_key)]
    ]
    if (
        sizes[0][0] != sizes[1][0] or sizes[1][1] != value.shape[of_value.index(keys)]
    ):  # An einsum would broadcast them.
        return False

    orders = [[have.index(x) for x in want] for have, want in zip(found, wanted[:3])]
    of_terms = [of_logits.index(x) for x in heads + queries + keys]
    back = [wanted[3].index(x) for x in of_result]
    steps = [step[:-1] for step in logits.steps]
    mixing.operation = functools.partial(_attend, orders, of_terms, back, steps)
    mixing.arguments = (listed([query, key, value]), *(step[-1] for step in logits.steps))
    mixing.arguments[0].serial = mixing.serial - 0.5
    return True


def _attend(
    orders: list[list[int]], of_terms: list[int], back: list[int], steps: list[Any], factors: Any, *operands: Any
) -> Tensor:
    def aligned(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        # The kernel reads rows of keys.
        return _core.contiguous(
            _core.permute(_core.reshape(x, [1] * (len(of_terms) - len(x.shape)) + x.shape), of_terms)
        )

    query, key, value = map(_core.permute, factors, orders)
    steps = [(*step, aligned(x)) for step, x in zip(steps, operands)]
    if options := _kernel_options(steps):
        return _core.permute(_core.attention(query, key, value, *options), back)
    logits = _core.einsum("...qd,...kd->...qk", [query, key])
    for operation, *arguments in steps:
        logits = operation(logits, *arguments)
    return _core.permute(_core.einsum("...qk,...ke->...qe", [_core.softmax(logits, -1), value]), back)


def _kernel_options(steps: list[Any]) -> tuple[Tensor | None, Tensor | None, bool, float] | None:
    """The bias, the mask and the scale. None if a query sees no key, where each way of masking has its own result."""
    scale, biases, masks, finite, fills, lowest = 1.0, [], [], [], [], 0.0
    for operation, *_, x in steps:
        if operation in (_core.mul, _core.div):
            scale = x if operation is _core.mul else 1 / x
        elif operation in (_core.add, _core.sub):
            x = x if operation is _core.add else _core.neg(x)
            least = _over_all(_core.min, x)
            if not least > -math.inf:
                finite.append(_core.gt(x, -math.inf))
            if least != 0 or not x.is_constant or _over_all(_core.max, x) != 0:  # Without padding, a mask adds zeros.
                biases.append(x)
            lowest += min(least, 0)
        else:
            masks.append(x if operation is _keep else _core.logical_not(x))
            fills.append(_[0])
    if any(fill > -math.inf and not lowest > fill / 2 for fill in fills):
        return None
    if masks or finite:
        visible = functools.reduce(_core.logical_and, masks + finite)
        if not _over_all(_core.min, _core.any(visible, [-1], False)):
            return None
    bias = functools.reduce(_core.add, biases) if biases else None
    return bias, functools.reduce(_core.logical_and, masks) if masks else None, False, scale


def _over_all(reduction: Any, x: Tensor) -> float:
    return reduction(_core.stop_gradient(x), list(range(len(x.shape))), False).item()
