"""What is predicted, by how large a model, and where its files are."""

import dataclasses
import json
from pathlib import Path

# How deep each stack is, and how often it runs, in `boltz predict` with nothing but defaults
FULL = {"blocks": 64, "msa_blocks": 4, "template_blocks": 2, "token_layers": 24, "confidence_blocks": 8}
PASSES, STEPS = 4, 200
REDUCED = {"blocks": 2, "msa_blocks": 1, "template_blocks": 1, "token_layers": 2, "confidence_blocks": 1}
WIDTHS = {"atom_s": 128, "atom_z": 16, "token_s": 384, "token_z": 128}


@dataclasses.dataclass
class Workload:
    work: Path
    residues: int = 100
    msa: int = 0
    recycles: int = 0
    steps: int = 2
    seed: int = 1
    one_core: bool = False
    depths: dict[str, int] = dataclasses.field(default_factory=REDUCED.copy)
    widths: dict[str, int] = dataclasses.field(default_factory=WIDTHS.copy)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), default=str)

    @staticmethod
    def from_json(text: str) -> "Workload":
        fields = json.loads(text)
        return Workload(Path(fields.pop("work")), **fields)

    @property
    def cache(self) -> Path:
        return self.work / "cache"

    @property
    def checkpoint(self) -> Path:
        if (self.depths, self.widths) == (FULL, WIDTHS):
            return self.cache / "boltz2_conf.ckpt"  # Where the unchanged command looks
        return self.cache / ("_".join(map(str, (self.depths | self.widths).values())) + ".ckpt")

    @property
    def input(self) -> Path:
        return self.work / f"n{self.residues}_msa{self.msa}.yaml"

    def out(self, mode: str) -> Path:
        return self.work / "out" / mode

    def result(self, mode: str, turn: int) -> Path:
        """The measurements of one round. Its structure and its log lie beside them."""
        name = f"{self.input.stem}_{self.checkpoint.stem}_r{self.recycles}_s{self.steps}_seed{self.seed}_{mode}"
        return self.work / "results" / f"{name}{'_one_core' if self.one_core and mode != 'flops' else ''}_{turn}.json"
