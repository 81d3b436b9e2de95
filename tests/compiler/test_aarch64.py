"""Code for other processors gives eager mode's results: aarch64 in an emulator, and the tiles of AVX-512 on any."""

from dataclasses import asdict

import pytest

import ranvier as rv
from benchmarks import contestants
from benchmarks.workloads import Workload, mlp
from ranvier.compiler.cpu import executable, target
from tests.compiler import emulator
from tests.compiler.random_programs import generate
from tests.core.cases import PRIMITIVES, assert_same
from tests.core.test_compiled import SIZES, check, use

pytestmark = pytest.mark.slow

CONVOLUTIONS = [[6, 5, 1, 2, 2], [19, 3, 2, 0, 1]]
STEPS = {
    "mlp": mlp([37, 130, 65, 5], batch=29),
    "convnet": Workload("convnet", {"convolutions": CONVOLUTIONS, "hidden": []}, 5, (1, 18, 18), 4),
    "resnet": Workload("resnet", {"widths": [16, 70], "blocks": 1, "stem": [3, 1]}, 3, (3, 9, 9), 4),
    "depthwise": Workload("separable", {"widths": [9, 33, 20], "strides": [1, 2, 1], "kernel": 3}, 3, (3, 10, 10), 4),
    "lstm": Workload("recurrent", {"cell": "lstm", "embedding": 10, "hidden": 35, "layers": 1}, 7, (6,), 21),
    "attention": Workload("gpt", {"layers": 1, "heads": 2, "width": 36}, 2, (67,), 21),
}


class Masked(target.Target):
    has_masks = True


@pytest.fixture(scope="module")
def qemu(tmp_path_factory):
    if emulator.MISSING:
        pytest.skip(f"needs {' and '.join(emulator.MISSING)}; on Debian, install {emulator.PACKAGES}")
    return emulator.Emulator(tmp_path_factory.mktemp("aarch64"))


@pytest.fixture(params=["aarch64", "wide", "wide-masked"])
def processor(request, monkeypatch):
    use(monkeypatch, "", 2)
    if request.param == "aarch64":
        qemu = request.getfixturevalue("qemu")
        qemu.install(monkeypatch)
        yield
        assert qemu.calls
    else:
        # LLVM splits these vectors into the ones that this processor has.
        kind = Masked if request.param == "wide-masked" else target.Target
        wide = kind(**asdict(target.current_target()) | {"vector_bytes": 64, "registers": 32})
        monkeypatch.setattr(executable, "current_target", lambda: wide)
        yield


@pytest.mark.parametrize("case", PRIMITIVES, ids=repr)
def test_primitives(case, processor):
    check(case, [SIZES[1 + PRIMITIVES.index(case) % 4]])


@pytest.mark.parametrize("name", STEPS)
def test_training_steps(name, processor):
    """Plain descent, since Adam would turn the rounding of a gradient near zero into a whole step."""
    workload, found = STEPS[name], []
    weights = contestants.initial_weights(workload)
    for transform in (rv.compile, lambda function: function):
        model = contestants.network(rv, workload, weights)
        optimizer = rv.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        step = transform(contestants.training_step(optimizer, contestants.objective(rv, model)))
        losses = [step(rv.tensor(x), rv.tensor(y)) for x, y in workload.batches(3)]
        found.append([*losses, *model.state_dict().values()])
    assert_same(*found, slack=10)


@pytest.mark.parametrize("seed", range(100, 104))
def test_random_programs(seed, processor):
    program = generate(seed)
    print(program)  # shown on failure
    assert_same(program.run(rv.compile), program.run(), slack=10)


def test_a_bad_index_is_an_error(processor):
    with pytest.raises(IndexError, match="50"):
        rv.compile(lambda table, rows: table[rows])(rv.ones(9, 20), rv.tensor([3, 50, 1]))
