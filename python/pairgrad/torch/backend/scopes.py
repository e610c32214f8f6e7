"""PyTorch's scopes that change what a call means. A call runs later, so it is noted only where they are plain."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack

_C = torch._C
_saving_hooks = getattr(_C._autograd, "_top_saved_tensors_default_hooks", lambda _: None)  # Not in older releases


class Scopes(NamedTuple):
    autocast: bool
    transformed: bool
    watched: int
    inference: bool
    outside_custom_function: bool
    saving_hooks: Any  # Such as a checkpoint's
    default_dtype: torch.dtype


def current_scopes() -> Scopes:
    return Scopes(
        _C.is_autocast_enabled("cpu"),
        forward_ad._current_level >= 0 or _C._are_functorch_transforms_active() or _C._is_tracing(),
        _C._len_torch_dispatch_stack(),
        _C.is_inference_mode_enabled(),
        _C._is_fwd_grad_enabled(),
        _saving_hooks(True),
        _C.get_default_dtype(),
    )


def obstacle() -> str | None:
    """Why nothing can run on pairgrad here."""
    scopes = current_scopes()
    if scopes.autocast:
        return "CPU autocast is on"
    if scopes.transformed:
        return "forward-mode derivatives, torch.func or torch.jit.trace are at work"
    others = [mode for mode in _get_current_function_mode_stack() if not type(mode).__module__.startswith("pairgrad.")]
    if scopes.watched or any(getattr(mode, "device", None) != torch.device("cpu") for mode in others):
        return "a mode is watching the calls, or the default device is not the CPU"
    return None


@contextlib.contextmanager
def within(scopes: Scopes) -> Iterator[None]:
    """Returns to the scopes in which calls were noted, to run them. Each call knows whether it has a gradient."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_C.DisableTorchFunction())
        if (now := current_scopes()) != scopes:
            stack.enter_context(torch.inference_mode(scopes.inference))
            stack.enter_context(torch.autocast("cpu", enabled=False))
            stack.enter_context(_C._DisableTorchDispatch() if now.watched else contextlib.nullcontext())
            stack.enter_context(torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack())
            if now.saving_hooks != scopes.saving_hooks:
                hooks = scopes.saving_hooks or (torch.Tensor.detach, lambda x: x)
                stack.enter_context(torch.autograd.graph.saved_tensors_hooks(*hooks))
        if not scopes.inference:  # Within `__torch_dispatch__`, gradients are switched off at a lower level.
            for key in _C.DispatchKey.AutogradFunctionality, _C.DispatchKey.ADInplaceOrView:
                stack.enter_context(_C._SetExcludeDispatchKeyGuard(key, False))
        stack.enter_context(torch.set_grad_enabled(not scopes.inference))
        yield
