import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RUN = [Path(sys.executable).with_name("pairgrad"), "run"]
FLOAT32 = "pairgrad: computing in float32, not under CPU autocast (see --keep-autocast)\n"
NOTHING = "pairgrad: nothing was swapped\n"
SWAPPED = r"pairgrad swapped [1-9]\d* module\(s\).*\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f"{Path(__file__).parent}{os.pathsep}{tmp_path}", prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    yield
    assert not list(tmp_path.glob("pairgrad-*"))


def pairgrad_run(*command, **options):
    return subprocess.run([*RUN, *command], capture_output=True, text=True, **options)


def test_run_swaps_a_programs_modules():
    Path("sitecustomize.py").write_text("print('own', flush=True)")
    Path("model.py").write_text(
        "import pickle, sys, support, torch\n"
        "model, call = support.boltz()\n"
        "with torch.inference_mode(), torch.autocast('cpu'):\n"
        "    for _ in range(2):\n"
        "        call(model, *support.inputs())\n"
        "assert b'pairgrad' not in pickle.dumps(model) and pickle.loads(pickle.dumps(model))\n"
        "print(sys.argv[1:])\n"
    )
    outcome = pairgrad_run("model.py", "--help", "--keep-autocast", "a b")
    assert outcome.returncode == 0 and re.fullmatch(re.escape(FLOAT32) + SWAPPED, outcome.stderr)
    assert outcome.stdout.splitlines() == ["own", "own", "['--help', '--keep-autocast', 'a b']"]


@pytest.mark.parametrize(
    "options, dtype, said", [([], "float32", FLOAT32), (["--keep-autocast"], "bfloat16", "")], ids=["off", "kept"]
)
def test_cpu_autocast_becomes_float32_unless_it_is_kept(options, dtype, said):
    Path("forms.py").write_text(
        "import torch, warnings\n"
        "warnings.simplefilter('ignore')\n"
        "def product(x):\n"
        "    return x @ x\n"
        "def within(x):\n"
        "    with torch.autocast('cpu'):\n"
        "        return x @ x\n"
        "x = torch.ones(2, 2)\n"
        "with torch.cpu.amp.autocast():\n"
        "    print(product(x).dtype)\n"
        "decorated = torch.autocast(device_type='cpu', dtype=torch.bfloat16)(product)\n"
        "for form in (within, decorated):\n"
        "    print(form(x).dtype, torch.compile(form, backend='eager', fullgraph=True)(x).dtype)\n"
        "torch.jit.script(within)\n"
        "torch.cuda.is_available = lambda: True\n"
        "with torch.autocast('cuda'):\n"
        "    assert torch.is_autocast_enabled('cuda')\n"
    )
    outcome = pairgrad_run(*options, "forms.py")
    assert (outcome.stderr, outcome.stdout.split()) == (said + NOTHING, [f"torch.{dtype}"] * 5)


def test_workers_count_for_the_whole_run():
    Path("workers.py").write_text(
        "import multiprocessing, support, torch\n"
        "def work(swaps):\n"
        "    with torch.autocast('cpu'):\n"
        "        if swaps:\n"
        "            model, call = support.boltz()\n"
        "            call(model, *support.inputs())\n"
        "for swaps in (False, True):\n"
        "    worker = multiprocessing.get_context('fork').Process(target=work, args=[swaps])\n"
        "    worker.start()\n"
        "    worker.join()\n"
    )
    outcome = pairgrad_run("sh", "-c", '"$0" -c pass; "$0" workers.py; "$0" -c pass; true', sys.executable)
    assert re.fullmatch(re.escape(FLOAT32) + SWAPPED, outcome.stderr)


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "-c", "import os, sys; os.system(sys.executable + ' -c pass'); exit(3)"],
        [sys.executable, "-c", "import os; os._exit(3)"],
        ["sh", "-c", '"$0" -c pass; "$0" -c pass; exit 3', sys.executable],
        ["sh", "-c", "exit 3"],
    ],
    ids=["with a worker", "abrupt", "script", "no Python"],
)
def test_run_says_once_that_nothing_was_swapped(command):
    outcome = pairgrad_run(*command)
    assert (outcome.returncode, outcome.stderr) == (3, NOTHING)


@pytest.mark.parametrize("program, status", [("./absent", 127), ("/", 126)])
def test_a_command_that_cannot_start_has_a_shells_status(program, status):
    outcome = pairgrad_run(program)
    assert outcome.returncode == status and re.fullmatch(f"pairgrad: cannot run {program}: .*\n", outcome.stderr)


@pytest.mark.parametrize("name", ["USR1", "HUP", "INT", "TERM", "PIPE"])
@pytest.mark.parametrize("handled", [True, False])
def test_a_signal_reaches_the_command(name, handled):
    number = signal.Signals[f"SIG{name}"]
    script = (f"trap 'exit 7' {name}; " if handled else "") + "echo; for i in $(seq 100); do sleep 0.05; done"
    with subprocess.Popen(
        [*RUN, "sh", "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # The tests may run under nohup.
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        process.communicate()
    assert process.returncode == (7 if handled else -number)


def test_descriptors_and_ignored_signals_are_inherited():
    script = "ls /proc/$$/fd; grep -E 'SigIgn|SigBlk' /proc/self/status; true"
    with open(os.devnull) as file:
        options = {"pass_fds": [file.fileno()], "preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)}
        plain = subprocess.run(["sh", "-c", script], capture_output=True, text=True, **options)
        assert pairgrad_run("sh", "-c", script, **options).stdout == plain.stdout


def test_the_example_learns():
    assert subprocess.run([sys.executable, ROOT / "examples/pytorch_trunk.py"]).returncode == 0
