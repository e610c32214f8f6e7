import copy
import inspect
import pickle

import pytest
import support
import torch
from support import assert_close, inputs, randomized, unmasked, with_gradients

from pairgrad.torch import accelerate, stand_in

FAMILIES = {
    "boltz": support.boltz,
    "openfold3": support.openfold3,
    "fused openfold3": lambda: support.openfold3(True, "relu"),
    "protenix": support.protenix,
    "esmfold": support.esmfold,
}


@pytest.fixture
def calls(monkeypatch):
    """The specs of the modules that pairgrad has run."""
    specs, run = [], stand_in.run
    monkeypatch.setattr(stand_in, "run", lambda spec, *rest: specs.append(spec) or run(spec, *rest))
    return specs


@pytest.mark.parametrize("family", FAMILIES)
def test_outputs_and_gradients_agree(family, calls):
    model, call = FAMILIES[family]()
    original, data = copy.deepcopy(randomized(model)), inputs()
    parameters, state = list(model.parameters()), torch.get_rng_state()
    result = accelerate(model)
    assert len(result.swapped) == 6 and not result.left_alone and torch.equal(state, torch.get_rng_state())
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert list(model.state_dict()) == list(original.state_dict())

    for training in (True, False):
        calls.clear()
        torch.manual_seed(1)
        found = with_gradients(model.train(training), call, data)
        torch.manual_seed(1)
        assert_close(found, with_gradients(original.train(training), call, data))
        assert len(calls) == 6
    for options in ({"chunk_size": 2}, {"chunk_size": 4, "inplace_safe": True}):
        calls.clear()
        with torch.inference_mode():
            found, expected = (unmasked(call(m, *copy.deepcopy(data), **options), data) for m in (model, original))
        assert_close(found, expected)
        assert len(calls) == 6

    result.undo()
    assert [type(m) for m in model.modules()] == [type(m) for m in original.modules()]


def test_a_swapped_model_can_be_inspected_copied_pickled_and_compiled(calls):
    model, call = support.boltz()
    signature = inspect.signature(model.tri_mul_in.forward)
    data = inputs()
    expected = with_gradients(randomized(model).eval(), call, data)
    accelerate(model)
    assert inspect.signature(model.tri_mul_in.forward) == signature
    assert len(accelerate(model).swapped) == 6
    twins = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    randomized(model)
    for twin in twins:
        calls.clear()
        assert_close(with_gradients(twin, call, data), expected)
        assert len(calls) == 6
    calls.clear()
    assert_close(with_gradients(torch.compile(twins[0], fullgraph=True, backend="aot_eager"), call, data), expected)
    assert len(calls) == 6


def test_a_module_that_differs_is_left_alone_with_the_reason():
    model = support.boltz()[0]

    class Transposed(type(model.tri_att_end)):
        def forward(self, x, mask=None):
            return super().forward(x, mask.mT)

    model.tri_att_end.__class__ = Transposed
    model.transition_z.silu = torch.nn.GELU()
    model.tri_mul_in.norm_out.eps = 1e-6
    model.tri_mul_out.p_out.register_forward_hook(lambda *_: None)
    model.transition_s.extra = torch.nn.Linear(2, 2)
    with pytest.warns(match="swapped 1 module"):
        reasons = accelerate(model).left_alone
    expected = {"tri_att_end": "differ", "transition_z": "differ", "tri_mul_in": "eps", "tri_mul_out": "hooks"}
    assert all(part in reasons[name] for name, part in {**expected, "transition_s": "its parameters"}.items())


def test_a_hook_on_all_modules_still_reaches_the_layers_within():
    model = randomized(support.esmfold()[0]).eval().tri_mul_out
    _, pair, _, mask = inputs()
    swaps = accelerate(model)
    halve = torch.nn.modules.module.register_module_forward_hook(lambda module, given, result: result / 2)
    try:
        found = model(pair, mask)
        swaps.undo()
        torch.testing.assert_close(found, model(pair, mask))
    finally:
        halve.remove()


def test_calls_that_pairgrad_would_get_wrong_go_to_the_original(calls):
    model = randomized(support.esmfold(dropout=0.3)[0]).eval()
    accelerate(model)
    _, pair, _, mask = inputs()
    calls.clear()
    model.tri_mul_out(pair, mask / 2)
    model.tri_mul_out(pair, mask.clone().requires_grad_())
    model.mlp_pair.train()(pair)
    torch.func.jvp(lambda x: model.tri_att_end(x, mask), (pair,), (pair,))
    model.tri_mul_in.linear_z = torch.nn.Sequential(model.tri_mul_in.linear_z, torch.nn.ReLU())
    with pytest.warns(match="runs its own code again"):
        model.tri_mul_in(pair, mask)
    assert model.tri_att_start.to("meta")(pair.to("meta"), mask.to("meta")).is_meta
    assert not calls
    model.mlp_pair.eval()(pair)
    assert len(calls) == 1


def test_a_changed_module_is_compared_again():
    original = randomized(support.boltz()[0]).tri_att_end
    module, (_, pair, _, mask) = copy.deepcopy(original), inputs()
    accelerate(module)
    module.starting = original.starting = True
    assert_close([module(pair, mask)[0]], [original(pair, mask)[0]])
    assert type(module) is not type(original)
    assert type(module)(8, 2, 2)(pair, mask).shape == pair.shape
    module.layer_norm.eps = 0.5
    with pytest.warns(match="a TriangleAttentionEndingNode changed, and runs its own code again: a norm's eps"):
        module(pair, mask)


def test_what_a_small_input_cannot_show_is_left_alone():
    plain = support.boltz()[0].transition_z

    class Clamped(type(plain)):
        def forward(self, x):
            return super().forward(x).clamp(-30, 30)

    model = torch.nn.ModuleDict({"clamped": Clamped(8, 16), "scaled": plain, "chosen": copy.deepcopy(plain)})
    model.scaled.register_buffer("scale", torch.ones(()))
    model.chosen.activation = torch.relu
    with pytest.warns(match="swapped 0"):
        reasons = accelerate(model).left_alone
    assert f"code from {__name__}" in reasons["clamped"]
    assert "its scale" in reasons["scaled"] and "its activation" in reasons["chosen"]
    assert accelerate(model.clamped, ["boltz", __name__]).swapped
