"""A formula in pairgrad's operations as one node of PyTorch's graph, with derivatives of any order."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .. import _core

Formula = Callable[[list[_core.Tensor]], list[_core.Tensor]]
Twin = Callable[[Sequence[Tensor]], Sequence[Tensor]]  # The same function in PyTorch's operations

_core.use_openmp_of(torch._C.__file__)


class _Ticket(bytearray):
    """The memory of a saved tensor, which holds a number and keeps the pass of that number alive.

    PyTorch thus frees a pass exactly when it would free a layer's activations, as under `torch.utils.checkpoint`.
    """

    recorded: _core.Pass | None = None
    made_for: object = None


_tickets: weakref.WeakValueDictionary[int, _Ticket] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def _lent(x: Tensor) -> Any:
    return to_dlpack(x.resolve_neg())


def _start(formula: Formula, given: Sequence[Tensor], wanted: Sequence[bool]) -> tuple[_core.Pass, list[Tensor]]:
    _core.set_threads(torch.get_num_threads())
    recorded = _core.Pass()
    outputs = recorded.forward(formula, [_lent(x) for x in given], wanted)
    for y in outputs:
        y.untyped_storage().from_pairgrad = True  # type: ignore[attr-defined]
    return recorded, outputs


def _identity(given: Sequence[Tensor], wanted: Sequence[bool]) -> object:
    return [x.data_ptr() for x in given], list(wanted)


def forward(formula: Formula, given: Sequence[Tensor], wanted: Sequence[bool]) -> tuple[list[Tensor], Tensor]:
    """The outputs, and the ticket for which `backward` gives the gradients of what is wanted."""
    recorded, outputs = _start(formula, given, wanted)
    number = next(_numbers)
    ticket = _tickets[number] = _Ticket(8)
    ticket.recorded, ticket.made_for = recorded, _identity(given, wanted)
    return outputs, torch.frombuffer(ticket, dtype=torch.int64).fill_(number)


def backward(
    formula: Formula, given: Sequence[Tensor], wanted: Sequence[bool], number: Tensor, grads: Sequence[Tensor | None]
) -> list[Tensor | None]:
    ticket = _tickets.pop(int(number), _Ticket())
    recorded, ticket.recorded = ticket.recorded, None
    # A pass is spent by its first backward, and is of no use if its inputs have moved or others are wanted.
    if recorded is None or ticket.made_for != _identity(given, wanted):
        recorded = _start(formula, given, wanted)[0]
    _core.set_threads(torch.get_num_threads())
    return recorded.backward([x if x is None else _lent(x.to_dense()) for x in grads])


def _pulled_back(function: Any, vjp: Any, wanted: Sequence[bool], used: Sequence[bool]) -> Any:
    """The function from the inputs, and then the cotangents of the outputs that were used, to the wanted gradients."""

    def gradients(values: Sequence[Any]) -> Any:
        def of_wanted(variables: Sequence[Any]) -> list[Any]:
            chosen = iter(variables)
            return list(compress(function([next(chosen) if w else x for x, w in zip(values, wanted)]), used))

        return vjp(of_wanted, list(compress(values, wanted)), values[len(wanted) :])

    return gradients


def _pytorch_vjp(function: Twin, given: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Sequence[Tensor]:
    is_differentiated = torch.is_grad_enabled()
    with torch.enable_grad():
        variables = [x.view_as(x) for x in given]  # Or a path from one to another would count too.
        outputs = function(variables)
        varies = [y.requires_grad for y in outputs]
        outputs, cotangents = list(compress(outputs, varies)), list(compress(cotangents, varies))
        return torch.autograd.grad(outputs, variables, cotangents, True, is_differentiated, materialize_grads=True)


def differentiable_backward(
    formula: Formula, twin: Twin | None, given: Sequence[Tensor], wanted: Sequence[bool], grads: Sequence[Tensor | None]
) -> Sequence[Tensor]:
    """As `backward`, but the gradients are a formula too, and so have gradients of their own."""
    used = [x is not None for x in grads]
    values = [*given, *(x.to_dense() for x in grads if x is not None)]
    twin = twin and _pulled_back(twin, _pytorch_vjp, wanted, used)
    if twin and _are_batched(grads):
        return twin(values)
    return apply(_pulled_back(formula, _core.vjp, wanted, used), twin, values)


def _are_batched(grads: Sequence[Tensor | None]) -> bool:
    """Under `vmap`, as in `jacobian(vectorize=True)`, a cotangent stands for many and has no memory of its own."""
    return any(x is not None and x.layout is torch.strided and not torch._C._has_storage(x) for x in grads)


def _is_asked_for(node: Any) -> bool:
    """Whether this backward pass has a use for the node. That for a model's forces has none for its weights."""
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except RuntimeError:  # It refuses to answer for a leaf whose gradient `autograd.grad` returns.
        return True


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, formula: Formula, twin: Twin | None, *given: Tensor) -> tuple[Tensor, ...]:
        outputs, ticket = forward(formula, given, ctx.needs_input_grad[2:])
        ctx.formula, ctx.twin = formula, twin
        ctx.save_for_backward(ticket, *given)
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    @torch._disable_dynamo
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        ticket, *given = ctx.saved_tensors
        wanted = ctx.needs_input_grad[2:]
        if torch.is_grad_enabled() or _are_batched(grads):
            wanted = [_is_asked_for(node) for node, _ in ctx.next_functions]
            found: Any = iter(differentiable_backward(ctx.formula, ctx.twin, given, wanted, grads))
        else:
            found = iter(backward(ctx.formula, given, wanted, ticket, grads))
        return None, None, *(next(found) if is_wanted else None for is_wanted in wanted)


_apply_node = _Node.apply  # Taken before the back end has `apply` pause recordings, since this node runs them


def apply(formula: Formula, twin: Twin | None, given: Sequence[Tensor]) -> Sequence[Tensor]:
    """The formula's outputs, which are row-major and share no memory."""
    if torch.is_grad_enabled() and any(x.requires_grad for x in given):
        return _apply_node(formula, twin, *given)
    return _start(formula, given, [False] * len(given))[1]
