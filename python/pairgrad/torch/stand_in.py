"""Running another project's module on pairgrad, and finding out whether that gives the same results."""

import copy
import inspect
import itertools
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from .bridge import blueprint, is_transformed, run, spec_of
from .layers import attribute
from .names import LAYOUTS, Layout, options_of, translate

# Arguments that change the result. Each combination is tried, in training and out of it.
SWITCHES = ("inplace_safe", "_add_with_inplace", "transpose_bias")
# Arguments that only choose how the original computes
HINTS = {
    *("chunk_size", "ckpt_chunk_size", "_inplace_chunk_size", "triangle_attention", "triangle_multiplicative"),
    *("use_kernels", "use_lma", "use_memory_efficient_kernel", "use_deepspeed_evo_attention"),
    *("use_cueq_triangle_kernels", "use_triton_triangle_kernels"),
    *("use_cuequivariance_attention", "use_cuequivariance_multiplicative_update"),
}
# What weights do not reveal: whether the sum is incoming, the node is ending, or a transition adds its input
VARIANTS = {
    "TriangleMultiplication": {"direction": "incoming"},
    "TriangleAttention": {"node": "ending"},
    "Transition": {},
}
TOLERANCE = 1e-4


def _has_global_hooks() -> bool:
    """They would not be called for the layers within a module."""
    hooks = nn.modules.module
    forward = hooks._global_forward_hooks or hooks._global_forward_pre_hooks
    return bool(forward or hooks._global_backward_hooks or hooks._global_backward_pre_hooks)


@dataclass
class StandIn:
    layout: Layout
    names: list[str]  # Of the module's parameters
    paths: list[str]  # Of ours, in order
    specs: list[str]  # Without and with transpose_bias
    is_variant: bool
    defaults: dict[str, Any]  # Of the arguments of the module's forward, in order
    agreeing: list[tuple[bool, ...]] = field(default_factory=list)  # Training, and the switches

    def can_take(self, module: nn.Module, arguments: dict[str, Any]) -> bool:
        first, mask = arguments.get(next(iter(self.defaults))), arguments.get("mask")
        parameters = list(module.parameters())
        if not isinstance(first, Tensor) or len(parameters) != len(self.names) or is_transformed():
            return False
        if not all(x.is_cpu for x in [first, *parameters]) or _has_global_hooks():
            return False
        for name, default in list(self.defaults.items())[1:]:
            if name not in HINTS and name not in (*SWITCHES, "mask") and arguments.get(name, default) is not default:
                return False
        if self.layout.kind != "Transition":
            if first.dim() < 3 or first.shape[-3] != first.shape[-2]:
                return False
            if mask is not None and (mask.requires_grad or mask.shape != first.shape[:-1]):
                return False
            if mask is not None and not torch.compiler.is_compiling() and ((mask != 0) & (mask != 1)).any():
                return False
        return (any(part.training for part in module.modules()), *self.switches(arguments)) in self.agreeing

    def switches(self, arguments: dict[str, Any]) -> list[bool]:
        return [bool(arguments.get(name, self.defaults.get(name))) for name in SWITCHES]

    def __call__(self, module: nn.Module, arguments: dict[str, Any]) -> Tensor:
        x, mask = arguments[next(iter(self.defaults))], arguments.get("mask")
        in_place, adds, transposes = self.switches(arguments)
        multiplies = self.layout.kind == "TriangleMultiplication"
        theirs = {name: attribute(module, name) for name in self.names}
        ours = translate(self.layout, theirs, multiplies and self.is_variant)
        weights = [ours[path] for path in self.paths]
        if self.layout.kind == "Transition":
            update = run(self.specs[0], [x], [], weights)[0]
            update = update if mask is None else update * mask.unsqueeze(-1)
            return x + update if self.is_variant else update
        update = run(self.specs[int(transposes)], [x], [mask], weights)[0]
        if multiplies and in_place:
            return x.add_(update) if adds else x.copy_(update)
        return update


def _outcome(forward: Any, module: nn.Module, arguments: dict[str, Any], with_gradients: bool) -> list[Tensor]:
    """The result, the input afterwards, and the gradients."""
    first = next(iter(arguments))
    x = arguments[first].clone().requires_grad_(with_gradients)
    with torch.set_grad_enabled(with_gradients):
        result = forward(module, {**arguments, first: x})
        if not with_gradients:
            return [result, x]
        return [result, *torch.autograd.grad(result.sin().sum(), [x, *module.parameters()])]


def _difference(stand_in: StandIn, module: nn.Module, arguments: dict[str, Any], with_gradients: bool) -> float:
    expected = _outcome(lambda _, given: module.forward(**given), module, arguments, with_gradients)
    found = _outcome(stand_in, module, arguments, with_gradients)
    if any(a.shape != b.shape for a, b in zip(found, expected)):
        return torch.inf
    differences = [(a - b).abs().max() / b.abs().max().clamp(min=1) for a, b in zip(found, expected)]
    return float(torch.stack(differences).detach().nan_to_num(torch.inf).max())


def _candidates(module: nn.Module) -> list[StandIn]:
    theirs = dict(module.named_parameters())
    layout = next((each for each in LAYOUTS if each.kind in VARIANTS and len(each.names(theirs)) == len(theirs)), None)
    if layout is None or not theirs:
        raise ValueError("its parameters are not those of a module that pairgrad has")
    if any(getattr(part, "eps", 1e-5) != 1e-5 for part in module.modules()):
        raise ValueError("a norm's eps is not 1e-5")
    parameters = inspect.signature(module.forward).parameters
    if any(each.kind != each.POSITIONAL_OR_KEYWORD for each in parameters.values()):
        raise ValueError("its forward takes arguments without names")
    ours = translate(layout, theirs)
    found = []
    for is_variant in (False, True):
        options = options_of(layout.kind, ours) | (VARIANTS[layout.kind] if is_variant else {})
        transposed = options | {"transpose_bias": True} if layout.kind == "TriangleAttention" else options
        specs = [spec_of(layout.kind, options), spec_of(layout.kind, transposed)]
        blueprint(specs[0]).check(ours)
        defaults = {name: each.default for name, each in parameters.items()}
        found.append(StandIn(layout, list(theirs), list(blueprint(specs[0]).shapes), specs, is_variant, defaults))
    return found


def stand_in_for(original: nn.Module) -> StandIn:
    """Compares a copy of the module, with random weights, with pairgrad's. Raises, saying why, if they differ."""
    candidates = _candidates(original)
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        torch.default_generator.manual_seed(0)
        randoms = {
            id(x): nn.Parameter(
                torch.randn(x.shape, dtype=torch.float32, device="cpu") / x.shape[-1] ** (x.dim() / 2 - 0.5)
            )
            for x in original.parameters()
        }
        module = copy.deepcopy(original, dict(randoms)).eval()
        channels = blueprint(candidates[0].specs[0]).options["channels"]
        defaults = candidates[0].defaults
        arguments = {next(iter(defaults)): torch.randn(2, 7, 7, channels, dtype=torch.float32, device="cpu")}
        if "mask" in defaults:  # Not symmetric, and with no row masked whole
            arguments["mask"] = (torch.rand(2, 7, 7, device="cpu") + torch.eye(7, device="cpu") > 0.3).float()

        differences = [_difference(each, module, arguments, True) for each in candidates]
        if min(differences) > TOLERANCE:
            raise ValueError(
                f"its results differ from pairgrad's {candidates[0].layout.kind} by {min(differences):.2g}"
            )
        stand_in = candidates[differences.index(min(differences))]
        names = [name for name in SWITCHES if name in defaults]
        for training, *values in itertools.product((False, True), repeat=1 + len(names)):
            switched = {**arguments, **dict(zip(names, values))}
            try:
                if _difference(stand_in, module.train(training), switched, False) <= TOLERANCE:
                    stand_in.agreeing.append((training, *stand_in.switches(switched)))
            except Exception:  # Such calls go to the original, which can then fail as it always did.
                continue
    return stand_in
