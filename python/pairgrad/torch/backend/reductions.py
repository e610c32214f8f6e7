"""Translations of reductions, norms and products."""

import math
import string
from collections.abc import Sequence
from typing import Any

import torch

from .attention import contraction
from .table import Dims, Layout, axes, require, takes, typed
from .terms import DTYPES, Term, op


def _reduced(x: Term, dims: Dims) -> list[int]:
    """An empty list means all axes to some of PyTorch's functions, and none to others."""
    found = axes(x, dims)
    require(found)
    return found


def _reduction(name: str, operation: str) -> None:
    @takes(name)
    def translation(out: Layout, input: Term, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Term:
        require(name != "sum" or out.dtype != torch.bool)
        return getattr(op, operation)(typed(input, out.dtype), _reduced(input, dim), keepdim)


def _extreme(name: str) -> None:
    @takes(f"arg{name}")
    def position(out: Layout, input: Term, dim: int, keepdim: bool = False) -> Term:
        require(input.dtype != torch.bool)
        return op.reshape(getattr(op, f"arg{name}")(input, *axes(input, dim)), out.shape)

    @takes(name)
    def translation(out: Any, input: Term, dim: int | Term | None = None, keepdim: bool = False) -> Any:
        if isinstance(dim, Term):
            return getattr(op, f"{name}imum")(typed(input, out.dtype), typed(dim, out.dtype))
        values = getattr(op, name)(input, _reduced(input, dim), keepdim)
        if dim is None:
            return values
        kept = [1 if i == dim % input.rank else size for i, size in enumerate(input.shape)]
        positions = position(out[1], input, dim)
        if input.needs_gradient:  # Of equal values, it goes to the first alone.
            values = op.reshape(op.take_along_dim(input, op.reshape(positions, kept), dim), out[0].shape)
        return values, positions


def _spread(name: str, operation: str) -> None:
    @takes(name, floats=True)
    def translation(
        out: Layout,
        input: Term,
        dim: Dims = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: Any = None,
    ) -> Term:
        require(not isinstance(dim, bool))
        less = float(unbiased if correction is None else correction)
        require(less < math.prod(input.shape) / math.prod(out.shape))
        return getattr(op, operation)(input, _reduced(input, dim), less, keepdim)


def _along(names: str, operation: str) -> None:
    @takes(names, floats=operation != "cumsum")
    def translation(out: Layout, input: Term, dim: int, dtype: Any = None, *, _stacklevel: int = 0) -> Term:
        require(dim is not None and out.dtype != torch.bool)
        return getattr(op, operation)(typed(input, out.dtype), *axes(input, dim))


for _name in "sum mean any all logsumexp".split():
    _reduction(_name, _name)
for _name in "max", "min":
    _reduction(f"a{_name}", _name)
    _extreme(_name)
_spread("var", "var")
_spread("std", "stddev")
_along("softmax F.softmax", "softmax")
_along("log_softmax F.log_softmax", "log_softmax")
_along("cumsum", "cumsum")


@takes("linalg.vector_norm", floats=True)
def vector_norm(out: Layout, x: Term, ord: Any = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Term:
    require(ord in (1, 2))
    return op.norm(typed(x, out.dtype), ord, _reduced(x, dim), keepdim)


@takes("norm", floats=True)
def norm(out: Layout, input: Term, p: Any = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Term:
    return vector_norm(out, input, 2 if p in ("fro", None) else p, dim, keepdim)


@takes("linalg.norm", floats=True)
def linalg_norm(out: Layout, input: Term, ord: Any = None, dim: Dims = None, keepdim: bool = False) -> Term:
    require(ord is None or len(axes(input, dim)) == 1)  # Over two axes, it is a norm of the matrix.
    return norm(out, input, ord, dim, keepdim)


@takes("F.normalize", floats=True)
def normalize(out: Layout, input: Term, p: float = 2, dim: Dims = 1, eps: float = 1e-12) -> Term:
    return op.div(input, op.clamp(vector_norm(out, input, p, dim, True), eps, None))


def _merged(x: Term | None, last: Sequence[int]) -> Term | None:
    """With its last axes as one."""
    return x if x is None or len(last) == 1 else op.reshape(x, (*x.shape[: -len(last)], math.prod(last)))


@takes("F.layer_norm", floats=True)
def layer_norm(
    out: Layout,
    input: Term,
    shape: Sequence[int],
    weight: Term | None = None,
    bias: Term | None = None,
    eps: float = 1e-5,
) -> Term:
    return op.reshape(op.layer_norm(*(_merged(x, shape) for x in (input, weight, bias)), eps), out.shape)


@takes("F.rms_norm rms_norm", floats=True)
def rms_norm(out: Layout, input: Term, shape: Sequence[int], weight: Term | None = None, eps: Any = None) -> Term:
    return op.reshape(op.rms_norm(_merged(input, shape), _merged(weight, shape), eps), out.shape)


@takes("F.linear", floats=True)
def linear(out: Layout, input: Term, weight: Term, bias: Term | None = None) -> Term:
    require(weight.rank == 2 and (bias is None or bias.shape == weight.shape[:1]))
    return op.linear(input, weight.as_weights(), bias)


@takes("matmul mm bmm __matmul__", floats=True)
def matmul(out: Layout, input: Term, other: Term) -> Term:
    if input.rank == 1 or other.rank <= 2:
        return op.matmul(input, other)
    return einsum(out, "...ik,...kj->...ij", input, other)


@takes("addmm", floats=True)
def addmm(out: Layout, input: Term, mat1: Term, mat2: Term, *, beta: float = 1, alpha: float = 1) -> Term:
    require(beta == alpha == 1)
    return op.linear(mat1, mat2, input) if input.shape == mat2.shape[1:] else op.add(input, op.matmul(mat1, mat2))


@takes("baddbmm", floats=True)
def baddbmm(out: Layout, input: Term, batch1: Term, batch2: Term, *, beta: float = 1, alpha: float = 1) -> Term:
    require(beta == alpha == 1)
    return op.add(matmul(out, batch1, batch2).like(out), input)


@takes("einsum", floats=True)
def einsum(out: Layout, equation: str, *operands: Any) -> Term:
    require(isinstance(equation, str))
    terms = operands if isinstance(operands[0], Term) else operands[0]
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(sorted(x for x in inputs if x.isalpha() and inputs.count(x) == 1))
    # Each axis gets a letter, so that attention can be recognised.
    spare = "".join(x for x in string.ascii_letters if x not in inputs)

    def spelt(labels: str, rank: int) -> str:
        return labels.replace("...", spare[len(spare) - (rank - len(labels) + 3) :])

    return contraction(
        [spelt(x, term.rank) for x, term in zip(inputs.split(","), terms)], spelt(result, len(out.shape)), terms
    )


@takes("cross linalg.cross", floats=True)
def cross(out: Layout, input: Term, other: Term, dim: int | None = None) -> Term:
    require(dim is not None or 3 not in input.shape[:-1])
    return op.cross(input, other, -1 if dim is None else dim)


@takes("cdist", floats=True)
def cdist(out: Layout, x1: Term, x2: Term, p: float = 2, compute_mode: Any = None) -> Term:
    require(p in (1, 2))
    return op.cdist(x1, x2, p)


@takes("F.scaled_dot_product_attention")
def scaled_dot_product_attention(
    out: Layout,
    query: Term,
    key: Term,
    value: Term,
    attn_mask: Term | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Term:
    require(dropout_p == 0 and not enable_gqa and not (is_causal and attn_mask))
    if attn_mask is None:
        return op.attention(query, key, value, None, None, is_causal, scale)
    mask = op.reshape(attn_mask, (1,) * (len(out.shape) - attn_mask.rank) + attn_mask.shape)
    if attn_mask.dtype == torch.bool:
        attended, sees = op.attention(query, key, value, None, mask, False, scale), op.any(mask, [-1], True)
    else:
        attended = op.attention(query, key, value, op.contiguous(op.cast(mask, DTYPES[out.dtype])), None, False, scale)
        sees = op.ne(op.max(op.stop_gradient(mask), [-1], True), -math.inf)
    return op.where(sees, attended, 0.0)  # For a query that sees no key, PyTorch gives zeros.
