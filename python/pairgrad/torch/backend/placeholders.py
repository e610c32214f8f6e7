"""Tensors whose numbers are not computed yet."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge
from torch.utils._pytree import tree_map_only

from .table import Layout, Unsupported


@dataclass(slots=True, eq=False)
class Promise:
    """What a placeholder stands for."""

    flush: Callable[[], None]  # Of its recording
    number: int
    layout: Layout
    # The placeholders that share its memory, itself included; or None if that is the memory of a real tensor
    sharers: list[weakref.ref[Tensor]] | None
    real: Tensor | None = None  # Set if the placeholder could not turn into its tensor, because C++ code holds it

    def is_alone(self) -> bool:
        return self.sharers is not None and sum(each() is not None for each in self.sharers) == 1

    def __call__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """PyTorch calls this if a placeholder reaches a kernel unseen, as from another thread or a C++ extension."""
        args, kwargs = tree_map_only(Tensor, real_of, (args, kwargs or {}))
        return function(*args, **kwargs)


class _Hollow(Tensor):
    __torch_dispatch__ = Promise.__call__  # type: ignore[assignment]


def placeholder(promise: Promise) -> Tensor:
    """It has no memory. Its class is Tensor itself, since models do ask `type(x) is torch.Tensor`."""
    shape, strides, dtype, requires_grad = promise.layout
    x = Tensor._make_wrapper_subclass(_Hollow, shape, strides, dtype=dtype, requires_grad=requires_grad)
    x.__class__ = Tensor  # type: ignore[assignment]
    x.__dict__["__torch_dispatch__"] = promise
    if promise.sharers is not None:
        promise.sharers.append(weakref.ref(x))
    return x


def promise_of(x: Any) -> Promise | None:
    return x.__dict__.get("__torch_dispatch__") if type(x) is Tensor else None


def real_of(x: Tensor) -> Tensor:
    if (promise := promise_of(x)) and promise.real is None:
        promise.flush()
        if promise.real is None and promise_of(x):
            raise RuntimeError("pairgrad: this tensor has no value, since an error stopped the block that made it")
    return x if promise is None or promise.real is None else promise.real


def become(x: Any, real: Any) -> Any:
    """Turns a placeholder into its tensor, wherever the program has put it. Returns the one that has the numbers."""
    if x._use_count() == 1 and real._use_count() == 1:
        torch._C._swap_tensor_impl(x, real)
        del x.__torch_dispatch__
        return x
    # C++ code holds it, as `vmap` does. It stays, passes its calls on to the real tensor, and its gradient too.
    vars(x)["__torch_dispatch__"].real = real
    if x.requires_grad:
        holders = x._use_count()
        leaf = get_gradient_edge(x)  # This makes one more holder, unless a node has been linked to `x` already.
        if x._use_count() == holders:
            raise RuntimeError(
                "pairgrad: a block gave a tensor that needs a gradient to code that cannot be followed: another "
                "thread, a C++ extension, or an autograd.Function whose `apply` was stored before pairgrad.torch was "
                'imported. Import that earlier, or use torch.compile(model, backend="pairgrad") in place of accelerate'
            )
        del leaf
        with torch.autograd._unsafe_preserve_version_counter(x):  # A checkpoint may have saved it.
            _link(real, x.requires_grad_(False))
    return real


class _Link(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, real: Tensor, x: Tensor) -> Tensor:
        ctx.mark_dirty(x)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


_link = _Link.apply  # Taken before `apply` is made to pause recordings


def layout_of(x: Any) -> Layout:
    """Of a tensor that pairgrad can read."""
    kind = type(x)
    if kind is not Tensor and kind is not nn.Parameter:
        raise Unsupported(f"an argument is a {kind.__name__}")
    if not x.is_cpu:
        raise Unsupported("a tensor is not on the CPU")
    if not has_memory(x) or x.is_nested or x._is_zerotensor():
        raise Unsupported("a tensor is not dense")
    return Layout(x.shape, x.stride(), x.dtype, x.requires_grad)


def is_shared_with_others(x: Tensor) -> bool:
    """Whether code that PyTorch does not see may write it, as with `from_numpy`. PyTorch cannot resize such memory."""
    if type(x) is nn.Parameter:  # Which is often mapped from a file
        return False
    memory = x.untyped_storage()
    return not memory.resizable() and not hasattr(memory, "from_pairgrad")


def has_memory(x: Tensor) -> bool:
    return torch._C._has_storage(x) and "__torch_dispatch__" not in x.__dict__
