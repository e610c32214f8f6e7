"""`pairgrad convert`: a model's pair stack, under pairgrad's names."""

import itertools
import json
import re
import sys
from pathlib import Path

import torch
from torch import Tensor

from .checkpoints import Tensors, tensors_in
from .torch.bridge import Option, spec_of
from .torch.layers import write_weights
from .torch.names import LAYOUTS, PAIR_PLACES, SINGLE_PLACES, options_of, translate

# A stack, the number of a block, and what holds the pair's modules within that. A lone block has neither of the first.
_BLOCK = re.compile(r"(.*?)((?<![^.])\d+\.)?((?:pair_stack|core|pairformer_layer)\.)?tri_mul_out\..*")
# In the order of the C++ structs
_ORDER = {
    "PairStack": "channels hidden heads factor attention_first bias swiglu attention_hidden",
    "PairformerStack": "channels single_channels single_heads hidden heads factor attention_hidden",
}


def _chosen_blocks(tensors: Tensors, prefix: str | None) -> list[tuple[str, str]]:
    """The starts of the names of each block and of its pair modules, in the named stack or else in the deepest."""
    stacks: dict[str, dict[int, tuple[str, str]]] = {}
    for match in filter(None, map(_BLOCK.fullmatch, tensors)):
        stack, number, holder = match.groups("")
        stacks.setdefault(stack.rstrip("."), {})[int(number[:-1] or 0)] = stack + number, stack + number + holder
    if not stacks:
        raise ValueError("it holds no pair blocks of Boltz, OpenFold, OpenFold3, Protenix or ESMFold")
    for stack, blocks in stacks.items():  # A block without that module still counts, by a name that another has.
        numbered = re.compile(rf"({re.escape(stack + '.' if stack else '')}(\d+)\.)(.*)")
        found = [match.groups() for match in map(numbered.fullmatch, tensors) if match]
        known = {rest for _, number, rest in found if int(number) in blocks}
        for start, number, rest in found:
            if rest in known:
                blocks.setdefault(int(number), (start, start))
    most = max(map(len, stacks.values()))
    if prefix is None:
        fitting = [name for name in stacks if len(stacks[name]) == most]
    else:
        wanted = prefix.strip(".")
        fitting = [wanted] if wanted in stacks else [name for name in stacks if f".{wanted}." in f".{name}."]
    if len(fitting) != 1:
        choices = ", ".join(f"{name} ({len(blocks)} blocks)" for name, blocks in stacks.items())
        raise ValueError(f"choose a stack with --prefix, from: {choices}")
    blocks = stacks[fitting[0]]
    if missing := set(range(len(blocks))) - set(blocks):
        raise ValueError(f"block {min(missing)} of {fitting[0]} is missing; for shards, give their index")
    if others := [name for name in stacks if name != fitting[0]]:
        print(f"Taking {fitting[0]}; --prefix can choose {', '.join(others)}.", file=sys.stderr)
    return [blocks[number] for number in range(len(blocks))]


def _take_module(tensors: Tensors, module: str, starts: list[str]) -> dict[str, Tensor]:
    """Removes its weights from `tensors`. Empty if it is not there."""
    layouts = [each for each in LAYOUTS if (module == "single_attention") == (each.kind == "AttentionPairBias")]
    for start, layout in itertools.product(starts, layouts):
        if not (names := layout.names(tensors, start)):
            continue
        theirs = {name.removeprefix(start): tensors.pop(name)() for name in names}
        owners = tuple(f"{start}{layer}." for layer in layout.layers.values())
        if extra := [name for name in tensors if name.startswith(owners)]:
            raise ValueError(f"{extra[0]} has no place in pairgrad's module; merge any adapters first")
        if empty := [name for name, x in theirs.items() if x.numel() == 0]:
            raise ValueError(
                f"{start}{empty[0]} is empty: its values are elsewhere, as DeepSpeed's ZeRO-3 leaves them. "
                "Gather them into one checkpoint first, as with zero_to_fp32.py"
            )
        if not all(x.is_floating_point() and x.element_size() > 1 for x in theirs.values()):
            raise ValueError(f"the weights under {start.rstrip('.')} are quantised")
        return translate(layout, theirs, module.endswith("incoming"))
    return {}


def _take_block(tensors: Tensors, start: str, pair_start: str) -> dict[str, dict[str, Tensor]]:
    block = {}
    for module, places in PAIR_PLACES.items():
        block[module] = _take_module(
            tensors, module, [holder + place for holder in (pair_start, start) for place in places]
        )
        if not block[module]:
            raise ValueError(f"{start.rstrip('.')} has no whole {module.replace('_', ' ')} under names that are known")
    for module, places in SINGLE_PLACES.items():
        if weights := _take_module(tensors, module, [start + place for place in places]):
            block[module] = weights
    return block


def _options(block: dict[str, dict[str, Tensor]]) -> tuple[str, dict[str, Option]]:
    attention = options_of("TriangleAttention", block["triangle_attention_starting_node"])
    options = options_of("TriangleMultiplication", block["triangle_multiplication_outgoing"])
    options |= options_of("Transition", block["pair_transition"])
    options |= {"heads": attention["heads"], "attention_hidden": attention["hidden"]}
    if "single_attention" in block:
        single = options_of("AttentionPairBias", block["single_attention"])
        options |= {"single_channels": single["channels"], "single_heads": single["heads"]}
    return "PairformerStack" if options["swiglu"] and not options["bias"] else "PairStack", options


def convert(
    source: Path, out: Path, prefix: str | None, transpose_bias: bool | None, attention_first: bool | None
) -> None:
    tensors = tensors_in(source)
    starts = _chosen_blocks(tensors, prefix)
    pair_start = starts[0][1]
    is_openfold3 = f"{pair_start}tri_att_end.linear_z.weight" in tensors
    is_openfold = f"{pair_start}pair_transition.linear_1.weight" in tensors
    if is_openfold3 and transpose_bias is None:
        raise ValueError(
            "OpenFold3's weights do not tell their release: give --transpose-bias if its TriangleAttention "
            "has an argument of that name, as in 0.5, and otherwise --no-transpose-bias"
        )
    if is_openfold and "template" in pair_start and attention_first is None:
        raise ValueError(
            "give --attention-first for a monomer model's template stack, and otherwise --no-attention-first"
        )

    blocks = [_take_block(tensors, *start) for start in starts]
    kind, found = _options(blocks[0])
    if attention_first and "single_channels" in found:
        raise ValueError("--attention-first does not apply to a Pairformer with a single track")
    kind = "PairStack" if attention_first else kind
    found["attention_first"] = bool(attention_first)
    options = {name: found[name] for name in _ORDER[kind].split() if name in found}
    options |= {"transpose_bias": bool(transpose_bias), "mask_transition": is_openfold3}
    weights = {
        f"block{i}/{module}/{path}": x.to(torch.promote_types(x.dtype, torch.float32))
        for i, block in enumerate(blocks)
        for module, entries in block.items()
        for path, x in entries.items()
    }
    write_weights(spec_of(kind, {"blocks": len(blocks), **options}), weights, out)

    owners = [start for start, _ in starts]
    left = (name.removeprefix(start) for start in owners for name in tensors if name.startswith(start))
    if rest := dict.fromkeys(
        ".".join(name.split(".")[:2]) if name.startswith(("pair_stack.", "core.", "tri_")) else name.split(".")[0]
        for name in left
    ):
        print(f"Left out of the blocks, as pairgrad's has no such part: {', '.join(rest)}.", file=sys.stderr)
    fields = ", ".join(f".{name} = {json.dumps(value)}" for name, value in options.items())
    keywords = ", ".join(f"{name}={value}" for name, value in options.items())
    print(f"Wrote {out}. Build the stack as one of these, and then call load_weights:")
    print(f"pg::{kind} stack({{.blocks = {len(blocks)}, .block = {{{fields}}}}}, rng);")
    print(f"pairgrad.torch.{kind}(blocks={len(blocks)}, {keywords}).eval()")
