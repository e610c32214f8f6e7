"""PyTorch's own samples of each function that the back end takes: values, layouts, and two orders of gradients."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from pairgrad.torch import report
from pairgrad.torch.backend import run_recorded
from pairgrad.torch.backend.table import TRANSLATIONS

NAMES = {getattr(f, "__self__", f).__name__ if f.__name__ == "__get__" else f.__name__ for f in TRANSLATIONS}
OTHERS = {"linalg.vector_norm", "linalg.norm", "linalg.cross", "__radd__", "__rmul__", "logsigmoid"}
# No sample of these has a form that pairgrad takes.
NEVER_TAKEN = {"div_floor_rounding", "div_trunc_rounding", "norm_nuc", "norm_inf", "std_unbiased", "var_unbiased"}
NEVER_TAKEN |= {"addmm", "contiguous", "nn.functional.silu_complex"}
NEVER_TAKEN |= {f"nn.functional.pad_{mode}" for mode in ("circular", "reflect", "replicate", "replicate_negative")}


def title(entry):
    return "_".join(filter(None, [entry.name, entry.variant_test_name]))


ENTRIES = [x for x in op_db if x.name.removeprefix("nn.functional.") in NAMES | OTHERS]


def derivatives(outputs, inputs):
    """The gradients by the fused kernels, the same by the rules, and the gradients of those."""

    def pulled(ys, **options):
        ys = [y for y in ys if y is not None and y.requires_grad]
        weights = [torch.linspace(-1, 2, y.numel(), dtype=y.dtype).view(y.shape) for y in ys]
        return torch.autograd.grad(ys, inputs, weights, True, materialize_grads=True, **options) if ys else ()

    first = pulled(outputs, create_graph=True)
    return [pulled(outputs), first], lambda: pulled(first) or [torch.zeros_like(x) for x in inputs]


def long_strides(x):
    return [stride for size, stride in zip(x.shape, x.stride()) if size > 1]


def compare(entry, sample, tolerance):
    """Returns whether pairgrad took the call."""
    arguments = (sample.input, *sample.args)
    inputs = [x for x in tree_leaves((arguments, sample.kwargs)) if isinstance(x, torch.Tensor)]

    def call():
        """PyTorch itself makes a view that is returned, so only a copy of it shows pairgrad's."""
        torch.manual_seed(0)
        results = tree_leaves(entry.op(*arguments, **options))
        return [*results, *(x.clone() for x in results if isinstance(x, torch.Tensor))]

    options = sample.kwargs
    if entry.name == "cdist":  # By a product, PyTorch loses most digits of a short distance.
        arguments, options = arguments[:3], {"compute_mode": "donot_use_mm_for_euclid_dist"}
    expected = call()
    report()
    found = run_recorded(call, entry.name, (), {})
    if (counts := report()).left or counts.taken <= len(found) // 2:
        return False

    def check(a, b):
        a, b = tree_map_only(torch.Tensor, torch.Tensor.to_dense, (a, b))
        torch.testing.assert_close(a, b, equal_nan=True, rtol=tolerance, atol=tolerance, msg=lambda x: f"{x}\n{sample}")

    check(found, expected)
    for a, b in zip(found, expected):
        assert (a.requires_grad, long_strides(a)) == (b.requires_grad, long_strides(b)), sample
        assert [a.untyped_storage() is x.untyped_storage() for x in inputs] == [
            b.untyped_storage() is x.untyped_storage() for x in inputs
        ], sample
    inputs = [x for x in inputs if x.requires_grad]
    if inputs and any(y.requires_grad for y in expected):
        (ours, our_second), (theirs, their_second) = derivatives(found, inputs), derivatives(expected, inputs)
        check(ours, theirs)
        if entry.supports_gradgrad and "attention" not in entry.name:  # PyTorch's kernel for it has none.
            # At a norm of zero, PyTorch's is NaN and pairgrad's is zero.
            check(our_second(), [x.nan_to_num() if "norm" in entry.name else x for x in their_second()])
    return True


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("entry", ENTRIES, ids=title)
def test_samples_agree(entry):
    taken = 0
    for dtype in {torch.float32, torch.float64, torch.int64, torch.bool} & set(entry.supported_dtypes("cpu")):
        with_gradients = dtype.is_floating_point and entry.supports_autograd
        for sample in entry.sample_inputs("cpu", dtype, requires_grad=with_gradients):
            taken += compare(entry, sample, 1e-4 if dtype != torch.float64 else 1e-7)
    assert (taken == 0) == (title(entry) in NEVER_TAKEN)
