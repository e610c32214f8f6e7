"""Each layer takes the options of the C++ module of its name as keywords, and has the same parameters."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy
import safetensors.torch
import torch
from torch import Tensor, nn

from .bridge import Option, blueprint, initial_weights, run, spec_of

_SETTING = "pairgrad_setting/"


def attribute(module: nn.Module, name: str) -> Any:
    """What a dotted name leads to. Unlike `get_parameter`, this follows parametrizations and `functional_call`."""
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part)
    return found


def write_weights(spec: str, weights: Mapping[str, Tensor], path: str | os.PathLike[str]) -> None:
    """Replaces a file atomically with one that C++'s `load_weights` reads."""
    blueprint(spec).check(weights)
    settings = {_SETTING + key: value for key, value in blueprint(spec).formula.settings.items()}
    tensors = {key: x.detach().clone(memory_format=torch.contiguous_format) for key, x in weights.items()}
    partial = Path(f"{os.fspath(path)}.{os.getpid()}.partial")
    try:
        partial.write_bytes(safetensors.torch.save(tensors, settings))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class _Layer(nn.Module):
    def __init__(self, kind: str, options: dict[str, Option]) -> None:
        super().__init__()
        options = {name: x.item() if isinstance(x, numpy.generic) else x for name, x in options.items()}
        self.options = options
        self._spec = spec_of(kind, options)
        self._names = []
        for path, x in initial_weights(self._spec, int(torch.randint(2**62, (), device="cpu"))).items():
            *owners, name = path.split("/")
            owner: nn.Module = self
            for part in owners:
                if not hasattr(owner, part):
                    owner.add_module(part, nn.Module())
                owner = getattr(owner, part)
            owner.register_parameter(name, nn.Parameter(torch.empty(x.shape).copy_(x)))
            self._names.append(path.replace("/", "."))
        self._has_dropout = kind.startswith("Pair") and options.get("dropout") != 0

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self.options.items())})"

    def _run(self, inputs: list[Tensor | None], masks: list[Tensor | None]) -> list[Tensor]:
        weights = [attribute(self, name) for name in self._names]
        return run(self._spec, inputs, masks, weights, self.training and self._has_dropout)

    def save_weights(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file for C++'s `load_weights`."""
        write_weights(self._spec, {name.replace(".", "/"): attribute(self, name) for name in self._names}, path)

    def load_weights(self, path: str | os.PathLike[str], part: str = "") -> None:
        """Reads, all or nothing, a safetensors file from C++ or from `pairgrad convert`, or the `part` of one."""
        start = f"{part}/" if part else ""
        with safetensors.safe_open(path, "pt") as file:
            weights = {key.removeprefix(start): file.get_tensor(key) for key in file.keys() if key.startswith(start)}
            saved = file.metadata() or {}
        blueprint(self._spec).check(weights)
        for key, value in blueprint(self._spec).formula.settings.items():
            if (theirs := saved.get(_SETTING + start + key, value)) != value:
                raise ValueError(f"{key} is {theirs} for the weights in {path}, and {value} in the module")
        self.load_state_dict({key.replace("/", "."): x for key, x in weights.items()})


class _PairLayer(_Layer):
    def forward(self, pair: Tensor, mask: Tensor | None = None) -> Tensor:
        """Takes a pair [..., N, N, channels], and a mask [..., N, N] that is 1 to keep and 0 to leave out."""
        return self._run([pair], [mask])[0]


class _PairformerLayer(_Layer):
    def forward(
        self, single: Tensor | None, pair: Tensor, mask: Tensor | None = None, pair_mask: Tensor | None = None
    ) -> tuple[Tensor | None, Tensor]:
        """Returns the new single, which is None without that track, and pair. Either mask follows from the other."""
        outputs = self._run([single, pair], [mask, pair_mask])
        return None if single is None else outputs[0], outputs[-1]


class TriangleMultiplication(_PairLayer):
    """Returns the pair's update. `direction` is "outgoing" or "incoming"."""

    def __init__(self, channels: int, **options: Option) -> None:
        super().__init__("TriangleMultiplication", {"channels": channels, **options})


class TriangleAttention(_PairLayer):
    """Returns the pair's update. `node` is "starting" or "ending"."""

    def __init__(self, channels: int, **options: Option) -> None:
        super().__init__("TriangleAttention", {"channels": channels, **options})


class Transition(_Layer):
    """Returns the update of x [..., channels]."""

    def __init__(self, channels: int, **options: Option) -> None:
        super().__init__("Transition", {"channels": channels, **options})

    def forward(self, x: Tensor) -> Tensor:
        return self._run([x], [])[0]


class GatedAttention(_Layer):
    """Attends from a query [..., Q, channels] to a memory [..., K, channels], which by default is the query."""

    def __init__(self, query_channels: int, **options: Option) -> None:
        super().__init__("GatedAttention", {"query_channels": query_channels, **options})

    def forward(
        self,
        query: Tensor,
        memory: Tensor | None = None,
        *,
        bias: Tensor | None = None,
        mask: Tensor | None = None,
        key_mask: Tensor | None = None,
    ) -> Tensor:
        """`bias` and `mask` are [..., H, Q, K], where any size may be 1, and `key_mask` is [..., K]."""
        return self._run([query, memory, bias], [mask, key_mask])[0]


class PairBlock(_PairLayer):
    """Returns the pair with AlphaFold 2's five updates added."""

    def __init__(self, channels: int, **options: Option) -> None:
        super().__init__("PairBlock", {"channels": channels, **options})


class PairStack(_PairLayer):
    """Pair blocks in sequence. It takes their options, and `recompute`."""

    def __init__(self, channels: int, *, blocks: int, **options: Option) -> None:
        super().__init__("PairStack", {"channels": channels, "blocks": blocks, **options})


class PairformerBlock(_PairformerLayer):
    """A block of AlphaFold 3's trunk. `channels` are the pair's, and `single_channels` adds the single track."""

    def __init__(self, channels: int, **options: Option) -> None:
        super().__init__("PairformerBlock", {"channels": channels, **options})


class PairformerStack(_PairformerLayer):
    """Pairformer blocks in sequence. It takes their options, and `recompute`."""

    def __init__(self, channels: int, *, blocks: int, **options: Option) -> None:
        super().__init__("PairformerStack", {"channels": channels, "blocks": blocks, **options})
