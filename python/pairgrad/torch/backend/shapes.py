"""Translations of the functions that rearrange, index and join tensors."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .table import OUT_OF_PLACE, TRANSLATIONS, Dims, Layout, Value, axes, require, scalar, takes, typed
from .terms import Term, listed, op


@takes("view view_as reshape reshape_as flatten unflatten squeeze unsqueeze")
def reshape(out: Layout, input: Term, *_: Any, **__: Any) -> Term:
    require(out.dtype == input.dtype)
    return op.reshape(input, out.shape)


@takes("expand expand_as broadcast_to")
def expand(out: Layout, input: Term, *_: Any, **__: Any) -> Term:
    return op.broadcast_to(input, out.shape)


@takes("permute")
def permute(out: Layout, input: Term, *order: Any, dims: Dims = None) -> Term:
    return op.permute(input, axes(input, dims or (order[0] if len(order) == 1 else order)))


@takes("transpose swapaxes swapdims Tensor.mT")
def transpose(out: Layout, input: Term, dim0: int = -2, dim1: int = -1) -> Term:
    first, second = axes(input, (dim0, dim1))
    return op.permute(input, [second if i == first else first if i == second else i for i in range(input.rank)])


@takes("t Tensor.T")
def reverse_axes(out: Layout, input: Term) -> Term:
    return op.permute(input, list(reversed(range(input.rank))))


@takes("movedim moveaxis")
def movedim(out: Layout, input: Term, source: Dims, destination: Dims) -> Term:
    moved = dict(zip(axes(input, destination), axes(input, source)))
    others = (i for i in range(input.rank) if i not in moved.values())
    return op.permute(input, [moved[i] if i in moved else next(others) for i in range(input.rank)])


@takes("chunk split")
def split(out: Sequence[Layout], input: Term, sizes: Any, dim: int = 0) -> list[Term]:
    ends = list(itertools.accumulate(part.shape[dim] for part in out))
    return [op.slice(input, dim, start, end, 1) for start, end in zip([0, *ends], ends)]


@takes("unbind")
def unbind(out: Sequence[Layout], input: Term, dim: int = 0) -> list[Term]:
    return [op.reshape(op.slice(input, dim, i, i + 1, 1), part.shape) for i, part in enumerate(out)]


@takes("narrow")
def narrow(out: Layout, input: Term, dim: int, start: int, length: int) -> Term:
    require(isinstance(start, int))
    start %= input.shape[dim]
    return op.slice(input, dim, start, start + length, 1)


@takes("select")
def select(out: Layout, input: Term, dim: int, index: int) -> Term:
    return op.reshape(narrow(out, input, dim, index, 1), out.shape)


@takes("__getitem__")
def subscript(out: Layout, input: Term, key: Any) -> Term:
    given = list(key) if isinstance(key, tuple) else [key]
    require(all(x is None or type(x) in (int, slice, Term, type(...)) for x in given))
    items = [x for x in given if x is not None]
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * (input.rank - len(items) + items.count(...))
    x, shape, indexed = input, list(input.shape), []
    for axis, item in enumerate(items):
        if isinstance(item, Term):
            indexed.append(axis)
        elif item != slice(None):
            positions = range(shape[axis])[item]
            kept = positions if isinstance(positions, range) else range(positions, positions + 1)
            x, shape[axis] = op.slice(x, axis, kept.start, kept.stop, kept.step), len(kept)
    if indexed:
        # Index tensors that stand side by side make one index into their merged axes.
        places = [i for i, item in enumerate(given) if isinstance(item, Term)]
        require(places[-1] - places[0] == len(places) - 1 and all(items[i].dtype == torch.int64 for i in indexed))
        flat: Value = 0
        for axis in indexed:
            flat = op.add(op.mul(flat, shape[axis]), _from_the_front(items[axis], shape[axis]))
        x = op.gather(op.reshape(x, [*shape[: indexed[0]], -1, *shape[indexed[-1] + 1 :]]), flat, indexed[0])
    return op.reshape(x, out.shape)


def _from_the_front(indices: Term, size: int) -> Term:
    """Looks them up, so that one outside [-size, size) is an error and cannot pass for a place along another axis."""
    return op.gather(op.remainder(op.arange(0, 2 * size, 1), size), op.add(indices, size), 0)


def assigned(x: Tensor, key: Any, value: Any) -> Tensor:
    result = x.clone()
    result[key] = value
    return result


def assign(out: Layout, input: Term, key: Any, value: Value) -> Term:
    """Loops over chunks end so, and often have only one. Writing a part is best done in place, by PyTorch."""
    items = key if isinstance(key, tuple) else (key,)
    is_whole = (isinstance(x, slice) and range(size)[x] == range(size) for x, size in zip(items, input.shape))
    require(key is ... or (0 < len(items) <= input.rank and all(is_whole)), "it writes a part of a tensor")
    require(not isinstance(value, Term) or value.rank <= input.rank)
    return op.broadcast_to(scalar(value, out.dtype), out.shape)


OUT_OF_PLACE[Tensor.__setitem__], TRANSLATIONS[assigned] = assigned, assign


@takes("cat concat concatenate")
def cat(out: Layout, tensors: Sequence[Term], dim: int = 0) -> Term:
    return op.concatenate(listed([typed(x, out.dtype) for x in tensors]), dim)


@takes("stack")
def stack(out: Layout, tensors: Sequence[Term], dim: int = 0) -> Term:
    return op.stack(listed([typed(x, out.dtype) for x in tensors]), dim)


@takes("repeat tile")
def repeat(out: Layout, input: Term, *_: Any) -> Term:
    sizes = (1,) * (len(out.shape) - input.rank) + input.shape
    copies = [n for size, total in zip(sizes, out.shape) for n in (total // size, size)]
    return op.reshape(op.broadcast_to(op.reshape(input, [n for size in sizes for n in (1, size)]), copies), out.shape)


@takes("repeat_interleave")
def repeat_interleave(out: Layout, input: Term, repeats: int, dim: int) -> Term:
    require(isinstance(repeats, int) and dim is not None)
    before, after = input.shape[: dim % input.rank + 1], input.shape[dim % input.rank + 1 :]
    if repeats == 1:
        return input
    return op.reshape(op.broadcast_to(op.reshape(input, (*before, 1, *after)), (*before, repeats, *after)), out.shape)


@takes("F.pad native.pad")
def pad(out: Layout, input: Term, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Term:
    require(mode == "constant" and min(pad, default=0) >= 0)
    for i, (before, after) in enumerate(zip(pad[::2], pad[1::2])):
        input = op.pad(input, -1 - i, before, after, float(typed(value or 0, out.dtype))) if before or after else input
    return input


@takes("flip")
def flip(out: Layout, input: Term, dims: Dims) -> Term:
    return op.flip(input, axes(input, dims))


@takes("roll")
def roll(out: Layout, input: Term, shifts: int | Sequence[int], dims: Dims) -> Term:
    require(dims is not None and dims != ())
    return op.roll(input, [shifts] if isinstance(shifts, int) else shifts, axes(input, dims))


@takes("tril")
def tril(out: Layout, input: Term, diagonal: int = 0) -> Term:
    return op.tril(input, diagonal)


@takes("triu")
def triu(out: Layout, input: Term, diagonal: int = 0) -> Term:
    return op.triu(input, diagonal)


@takes("F.embedding")
def embedding(out: Layout, input: Term, weight: Term, padding_idx: int | None = None, **options: Any) -> Term:
    require(not any(options.get(name) for name in ("max_norm", "scale_grad_by_freq", "sparse")))
    rows = op.gather(weight, input, 0)
    if padding_idx is None:
        return rows
    is_padding = op.reshape(op.eq(input, padding_idx % weight.shape[0]), (*input.shape, 1))
    return op.where(is_padding, op.stop_gradient(rows), rows)


@takes("F.one_hot")
def one_hot(out: Layout, input: Term, num_classes: int) -> Term:
    return op.one_hot(input, num_classes)


@takes("index_select")
def index_select(out: Layout, input: Term, dim: int, index: Term) -> Term:
    return op.reshape(op.gather(input, index, *axes(input, dim)), out.shape)


@takes("gather")
def gather(out: Layout, input: Term, dim: int, index: Term) -> Term:
    (along,), x = axes(input, dim), input
    for axis, size in enumerate(index.shape):  # Along the other axes, the indices may be fewer.
        x = x if axis == along or size == input.shape[axis] else op.slice(x, axis, 0, size, 1)
    return op.take_along_dim(x, index, along)


@takes("scatter_add")
def scatter_add(out: Layout, input: Term, dim: int, index: Term, src: Term) -> Term:
    (along,) = axes(input, dim)
    spans_the_rest = math.prod(index.shape) // index.shape[along] == math.prod(input.shape) // input.shape[along]
    require(out.dtype.is_floating_point and index.shape == src.shape and spans_the_rest)
    return op.scatter_add(input, along, index, src)
