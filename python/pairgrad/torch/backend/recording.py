"""Runs PyTorch code on pairgrad, by noting its calls as it makes them.

A call that pairgrad takes returns a placeholder at once. When the code ends, or needs real numbers, the noted calls run
as one formula, and each placeholder that the code still holds turns into its tensor. The code itself runs as it always
did, so its hooks, branches and random numbers are its own.
"""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .calls import Call, call_for, form_of
from .placeholders import (
    Promise,
    become,
    has_memory,
    is_shared_with_others,
    layout_of,
    placeholder,
    promise_of,
    real_of,
)
from .program import Program, Step, program_for
from .report import tally
from .scopes import current_scopes, obstacle, within
from .table import OUT_OF_PLACE, TRANSLATIONS, Layout, Unsupported, require

# These ask only for what a placeholder has too.
_QUESTIONS = {
    *(getattr(Tensor, name).__get__ for name in "shape dtype device ndim layout requires_grad is_cuda is_cpu".split()),
    *(getattr(Tensor, name).__get__ for name in "is_meta is_sparse is_nested is_quantized is_mps is_xpu".split()),
    *(getattr(Tensor, name) for name in "size dim ndimension numel nelement stride is_contiguous __len__".split()),
    *(Tensor.is_floating_point, Tensor.is_complex, Tensor.element_size, torch.is_floating_point, torch.is_complex),
    *(torch.numel, torch.result_type),
}
# These make a tensor like their first argument, without reading it.
_IMITATIONS = {torch.empty_like, torch.rand_like, torch.randn_like, Tensor.new_empty, Tensor.new_tensor}
_TAKEN = TRANSLATIONS.keys() | OUT_OF_PLACE.keys()
_redispatch = getattr(torch.overrides, "redispatch_function", None)  # Not in older releases


class _Thread(threading.local):
    recording: "Recording | None" = None  # The innermost one


_thread = _Thread()


class Recording(TorchFunctionMode):
    """The calls that have been noted and not yet run."""

    def __init__(self, is_graph: bool = False) -> None:
        super().__init__()
        self.is_graph = is_graph  # No code runs but PyTorch's calls.
        self.scopes = current_scopes()
        self.is_paused = False
        self.is_one_program = True  # Nothing has run so far, in pairgrad or in PyTorch.
        self._clear()

    def _clear(self) -> None:
        self.inputs: dict[int, tuple[int, Layout, Tensor]] = {}  # By identity
        self.steps: list[Step] = []
        self.placeholders: list[tuple[weakref.ref[Tensor], Promise]] = []
        self.count = 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _QUESTIONS or self.is_paused:
            return function(*args, **kwargs)
        reason = "pairgrad lacks it"
        if current_scopes() != self.scopes:
            reason = obstacle() or "it is inside a scope that the block opened, such as a checkpoint"
        elif function is nn.functional.multi_head_attention_forward and _redispatch:
            with self:  # It is written in Python, so its own calls can be noted.
                return _redispatch(function, types, args, kwargs)
        elif function in _TAKEN:
            try:
                return self._take(function, args, kwargs)
            except Unsupported as why:
                reason = str(why)
        return self._leave(function, args, kwargs, reason)

    def _take(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if function is nn.functional.dropout and kwargs["training"] and kwargs["p"] > 0:
            return self._drop(args[0], **kwargs)
        found: list[tuple[Tensor, Layout, Promise | None]] = []

        def note_tensor(x: Any) -> Layout:
            promise = promise_of(x)
            if promise and (promise.real is not None or promise.flush != self.flush):
                x, promise = real_of(x), None
            layout = promise.layout if promise else layout_of(x)
            found.append((x, layout, promise))
            return layout

        form = form_of((*args, *kwargs.values()), note_tensor)
        call = call_for(function, form, tuple(kwargs), torch.is_grad_enabled(), self.scopes.default_dtype)
        if isinstance(call, str):
            raise Unsupported(call)
        first, _, promised = found[0] if found else (None, None, None)
        if call.is_identity:
            return first
        if call.in_place and not (promised and promised.is_alone()):
            raise Unsupported("it writes over memory that another tensor shares")
        if not self.is_graph and any(promise is None and is_shared_with_others(x) for x, _, promise in found):
            require(not call.is_view, "it is a view of memory that NumPy or the like may write")
            found = [(x.clone() if not p and is_shared_with_others(x) else x, layout, p) for x, layout, p in found]
        operands = tuple([promise.number if promise else self._input(x, layout) for x, layout, promise in found])
        self.steps.append(Step(call, operands, self.count))
        if call.in_place and promised and first is not None:
            # To write over a tensor that nothing else sees is to give its name to the result.
            promised.number, promised.layout = self._next_number(), call.results[0]
            return first.requires_grad_(promised.layout.requires_grad)
        results = [self._result(layout, call, promised) for layout in call.results]
        return call.container(results) if call.container else results[0]

    def _drop(self, x: Tensor, p: float, training: bool, inplace: bool) -> Any:
        """PyTorch draws the noise, as it would have for `x`."""
        self.is_one_program = False
        layout = promise.layout if (promise := promise_of(x)) else layout_of(x)
        noise = nn.functional.dropout(torch.ones_like(layout.empty("cpu")), p, inplace=True)
        return self.__torch_function__(Tensor.mul_ if inplace else Tensor.mul, (), (x, noise))

    def _next_number(self) -> int:
        self.count += 1
        return self.count - 1

    def _input(self, x: Tensor, layout: Layout) -> int:
        if id(x) not in self.inputs:
            self.inputs[id(x)] = self._next_number(), layout, x
        return self.inputs[id(x)][0]

    def _result(self, layout: Layout, call: Call, first: Promise | None) -> Tensor:
        sharers = [] if not call.is_view else first.sharers if first else None
        promise = Promise(self.flush, self._next_number(), layout, sharers)
        x = placeholder(promise)
        self.placeholders.append((weakref.ref(x), promise))
        return x

    def _leave(self, function: Any, args: Any, kwargs: dict[str, Any], reason: str) -> Any:
        self.is_one_program = False
        name = getattr(function, "__name__", str(function))
        if function in _IMITATIONS and args and (promise := promise_of(args[0])):
            args = (promise.layout.empty("cpu"), *args[1:])
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        # The call may write over any tensor that it gets, so whatever reads one of those must run first.
        if self.steps and tensors and (not all(map(has_memory, tensors)) or self._reads_any(tensors)):
            writes = function in OUT_OF_PLACE or (name.endswith("_") and not name.endswith("__"))
            self.flush(tensors[:1] if writes else [])
        if any(map(promise_of, tensors)):
            args, kwargs = tree_map_only(Tensor, real_of, (args, kwargs))
        result = function(*args, **kwargs)
        if tensors or isinstance(result, Tensor):
            tally.leave(function.__self__.__name__ if name in ("__get__", "__set__") else name, reason)
        return result

    def _reads_any(self, tensors: Sequence[Tensor]) -> bool:
        with torch._C.DisableTorchFunction():
            memories = {id(each): each for each in (x.untyped_storage() for x in tensors)}
            return any(id(x.untyped_storage()) in memories for *_, x in self.inputs.values())

    def _held(self) -> dict[int, Tensor]:
        return {promise.number: x for reference, promise in self.placeholders if (x := reference()) is not None}

    def program(self) -> Program:
        """For the placeholders that something still holds."""
        inputs = tuple([(number, layout) for number, layout, _ in self.inputs.values()])
        return program_for(inputs, tuple(self.steps), tuple(self._held()))

    def flush(self, doomed: Sequence[Tensor] = ()) -> None:
        """Runs what has been noted. The `doomed` tensors are about to be written over."""
        if self.steps:
            self._run(doomed)

    @torch._disable_dynamo
    def _run(self, doomed: Sequence[Tensor]) -> None:
        self.is_one_program = False
        held, inputs, program = self._held(), [x for *_, x in self.inputs.values()], self.program()
        self._clear()
        with within(self.scopes):
            program.run(inputs, lambda number, y: become(held[number], y) if number in held else y, doomed)

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The function's result, which holds placeholders until `flush`."""
        with paused(), self:
            outer, _thread.recording = _thread.recording, self
            try:
                return function(*args, **kwargs)
            except BaseException:  # What it has stored so far, such as a cache, must be real too.
                self.flush()
                raise
            finally:
                _thread.recording = outer


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Runs what this thread has noted, and leaves the calls within to PyTorch."""
    recording = _thread.recording
    if recording is None or recording.is_paused:
        yield
        return
    recording.flush()
    recording.is_paused, recording.is_one_program = True, False
    try:
        yield
    finally:
        recording.is_paused = False


def is_within_a_recording() -> bool:
    return _thread.recording is not None


def is_recording() -> bool:
    """Whether calls made here are being noted already."""
    recording = _thread.recording
    return recording is not None and not recording.is_paused and recording.scopes == current_scopes()


def run_recorded(function: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls the function, with as much of it as can be on pairgrad."""
    if is_recording():
        return function(*args, **kwargs)
    # PyTorch's encoder layers take a nested tensor only if no mode is watching.
    is_nested = any(isinstance(x, Tensor) and x.is_nested for x in args)
    if reason := "a tensor is not dense" if is_nested else obstacle():
        tally.leave(name, reason)
        return function(*args, **kwargs)
    recording = Recording()
    result = recording.call(function, *args, **kwargs)
    recording.flush()
    return result
