"""The back end for `torch.compile`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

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
        recording = Recording()
        results = recording.call(graph.forward, *args)
        if shortcut := _shortcut(recording, args, results):
            if len(shortcuts) == _MOST_SIZES:
                del shortcuts[next(iter(shortcuts))]
            shortcuts[key] = shortcut
        recording.flush()
        return results

    return run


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
