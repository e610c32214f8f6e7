"""How a cell is made, checked and timed. cells.hpp does the same for pairgrad."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce

import torch
from inputs import Input, Shape, f32, noise, uniform
from torch import Tensor
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

Function = Callable[..., Tensor]
Results = tuple[Iterable[Tensor], Iterable[Tensor]]  # Outputs and gradients
Step = Callable[[], Results]
Shapes = dict[str, Shape]

# Each function prepares a cell's steps, of which the fastest counts.
cells: dict[str, Callable[[], list[Step]]] = {}


def forced(x: Tensor) -> Tensor:
    """In memory of its own if it is only a broadcast."""
    return x.contiguous() if 0 in x.stride() else x


def passes(inputs: list[Input], functions: Sequence[Function], parameters: Sequence[Tensor] = ()) -> list[Step]:
    values = [given.make(i + 1).requires_grad_(given.has_gradient) for i, given in enumerate(inputs)]
    watched = [x for x in values if x.requires_grad]

    def forward(f: Function) -> Results:
        return [forced(f(*values))], []

    if not watched:
        return [partial(forward, f) for f in functions]
    watched += parameters
    with torch.no_grad():
        sample = functions[0](*values)
    cotangent = uniform(sample.shape, 99, -1, 1, sample.dtype)

    def step(f: Function) -> Results:
        output = f(*values)
        return [output], [forced(x) for x in torch.autograd.grad(output, watched, cotangent)]

    return [partial(step, f) for f in functions]


def cell(name: str, inputs: list[Input], *functions: Function) -> None:
    cells[name] = lambda: passes(inputs, functions)


def is_fused(path: str) -> bool:
    """layers.py has the left and right weights of a multiplication side by side, and pairgrad has them apart."""
    return bool(re.search(r"(^|/)(projection|gate)/", path)) and "self/" not in path


def weights(path: str, shape: Shape, channels: int, dtype: torch.dtype) -> Tensor:
    """Seeded by pairgrad's path."""
    if is_fused(path):
        half = (*shape[:-1], shape[-1] // 2)
        sides = [re.sub(r"(projection|gate)/", side + r"_\1/", path) for side in ("left", "right")]
        return torch.cat([weights(side, half, channels, dtype) for side in sides], -1)
    for theirs, ours in ("left_norm_input", "layer_norm_input"), ("center_norm", "center_layer_norm"), ("self/", ""):
        path = path.replace(theirs, ours)
    seed = reduce(lambda seed, letter: (seed * 31 + ord(letter)) % 4093, path, 0)
    return uniform(shape, seed, -(channels**-0.5), channels**-0.5, dtype)


def module_cell(
    name: str, shapes: Shapes, channels: int, inputs: list[Input], *functions: Function, dtype: torch.dtype = f32
) -> None:
    """Each function takes the parameters, then the inputs."""

    def prepare() -> list[Step]:
        trains = inputs[0].has_gradient
        p = {path: weights(path, shape, channels, dtype).requires_grad_(trains) for path, shape in shapes.items()}
        fused = [False] * sum(given.has_gradient for given in inputs) + [is_fused(path) for path in p]

        def apart(step: Step) -> Results:
            outputs, gradients = step()
            return outputs, (part for x, both in zip(gradients, fused) for part in (x.chunk(2, -1) if both else [x]))

        return [partial(apart, step) for step in passes(inputs, [partial(f, p) for f in functions], list(p.values()))]

    cells[name] = prepare


def optimizer_cell(
    name: str, make: Callable[[list[Tensor]], torch.optim.Optimizer], count: int, shape: Shape, clip: bool = False
) -> None:
    def prepare() -> list[Step]:
        parameters = [uniform(shape, i, -1, 1, f32).requires_grad_() for i in range(count)]
        for i, parameter in enumerate(parameters):
            parameter.grad = uniform(shape, count + i, -1, 1, f32)
        optimizer = make(parameters)

        def step() -> Results:
            if clip:
                torch.nn.utils.clip_grad_norm_(parameters, 1)
            optimizer.step()
            return parameters[-1:], []

        return [step]

    cells[name] = prepare


def average_cell(name: str, count: int, shape: Shape) -> None:
    """Two models take turns, so that the average keeps moving."""

    def prepare() -> list[Step]:
        weights = [uniform(shape, i, -1, 1, f32) for i in range(2 * count)]
        models = [torch.nn.ParameterList(weights[:count]), torch.nn.ParameterList(weights[count:])]
        averaged = AveragedModel(models[0], multi_avg_fn=get_ema_multi_avg_fn())
        averaged.update_parameters(models[0])
        last = list(averaged.parameters())[-1]

        def step() -> Results:
            averaged.update_parameters(models[int(averaged.n_averaged) % 2])
            return [last], []

        return [step]

    cells[name] = prepare


def checksum(tensors: Iterable[Tensor]) -> float:
    """It tells values, signs and positions apart, and does not cancel."""
    flat = [x.detach().double().flatten() for x in tensors]
    return sum(float((x.abs() + x / 2) @ noise(len(x), 77)) for x in flat)


def least_seconds(step: Step, budget: float) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return min(times)


def run_cells(wanted: str, budget: float) -> None:
    for name, prepare in cells.items():
        if re.search(wanted, name):
            steps = prepare()
            checksums = ",".join(f"{checksum(part):.9g}" for part in steps[0]())
            seconds = min(least_seconds(step, budget) for step in steps)
            print(f"{name}\t{seconds * 1e6:.2f}\t{checksums}", flush=True)
