"""The layers behave as PyTorch's do."""

import copy
import json
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import safetensors
import torch
from support import assert_close, randomized
from torch.utils.checkpoint import checkpoint

import pairgrad.torch as pg
from pairgrad.torch import passes

DATA = Path(__file__).parents[2] / "tests/data"


def block(**options):
    return randomized(pg.PairBlock(8, heads=2, **options))


def results(module, x, call=None):
    x = x.detach().requires_grad_()
    y = (call or module)(x)
    return [y, *torch.autograd.grad(y.sin().sum(), [x, *module.parameters()])]


def reference_cases():
    for file in ("modules", "pairformer"):
        with safetensors.safe_open(DATA / f"cases/{file}.safetensors", "pt") as cases:
            for name, text in sorted(cases.metadata().items()):
                if hasattr(pg, json.loads(text)["module"]):
                    own = {
                        key[len(name) + 1 :]: cases.get_tensor(key)
                        for key in cases.keys()
                        if key.startswith(f"{name}/")
                    }
                    yield pytest.param(json.loads(text), own, id=name)


@pytest.mark.parametrize(("description", "case"), list(reference_cases()))
def test_reference_case(description, case):
    def under(start):
        return {
            key.removeprefix(start).replace("/", "."): x.double() for key, x in case.items() if key.startswith(start)
        }

    module = getattr(pg, description["module"])(**description["options"]).double().eval()
    module.load_state_dict(under("param/"))
    given = {key: x.requires_grad_("mask" not in key) for key, x in under("input/").items()}
    if description["module"] == "PairformerStack":
        output = torch.cat([x.flatten() for x in module(**{"single": None, **given}) if x is not None])
    elif description["module"] == "GatedAttention":
        rank = given["query"].dim() + 1
        output = module(**{k: x[(None,) * (rank - x.dim())] if k in ("bias", "mask") else x for k, x in given.items()})
    else:
        output = module(**given)
    (output * case["cotangent"]).sum().backward()
    found = [output, *(given[key].grad for key in under("grad/input/"))]
    found += [module.get_parameter(key).grad for key in under("grad/param/")]
    assert_close(found, [case["output"], *under("grad/input/").values(), *under("grad/param/").values()], 1e-10)


@pytest.mark.parametrize("recompute", [False, True])
def test_gradcheck(recompute):
    module = randomized(
        pg.PairformerStack(4, blocks=2, single_channels=4, single_heads=2, recompute=recompute)
    ).double()
    names = [name for name, _ in module.named_parameters()]

    def call(single, pair, *weights):
        torch.manual_seed(1)
        return torch.func.functional_call(module, dict(zip(names, weights)), (single, pair, torch.tensor([1, 1, 0])))

    given = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(3, 4), (3, 3, 4)]]
    assert torch.autograd.gradcheck(call, [*given, *module.parameters()], fast_mode=True)
    assert torch.autograd.gradgradcheck(call, [*given, *module.parameters()], fast_mode=True)


def test_an_exported_program_gives_gradients_that_its_example_did_not_need():
    module, x = randomized(pg.Transition(8)), torch.randn(3, 8)
    exported = torch.export.export(module, (x,)).module()
    assert_close(results(module, x, exported)[:2], results(module, x)[:2])


def test_dropout_under_another_default_device():
    module, x = block(), torch.randn(4, 4, 8)
    torch.manual_seed(1)
    expected = module(x)
    torch.manual_seed(1)
    with torch.device("meta"):
        assert torch.equal(module(x), expected)


def test_a_preloaded_openmp_runtime_is_the_one_used(tmp_path):
    """PyTorch's launcher preloads Intel's. This one runs each parallel region on its caller, and says so."""
    (tmp_path / "omp.cpp").write_text(
        '#include <cstdio>\nextern "C" int omp_get_thread_num() { return 0; }\n'
        'extern "C" void GOMP_parallel(void (*f)(void*), void* x, unsigned, unsigned) { std::puts("mine"); f(x); }'
    )
    subprocess.run(["c++", "-shared", "-fPIC", "-o", tmp_path / "omp.so", tmp_path / "omp.cpp"], check=True)
    program = (
        "import torch, pairgrad.torch; torch.set_num_threads(2)\npairgrad.torch.Transition(32)(torch.empty(10_000, 32))"
    )
    environment = os.environ | {"LD_PRELOAD": str(tmp_path / "omp.so")}
    assert "mine" in subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)


def test_dropout_follows_the_mode_and_the_seed():
    module, x = block(), torch.randn(5, 5, 8)
    torch.manual_seed(1)
    first, second = module(x), module(x)
    torch.manual_seed(1)
    assert torch.equal(module(x), first) and not torch.equal(first, second)
    state = torch.get_rng_state()
    with torch.no_grad():
        plain = module.eval()(x)
    with torch.inference_mode():
        assert torch.equal(module(x.clone()), plain)
    assert not plain.requires_grad and not torch.equal(plain, first) and torch.equal(state, torch.get_rng_state())


def test_frozen_parameters_get_no_gradient():
    module, x = block().eval(), torch.randn(5, 5, 8)
    expected = results(module, x)[-1]
    for parameter in list(module.parameters())[:-1]:
        parameter.requires_grad_(False)
    module(x).sin().sum().backward()
    assert [p.grad is None for p in module.parameters()].count(False) == 1
    assert_close([list(module.parameters())[-1].grad], [expected])


def test_a_retained_graph_repeats_its_dropout_and_passes_interleave():
    module, x, other = block(), torch.randn(70, 70, 8, requires_grad=True), torch.randn(4, 4, 8, requires_grad=True)
    first, second = module(x), module.eval()(other)
    gradients = [torch.autograd.grad(first.sum() + second.sin().sum(), [x, other], retain_graph=True) for _ in range(2)]
    assert all(map(torch.equal, *gradients))
    assert torch.equal(gradients[0][1], results(module, other)[1])


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_drops_the_pass_and_keeps_the_gradients(reentrant):
    module, x = block(), torch.randn(5, 5, 8, requires_grad=True)
    torch.manual_seed(1)
    expected = [y.detach() for y in results(module, x)]
    torch.manual_seed(1)
    y = checkpoint(module, x, use_reentrant=reentrant)
    assert not passes._tickets
    y.sin().sum().backward()
    assert_close([y, x.grad, *(p.grad for p in module.parameters())], expected, 0)


@pytest.mark.parametrize("n", [5, 70])
def test_strided_tensors_are_read_and_never_written(n):
    module = block().eval()
    for x in (
        torch.randn(8, n, 2 * n).permute(1, 2, 0)[:, ::2],
        torch.randn(n, 8).expand(n, n, 8),
        torch.randn(n, n, 8),
    ):
        before, cotangent = x.clone(), torch.ones(n, n, 8)
        assert_close(results(module, x), results(module, before.contiguous()))
        (gradient,) = torch.autograd.grad(module(x.requires_grad_()), x, cotangent)
        gradient.zero_()
        assert torch.equal(x, before) and cotangent.eq(1).all()


def test_outputs_may_be_changed_in_place_but_saved_inputs_may_not():
    module = randomized(pg.PairformerBlock(8, single_channels=16)).eval()
    single, pair = torch.randn(70, 16), torch.randn(70, 70, 8, requires_grad=True)
    expected = torch.autograd.grad(module(single, pair)[0].sum(), pair)
    outputs = module(single, pair)
    outputs[1].zero_()
    assert_close(torch.autograd.grad(outputs[0].sum(), pair), expected, 0)
    outputs = module(single, pair)
    single.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        outputs[0].sum().backward()


def test_narrow_types_are_computed_in_float32():
    module, x = block().eval().bfloat16(), torch.randn(5, 5, 8).bfloat16()
    wide = copy.deepcopy(module).float()
    expected = wide(x.float())
    assert torch.equal(module(x), expected.bfloat16())
    assert {y.dtype for y in results(module, x)} == {torch.bfloat16}
    with torch.autocast("cpu"):
        assert torch.equal(wide(x.float()), expected)
    outputs = pg.PairformerBlock(8, single_channels=16)(torch.randn(5, 16).bfloat16(), x.float())
    assert [y.dtype for y in outputs] == [torch.bfloat16, torch.float32]


def test_copies_and_pickles_are_independent():
    module, x = block().eval(), torch.randn(5, 5, 8)
    expected = module(x)
    twins = [copy.deepcopy(module), pickle.loads(pickle.dumps(module))]
    randomized(module)
    assert all(torch.equal(twin(x), expected) for twin in twins)


@pytest.mark.filterwarnings("ignore:This process")
def test_forked_loaders_and_other_threads_can_run_layers():
    module, x = block().eval(), torch.randn(70, 70, 8)
    expected = results(module, x)
    loader = torch.utils.data.DataLoader(
        [x] * 2, num_workers=1, collate_fn=lambda xs: module(xs[0]).detach(), multiprocessing_context="fork", timeout=60
    )
    found = []
    threads = [threading.Thread(target=lambda: found.extend(results(module, x))) for _ in range(2)]
    for thread in threads:
        thread.start()
    assert_close(list(loader), [expected[0]] * 2)
    for thread in threads:
        thread.join()
    assert_close(found, expected * 2, 0)


def test_the_number_of_threads_is_pytorchs():
    module, x, usual = pg.Transition(32), torch.randn(10_000, 32), torch.get_num_threads()
    torch.set_num_threads(usual + 30)
    before = len(list(Path("/proc/self/task").iterdir()))
    with torch.no_grad():
        module(x)
    found = len(list(Path("/proc/self/task").iterdir()))
    torch.set_num_threads(usual)
    assert found >= before + 20  # OpenMP may have had a few idle ones.


def test_a_whole_graph_compiles():
    attention, module = randomized(pg.GatedAttention(8, output_channels=4)), randomized(pg.PairformerBlock(8)).eval()
    both = torch.nn.ModuleList([attention, module])

    def call(x):
        return attention(module(None, 2 * x)[1][0], x) + 1

    compiled = torch.compile(call, fullgraph=True)
    for n in (5, 6):
        x = torch.randn(n, n, 8)
        assert_close(results(both, x, compiled), results(both, x, call))


def test_mistakes_are_named():
    module, x = block(), torch.randn(5, 5, 8, requires_grad=True)
    for mistake, message in [
        (lambda: module(x[:4]), r"must be \[..., N, N, 8\], but is \[4, 5, 8\]$"),
        (lambda: module(x, torch.ones(5)), r"the mask must be \[5, 5\]"),
        (lambda: module(x, torch.full((5, 5), 0.5)), "holds 0.5"),
        (lambda: torch.func.jvp(module, (x,), (x,)), "forward-mode"),
        (lambda: block().to("meta")(x), "a tensor is on meta"),
        (lambda: pg.PairBlock(8, hidden=None), "hidden must be a bool, an int"),
        (lambda: module(x.long()), "takes float tensors"),
        (lambda: pg.PairBlock(8, head=2), "has no option head"),
        (lambda: pg.PairBlock(8, heads=True), "heads must be an int"),
        (lambda: pg.TriangleAttention(8, node="end"), 'is "starting" or "ending"'),
    ]:
        with pytest.raises((RuntimeError, TypeError), match=message):
            mistake()


def test_weights_go_to_files_and_back(tmp_path):
    saved, loaded = block(), block()
    saved.save_weights(tmp_path / "w.safetensors")
    loaded.load_weights(tmp_path / "w.safetensors")
    assert_close(list(loaded.parameters()), list(saved.parameters()), 0)
    with pytest.raises(ValueError, match="transpose_bias is false for the weights"):
        block(transpose_bias=True).load_weights(tmp_path / "w.safetensors")
    with pytest.raises(ValueError, match=r"is \[8, 32\], not \[8, 8\]"):
        block(factor=1).load_weights(tmp_path / "w.safetensors")

    from_cpp = pg.PairBlock(4)
    from_cpp.load_weights(DATA / "run-0.1.0/checkpoint.safetensors", part="weights/block0")
    assert from_cpp.pair_transition.transition2.weights.abs().max() > 0


def train(module, batches):
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        module(batches).sin().mean().backward()
        optimizer.step()


def train_one_of_two(rank, folder, module, batches):
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    own = copy.deepcopy(module)  # Its tensors are in memory that the processes share.
    train(torch.nn.parallel.DistributedDataParallel(own), batches[rank])
    own.save_weights(folder / f"{rank}.safetensors")
    torch.distributed.destroy_process_group()


def test_two_processes_train_as_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    module, batches = block(dropout=0), torch.randn(2, 5, 5, 8)
    torch.multiprocessing.spawn(train_one_of_two, (tmp_path, module, batches), nprocs=2)
    train(module, batches)
    for rank in range(2):
        (found := block()).load_weights(tmp_path / f"{rank}.safetensors")
        assert_close(list(found.parameters()), list(module.parameters()), 1e-5)
