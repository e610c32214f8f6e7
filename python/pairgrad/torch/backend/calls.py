"""What a call of a PyTorch function would give, found without computing anything.

PyTorch runs the call on its meta device, where tensors have no numbers. So types, strides, views and errors are exactly
its own. That takes far longer than noting a call does, so the answer is kept for all calls of the same form.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import arithmetic, reductions, shapes  # noqa: F401 (They fill the table.)
from .table import FOR_FLOATS, OUT_OF_PLACE, TRANSLATIONS, Layout, Unsupported, require
from .terms import DTYPES, Term

_PLAIN = {int, str, type(None), type(...), torch.dtype, torch.device, torch.layout, torch.memory_format}
_NOTHING = {"out": None, "inplace": False, "requires_grad": False, "pin_memory": False, "layout": torch.strided}
_MOST_AXES = 12


def form_of(x: Any, layout_of: Callable[[Any], Layout]) -> Any:
    """An argument as a key for a dictionary, with its layout in the place of each tensor."""
    kind = type(x)
    if kind in _PLAIN:
        return x
    if kind is tuple or kind is list or kind is torch.Size:
        return (list if kind is list else tuple, *[form_of(item, layout_of) for item in x])
    if kind is bool or isinstance(x, float):  # Python holds 1, 1.0 and True equal, and 0.0 and -0.0.
        return (bool if kind is bool else float, x, x or str(x))
    if kind is slice:
        require(not any(isinstance(each, Tensor) for each in (x.start, x.stop, x.step)))
        return (slice, *[form_of(each, layout_of) for each in (x.start, x.stop, x.step)])
    return layout_of(x)


def _filled(form: Any, tensors: Iterator[Any], device: str) -> Any:
    """The reverse of `form_of`."""
    if type(form) is Layout:
        return next(tensors)
    if isinstance(form, torch.device) or form == "cpu":
        require(torch.device(form).type == "cpu", "a tensor is not on the CPU")
        return device
    if not isinstance(form, tuple):
        return form
    if form[0] in (bool, float):
        return form[0](form[1])
    items = [_filled(item, tensors, device) for item in form[1:]]
    return slice(*items) if form[0] is slice else form[0](items)


def _leaves(form: Any) -> list[Any]:
    """A layout counts as one."""
    return [x for item in form for x in _leaves(item)] if type(form) is tuple else [form]


def input_term(layout: Layout) -> Term:
    term = Term()
    term.needs_gradient = layout.requires_grad
    return term.like(layout)


@dataclass(eq=False)
class Call:
    """A function, with all of its arguments but the numbers in its tensors."""

    function: Any
    form: Any  # Of the values of the arguments
    names: tuple[str, ...]  # Of the last of them
    with_gradients: bool
    in_place: bool = False  # The program's own call writes over its first tensor. `function` does not.
    results: Sequence[Layout] = ()
    container: Any = None  # The type of the result, if that is several tensors
    is_view: bool = False  # The results share the memory of the first tensor.
    is_identity: bool = False  # The result is the first tensor itself.

    def _arguments(self, tensors: Sequence[Any], device: str = "cpu") -> tuple[Sequence[Any], dict[str, Any]]:
        values = _filled(self.form, iter(tensors), device)
        count = len(values) - len(self.names)
        named = zip(self.names, values[count:])
        return values[:count], {name: x for name, x in named if name != "inplace" and x is not _NOTHING.get(name, self)}

    def in_pytorch(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        arguments, options = self._arguments(tensors)
        with torch.set_grad_enabled(self.with_gradients and torch.is_grad_enabled()):
            result = self.function(*arguments, **options)
        return result if self.container else [result]

    def in_pairgrad(self, inputs: Sequence[Term]) -> Sequence[Term]:
        if not self.with_gradients:
            inputs = [x.detached for x in inputs]
        arguments, options = self._arguments(inputs)
        out = self.results if self.container else self.results[0]
        result = TRANSLATIONS[self.function](out, *arguments, **options)
        return [term.like(layout) for term, layout in zip(result if self.container else [result], self.results)]

    def infer(self) -> None:
        leaves = _leaves(self.form)
        layouts = [x for x in leaves if type(x) is Layout]
        tensors = [x.empty("meta") for x in layouts]
        arguments, options = self._arguments(tensors, "meta")
        require(not options.keys() & _NOTHING.keys() and "meta" not in leaves)
        if not tensors:
            options["device"] = "meta"
        try:
            result = tensors[0] if self.function is Tensor.cpu else self.function(*arguments, **options)
        except Exception as error:
            raise Unsupported("PyTorch cannot give its result's shape without computing it") from error
        self.container = type(result) if isinstance(result, tuple) else None
        outputs = result if self.container else [result]
        require(all(isinstance(y, Tensor) for y in outputs))
        for x in [*tensors, *outputs]:
            require(x.dtype in DTYPES, f"a tensor is {x.dtype}")
            require(x.is_meta, "a tensor is not on the CPU")
            require(x.numel() > 0 and x.dim() <= _MOST_AXES, "a tensor is empty, or has too many axes")
        if self.function in FOR_FLOATS:
            require(all(x.dtype == tensors[0].dtype and x.is_floating_point() for x in tensors))
        if self.function is torch.nn.functional.scaled_dot_product_attention and result.shape == tensors[0].shape:
            if result.dim() == 4:  # As the CPU's kernel lays it out
                outputs = [torch.empty_like(tensors[0])]
        self.is_identity = bool(tensors) and result is tensors[0]
        self.is_view = bool(tensors) and outputs[0].untyped_storage() is tensors[0].untyped_storage()
        self.results = [Layout(tuple(y.shape), y.stride(), y.dtype, False) for y in outputs]
        if self.in_place and not self.is_identity:
            first = layouts[0]
            fits = not self.is_view and (result.shape, result.dtype) == (first.shape, first.dtype)
            require(fits and 0 not in first.strides and (self.with_gradients or not first.requires_grad))
            self.results = [first]
        try:
            terms = self.in_pairgrad([input_term(x) for x in layouts])
        except TypeError as error:
            raise Unsupported("pairgrad lacks this form of it") from error
        self.results = [y._replace(requires_grad=term.needs_gradient) for y, term in zip(self.results, terms)]


@functools.lru_cache(maxsize=16384)
def call_for(function: Any, form: Any, names: tuple[str, ...], with_gradients: bool, default_dtype: Any) -> Call | str:
    """The call, or the reason why it is left to PyTorch."""
    options = dict(zip(reversed(names), reversed(form)))
    in_place = function in OUT_OF_PLACE or options.get("inplace") == form_of(True, Layout._make)
    call = Call(OUT_OF_PLACE.get(function, function), form, names, with_gradients, in_place)
    try:
        call.infer()
    except Unsupported as reason:
        return str(reason)
    return call
