"""Translations of the functions that work element by element, and of those that make constants."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .table import OUT_OF_PLACE, Layout, Value, require, scalar, takes, typed
from .terms import DTYPES, Term, op


def _unary(names: str, function: Callable[[Term], Term]) -> None:
    @takes(names)
    def translation(out: Layout, input: Term) -> Term:
        require(out.dtype != torch.bool)
        return function(typed(input, out.dtype))


def _binary(names: str, function: Callable[[Any, Any], Term]) -> None:
    @takes(names)
    def translation(out: Layout, input: Value, other: Value) -> Term:
        require(out.dtype != torch.bool)
        return function(typed(input, out.dtype), typed(other, out.dtype))


def _comparison(name: str) -> None:
    @takes(f"{name} __{name}__")
    def translation(out: Layout, input: Term, other: Value) -> Term:
        tensors = (
            Layout(x.shape, x.shape, x.dtype, False).empty("meta") if isinstance(x, Term) else x for x in (input, other)
        )
        dtype = torch.result_type(*tensors)  # type: ignore[arg-type]
        return getattr(op, name)(typed(input, dtype), typed(other, dtype))


for _name in "abs acos cos erf exp floor log log1p neg rsqrt sigmoid sin sqrt square tanh relu".split():
    _unary(_name, getattr(op, _name))
_unary("F.relu", op.relu)
_unary("sign", lambda x: op.where(op.isnan(x), 0, op.sign(x)))
_unary("reciprocal", lambda x: op.div(1, x))
_binary("div divide true_divide", op.div)
_binary("remainder __mod__", op.remainder)
_binary("maximum", op.maximum)
_binary("minimum", op.minimum)
_binary("atan2", op.atan2)
_binary("rsub __rsub__", lambda x, other: op.sub(other, x))
_binary("__rdiv__", lambda x, other: op.div(other, x))
_binary("__rpow__", lambda x, other: op.pow(other, x))
for _name in "eq ne lt le gt ge".split():
    _comparison(_name)


@takes("add")
def add(out: Layout, input: Value, other: Value, *, alpha: float = 1) -> Term:
    require(out.dtype != torch.bool)
    other = typed(other, out.dtype) if alpha == 1 else op.mul(scalar(other, out.dtype), typed(alpha, out.dtype))
    return op.add(typed(input, out.dtype), other)


@takes("mul multiply")
def mul(out: Layout, input: Value, other: Value) -> Term:
    if out.dtype == torch.bool:
        return op.logical_and(scalar(input, out.dtype), scalar(other, out.dtype))
    return op.mul(typed(input, out.dtype), typed(other, out.dtype))


@takes("sub subtract")
def sub(out: Layout, input: Value, other: Value, *, alpha: float = 1) -> Term:
    require(not any(isinstance(x, bool) or getattr(x, "dtype", None) == torch.bool for x in (input, other)))
    if alpha != 1:
        return add(out, input, other, alpha=-alpha)
    return op.sub(typed(input, out.dtype), typed(other, out.dtype))


@takes("pow __pow__")
def power(out: Layout, input: Value, exponent: Value) -> Term:
    require(out.dtype.is_floating_point)
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return (op.sqrt if exponent > 0 else op.rsqrt)(typed(input, out.dtype))
    return op.pow(typed(input, out.dtype), typed(exponent, out.dtype))


OUT_OF_PLACE |= {Tensor.__ipow__: Tensor.pow, Tensor.__iand__: Tensor.__and__, Tensor.__ior__: Tensor.__or__}


@takes("F.silu", floats=True)
def silu(out: Layout, input: Term) -> Term:
    return op.silu(input)


@takes("F.gelu", floats=True)
def gelu(out: Layout, input: Term, approximate: str = "none") -> Term:
    if approximate == "none":
        return op.gelu(input)
    # (1 + tanh(u)) / 2 is sigmoid(2 u).
    factor = op.add(op.mul(op.square(input), 0.044715 * math.sqrt(8 / math.pi)), math.sqrt(8 / math.pi))
    return op.mul(input, op.sigmoid(op.mul(input, factor)))


@takes("F.leaky_relu", floats=True)
def leaky_relu(out: Layout, input: Term, negative_slope: float = 0.01) -> Term:
    return op.leaky_relu(input, negative_slope)


@takes("F.softplus", floats=True)
def softplus(out: Layout, input: Term, beta: float = 1, threshold: float = 20) -> Term:
    scaled = input if beta == 1 else op.mul(input, beta)
    smooth = op.softplus(scaled)
    return op.where(op.gt(scaled, threshold), input, smooth if beta == 1 else op.div(smooth, beta))


@takes("F.elu", floats=True)
def elu(out: Layout, input: Term, alpha: float = 1) -> Term:
    is_positive = op.gt(input, 0.0)
    # exp(x) - 1 is 2 t / (1 - t) for t = tanh(x / 2), which keeps the digits of a small x.
    t = op.tanh(op.mul(op.where(is_positive, 0.0, input), 0.5))
    return op.where(is_positive, input, op.div(op.mul(t, 2.0 * alpha), op.sub(1.0, t)))


@takes("F.mish", floats=True)
def mish(out: Layout, input: Term) -> Term:
    return op.mul(input, op.tanh(op.softplus(input)))


@takes("F.logsigmoid", floats=True)
def logsigmoid(out: Layout, input: Term) -> Term:
    return op.neg(op.softplus(op.neg(input)))


@takes("F.glu", floats=True)
def glu(out: Layout, input: Term, dim: int = -1) -> Term:
    half = out.shape[dim]
    return op.mul(op.slice(input, dim, 0, half, 1), op.sigmoid(op.slice(input, dim, half, 2 * half, 1)))


@takes("isnan")
def isnan(out: Layout, input: Term) -> Term:
    return op.isnan(input)


@takes("logical_not bitwise_not __invert__")
def logical_not(out: Layout, input: Term) -> Term:
    require(out.dtype == torch.bool)
    return op.logical_not(input)


@takes("logical_and bitwise_and __and__")
def logical_and(out: Layout, input: Term, other: Value) -> Term:
    require(out.dtype == torch.bool)
    return op.logical_and(input, scalar(other, out.dtype))


@takes("logical_or bitwise_or __or__")
def logical_or(out: Layout, input: Term, other: Value) -> Term:
    require(out.dtype == torch.bool)
    return op.logical_or(input, scalar(other, out.dtype))


@takes("where")
def where(out: Layout, condition: Term, input: Value, other: Value) -> Term:
    require(condition.dtype == torch.bool)
    if isinstance(other, Term):
        return op.where(condition, typed(input, out.dtype), typed(other, out.dtype))
    return op.where(condition, scalar(input, out.dtype), typed(other, out.dtype))


@takes("Tensor.where")
def where_method(out: Layout, input: Term, condition: Term, other: Value) -> Term:
    return where(out, condition, input, other)


@takes("masked_fill")
def masked_fill(out: Layout, input: Term, mask: Term, value: Value) -> Term:
    return where(out, mask, value, input)


def _share_at_bound(bound: Any) -> float:
    """How much of the gradient `clamp` gives to a value on its bound, which differs between PyTorch's releases."""
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), device="cpu", requires_grad=True)
        shares = x.clamp(min=bound).grad_fn(torch.ones_like(x))  # type: ignore[misc, operator]
        return float((shares[0] if isinstance(shares, tuple) else shares).detach())


_SHARE_AT_NUMBER, _SHARE_AT_TENSOR = _share_at_bound(0), _share_at_bound(torch.zeros((), device="cpu"))


@takes("clamp clip")
def clamp(out: Layout, input: Term, min: Value | None = None, max: Value | None = None) -> Term:
    require(out.dtype != torch.bool)
    x: Term = typed(input, out.dtype)
    low, high = (each if each is None else typed(each, out.dtype) for each in (min, max))
    clamped = op.clamp(x, low, high)
    share = _SHARE_AT_TENSOR if isinstance(min, Term) or isinstance(max, Term) else _SHARE_AT_NUMBER
    if share == 1 or not clamped.needs_gradient:
        return clamped
    if share == 0:
        inside = op.logical_and(
            op.gt(x, -math.inf if low is None else low), op.lt(x, math.inf if high is None else high)
        )
        return op.where(inside, x, op.stop_gradient(clamped))
    x = x if low is None else op.maximum(x, low)
    return x if high is None else op.minimum(x, high)


@takes("clamp_min")
def clamp_min(out: Layout, input: Term, min: Value) -> Term:
    return clamp(out, input, min)


@takes("clamp_max")
def clamp_max(out: Layout, input: Term, max: Value) -> Term:
    return clamp(out, input, None, max)


@takes("to type_as float double long bool clone contiguous Tensor.cpu")
def convert(out: Layout, input: Term, *_: Any, **__: Any) -> Term:
    return typed(input, out.dtype)


@takes("detach")
def detach(out: Layout, input: Term) -> Term:
    return input.detached


@takes("F.dropout")
def dropout(out: Layout, input: Term, p: float = 0.5, training: bool = True) -> Term:
    require(p == 0 or not training)  # The recording has PyTorch draw the noise of any other.
    return input


def _filled(out: Layout, value: Value) -> Term:
    require(not isinstance(value, Term))
    return op.broadcast_to(scalar(value, out.dtype), out.shape)


@takes("zeros zeros_like new_zeros")
def zeros(out: Layout, *_: Any, **__: Any) -> Term:
    return _filled(out, 0)


@takes("ones ones_like new_ones")
def ones(out: Layout, *_: Any, **__: Any) -> Term:
    return _filled(out, 1)


@takes("full full_like")
def full(out: Layout, like: Any, fill_value: Value, **_: Any) -> Term:
    return _filled(out, fill_value)


@takes("new_full")
def new_full(out: Layout, like: Term, size: Any, fill_value: Value, **_: Any) -> Term:
    return _filled(out, fill_value)


@takes("arange")
def arange(out: Layout, *bounds: Any, dtype: Any = None, device: Any = None) -> Term:
    require(all(type(x) is int for x in bounds))
    counted = range(*bounds)
    return op.cast(op.arange(counted.start, counted.stop, counted.step), DTYPES[out.dtype])


@takes("eye")
def eye(out: Layout, *_: int, dtype: Any = None, device: Any = None) -> Term:
    return op.triu(op.tril(_filled(out, 1), 0), 0)
