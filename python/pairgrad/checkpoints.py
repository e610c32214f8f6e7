"""Finds the tensors in a checkpoint, without reading them until they are needed and without running any of its code."""

import functools
import json
import mmap
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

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
_META = "_rebuild_meta_tensor_no_storage"
_ELEMENT_BYTES = dict(ComplexDouble=16, ComplexFloat=8, Double=8, Long=8, Float=4, Int=4, Half=2, BFloat16=2, Short=2)


class _Inert(dict[Any, Any]):
    """Stands for every class and function that a pickle names. It only notes its arguments and items."""

    arguments: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any, **_: Any) -> None:
        self.arguments = arguments

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __call__(self, *arguments: Any) -> "_Inert":
        return _Inert()

    def append(self, _: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.update(state if isinstance(state, dict) else {})  # That of a whole pickled model holds its weights.

    extend = add = append


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], storages: dict[str, Any] | None = None) -> None:
        super().__init__(file)
        self.storages = {} if storages is None else storages

    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Inert,), {})

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "module":  # The old format notes a module's source beside its class.
            return saved[1]
        return self.storages.setdefault(saved[2], saved)


def _leaves(value: Any, name: str = "", within: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    if type(value).__name__.startswith("_rebuild_parameter"):
        value = value.arguments[0]
    if type(value).__name__ == "_rebuild_from_type_v2":  # A tensor with attributes
        value = value.arguments[0](*value.arguments[2])
    if type(value).__name__ in ("_rebuild_tensor_v2", "_rebuild_tensor_v3", _META):
        yield name, value
    elif isinstance(value, dict | list | tuple) and id(value) not in within:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{name}.{key}" if name else str(key), (*within, id(value)))


def _tensors_of(pickled: Any, bytes_of: Callable[[str], bytes]) -> Tensors:
    @functools.lru_cache(1)  # Many tensors may share one storage.
    def storage(key: str, kind: str) -> Tensor:
        if kind not in _STORAGES:
            raise ValueError(f"a weight is held in a {kind}, not as floats of 16 bits or more")
        return torch.frombuffer(bytearray(bytes_of(key)), dtype=_STORAGES[kind])

    def read(record: _Inert) -> Tensor:
        if type(record).__name__ == _META or record.arguments[0][4] == 0:  # No values were saved.
            return torch.empty(0)
        (_, kind, key, *_), offset, shape, strides, *_, flags = record.arguments
        x = storage(key, kind.__name__).as_strided(shape, strides, offset)
        return -x if isinstance(flags, dict) and flags.get("neg") else x.clone()

    return {name: functools.partial(read, record) for name, record in _leaves(pickled)}


def _from_zip(path: Path) -> Tensors:
    archive = zipfile.ZipFile(path)
    folder = archive.namelist()[0].split("/")[0]
    if f"{folder}/data.pkl" not in archive.namelist():
        raise ValueError("it is an archive that torch.save did not write")
    if archive.getinfo(f"{folder}/data.pkl").CRC == 0:  # torch.save was told to compute no checksums.
        for entry in archive.infolist():
            del entry.CRC
    if f"{folder}/byteorder" in archive.namelist() and archive.read(f"{folder}/byteorder") != b"little":
        raise ValueError("it was written on a big-endian machine")
    with archive.open(f"{folder}/data.pkl") as file:
        return _tensors_of(_Unpickler(file).load(), lambda key: archive.read(f"{folder}/data/{key}"))


def _from_pickles(path: Path) -> Tensors:
    """The format before PyTorch 1.6: five pickles, and then each storage after its number of elements."""
    storages: dict[str, Any] = {}
    with path.open("rb") as file:
        if _Unpickler(file).load() != torch.serialization.MAGIC_NUMBER:
            raise ValueError("it is a pickle that torch.save did not write")
        _version, _system, pickled, keys = (_Unpickler(file, storages).load() for _ in range(4))
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        end = file.tell()
    places = {}
    for key in keys:
        _, kind, _, _, count, *_ = storages[key]
        first = end + 8
        end = first + count * _ELEMENT_BYTES.get(kind.__name__.removesuffix("Storage"), 1)
        if int.from_bytes(data[first - 8 : first], "little") != count or end > len(data):
            raise ValueError("it is damaged or truncated")
        places[key] = slice(first, end)
    return _tensors_of(pickled, lambda key: data[places[key]])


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
    return _from_pickles(path)


def _from_index(path: Path) -> Tensors:
    places = json.loads(path.read_bytes())["weight_map"]
    shards = {shard: _from_file(path.parent / shard) for shard in sorted(set(places.values()))}
    # An index may leave out the other names of a tied weight.
    tensors = {name: read for shard in shards.values() for name, read in shard.items()}
    for name, shard in places.items():
        if name not in shards[shard]:
            raise ValueError(f"{shard} lacks {name}, which the index lists")
        tensors[name] = shards[shard][name]
    return tensors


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
    tensors = _from_index(path) if path.suffix == ".json" else _from_file(path)
    return {_WRAPPERS.sub("", name): read for name, read in tensors.items()}
