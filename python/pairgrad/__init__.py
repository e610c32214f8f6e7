"""Fast pair models on a CPU. `accelerate`, the back end and the PyTorch layers are in `pairgrad.torch`."""

from ._core import instruction_set, release_cached_memory
from ._core import version as __version__

__all__ = ["__version__", "instruction_set", "release_cached_memory"]
