"""How a model's step is timed and checked. steps.hpp does the same for pairgrad."""

import argparse
import ctypes
import json
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.npyio import NpzFile
from torch import Tensor, nn

Batch = dict[str, Tensor]
Model = Callable[..., Any]
Case = tuple[Callable[[], nn.Module], Callable[[Model, Batch], Tensor]]  # What makes the model, and its loss


def part(file: NpzFile, prefix: str) -> Batch:
    """The arrays under `prefix`, with PyTorch's names and layouts."""
    result = {}
    for path in (path for path in file if path.startswith(prefix)):
        name = re.sub(r"blocks(\d)", r"blocks.\1", path.removeprefix(prefix)).replace("/", ".")
        name = re.sub(r"\.offset$", ".bias", re.sub(r"\.(weights|scale|embeddings)$", ".weight", name))
        result[name] = torch.from_numpy(file[path].T.copy() if path.endswith("/weights") else file[path])
    return result


def status_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def run(case: Case, args: argparse.Namespace) -> None:
    training = not args.name.endswith("_test")
    make, loss_of = case
    file, module = np.load(args.file), make()
    module.load_state_dict(part(file, "weights/"))
    batch, theirs = part(file, "batch/"), part(file, "gradients/")
    model = torch.compile(module, backend=args.compile) if args.compile else module
    adam = torch.optim.AdamW(module.parameters(), lr=1e-4, weight_decay=0, fused=True)

    def step() -> float:
        adam.zero_grad()
        with torch.set_grad_enabled(training):
            loss = loss_of(model, batch)
        if training:
            loss.backward()
            adam.step()
        return loss.item()

    began = time.perf_counter()
    if args.compile:  # Compile before measuring, leaving the weights as they are.
        with torch.set_grad_enabled(training):
            loss = loss_of(model, batch)
        if training:
            loss.backward()
        del loss
    wait = time.perf_counter() - began
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = status_mb("VmRSS")
    first_loss = step()
    ours = {name: p.grad.clone() for name, p in module.named_parameters() if p.grad is not None}
    times: list[float] = []
    cpu_times: list[float] = []
    end = time.perf_counter() + args.seconds
    while len(times) < 3 or time.perf_counter() < end:
        start, cpu_start = time.perf_counter(), time.process_time()
        step()
        times.append(1000 * (time.perf_counter() - start))
        cpu_times.append(1000 * (time.process_time() - cpu_start))
    line = {
        "model": args.name,
        "engine": args.compile or "torch",
        "wait_s": round(wait, 2),
        "ms": round(statistics.median(times), 2),
        "best_ms": round(min(times), 2),
        "cpu_ms": round(statistics.median(cpu_times), 2),
        "peak_mb": round(status_mb("VmHWM") - before),
        "loss": float(f"{first_loss:.7g}"),
        "gradient_norm": float(f"{sum(g.square().sum().item() for g in ours.values()) ** 0.5:.7g}"),
    }
    if training:
        worst = max((g - theirs[name]).abs().max().item() for name, g in ours.items())
        line["gradient_error"] = float(f"{worst / max(g.abs().max().item() for g in ours.values()):.2g}")
    print(json.dumps(line))
