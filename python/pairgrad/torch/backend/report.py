"""What ran on pairgrad, and what was left to PyTorch."""

import collections
from dataclasses import dataclass, field


@dataclass
class Report:
    """Counts of calls of PyTorch's functions. Printing it gives a summary."""

    taken: int = 0
    left: collections.Counter[tuple[str, str]] = field(default_factory=collections.Counter)  # By name and reason

    def leave(self, name: str, reason: str) -> None:
        self.left[name, reason] += 1

    def __str__(self) -> str:
        lines = [f"pairgrad ran {self.taken} operation(s), and left {self.left.total()} call(s) to PyTorch"]
        return "\n  ".join(lines + [f"{n} x {name}: {reason}" for (name, reason), n in self.left.most_common()])


tally = Report()


def report() -> Report:
    """What the back end and accelerated models have done since this was last called, in all threads."""
    found = Report(tally.taken, tally.left)
    tally.taken, tally.left = 0, collections.Counter()
    return found
