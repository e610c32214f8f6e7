"""Other projects' blocks, under `accelerate` and under the back end, are what they were."""

import copy
import inspect
import pickle

import pytest
import support
import torch
from support import assert_close, inputs, randomized, with_gradients
from torch import nn
from torch.utils.checkpoint import checkpoint

from pairgrad.torch import accelerate, report

FAMILIES = {
    "boltz": support.boltz,
    "openfold3": support.openfold3,
    "fused openfold3": lambda: support.openfold3(True, "relu"),
    "protenix": support.protenix,
    "esmfold": lambda: support.esmfold(0.2),
}


def both(module):
    fast = copy.deepcopy(randomized(module))
    accelerate(fast)
    report()
    return fast, module


def seeded(function, *args):
    torch.manual_seed(1)
    return [*function(*args), torch.rand(1)]


def triangle(**options):
    from boltz.model.layers.triangular_attention.attention import TriangleAttentionStartingNode

    return both(TriangleAttentionStartingNode(support.PAIR, 4, 2, **options))


@pytest.mark.parametrize("family", FAMILIES)
def test_outputs_gradients_and_random_numbers_agree(family):
    model, call = FAMILIES[family]()
    original, data = copy.deepcopy(randomized(model)), inputs()
    parameters, state = list(model.parameters()), torch.get_rng_state()
    result = accelerate(model)
    assert result.swapped and not result.left_alone and torch.equal(state, torch.get_rng_state())
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert list(model.state_dict()) == list(original.state_dict())

    for training in (True, False):
        report()
        assert_close(*(seeded(with_gradients, m.train(training), call, data) for m in (model, original)))
        assert (counts := report()).taken > 100 and counts.left.total() < 10
    for options in ({"chunk_size": 2}, {"chunk_size": 4, "inplace_safe": True}):
        with torch.inference_mode():
            given = [copy.deepcopy(data) for _ in range(2)]
            assert_close(*([*call(m, *own, **options), *own] for m, own in zip((model, original), given)))
        assert report().taken > 100

    result.undo()
    assert [type(m) for m in model.modules()] == [type(m) for m in original.modules()]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_compiled_block_agrees_at_any_length(family):
    torch.compiler.reset()
    model, call = FAMILIES[family]()
    compiled = torch.compile(randomized(model), backend="pairgrad")
    for n in (6, 9):
        data = inputs(n)
        report()
        assert_close(*(seeded(with_gradients, m, call, data) for m in (compiled, model)))
        assert report().taken > 100


def test_a_swapped_model_can_be_inspected_copied_pickled_and_compiled():
    model, call = support.boltz()
    signature = inspect.signature(model.tri_mul_in.forward)
    data = inputs()
    expected = with_gradients(randomized(model).eval(), call, data)
    swapped = accelerate(model).swapped
    assert inspect.signature(model.tri_mul_in.forward) == signature
    assert accelerate(model).swapped == swapped
    twins = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    randomized(model)
    for twin in twins:
        report()
        assert_close(with_gradients(twin, call, data), expected)
        assert report().taken > 100
    assert_close(with_gradients(torch.compile(twins[0], fullgraph=True, backend="aot_eager"), call, data), expected)


def test_the_blocks_are_what_a_model_repeats():
    def block():
        return nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4))

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.head = nn.Linear(4, 4), block()
            self.layers = nn.ModuleList([block(), nn.ModuleList([block()]), torch.jit.script(block())])

        def forward(self, x): ...

    with pytest.warns(match="left alone layers.2: it is scripted"):
        assert set(accelerate(Model()).swapped) == {"head", "layers.0", "layers.1.0"}
    with pytest.warns(match="swapped 0"):
        accelerate(Model(), packages=["boltz"])
    fast, original = both(block())
    x = torch.randn(3, 4)
    assert_close([torch.jit.script(fast)(x)], [original(x)])


@pytest.mark.parametrize(("inf", "dtype"), [(1e9, torch.float32), (1e9, torch.float64), (1e2, torch.float32)])
@pytest.mark.parametrize("mask", [inputs()[3], inputs()[3][1:], torch.rand(2, 6, 6)], ids=["padded", "shared", "soft"])
def test_padded_rows_and_any_mask_give_the_models_own_results(inf, dtype, mask):
    x = inputs()[1].to(dtype).requires_grad_()

    def results(module):
        y = module.to(dtype)(x, mask.to(dtype))
        return [y, *torch.autograd.grad(y.sin().sum(), [x, *module.parameters()])]

    assert_close(*map(results, triangle(inf=inf)))
    assert (counts := report()).taken and not counts.left


def test_hooks_and_changes_are_obeyed_also_when_compiled():
    modules, (_, x, _, mask) = triangle(), inputs()
    kept = []
    for module in modules:
        module(x, mask)
        module.layer_norm.eps, module.starting = 0.5, False
        module.mha.linear_o.register_forward_hook(lambda _, given, y: kept.append(y) or y / 2)
    assert_close(*([module(x, mask)] for module in modules))
    assert type(kept[0]) is torch.Tensor and not vars(kept[0])
    assert_close(*([y, *torch.autograd.grad(y.sum(), m.layer_norm.weight)] for y, m in zip(kept, modules)))
    assert_close(*([torch.compile(module, backend="aot_eager")(x, mask)] for module in modules))


def test_autocast_other_types_and_devices_run_in_pytorch_and_are_reported():
    (fast, original), (_, x, _, mask) = triangle(), inputs()
    with torch.autocast("cpu"):
        assert torch.equal(fast(x, mask), original(x, mask))
    assert "CPU autocast is on" in str(report())
    assert_close(*(torch.func.jvp(lambda x: m(x, mask), (x,), (x,)) for m in (fast, original)))
    assert "torch.func" in str(report())
    assert torch.equal(*(m.bfloat16()(x.bfloat16(), mask.bfloat16()) for m in (fast, original)))
    assert "x layer_norm: a tensor is torch.bfloat16" in str(report())
    assert fast.float().to("meta")(x.to("meta"), mask.to("meta")).is_meta
    assert (counts := report()).taken == 0 and "not on the CPU" in str(counts)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("inside", [False, True])
def test_checkpoints_around_a_block_and_within_it(reentrant, inside):
    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Tanh())

        def forward(self, x):
            y = x.sin()
            return checkpoint(lambda y: self.inner(y.exp()).cos(), y, use_reentrant=reentrant) * y

    def results(module):
        x = torch.linspace(0, 1, 12).view(3, 4).requires_grad_()
        y = module(x) if inside else checkpoint(module.inner, x, use_reentrant=reentrant)
        y.square().sum().backward()
        return [y, x.grad, *(p.grad for p in module.parameters())]

    fast, original = both(Outer())
    expected = seeded(results, original)
    assert_close(seeded(results, fast), expected)
    assert report().taken >= 6  # In both passes
    if inside:
        original.zero_grad()
        assert_close(seeded(results, torch.compile(original, backend="pairgrad")), expected)
        assert report().taken >= 10


def test_every_way_of_asking_for_derivatives():
    modules, (_, x, _, mask) = triangle(), inputs()
    x, mask = x[1, 2:, 2:].clone().requires_grad_(), mask[1, 2:, 2:]
    cotangent = torch.randn(x.shape).relu().to_sparse()

    def derivatives(module):
        def energy(x):
            return module(x, mask).sin().sum()

        found, loss = [], energy(x)
        for _ in range(2):
            found += torch.autograd.grad(loss, [x, module.linear.weight], create_graph=True)
            loss = found[-2].tanh().sum() + found[-1].tanh().sum()
        found.append(torch.autograd.functional.jacobian(lambda x: module(x, mask), x, vectorize=True))
        found.append(torch.autograd.functional.hessian(energy, x, vectorize=True))
        return [
            *found,
            *torch.autograd.grad(module(x, mask), x, cotangent if module is modules[0] else cotangent.to_dense()),
        ]

    assert_close(*map(derivatives, modules))
    assert report().taken
    # PyTorch's own third derivative of a layer norm is wrong, so finite differences are the judge.
    module, x = modules[0].double(), x.detach().double().requires_grad_()
    gradient = lambda x: torch.autograd.grad(module(x).sin().sum(), x, create_graph=True)  # noqa: E731
    assert torch.autograd.gradgradcheck(gradient, [x], fast_mode=True)
