"""Compiled results and gradients are eager mode's, for every row of the table."""

import itertools
import platform

import pytest

import ranvier as rv
from ranvier.core import graph
from ranvier.core.dispatch import current
from ranvier.core.trace import Trace
from tests.core.cases import CASES, COMPOSITES, PRIMITIVES, assert_same, gradients

SIZES = (1, 7, 17, 49, 65)  # one, a prime, and one past a vector, a tile of rows and a tile of columns
TARGETS = ["", "x86-64-v3", "x86-64-v2"] if platform.machine() in ("x86_64", "AMD64") else [""]
SETTINGS = list(itertools.product(TARGETS, (1, 2, 3)))


def use(monkeypatch, target, threads):
    monkeypatch.delenv("RANVIER_CPU", raising=False)
    if target:
        monkeypatch.setenv("RANVIER_CPU", target)
    monkeypatch.setenv("RANVIER_THREADS", str(threads))
    monkeypatch.setenv("RANVIER_SPLIT", "always")


def with_gradients(case, n, tensors):
    results = case.results(n, tensors)
    return [x.detach() for x in results] + gradients(results, tensors)


def check(case, sizes):
    def everything(inputs):
        return [with_gradients(case, n, tensors) for n, tensors in zip(sizes, inputs)]

    found = []
    for function in (everything, rv.compile(everything)):
        rv.manual_seed(0)
        found.append(function([case.tensors(case.arrays(n)) for n in sizes]))
    for n, expected, actual in zip(sizes, *found):
        assert_same(actual, expected, f"n={n}")


def primitives_of(case):
    tensors = case.tensors(case.arrays(3))
    with Trace() as trace:
        nodes = [current(x)._data for x in with_gradients(case, 3, tensors)]
    return {node.primitive.name for node in graph.in_order(nodes + trace.carried)}


def test_every_primitive_has_a_row():
    # The compiler's passes add primitives of their own, which no user's function can ask for.
    core = {
        name for name, primitive in graph.PRIMITIVES.items() if primitive.infer.__module__.startswith("ranvier.core")
    }
    assert core - set().union(*map(primitives_of, PRIMITIVES)) == set()


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_only_shapes_that_depend_on_values_cannot_be_traced(case):
    if "values" in case.marks:
        with pytest.raises(rv.TraceError, match="depends on a tensor's values"):
            primitives_of(case)
    else:
        assert primitives_of(case) <= set(graph.PRIMITIVES)


@pytest.mark.parametrize("case", PRIMITIVES, ids=repr)
def test_primitives(case, monkeypatch):
    use(monkeypatch, "", 2)
    check(case, [17])


@pytest.mark.slow
@pytest.mark.parametrize(("target", "threads"), SETTINGS)
@pytest.mark.parametrize("case", PRIMITIVES, ids=repr)
def test_primitives_on_each_target(case, target, threads, monkeypatch):
    use(monkeypatch, target, threads)
    # The sizes take turns, so that each row meets every size on every target.
    turn = PRIMITIVES.index(case) + TARGETS.index(target) + threads
    check(case, SIZES[turn % 3 :: 3])


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in COMPOSITES if "values" not in case.marks], ids=repr)
def test_composites(case, monkeypatch):
    turn = COMPOSITES.index(case)
    use(monkeypatch, *SETTINGS[turn % len(SETTINGS)])
    check(case, [SIZES[1 + turn % 4]])
