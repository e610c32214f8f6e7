"""Finds the tensors in a checkpoint, without reading them until they are needed and without running any of its code."""

import functools
import json
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

Tensors = dict[str, Callable[[], Tensor]]
# Parts of names that compiling, checkpointing, sharding or pickling a whole model adds
_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_(checkpoint|fsdp)_wrapped_module|_modules|_parameters)\.")
_STORAGES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
}


class _Inert(dict[Any, Any]):
    """Stands for every class and function that a pickle names. It only notes its arguments and items."""

    arguments: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any, **_: Any) -> None:
        self.arguments = arguments

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __call__(self, *arguments: Any) -> "_Inert":
        return _Inert()

    def ignore(self, _: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.update(state if isinstance(state, dict) else {})  # That of a whole pickled model holds its weights.

    append = extend = add = ignore


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Inert,), {})

    def persistent_load(self, storage: Any) -> Any:
        return storage


def _leaves(value: Any, name: str = "", within: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    if type(value).__name__.startswith("_rebuild_parameter"):
        value = value.arguments[0]
    if type(value).__name__ == "_rebuild_from_type_v2":  # A tensor with attributes
        value = value.arguments[0](*value.arguments[2])
    if isinstance(value, Tensor) or type(value).__name__ in ("_rebuild_tensor_v2", "_rebuild_tensor_v3"):
        yield name, value
    elif isinstance(value, dict | list | tuple) and id(value) not in within:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{name}.{key}" if name else str(key), (*within, id(value)))


def _from_zip(path: Path) -> Tensors:
    archive = zipfile.ZipFile(path)
    folder = archive.namelist()[0].split("/")[0]
    if f"{folder}/data.pkl" not in archive.namelist():
        raise ValueError("it is an archive that torch.save did not write")
    if f"{folder}/byteorder" in archive.namelist() and archive.read(f"{folder}/byteorder") != b"little":
        raise ValueError("it was written on a big-endian machine")

    @functools.lru_cache(1)  # Many tensors may share one storage.
    def storage(key: str, kind: str) -> Tensor:
        if kind not in _STORAGES:
            raise ValueError(f"a weight is held in a {kind}, not as floats of 16 bits or more")
        return torch.frombuffer(bytearray(archive.read(f"{folder}/data/{key}")), dtype=_STORAGES[kind])

    def read(record: _Inert) -> Tensor:
        (_, kind, key, *_), offset, shape, strides, *_ = record.arguments
        return storage(key, kind.__name__).as_strided(shape, strides, offset).clone()

    with archive.open(f"{folder}/data.pkl") as file:
        return {name: functools.partial(read, record) for name, record in _leaves(_Unpickler(file).load())}


def _from_safetensors(path: Path) -> Tensors:
    file = safetensors.safe_open(path, "pt")
    names = {name: name for name in file.keys()}
    # A tied weight is saved once, and its other names are in the metadata.
    tied = {name: kept for name, kept in (file.metadata() or {}).items() if kept in names}
    return {name: functools.partial(file.get_tensor, kept) for name, kept in (tied | names).items()}


def _from_file(path: Path) -> Tensors:
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith(b"PK\3\4"):
        return _from_zip(path)
    if start[8:] == b"{":
        return _from_safetensors(path)
    if not start.startswith(b"\x80"):
        raise ValueError("it is neither a PyTorch checkpoint nor a safetensors file")
    # The format before PyTorch 1.6
    return {name: x.detach for name, x in _leaves(torch.load(path, "cpu", weights_only=True))}


def tensors_in(path: Path) -> Tensors:
    """By their dotted names. `path` is a file, the index of a sharded checkpoint, or a folder that holds one."""
    if path.is_dir():
        patterns = ("*.safetensors.index.json", "*.index.json", "*.safetensors", "*.bin")
        found = next(filter(None, (sorted(path.glob(pattern)) for pattern in patterns)), [])
        if len(found) != 1:
            raise ValueError("name the checkpoint, or the index of its shards, within this folder")
        path = found[0]
    if re.search(r"-\d+-of-0*(?!1\.)[1-9]\d*\.", path.name):
        raise ValueError("it is one shard of several; give their index, or their folder")
    files = [path]
    if path.suffix == ".json":
        files = [path.parent / shard for shard in sorted(set(json.loads(path.read_bytes())["weight_map"].values()))]
    return {_WRAPPERS.sub("", name): read for file in files for name, read in _from_file(file).items()}
