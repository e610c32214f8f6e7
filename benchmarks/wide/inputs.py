"""The cells' inputs. inputs.hpp makes the same values."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

Shape = tuple[int, ...]
f32, f64 = torch.float32, torch.float64


def noise(count: int, seed: int) -> Tensor:
    """Uniform in [0, 1), by the same formula as in inputs.hpp."""
    h = (np.arange(count, dtype=np.uint32) + np.uint32(seed * 1000003 % 2**32)) * np.uint32(2654435761)
    h = (h ^ h >> 15) * np.uint32(2246822519)
    return torch.from_numpy(((h ^ h >> 13) >> 8) * 2.0**-24)


def uniform(shape: Shape, seed: int, low: float, high: float, dtype: torch.dtype) -> Tensor:
    return (low + (high - low) * noise(math.prod(shape), seed)).reshape(shape).to(dtype, copy=True)


class Input(NamedTuple):
    make: Callable[[int], Tensor]
    has_gradient: bool = False


def fixed(shape: Shape, low: float = -2, high: float = 2, dtype: torch.dtype = f32) -> Input:
    return Input(lambda seed: uniform(shape, seed, low, high, dtype))


def real(shape: Shape, dtype: torch.dtype = f32) -> Input:
    return Input(fixed(shape, -2, 2, dtype).make, True)


def positive(shape: Shape) -> Input:
    return Input(fixed(shape, 0.5, 1.5).make, True)


def indices(shape: Shape, count: int) -> Input:
    return fixed(shape, 0, count, torch.int64)


def flags(shape: Shape) -> Input:
    return Input(lambda seed: uniform(shape, seed, 0, 1, f32) < 0.75)


def padded(shape: Shape, axes: int, padding: int, dtype: torch.dtype = f32) -> Input:
    """Ones, but for the last `padding` positions of each of the last `axes` axes."""
    present = (torch.arange(shape[-1]) < shape[-1] - padding).to(dtype)
    return Input(lambda _: (present if axes == 1 else present[:, None] * present).expand(shape).contiguous())
