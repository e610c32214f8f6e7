"""Measures one prediction in this process. Takes a workload's JSON, a mode and the file for the result."""

import contextlib
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from boltz.model.models.boltz2 import Boltz2
from boltz_command import predict
from meter import Meter
from torch.utils.flop_counter import FlopCounterMode
from workload import Workload


def peak_mb() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(x.split()[1]) for x in lines if x.startswith("VmHWM")) / 1024


def measure(workload: Workload, mode: str, path: Path) -> None:
    step = Boltz2.predict_step
    result: dict[str, Any] = {}

    def timed_step(model: Any, *given: Any) -> Any:
        counter = FlopCounterMode(display=False) if mode == "flops" else None
        clock = time.process_time if workload.one_core else time.perf_counter
        meter = Meter(counter.get_total_flops if counter else clock)
        meter.watch(model, workload.steps)
        result["peak_mb_before"] = peak_mb()
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of loading
        result["resident_mb"] = peak_mb()
        began, used = time.perf_counter(), time.process_time()
        with counter or contextlib.nullcontext():
            out = step(model, *given)
        result.update(seconds=time.perf_counter() - began, cpu_seconds=time.process_time() - used, peak_mb=peak_mb())
        result.update(calls=meter.calls, counts=meter.counts)
        arrays = {name: out[name].float().numpy() for name in ("plddt", "s")}
        arrays["coords"] = out["coords"][0][out["masks"][0].bool()].float().numpy()
        np.savez(path.with_suffix(".npz"), **arrays)
        return out

    Boltz2.predict_step = timed_step
    predict(workload, mode)
    if not result:
        sys.exit("Boltz skipped its input")
    path.write_text(json.dumps(result))


if __name__ == "__main__":
    measure(Workload.from_json(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
