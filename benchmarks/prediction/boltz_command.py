"""Boltz's own command, changed only in its depths and, if asked, its precision. Takes a workload's JSON and a mode."""

import functools
import sys
import urllib.request
from typing import Any, NoReturn

from boltz import main as boltz
from workload import Workload


def refuse(url: str, *_: Any) -> NoReturn:
    sys.exit(f"Boltz wants to download {url}, so the preparation is incomplete")


def predict(workload: Workload, mode: str) -> None:
    urllib.request.urlretrieve = refuse  # type: ignore[assignment]
    boltz.PairformerArgsV2 = functools.partial(boltz.PairformerArgsV2, num_blocks=workload.depths["blocks"])
    boltz.MSAModuleArgs = functools.partial(boltz.MSAModuleArgs, msa_blocks=workload.depths["msa_blocks"])
    if {"fp32", "flops"} & set(mode.split("+")):
        trainer = boltz.Trainer
        boltz.Trainer = lambda **options: trainer(**options | {"precision": 32})
    options = {"accelerator": "cpu", "seed": workload.seed, "num_workers": 0, "out_dir": workload.out(mode)}
    options |= {"cache": workload.cache, "checkpoint": workload.checkpoint}
    options |= {"recycling_steps": workload.recycles, "sampling_steps": workload.steps}
    words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    boltz.cli(["predict", str(workload.input), "--override", *words], standalone_mode=False)


if __name__ == "__main__":
    predict(Workload.from_json(sys.argv[1]), sys.argv[2])
