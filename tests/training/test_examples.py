"""Each example runs, briefly, on the data that it falls back on; and the benchmark's contestants agree."""

import re
import subprocess
import sys

import pytest

from benchmarks import steps
from benchmarks.workloads import WORKLOADS

RUNS = {
    "mlp": ("--epochs 3", r"accuracy ([\d.]+)%", 85, 100),
    "lenet": ("--epochs 4", r"accuracy ([\d.]+)%", 85, 100),
    "resnet": ("--epochs 4 --depth 8", r"accuracy ([\d.]+)%", 60, 100),
    "recurrent": ("--steps 60 --sample 5", r"validation loss ([\d.]+)", 0, 3),
    "gpt": ("--steps 60 --sample 5", r"validation loss ([\d.]+)", 0, 3.2),
    "gan": ("--steps 50", r"critic_loss ([\d.]+)", 0, 2),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_the_example_learns(name, request):
    arguments, pattern, low, high = RUNS[name]
    script = request.config.rootpath / "examples" / f"{name}.py"
    output = subprocess.run([sys.executable, script, *arguments.split()], stdout=subprocess.PIPE, text=True, check=True)
    assert low <= float(re.search(pattern, output.stdout)[1]) <= high


def test_the_manuals_code_runs(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (request.config.rootpath / "docs/training.md").read_text(), re.S):
        exec(block, names)
    assert names["scores"]["accuracy"] > 0.8 and names["outputs"].shape == (5, 2)


@pytest.mark.peer
@pytest.mark.slow
def test_the_benchmark_runs_and_its_contestants_agree(capsys):
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    assert steps.main(["mlp-tiny", "-c", "ranvier,torch,jax", "--seconds", "0", "--no-cached"]) == 0
    assert "Geometric mean of 1" in capsys.readouterr().out


@pytest.mark.peer
@pytest.mark.parametrize("name", ["mlp-wide", "lenet5", "resnet20", "gru"])
def test_the_benchmark_counts_the_operations_that_pytorch_does(name):
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    from benchmarks import networks

    workload = WORKLOADS[name]
    with FlopCounterMode(display=False) as counter:
        networks.build(torch, workload)(torch.tensor(workload.batches(1)[0][0][:2])).sum().backward()
    assert workload.flops() * 2 / workload.batch == pytest.approx(counter.get_total_flops(), rel=0.015)
