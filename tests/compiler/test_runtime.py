"""Threads, processes, the disk cache and the switches."""

import os
import subprocess
import sys
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ranvier as rv
from ranvier import nn
from ranvier.compiler import cache
from ranvier.compiler.cpu import assemble, executable, jit, runtime, target


@pytest.fixture
def threaded(monkeypatch):
    monkeypatch.setenv("RANVIER_THREADS", "3")
    monkeypatch.setenv("RANVIER_SPLIT", "always")
    model = nn.Sequential(nn.Linear(20, 70), nn.GELU(), nn.Linear(70, 5)).requires_grad_(False)
    return model, rv.compile(model)


def test_calls_from_eight_threads_get_their_own_answers(threaded):
    model, compiled = threaded
    batches = [rv.randn(33, 20) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: [compiled(x) for _ in range(40)], batches))
    for x, answers in zip(batches, results, strict=True):
        assert rv.allclose(answers[0], model(x), atol=1e-5)
        assert all(rv.equal(answer, answers[0]) for answer in answers)  # whoever ran each chunk
    assert compiled.trace_count == 1


def test_threads_take_turns_at_state():
    count = rv.zeros(50_000)
    step = rv.compile(lambda: count.add_(1).sum())
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: step(), range(200)))
    assert (count == 200).all()


def test_python_runs_while_a_step_does():
    stop, count = np.zeros((), np.int64), rv.zeros((), dtype=rv.int64)
    table, index = rv.ones(1, dtype=rv.int64), rv.from_numpy(stop)
    step = rv.compile(lambda: count.add_(table[index]).sum())
    step()
    progress = count.numpy()

    def interrupt():
        while progress < 1000:
            pass
        stop[()] = 5

    threading.Thread(target=interrupt).start()
    with pytest.raises(IndexError):
        step.repeat(10**12)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_call_after_fork(threaded):
    _, compiled = threaded
    x = rv.randn(33, 20)
    expected = compiled(x)
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child == 0:
        try:
            right = rv.equal(compiled(x), expected) and rv.compile(lambda y: y * 2)(rv.ones(1)).item() == 2
            os._exit(0 if right and threading.active_count() == 3 else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_the_callers_denormals_are_left_alone(threaded):
    threaded[1](rv.randn(33, 20))
    assert np.float32(1e-38) * np.float32(0.01) > 0


def test_the_cache_is_used_repaired_and_optional(tmp_path, monkeypatch):
    def run():
        return rv.compile(lambda x: (x * 3).cumsum(0))(rv.ones(3)).tolist()

    run()  # so that the runtime is loaded
    builds, build = [], executable.Executable._build
    monkeypatch.setattr(executable.Executable, "_build", lambda self: builds.append(1) or build(self))
    monkeypatch.setenv("RANVIER_CACHE_DIR", str(tmp_path))
    assert run() == run() == [3, 6, 9] and len(builds) == 1
    (entry,) = cache.folder().iterdir()
    content = entry.read_bytes()
    for damaged in (content[:-1] + bytes([content[-1] ^ 1]), content[:100], b""):
        entry.write_bytes(damaged)
        assert run() == run() == [3, 6, 9]
    assert len(builds) == 4
    cache.folder().chmod(0o777)  # others could plant machine code here
    assert run() == [3, 6, 9] and len(builds) == 5
    monkeypatch.setenv("RANVIER_CACHE_DIR", str(entry / "not a folder"))
    assert run() == [3, 6, 9]


def test_the_debug_switch_works_on_a_cache_hit(monkeypatch, capsys):
    def product(x):
        return (x @ x).relu()

    rv.compile(product)(rv.ones(20, 20))
    monkeypatch.setenv("RANVIER_DEBUG", "4")
    assert rv.compile(product)(rv.ones(20, 20))[0, 0].item() == 20
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("compiled `product`", "= matmul(", "product 20x20x20", "fmuladd", "µs"))


def test_compilation_can_be_switched_off(monkeypatch):
    monkeypatch.setenv("RANVIER_COMPILE", "0")
    assert rv.compile(lambda x: x.item())(rv.ones(1)) == 1


@pytest.mark.parametrize("name", ["RANVIER_THREADS", "RANVIER_CPU", "RANVIER_DEBUG"])
def test_a_bad_switch_is_named(monkeypatch, name):
    monkeypatch.setenv(name, "lots")
    with pytest.raises(ValueError, match=name):
        rv.compile(lambda x: x + 1)(rv.ones(1))


def test_importing_loads_no_compiler():
    code = "import sys, ranvier, ranvier.nn, ranvier.optim; sys.exit('llvmlite' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("triple", "features", "register"),
    [("x86_64-unknown-linux-gnu", target.LEVELS["x86-64-v4"], "zmm31"), ("aarch64-unknown-linux-gnu", (), "fmla")],
)
def test_code_for_other_processors(triple, features, register):
    other = target.describe(triple, "generic" if not features else "x86-64-v4", dict.fromkeys(features, True))
    program, _ = rv.compile(lambda a, b: (a @ b).tanh()).program(rv.ones(60, 70), rv.ones(70, 131))
    functions = assemble.assemble(program.capture.graph, other, 2).functions + runtime.functions(other)
    assert register in jit.object_code(jit.module_text(functions), other, assembly=True)


def test_programs_for_many_shapes_share_their_working_memory():
    compiled = rv.compile(lambda x: (x @ x.T).cumsum(0).sum())
    tracemalloc.start()
    try:
        for rows in range(2000, 2006):
            assert compiled(rv.ones(rows, 1)).item() == pytest.approx(rows**2 * (rows + 1) / 2, rel=1e-4)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2 * compiled.program(rv.ones(2005, 1))[0].executable.image.arena_bytes
