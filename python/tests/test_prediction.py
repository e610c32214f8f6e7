import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gemmi
import numpy

BENCHMARK = Path(__file__).parents[2] / "benchmarks/prediction"


def test_boltz_predicts_the_same_structure_under_run_as_in_float32(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARK)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # The two predictions run side by side.
    from preparation import prepare
    from workload import FULL, Workload

    widths = {"atom_s": 16, "atom_z": 8, "token_s": 32, "token_z": 16}
    workload = Workload(tmp_path, residues=12, msa=4, recycles=1, steps=3, depths=dict.fromkeys(FULL, 1), widths=widths)
    prepare(workload)

    def predict(mode, launcher):
        command = [*launcher, sys.executable, BENCHMARK / "boltz_command.py", workload.to_json(), mode]
        outcome = subprocess.run(command, capture_output=True, text=True)
        assert outcome.returncode == 0, outcome.stderr
        (path,) = workload.out(mode).rglob("*.cif")
        return numpy.array([x.atom.pos.tolist() for x in gemmi.read_structure(str(path))[0].all()]), outcome.stderr

    launchers = [[], [Path(sys.executable).with_name("pairgrad"), "run"]]
    with ThreadPoolExecutor() as pool:
        (expected, _), (found, said) = pool.map(predict, ["fp32", "pairgrad"], launchers)
    assert expected.std(0).min() > 1
    assert numpy.linalg.norm(found - expected, axis=-1).max() < 0.01
    assert said.count("pairgrad: computing in float32") == 1
    assert "pairgrad swapped" in said and "nothing was swapped" not in said
