"""Each layer takes the options of the C++ module of its name as keywords, and has the same parameters."""

import json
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
_METADATA = "pairgrad_settings"


def attribute(module: nn.Module, name: str) -> Any:
    """What a dotted name leads to. Unlike `get_parameter`, this follows parametrizations and `functional_call`."""
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part)
    return found


def write_weights(
    spec: str, weights: Mapping[str, Tensor], path: str | os.PathLike[str], settings: Mapping[str, str] | None = None
) -> None:
    """Replaces a file atomically with one that C++'s `load_weights` reads."""
    blueprint(spec).check(weights)
    metadata = {_SETTING + key: value for key, value in (settings or blueprint(spec).formula.settings).items()}
    tensors = {key: x.detach().clone(memory_format=torch.contiguous_format) for key, x in weights.items()}
    partial = Path(f"{os.fspath(path)}.{os.getpid()}.partial")
    try:
        partial.write_bytes(safetensors.torch.save(tensors, metadata))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class _Part(nn.Module):
    """Holds weights, and the settings that give them their meaning. A state dict carries those in its metadata."""

    _settings: Mapping[str, str] = {}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._settings and hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]][_METADATA] = dict(self._settings)

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        for key, value in self._settings.items():
            theirs = metadata.get(_METADATA, {}).get(key, value)
            if theirs != value and any(name.startswith(prefix) for name in state):
                raise RuntimeError(
                    f"{prefix}{key} is {theirs} for the weights, and {value} in the module; "
                    "to load them anyway, pass dict(state_dict)"
                )
        super()._load_from_state_dict(state, prefix, metadata, *rest)


class _Layer(_Part):
    def __init__(self, kind: str, options: dict[str, Option]) -> None:
        super().__init__()
        options = {name: x.item() if isinstance(x, numpy.generic) else x for name, x in options.items()}
        for path, x in initial_weights(spec_of(kind, options), int(torch.randint(2**62, (), device="cpu"))).items():
            *owners, name = path.split("/")
            owner: nn.Module = self
            for part in owners:
                if not hasattr(owner, part):
                    owner.add_module(part, nn.Module())
                owner = getattr(owner, part)
            owner.register_parameter(name, nn.Parameter(torch.empty(x.shape).copy_(x)))
        self._describe(kind, options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_running_spec" not in state:  # Pickled by 0.2.0, as a tree of plain modules
            self._describe(json.loads(self._spec)[0], self.options)

    def _describe(self, kind: str, options: dict[str, Option]) -> None:
        """Makes a layer of a tree of plain modules that hold its weights."""
        self.options = options
        self._spec = self._running_spec = spec_of(kind, options)
        self._names = [path.replace("/", ".") for path in blueprint(self._spec).shapes]
        self._has_dropout = kind.startswith("Pair") and options.get("dropout") != 0
        self._describe_parts(kind)

    def _describe_parts(self, kind: str) -> None:
        self._parts = sorted({name[:i] for name in self._names for i, letter in enumerate(name) if letter == "."})
        for name in self._parts:
            if type(part := attribute(self, name)) is nn.Module:
                part.__class__ = _Part
        for path, value in blueprint(self._spec).formula.settings.items():
            owner, key = self._owner_of(path)
            owner._settings = {**owner._settings, key: value}

    def _owner_of(self, path: str) -> tuple[_Part, str]:
        owner, _, key = path.replace("/", ".").rpartition(".")
        return attribute(self, owner) if owner else self, key

    def _all_settings(self) -> dict[str, str]:
        """As its parts have them, since a block may have been replaced."""
        owners = {path: self._owner_of(path) for path in blueprint(self._spec).formula.settings}
        return {path: owner._settings[key] for path, (owner, key) in owners.items()}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self.options.items())})"

    def _check_parts(self) -> None:
        """The parts are never called, so what would change their calls is refused."""
        for name in self._parts:
            part = attribute(self, name)
            if part._forward_hooks or part._forward_pre_hooks or part._backward_hooks or part._backward_pre_hooks:
                raise RuntimeError(
                    f"{type(self).__name__} runs as one operation, so a hook on its {name} would never be called; "
                    "hook the whole layer, or use a parametrization to change a weight"
                )
            is_dropped = self._has_dropout and name.startswith("triangle_") and "." not in name
            if is_dropped and part.training != self.training:
                raise RuntimeError(
                    f"{type(self).__name__} has one mode for all its dropout, but its {name} is in another mode; "
                    "call train() or eval() on the whole block"
                )

    def _run(self, inputs: list[Tensor | None], masks: list[Tensor | None]) -> list[Tensor]:
        self._check_parts()
        weights = [attribute(self, name) for name in self._names]
        return run(self._running_spec, inputs, masks, weights, self.training and self._has_dropout)

    def save_weights(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file for C++'s `load_weights`."""
        weights = {name.replace(".", "/"): attribute(self, name) for name in self._names}
        write_weights(self._spec, weights, path, self._all_settings())

    def load_weights(self, path: str | os.PathLike[str], part: str = "") -> None:
        """Reads, all or nothing, a safetensors file from C++ or from `pairgrad convert`, or the `part` of one."""
        start = f"{part}/" if part else ""
        with safetensors.safe_open(path, "pt") as file:
            weights = {key.removeprefix(start): file.get_tensor(key) for key in file.keys() if key.startswith(start)}
            saved = file.metadata() or {}
        blueprint(self._spec).check(weights)
        for key, value in self._all_settings().items():
            if (theirs := saved.get(_SETTING + start + key, value)) != value:
                raise ValueError(f"{key} is {theirs} for the weights in {path}, and {value} in the module")
        self.load_state_dict({key.replace("/", "."): x for key, x in weights.items()})


class _Stack(_Layer):
    """Calls its blocks, `block0` and so on, which are layers."""

    def _describe_parts(self, kind: str) -> None:
        options = {name: x for name, x in self.options.items() if name not in ("blocks", "recompute")}
        block_class = PairBlock if kind == "PairStack" else PairformerBlock
        for block in self._blocks():
            block.__class__ = block_class
            block._describe(block_class.__name__, dict(options))
            if self.options.get("recompute"):  # As a C++ stack of one, so that its hooks do not run again
                block._running_spec = spec_of(kind, self.options | {"blocks": 1})

    def _blocks(self) -> list[Any]:
        return [getattr(self, f"block{i}") for i in range(int(self.options["blocks"]))]

    def _run(self, inputs: list[Tensor | None], masks: list[Tensor | None]) -> list[Tensor]:
        # Values go from block to block in the type that they are computed in, and are rounded once.
        given = [x for x in inputs if x is not None]
        is_double = any(x.dtype == torch.float64 for x in [*given, attribute(self, self._names[0])])
        wide = torch.float64 if is_double else torch.float32
        values = [x.to(wide) if x is not None and x.is_floating_point() else x for x in inputs]
        for block in self._blocks():
            values = [block(*values, *masks)] if len(values) == 1 else block(*values, *masks)
        return [y.to(x.dtype) for x, y in zip(inputs, values) if x is not None and y is not None]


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


class PairStack(_Stack, _PairLayer):
    """Pair blocks in sequence. It takes their options, and `recompute`."""

    def __init__(self, channels: int, *, blocks: int, **options: Option) -> None:
        super().__init__("PairStack", {"channels": channels, "blocks": blocks, **options})


class PairformerBlock(_PairformerLayer):
    """A block of AlphaFold 3's trunk. `channels` are the pair's, and `single_channels` adds the single track."""

    def __init__(self, channels: int, **options: Option) -> None:
        super().__init__("PairformerBlock", {"channels": channels, **options})


class PairformerStack(_Stack, _PairformerLayer):
    """Pairformer blocks in sequence. It takes their options, and `recompute`."""

    def __init__(self, channels: int, *, blocks: int, **options: Option) -> None:
        super().__init__("PairformerStack", {"channels": channels, "blocks": blocks, **options})
