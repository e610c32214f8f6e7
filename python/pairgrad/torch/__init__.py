"""pairgrad's modules as PyTorch layers, and `accelerate`, which puts them into a model that you have."""

from .backend import Report, report
from .layers import (
    GatedAttention,
    PairBlock,
    PairformerBlock,
    PairformerStack,
    PairStack,
    Transition,
    TriangleAttention,
    TriangleMultiplication,
)
from .swapping import Acceleration, accelerate

__all__ = [
    "Acceleration",
    "GatedAttention",
    "PairBlock",
    "PairStack",
    "PairformerBlock",
    "PairformerStack",
    "Report",
    "Transition",
    "TriangleAttention",
    "TriangleMultiplication",
    "accelerate",
    "report",
]
