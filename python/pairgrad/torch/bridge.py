"""A C++ module as a PyTorch operator with a gradient."""

import json
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from . import passes
from .backend.scopes import current_scopes

Option = bool | int | float | str
_SHARED = "str spec, Tensor[] given, bool[] present, bool[] wanted, Tensor? seed"
torch.library.define("pairgrad::forward", f"({_SHARED}) -> Tensor[]")
torch.library.define("pairgrad::backward", f"({_SHARED}, Tensor ticket, Tensor[] cotangents) -> Tensor[]")


def spec_of(kind: str, options: Mapping[str, Option]) -> str:
    """A module and its options as text, which an operator can take and a pickle can hold."""
    for name, value in options.items():
        if not isinstance(value, Option):
            raise TypeError(f"{kind}: {name} must be a bool, an int, a float or a str, not {type(value).__name__}")
    return json.dumps([kind, options], sort_keys=True)


class Blueprint(NamedTuple):
    """What a spec stands for: the module's formula, and the paths and shapes of its weights, in order."""

    kind: str
    formula: _core.Formula
    shapes: dict[str, tuple[int, ...]]

    def check(self, weights: Mapping[str, Tensor]) -> None:
        faults = [f"{path} is unexpected" for path in weights if path not in self.shapes]
        for path, shape in self.shapes.items():
            if path not in weights:
                faults.append(f"{path} is missing")
            elif tuple(weights[path].shape) != shape:
                faults.append(f"{path} is {list(weights[path].shape)}, not {list(shape)}")
        if faults:
            more = f", and {len(faults) - 3} more" if len(faults) > 3 else ""
            raise ValueError(f"the weights do not fit pairgrad's {self.kind}: {', '.join(faults[:3])}{more}")


_blueprints: dict[str, Blueprint] = {}


def initial_weights(spec: str, seed: int) -> dict[str, Tensor]:
    kind, options = json.loads(spec)
    formula = _core.Formula(kind, options, seed)
    weights = dict(formula.take_weights())
    _blueprints[spec] = Blueprint(kind, formula, {path: tuple(x.shape) for path, x in weights.items()})
    return weights


def blueprint(spec: str) -> Blueprint:
    if spec not in _blueprints:
        initial_weights(spec, 0)
    return _blueprints[spec]


def run(
    spec: str,
    inputs: Sequence[Tensor | None],
    masks: Sequence[Tensor | None],
    weights: Sequence[Tensor],
    dropout: bool = False,
) -> list[Tensor]:
    """The module's outputs, each in its input's type. It computes in float64 if any value is, else in float32."""
    values = [x for x in inputs if x is not None]
    constants = [x.detach() for x in masks if x is not None]
    if not values or not all(x.is_floating_point() for x in values):
        raise TypeError(f"pairgrad takes float tensors, but got {[x.dtype for x in values]}")
    given = [*values, *constants, *weights]
    for x in given:
        if not x.is_cpu and not (x.is_meta and all(other.is_meta for other in given)):
            raise RuntimeError(f"pairgrad computes on the CPU, but a tensor is on {x.device}")
    if not torch.compiler.is_compiling() and current_scopes().transformed:
        raise RuntimeError("pairgrad's layers do not support forward-mode derivatives, torch.func or torch.jit.trace")
    is_double = any(x.dtype == torch.float64 for x in [*values, *weights])
    given = [x.to(torch.float64 if is_double else torch.float32) for x in given]
    wanted = [x.requires_grad and torch.is_grad_enabled() for x in given]
    present = [x is not None for x in [*inputs, *masks]]
    seed = torch.randint(2**62, (), device="cpu") if dropout else None
    outputs = torch.ops.pairgrad.forward(spec, given, present, wanted, seed)[:-1]
    return [y.to(x.dtype) for x, y in zip(values, outputs)]


def _formula(spec: str, present: list[bool], seed: Tensor | None) -> passes.Formula:
    """It takes the inputs that are present, and then the weights."""

    def formula(given: list[_core.Tensor]) -> list[_core.Tensor]:
        rest = iter(given)
        inputs = [next(rest) if is_present else None for is_present in present]
        return blueprint(spec).formula(list(rest), inputs, None if seed is None else int(seed))

    return formula


def _forward(spec: str, given: list[Tensor], present: list[bool], wanted: list[bool], seed: Tensor | None) -> Any:
    outputs, ticket = passes.forward(_formula(spec, present, seed), given, wanted)
    return [*outputs, ticket]


def _backward(spec: str, given: list[Tensor], *rest: Any) -> list[Tensor]:
    present, wanted, seed, ticket, cotangents = rest
    found = passes.backward(_formula(spec, present, seed), given, wanted, ticket, cotangents)
    return [x.new_zeros(x.shape) if grad is None else grad for x, grad in zip(compress(given, wanted), found)]


def _forward_shapes(spec: str, given: list[Tensor], present: list[bool], *_: Any) -> list[Tensor]:
    kind = json.loads(spec)[0]
    shapes = [tuple(x.shape) for x in given[: 2 if kind.startswith("Pairformer") and present[0] else 1]]
    if kind == "GatedAttention":
        batch = torch.broadcast_shapes(given[0].shape[:-2], given[present[1]].shape[:-2])
        shapes = [(*batch, given[0].shape[-2], given[-1].shape[-1])]
    return [*(given[0].new_empty(shape) for shape in shapes), given[0].new_empty(1, dtype=torch.int64)]


def _backward_shapes(spec: str, given: list[Tensor], present: list[bool], wanted: list[bool], *_: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in compress(given, wanted)]


def _save(ctx: Any, inputs: Any, output: list[Tensor]) -> None:
    ctx.spec, given, ctx.present, _, seed = inputs
    ctx.wanted = [x.requires_grad for x in given]  # An exported program's own list is from when it was traced.
    ctx.save_for_backward(seed, output[-1], *given)


def _gradients(ctx: Any, cotangents: list[Tensor]) -> Any:
    seed, ticket, *given = ctx.saved_tensors
    if torch.is_grad_enabled():
        formula = _formula(ctx.spec, ctx.present, seed)
        found = iter(passes.differentiable_backward(formula, None, given, ctx.wanted, cotangents[:-1]))
    else:
        dense = [x.to_dense() for x in cotangents[:-1]]
        found = iter(torch.ops.pairgrad.backward(ctx.spec, given, ctx.present, ctx.wanted, seed, ticket, dense))
    return None, [next(found) if is_wanted else None for is_wanted in ctx.wanted], None, None, None


torch.library.impl("pairgrad::forward", "cpu", _forward)
torch.library.impl("pairgrad::backward", "cpu", _backward)
torch.library.register_fake("pairgrad::forward", _forward_shapes)
torch.library.register_fake("pairgrad::backward", _backward_shapes)
torch.library.register_autograd("pairgrad::forward", _gradients, setup_context=_save)
