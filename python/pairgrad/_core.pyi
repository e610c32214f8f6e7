from collections.abc import Mapping, Sequence

from torch import Tensor

version: str

def set_threads(count: int, /) -> None: ...
def instruction_set() -> str: ...
def release_cached_memory() -> None: ...

class Formula:
    def __init__(self, kind: str, options: Mapping[str, bool | int | float | str], seed: int, /) -> None: ...
    @property
    def settings(self) -> dict[str, str]: ...
    def take_weights(self) -> list[tuple[str, Tensor]]: ...

class Pass:
    def forward(
        self,
        formula: Formula,
        given: Sequence[Tensor],
        present: Sequence[bool],
        wanted: Sequence[bool],
        seed: int | None,
        /,
    ) -> list[Tensor]: ...
    def backward(self, cotangents: Sequence[Tensor], /) -> list[Tensor]: ...
