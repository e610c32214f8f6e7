"""`pairgrad convert`."""

import argparse
import functools
import json
import os
import pickle
import sys
from pathlib import Path

import numpy
import pytest
import safetensors.torch
import support
import torch
from support import assert_close, inputs, randomized, unmasked

import pairgrad.torch
from pairgrad import cli

ROOT = Path(__file__).parents[2]


@pytest.fixture
def convert(tmp_path, monkeypatch, capsys):
    """Gives the stack that the printed line builds, with the written weights; or the error."""

    def run(source, *options):
        out = tmp_path / "out.safetensors"
        monkeypatch.setattr(sys, "argv", ["pairgrad", "convert", str(source), str(out), *options])
        try:
            cli.main()
        except SystemExit:
            return capsys.readouterr().err
        stack = eval(capsys.readouterr().out.splitlines()[-1], {"pairgrad": pairgrad})
        stack.load_weights(out)
        out.unlink()
        return stack

    return run


def weights_of(blocks, start):
    return {f"{start}.{name}": x for name, x in torch.nn.ModuleList(blocks).state_dict().items()}


def check_stack(stack, blocks, call, samples=2):
    data = inputs()
    expected = data[:2]
    for block in blocks:
        expected = call(block.eval(), *expected, *data[2:])
    assert_close(*([x[:samples] for x in unmasked(outputs, data)] for outputs in (stack(*data), expected)))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture(params=[True, False], ids=["zip", "before 1.6"])
def save(request):
    return functools.partial(torch.save, _use_new_zipfile_serialization=request.param)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_lightning_checkpoint_converts_without_running_its_code(tmp_path, convert, save, protocol):
    block, call = support.boltz()
    blocks = [randomized(block), randomized(support.boltz()[0]), block]
    state = weights_of(blocks, "pairformer_module.layers") | weights_of(blocks[:1], "confidence.layers")
    others = [argparse.Namespace(rate=numpy.float64(1)), Path("a"), Trap(tmp_path / "ran"), {torch.float32: {1}}]
    kinds = "bool uint8 int8 int16 int32 int64 bfloat16 float16 float64 complex64 complex128 float8_e5m2".split()
    others += [torch.zeros(3, dtype=getattr(torch, kind)) for kind in kinds]
    save({"hyper_parameters": others, "state_dict": state}, tmp_path / "é 1.ckpt", pickle_protocol=protocol)
    check_stack(convert(tmp_path / "é 1.ckpt"), blocks, call)
    check_stack(convert(tmp_path / "é 1.ckpt", "--prefix", "confidence"), blocks[:1], call)
    assert not (tmp_path / "ran").exists()


def test_shards_and_tied_weights(tmp_path, convert):
    block, call = support.protenix()
    safetensors.torch.save_model(torch.nn.ModuleList([randomized(block), block]), tmp_path / "tied.safetensors")
    # Only the first sample, which has no padding, since Protenix's single track takes no mask
    check_stack(convert(tmp_path / "tied.safetensors"), [block, block], call, 1)

    weights = weights_of([block], "module.pairformer_stack.blocks")
    places = {name: f"{i % 2}.bin" for i, name in enumerate(weights)}
    for shard in set(places.values()):
        own = {name: x for name, x in weights.items() if places[name] == shard}
        torch.save(own, tmp_path / shard, _use_new_zipfile_serialization=shard == "0.bin")
    (tmp_path / "model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    check_stack(convert(tmp_path), [block], call, 1)
    assert "has no whole triangle" in convert(tmp_path / "0.bin")


def test_what_the_weights_do_not_tell_must_be_said(tmp_path, convert):
    block, call = support.openfold3()
    weights = weights_of([randomized(block)], "pairformer_stack.blocks")
    torch.save({"state_dict": weights, "ema": {"params": weights}}, tmp_path / "both.pt")
    assert "choose a stack with --prefix" in convert(tmp_path / "both.pt")
    chosen = (tmp_path / "both.pt", "--prefix", "ema.params.pairformer_stack.blocks")
    assert "give --transpose-bias" in convert(*chosen)
    check_stack(convert(*chosen, "--transpose-bias"), [block], call)


def test_openfolds_weights_give_its_output(convert):
    stack = convert(ROOT / "tests/data/weights/openfold_multimer.safetensors")
    case = {
        key: torch.tensor(x)
        for key, x in numpy.load(ROOT / "tests/data/weights/openfold_multimer.expected.npz").items()
    }
    kept = case["mask"].bool()
    assert_close([stack(case["pair"], case["mask"])[kept]], [case["output"][kept]])


def test_bad_files_are_named_and_nothing_is_replaced(tmp_path, convert, save):
    save({"a": torch.ones(2)}, tmp_path / "other.pt")
    (tmp_path / "short.pt").write_bytes((tmp_path / "other.pt").read_bytes()[:200])
    (tmp_path / "cut.pt").write_bytes((tmp_path / "other.pt").read_bytes()[:-1])
    (tmp_path / "plain.pt").write_bytes(pickle.dumps({"a": 1}))
    (tmp_path / "empty.pt").touch()
    for name, cause in {
        "other": "no pair blocks",
        "short": "damaged",
        "cut": "damaged",
        "plain": "torch.save did not write",
        "empty": "neither",
        "none": "No such file",
    }.items():
        assert cause in convert(tmp_path / f"{name}.pt")
    (tmp_path / "out.safetensors").write_text("mine")
    assert "give --overwrite" in convert(tmp_path / "other.pt")
    assert "would replace the checkpoint" in convert(tmp_path / "out.safetensors", "--overwrite")


def test_wrapped_and_whole_models_convert_and_partial_ones_do_not(tmp_path, convert, save):
    block, call = support.boltz()
    randomized(block).tri_mul_in.p_in.weight.note = "an attribute"
    save(torch.nn.ModuleList([torch.nn.ModuleDict({"_orig_mod": block})] * 2), tmp_path / "whole.pt")
    check_stack(convert(tmp_path / "whole.pt"), [block, block], call)

    weights = weights_of([block, block], "layers")
    for name, content, cause in [
        ("model-00001-of-00002.bin", weights, "one shard of several"),
        ("lora.pt", weights | {"layers.1.tri_mul_out.p_in.lora_A": torch.ones(2)}, "lora_A has no place"),
    ]:
        torch.save(content, tmp_path / name)
        assert cause in convert(tmp_path / name)
    safetensors.torch.save_file({name: x.char() for name, x in weights.items()}, tmp_path / "int8.safetensors")
    assert "quantised" in convert(tmp_path / "int8.safetensors")


def boltz_weights(blocks=2):
    return weights_of([randomized(support.boltz()[0]) for _ in range(blocks)], "layers")


def assert_same(found, expected):
    assert_close(list(found.parameters()), list(expected.parameters()), 0)


@pytest.mark.parametrize("lost", ["tri_mul_out", "tri_", "transition_z"])
@pytest.mark.parametrize("number", [0, 1, 2])
def test_an_incomplete_block_is_an_error(tmp_path, convert, number, lost):
    weights = {name: x for name, x in boltz_weights(3).items() if not name.startswith(f"layers.{number}.{lost}")}
    torch.save(weights, tmp_path / "in.pt")
    assert f"layers.{number} has no whole" in convert(tmp_path / "in.pt")


def test_another_layer_after_the_blocks_is_not_a_block(tmp_path, convert):
    block, call = support.boltz()
    torch.save(torch.nn.Sequential(randomized(block), torch.nn.Linear(2, 2)).state_dict(), tmp_path / "in.pt")
    check_stack(convert(tmp_path / "in.pt"), [block], call)


def test_the_index_says_which_shard_holds_a_weight(tmp_path, convert):
    weights, index = boltz_weights(), tmp_path / "model.bin.index.json"
    torch.save(weights, tmp_path / "a.bin")
    torch.save({name: x for name, x in boltz_weights().items() if name.startswith("layers.0.")}, tmp_path / "b.bin")
    index.write_text(json.dumps({"weight_map": dict.fromkeys(weights, "b.bin")}))
    assert "b.bin lacks layers.1." in convert(index)

    torch.save(boltz_weights() | {"head": torch.ones(1)}, tmp_path / "b.bin")
    index.write_text(json.dumps({"weight_map": dict.fromkeys(weights, "a.bin") | {"head": "b.bin"}}))
    assert_same(convert(index), convert(tmp_path / "a.bin"))


@pytest.mark.skipif(not hasattr(torch.serialization, "set_crc32_options"), reason="needs PyTorch 2.6")
def test_checksums_are_checked_if_the_file_has_them(tmp_path, convert):
    weights = boltz_weights()
    torch.save(weights, tmp_path / "with.pt")
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(weights, tmp_path / "without.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_same(convert(tmp_path / "without.pt"), convert(tmp_path / "with.pt"))

    weight = weights["layers.0.tri_mul_out.p_in.weight"].numpy().tobytes()
    (tmp_path / "changed.pt").write_bytes((tmp_path / "with.pt").read_bytes().replace(weight, weight[::-1]))
    with torch.serialization.skip_data():  # It leaves zeros, and no checksums for them.
        torch.save(weights, tmp_path / "skipped.pt")
    assert "damaged" in convert(tmp_path / "changed.pt") and "damaged" in convert(tmp_path / "skipped.pt")


def test_weights_that_are_elsewhere(tmp_path, convert, save):
    weights = boltz_weights()
    partitioned = {name: x if x.dim() == 1 else torch.empty(0) for name, x in weights.items()}
    save({"module": partitioned}, tmp_path / "zero3.pt")
    safetensors.torch.save_file(partitioned, tmp_path / "zero3.safetensors")
    save({name: x.to("meta") for name, x in weights.items()}, tmp_path / "meta.pt")
    for name in ("zero3.pt", "zero3.safetensors", "meta.pt"):
        assert "its values are elsewhere" in convert(tmp_path / name)


def test_the_negative_bit_is_applied(tmp_path, convert, save):
    weights = boltz_weights()
    save(weights, tmp_path / "plain.pt")
    save({name: torch._neg_view(-x) for name, x in weights.items()}, tmp_path / "negative.pt")
    assert_same(convert(tmp_path / "negative.pt"), convert(tmp_path / "plain.pt"))


def test_only_openfold3_masks_its_transitions(tmp_path, convert):
    assert not convert(ROOT / "tests/data/weights/openfold_multimer.safetensors").options["mask_transition"]
    torch.save(weights_of([support.openfold3()[0]], "blocks"), tmp_path / "in.pt")
    assert convert(tmp_path / "in.pt", "--transpose-bias").options["mask_transition"]
