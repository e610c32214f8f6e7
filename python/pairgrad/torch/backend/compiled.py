"""The back end for `torch.compile`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .placeholders import layout_of, promise_of
from .recording import Recording, is_recording, run_recorded
from .scopes import obstacle
from .table import Unsupported

_MOST_SIZES = 256


def compile_graph(graph: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """Nothing is compiled: the graph is run, and recorded, with the sizes at hand.

    A graph depends on its arguments alone. So if pairgrad takes all of it, later calls with the same sizes need no
    recording, and go straight to the formula.
    """
    _trace_for_all_lengths(graph)
    _record_within_checkpoints(graph)
    shortcuts: dict[Any, Callable[[Sequence[Any]], Any]] = {}

    def run(*args: Any) -> Any:
        try:
            key = (torch.is_grad_enabled(), *[layout_of(x) if isinstance(x, Tensor) else x for x in args])
        except Unsupported:
            key = None
        if key is None or is_recording() or obstacle():
            return run_recorded(graph.forward, "a graph", args, {})
        if shortcut := shortcuts.get(key):
            return shortcut(args)
        recording = Recording(is_graph=True)
        results = recording.call(graph.forward, *args)
        if shortcut := _shortcut(recording, args, results):
            if len(shortcuts) == _MOST_SIZES:
                del shortcuts[next(iter(shortcuts))]
            shortcuts[key] = shortcut
        recording.flush()
        return results

    return run


def _trace_for_all_lengths(graph: torch.fx.GraphModule) -> None:
    """PyTorch traces a function for the sizes that it first sees, and for all sizes only once it has seen others.

    Fixed sizes are worth nothing here, so this shows it other sizes at once and has it start again. A new length then
    needs no new trace. `dynamic=False` turns this off.
    """
    try:  # None of this is public. Without it, the second length waits for one more trace.
        from torch._dynamo.exc import TensorifyScalarRestartAnalysis  # The one restart that a back end may ask for
        from torch._dynamo.pgo import FrameStateSizeEntry, auto_dynamic, update_automatic_dynamic

        tracer = torch._dynamo.symbolic_convert.InstructionTranslator.current_tx()
    except (ImportError, AttributeError):
        return
    if not (tracer and torch._dynamo.config.automatic_dynamic_shapes and torch._dynamo.config.assume_static_by_default):
        return
    has_changed = False
    for node in graph.graph.find_nodes(op="placeholder"):
        x, argument = node.meta.get("example_value"), node.meta.get("grapharg")
        if not isinstance(x, Tensor) or isinstance(x, torch.nn.Parameter) or not getattr(argument, "source", None):
            continue
        name = argument.source.name() if callable(argument.source.name) else argument.source.name
        seen = update_automatic_dynamic(tracer, name, FrameStateSizeEntry())
        if isinstance(seen.size, tuple) and seen.size != (auto_dynamic,) * x.dim():
            seen.size, has_changed = (auto_dynamic,) * x.dim(), True
    if has_changed:
        tracer.speculation_log.clear()
        raise TensorifyScalarRestartAnalysis


def _record_within_checkpoints(graph: torch.fx.GraphModule) -> None:
    """A checkpointed function is a graph of its own, to be recorded in the forward pass and again in the backward."""
    for node in graph.graph.nodes:
        if node.op == "call_function" and getattr(node.target, "__name__", "") == "tag_activation_checkpoint":
            if "_checkpoint_context_fn" not in getattr(graph, node.args[0].target).meta:
                node.target, node.kwargs = _checkpoint, {}
    graph.recompile()


def _checkpoint(body: torch.fx.GraphModule, *args: Any) -> Any:
    return checkpoint(lambda *given: run_recorded(body.forward, "a graph", given, {}), *args, use_reentrant=False)


def _shortcut(recording: Recording, args: Sequence[Any], results: Any) -> Callable[[Sequence[Any]], Any] | None:
    tensors = [x for x in args if isinstance(x, Tensor)]
    places = {id(x): place for place, x in enumerate(args) if isinstance(x, Tensor)}
    if not recording.is_one_program or len(places) < len(tensors) or not recording.inputs.keys() <= places.keys():
        return None
    numbers = [promise.number for promise in map(promise_of, results) if promise]
    if len(numbers) < len(results):
        return None
    program, inputs = recording.program(), [places[i] for i in recording.inputs]

    def shortcut(given: Sequence[Any]) -> Any:
        values = program.run([given[i] for i in inputs], lambda _, y: y)
        return tuple([values[number] for number in numbers])

    return shortcut
