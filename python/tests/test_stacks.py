"""A stack's blocks are layers, the parts of a layer are not silently skipped, and settings go with the weights."""

import copy
import gzip
import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from support import assert_close, randomized
from torch.nn.utils import parametrize, prune

import pairgrad.torch as pg
from pairgrad.torch import bridge

DATA = Path(__file__).parents[2] / "tests/data"


@pytest.fixture(params=[False, True], ids=["keeping", "recomputing"])
def recompute(request):
    return request.param


@pytest.fixture(params=["PairStack", "PairformerStack"])
def case(request, recompute):
    """A stack and its inputs."""
    pair = torch.randn(5, 5, 8, requires_grad=True)
    if request.param == "PairStack":
        return randomized(pg.PairStack(8, blocks=2, recompute=recompute)), [pair]
    stack = pg.PairformerStack(8, blocks=2, single_channels=16, recompute=recompute)
    return randomized(stack), [torch.randn(5, 16), pair]


def pair_of(output):
    return output[1] if isinstance(output, tuple) else output


def test_each_block_has_its_own_mode(case):
    stack, given = case
    expected = pair_of(stack.eval()(*given))
    stack.block1.train()
    assert not torch.equal(pair_of(stack(*given)), expected)
    stack.train(), stack.block0.eval(), stack.block1.eval()
    assert torch.equal(pair_of(stack(*given)), expected)


def test_a_blocks_hooks_run_once_and_can_change_its_result(case):
    stack, given = case
    calls = []
    stack.block0.register_forward_pre_hook(lambda *_: calls.append("before"))
    stack.block0.register_forward_hook(lambda *_: calls.append("after"))
    stack.block0.register_full_backward_hook(lambda *_: calls.append("backward"))
    pair_of(stack(*given)).sum().backward()
    assert calls == ["before", "after", "backward"]
    stack.block1.register_forward_hook(lambda _, arguments, output: arguments[:2] if len(given) == 2 else arguments[0])
    assert torch.equal(pair_of(stack.eval()(*given)), pair_of(stack.block0(*given)))


def test_a_stack_gives_what_the_cpp_stack_does_and_rounds_only_at_its_end(case):
    stack, given = case
    spec = bridge.spec_of(type(stack).__name__, stack.options)
    for weight_type, input_type in [(torch.float64, torch.float32), (torch.bfloat16, torch.bfloat16)]:
        stack.eval().to(weight_type)
        weights = [stack.get_parameter(path.replace("/", ".")) for path in bridge.blueprint(spec).shapes]
        values = [x.to(input_type) for x in given]
        found = pair_of(stack(*values))
        expected = bridge.run(spec, values, [None] * len(values), weights)[-1]
        assert found.dtype == input_type and torch.equal(found, expected)


def test_a_stack_compiles_whole(recompute):
    stack = randomized(pg.PairStack(8, blocks=2, recompute=recompute)).eval()
    x = torch.randn(5, 5, 8, requires_grad=True)
    outputs = [each(x) for each in (stack, torch.compile(stack, fullgraph=True, backend="aot_eager"))]
    assert_close(*([y, *torch.autograd.grad(y.sin().sum(), x)] for y in outputs))


def test_the_blocks_share_one_budget_of_memory():
    program = (
        "import torch, pairgrad.torch\n"
        "stack, x = pairgrad.torch.PairStack(64, blocks=12), torch.randn(96, 96, 64)\n"
        "def resident(): return int(open('/proc/self/status').read().split('VmRSS:')[1].split()[0]) // 1024\n"
        "torch.set_num_threads(2)\n"
        "before, y = resident(), stack(x)\n"
        "print(resident() - before)\n"
    )
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 1000  # MiB; 1300 with a budget each


def test_ctrl_c_stops_a_stack_within_a_block():
    stack, x = pg.PairStack(32, blocks=48).eval().requires_grad_(False), torch.randn(96, 96, 32)
    start = time.perf_counter()
    stack(x)
    whole = time.perf_counter() - start
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(whole / 8, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            start = time.perf_counter()
            timer.start()
            stack(x)
            timer.join()
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, usual)
    assert time.perf_counter() - start < whole * 0.6


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_a_hook_on_a_part_is_an_error(kind):
    stack, x = pg.PairStack(8, blocks=1), torch.randn(5, 5, 8)
    with getattr(stack.block0.triangle_multiplication_outgoing, f"register_{kind}_hook")(lambda *_: None):
        with pytest.raises(RuntimeError, match="a hook on its triangle_multiplication_outgoing"):
            stack(x)
    stack(x)


def test_pruning_by_a_hook_is_an_error_and_a_parametrization_works():
    layer, x = randomized(pg.Transition(8, bias=False)), torch.randn(5, 8)
    parametrize.register_parametrization(layer.transition2, "weights", torch.nn.Dropout(1.0))
    assert not copy.deepcopy(layer)(x).any()
    prune.l1_unstructured(layer.transition1, "weights", 0.5)
    with pytest.raises(RuntimeError, match="a hook on its transition1"):
        layer(x)


def test_a_part_in_another_mode_is_an_error_where_the_mode_matters():
    block, x = pg.PairformerBlock(8), torch.randn(5, 5, 8)
    block.pair_transition.eval(), block.triangle_attention_ending_node.query_norm.eval()
    block(None, x)
    block.triangle_attention_ending_node.eval()
    with pytest.raises(RuntimeError, match="its triangle_attention_ending_node is in another mode"):
        block(None, x)
    block = pg.PairBlock(8, dropout=0)
    block.triangle_attention_ending_node.eval()
    block(x)


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    ("kind", "shared", "setting"),
    [
        (pg.TriangleMultiplication, {}, {"direction": "incoming"}),
        (pg.TriangleAttention, {}, {"node": "ending"}),
        (pg.PairBlock, {}, {"attention_first": True}),
        (pg.PairStack, {"blocks": 2}, {"transpose_bias": True}),
        (pg.PairformerStack, {"blocks": 2}, {"mask_transition": True}),
    ],
)
def test_a_state_dict_carries_its_settings(kind, shared, setting):
    saved, same, other = (torch.nn.Sequential(kind(8, **shared, **each)) for each in (setting, setting, {}))
    state = through_a_file(saved.state_dict())
    assert list(state) == [name for name, _ in saved.named_parameters()]
    same.load_state_dict(state)
    with pytest.raises(RuntimeError, match=rf"^0\..*{next(iter(setting))} is \w+ for the weights"):
        other.load_state_dict(state, strict=False)
    other.load_state_dict(dict(state))
    state.clear()
    other.load_state_dict(state, strict=False)


def test_the_state_dict_of_a_part_carries_its_settings():
    stack = pg.PairStack(8, blocks=1)
    pg.PairBlock(8).load_state_dict(stack.block0.state_dict())
    state = stack.block0.triangle_multiplication_incoming.state_dict()
    pg.TriangleMultiplication(8, direction="incoming").load_state_dict(state)
    for other in (pg.TriangleMultiplication(8), stack.block0.triangle_multiplication_outgoing):
        with pytest.raises(RuntimeError, match="direction is incoming for the weights"):
            other.load_state_dict(state)


def test_what_version_0_2_0_saved_still_loads():
    with gzip.open(DATA / "pair_stack-0.2.0.pt.gz") as file:
        saved = torch.load(io.BytesIO(file.read()), weights_only=False)
    new = pg.PairStack(**saved["stack"].options).eval()
    new.load_state_dict(saved["state"])
    for stack in (saved["stack"], pickle.loads(pickle.dumps(saved["stack"])), new):
        assert list(stack.state_dict()) == list(saved["state"])
        assert_close([stack(saved["input"]), stack.block1(stack.block0(saved["input"]))], [saved["output"]] * 2)


def test_a_file_has_the_settings_of_a_block_that_was_put_in(tmp_path):
    stack, path = pg.PairStack(8, blocks=2), tmp_path / "w.safetensors"
    stack.block1 = pg.PairBlock(8, attention_first=True)
    stack.save_weights(path)
    stack.load_weights(path)
    with pytest.raises(ValueError, match="block1/attention_first is true for the weights"):
        pg.PairStack(8, blocks=2).load_weights(path)
