"""The back end on models that it has never seen, and on code that is awkward to defer."""

import math
import subprocess
import sys
import threading
from pathlib import Path

import numpy
import pytest
import torch
import torch.nn.functional as F
from support import assert_close
from torch import nn
from torch._dynamo.utils import counters

from pairgrad import _core
from pairgrad.torch import accelerate, report
from pairgrad.torch.backend import run_recorded

sys.path.append(str(Path(__file__).parents[2] / "benchmarks/wide"))
import models  # noqa: E402

IS_OLD = torch.__version__ < "2.14"  # It may trace again at the second length, and hide multi-head attention.


def batch_of(n):
    mask = (torch.arange(n) < torch.tensor([[n], [n - 2], [n - 1]])).float()
    atoms = {"x": torch.randn(3, n, 3), "species": torch.randint(4, (3, n)), "mask": mask}
    atoms |= {"energy": torch.randn(3), "forces": torch.randn(3, n, 3)}
    paths = {"edges": torch.randn(2, n, n, 3), "distances": torch.randn(2, n, n)}
    msa = {"msa": torch.randn(5, n, 64), "pair": torch.randn(n, n, 64)}
    return {
        "mol": atoms,
        "edge": paths,
        "triplet": paths,
        "msa": msa | {f"{name}_target": torch.randn_like(x) for name, x in msa.items()},
        "mlp": {"x": torch.randn(n, 784), "y": torch.randint(10, (n,))},
        "gru": {"x": torch.randint(64, (n, 5)), "y": torch.randint(64, (n, 5))},
        "gpt": {"x": torch.randint(64, (2, n)), "y": torch.randint(64, (2, n))},
    }


@pytest.mark.parametrize("name", models.CASES)
def test_a_model_agrees_at_each_length_and_is_traced_once(name):
    torch.compiler.reset()
    make, loss_of = models.CASES[name]
    model = make()
    compiled = torch.compile(model, backend="pairgrad")

    def results(module, batch):
        loss = loss_of(module, batch)
        return [loss, *torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)]

    counters.clear()
    for n in (7, 13, 13, 21):
        batch = batch_of(n)[name.split("_")[0]]
        report()
        assert_close(results(compiled, batch), results(model, batch))
        assert (counts := report()).taken and not counts.left
    assert counters["stats"]["unique_graphs"] == 1 or IS_OLD


def test_everyday_layers_are_taken_under_the_names_that_tracing_gives_them():
    layers = nn.Sequential(nn.RMSNorm(8), nn.ZeroPad1d(4), nn.GLU(), nn.ELU(), nn.Mish(), nn.LogSigmoid())
    x = torch.randn(5, 8)
    report()
    assert_close([torch.compile(layers, backend="pairgrad")(x)], [layers(x)])
    assert (counts := report()).taken and not counts.left


def test_pytorch_finds_the_back_end_without_an_import():
    program = "import torch; print(torch.compile(lambda x: x.exp() + 1, backend='pairgrad')(torch.zeros(1)).item())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "2.0\n"


def agree(function, *given, tolerance=1e-5):
    """Compares the results, the arguments afterwards and the gradients. Returns what pairgrad did."""

    def outcome(call):
        leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in given]
        arguments = [x.clone() for x in leaves]
        torch.manual_seed(1)
        values = [*call(*arguments), *arguments]
        loss = sum(y.nan_to_num().sin().sum() for y in values if y.requires_grad)
        return [*values, *torch.autograd.grad(loss, [x for x in leaves if x.requires_grad]), torch.rand(1)]

    expected = outcome(function)
    report()
    found = outcome(lambda *arguments: run_recorded(function, "test", arguments, {}))
    torch.testing.assert_close(found, expected, equal_nan=True, rtol=tolerance, atol=tolerance)
    assert [x.requires_grad for x in found] == [x.requires_grad for x in expected]
    assert (counts := report()).taken
    return counts


def writes_through_a_view(x):
    y = x * 2
    row = y[0]
    before = y + 1
    row += 5
    y.mul_(3)
    return y, row, before


def writes_over_its_argument(x):
    y, view = x + 1, x.t()
    x += y.exp()
    return y, view


def writes_over_its_own(x):
    y = (x + 1).t()
    y *= x.t()
    out = x.new_zeros(4, 3)
    out[:10] = F.relu(y - 1, inplace=True)
    return (out.view(12),)


def keeps_a_copy(x):
    y = x + 1
    copy = y.clone()
    y[1] = 0
    return y, copy, y.detach()


def looks_at_numbers(x):
    y = x.sin()
    return (y * y.max().item() if y.sum() > -100 else y, y[y > 0], torch.tensor(y.detach().numpy()))


def stops_gradients(x):
    y = x * x
    with torch.no_grad():
        constant = y.tanh()
    with torch.inference_mode():
        count = (y > 1).sum()
    return y * constant * count.item(), constant


def draws_numbers(x):
    y = F.dropout(x.t() * 2, 0.4)
    return y + torch.randn_like(y), F.dropout(y + 1, 0.2, inplace=True), torch.bernoulli(y.sigmoid())


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, grad):
        return -grad


def has_a_custom_function(x, apply=Reversed.apply):
    return (apply(x.sin()).exp() + Reversed.apply(x),)


def has_a_script(x):
    return (TRACED(x * 2) + 1, SCRIPTED(x * 3).sin())


def uses_vmap(x):
    y = x.exp()
    return torch.vmap(lambda row: row @ row)(y) * 2, y


def differentiates(x):
    return torch.autograd.grad((x.sin() * x).sum(), x, create_graph=True)


def uses_a_thread(x):
    y, found = x.sin(), []
    thread = threading.Thread(target=lambda: found.append(y.detach().cos()))
    y = y.detach()
    thread.start()
    thread.join()
    return found[0] * x, y


def autocasts(x):
    y = x * 2
    with torch.autocast("cpu"):
        product = y @ y.t()
    return product.float() + 1, y


def indexes(x):
    rows, columns = torch.tensor([[0], [-1]]), torch.tensor([1, -2, 3])
    y = x + 0
    return y[rows, columns], y[None, ..., columns], y[1, columns], y[rows, 1:], torch.addmm(x[0, :3], x, x.t())


def hooks_a_used_tensor(x):
    hidden = x.sin()
    y = hidden.exp()
    hidden.register_hook(lambda grad: 3 * grad)
    return y, *torch.autograd.grad(y.sum(), hidden, retain_graph=True)


def sits_on_bounds(x):
    y = x.relu()
    return y.clamp(min=0), (x - x.detach()).clamp(0, 1), x.clamp(max=x.detach()), (y.detach() / y.detach()).sign()


def reuses_a_numpy_buffer(x):
    buffer, results = numpy.zeros(4, "float32"), []
    for i in range(3):
        buffer[:] = i
        results.append(x + torch.from_numpy(buffer)[None])
    return results


def keeps_a_statistic(x):
    mean = torch.tensor([1.0, 2, 3, 4])
    y = torch.special.ndtr(x - mean)
    mean.lerp_(x.detach().mean(0), 0.1)
    return y, mean


def wants_memory(x):
    return nn.Parameter(torch.ones(4)) * x, torch.from_dlpack(torch.to_dlpack(x.detach() * 2))


SCRIPTED, TRACED = torch.jit.script(nn.Linear(4, 2)), torch.jit.trace(torch.tanh, torch.ones(1))
AWKWARD = [writes_through_a_view, writes_over_its_argument, writes_over_its_own, keeps_a_copy, looks_at_numbers]
AWKWARD += [stops_gradients, draws_numbers, has_a_custom_function, has_a_script, uses_vmap, differentiates]
AWKWARD += [uses_a_thread, autocasts, indexes, hooks_a_used_tensor, sits_on_bounds, reuses_a_numpy_buffer]
AWKWARD += [keeps_a_statistic, wants_memory]


@pytest.mark.parametrize("function", AWKWARD)
def test_awkward_code_means_what_it_did(function):
    counts = agree(function, torch.randn(3, 4))
    assert function is not writes_over_its_own or not counts.left


def test_results_are_linked_as_they_would_be():
    weight, state = torch.ones(3, requires_grad=True), torch.ones(3)

    def step(state):
        hidden = state.detach() * weight
        return hidden, 2 * hidden, weight.cos()

    for _ in range(2):  # The second step must not reach back into the first.
        hidden, state, other = run_recorded(step, "test", [state], {})
        hidden.retain_grad()
        state.sum().backward()
        other.sum().backward()
        assert hidden.grad.tolist() == [2, 2, 2]


def test_what_a_failed_call_has_stored_is_real():
    x, stored = torch.ones(2), []
    with pytest.raises(ZeroDivisionError):
        run_recorded(lambda: stored.append(x + 1) or 1 / 0, "test", (), {})
    x.zero_()
    assert stored[0].tolist() == [2, 2]


def test_pytorchs_tracer_leaves_pairgrads_own_code_alone():
    class Printing(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: print() or 2 * x)
        backward = staticmethod(lambda ctx, grad: 2 * grad)

    def step(x):
        constant = torch.from_dlpack(torch.to_dlpack(nn.Parameter(SCRIPTED(torch.ones(4))).detach()))
        TRACED(Printing.apply(x.sin()) * constant).sum().backward()
        return x.grad

    compiled, eager = (f(torch.ones(2, requires_grad=True)) for f in (torch.compile(step, backend="pairgrad"), step))
    assert_close([compiled], [eager])


def test_a_custom_function_still_compiles_whole_and_exports():
    class Model(nn.Module):
        def forward(self, x):
            return Reversed.apply(x.sin())

    x = torch.ones(2, requires_grad=True)
    for backend in "aot_eager", "pairgrad":
        y = torch.compile(Model(), backend=backend, fullgraph=True)(x)
        assert_close(torch.autograd.grad(y.sum(), x), [-x.cos()])
    for strict in False, True:
        assert_close([torch.export.export(Model(), (x,), strict=strict).module()(x)], [x.sin()])


def test_making_a_layer_does_not_wait_for_the_tracer_to_load():
    program = "import sys, pairgrad.torch; pairgrad.torch.Transition(4); print('torch._dynamo' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_an_encoder_that_makes_nested_tensors():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        expected = encoder(x, src_key_padding_mask=padding)
        accelerate(encoder)
        assert_close([encoder(x, src_key_padding_mask=padding)], [expected])


def test_pytorchs_own_layers():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    counts = agree(lambda x: [layer(x, src_key_padding_mask=padding)], torch.randn(2, 5, 8))
    assert "attention" not in str(counts) or IS_OLD
    convolutions = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(True), nn.Flatten(), nn.Linear(12, 2))
    assert "1 x conv2d: pairgrad lacks it" in str(agree(lambda x: [convolutions(x * 2)], torch.randn(2, 2, 4, 4)))


def test_errors_are_pytorchs():
    x = torch.randn(3, 4)
    for mistake, error, message in [
        (lambda: x.exp() @ x, RuntimeError, "cannot be multiplied"),
        (lambda: x.exp()[torch.tensor([0]), torch.tensor([5])], IndexError, "out of bounds"),
        (lambda: x.exp() @ x.t().double(), RuntimeError, "same dtype"),
        (lambda: x.long().softmax(0), RuntimeError, "not implemented"),
    ]:
        with pytest.raises(error, match=message):
            run_recorded(mistake, "test", (), {})


def test_a_gradient_that_cannot_be_followed_is_an_error():
    unseen = torch._C._FunctionBase.__dict__["apply"].__get__(None, Reversed)
    with pytest.raises(RuntimeError, match="cannot be followed"):
        run_recorded(lambda x: unseen(x.sin()), "test", [torch.ones(2, requires_grad=True)], {})


KEYS = torch.tensor([[True] * 6, [True] * 4 + [False] * 2])[:, None, None]
ROWS = KEYS & KEYS.mT  # Which leaves some queries no key


@pytest.mark.parametrize(
    ("logits", "is_fused"),
    [
        (lambda x, bias: x / 2 + bias, True),
        (lambda x, bias: (bias + 0.3 * x).masked_fill(~KEYS, -1e9), True),
        (lambda x, bias: x + bias - 1e9 * ~ROWS, True),
        (lambda x, bias: x + torch.full((6, 6), -math.inf).triu(1), True),
        (lambda x, bias: torch.where(KEYS, x, -math.inf) - bias, True),
        (lambda x, bias: x.masked_fill(~ROWS, -1e9) + bias, False),
        (lambda x, bias: x.masked_fill(~ROWS, -math.inf), False),
        (lambda x, bias: x + bias.masked_fill(~ROWS, -math.inf), False),
        (lambda x, bias: (x - 2e9 * KEYS).masked_fill(~KEYS, -1e9), False),
        (lambda x, bias: x.masked_fill(~KEYS, -3.0), False),
        (lambda x, bias: (x + bias) * 2, False),
    ],
)
def test_attention_is_fused_only_where_that_changes_nothing(logits, is_fused, monkeypatch):
    calls, attention = [], _core.attention
    monkeypatch.setattr(_core, "attention", lambda *given: calls.append(1) or attention(*given))

    def by_matmul(q, k, v, bias):
        return [logits(q.transpose(1, 2) @ k.permute(0, 2, 3, 1), bias).softmax(-1) @ v.transpose(1, 2)]

    def by_einsum(q, k, v, bias):
        return [torch.einsum("bjhe,bhij->eibh", v, logits(torch.einsum("bjhd,bihd->bhij", k, q), bias).softmax(3))]

    for function in by_matmul, by_einsum:
        agree(function, *torch.randn(3, 2, 6, 3, 4), torch.randn(3, 6, 6))
    assert len(calls) == 2 * is_fused
