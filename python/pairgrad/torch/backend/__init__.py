"""Runs a PyTorch model's own formula on pairgrad. recording.py says how."""

from . import unseen  # noqa: F401
from .compiled import compile_graph
from .recording import run_recorded
from .report import Report, report

__all__ = ["Report", "compile_graph", "report", "run_recorded"]
