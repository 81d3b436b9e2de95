"""Tensors as Python values, and the errors that bad arguments get."""

import dataclasses
import subprocess
import sys
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

import ranvier as rv
from ranvier.core.trace import Trace


@pytest.mark.parametrize(
    ("tensor", "text"),
    [
        (rv.tensor([1.0, -2.0]), "tensor([ 1., -2.])"),
        (rv.tensor([[0.5, 1], [2, 3]]), "tensor([[0.5000, 1.0000],\n        [2.0000, 3.0000]])"),
        (rv.tensor(0.25, requires_grad=True), "tensor(0.2500, requires_grad=True)"),
        (rv.tensor([1e-6, 2e-6]), "tensor([1.0000e-06, 2.0000e-06])"),
        (rv.tensor([1, 2], dtype=rv.uint8), "tensor([1, 2], dtype=ranvier.uint8)"),
        (rv.ones(1, dtype=rv.bfloat16), "tensor([1.], dtype=ranvier.bfloat16)"),
        (rv.tensor([True, False]), "tensor([ True, False])"),
        (rv.zeros(0, 3), "tensor([], size=(0, 3))"),
    ],
)
def test_repr(tensor, text):
    assert repr(tensor) == text


def test_python_protocols():
    x = rv.tensor([[1.5, 2.0], [3.0, 4.0]])
    assert (float(x[0, 0]), int(x[1, 1]), f"{x.mean():.2f}", len(x), 3 in x) == (1.5, 4, "2.62", 2, True)
    assert "abc"[rv.tensor(1)] == "b" and [row.tolist() for row in x] == x.tolist()
    assert {x: 1}[x] == 1 and x != None and (x.size(), x.size(-1), x.dim()) == (rv.Size([2, 2]), 2, 2)  # noqa: E711
    assert rv.is_tensor(np.ones(2, np.float32) * x) and sum(x).tolist() == [4.5, 6]
    assert x.to(x.device) is x and str(x.device) == "cpu" and not rv.cuda.is_available()
    assert rv.ones(1, dtype=rv.bfloat16).item() == 1.0


X, INDEX = rv.zeros(2, 3), rv.tensor([[0, 3]])


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: X + X.t(), RuntimeError, r"add: shapes \(2, 3\) and \(3, 2\)"),
        (lambda: X[None] @ X, RuntimeError, r"matmul.*\(1, 2, 3\) and \(2, 3\)"),
        (lambda: X @ X.t().double(), RuntimeError, "float32 by float64"),
        (lambda: X.reshape(4, -1), RuntimeError, r"reshape.*\(2, 3\).*\(4, -1\)"),
        (lambda: X.sum(2), IndexError, "sum: dimension 2"),
        (lambda: X.sum((0, 0)), RuntimeError, "twice"),
        (lambda: X.long().mean(), RuntimeError, r"mean.*\.float\(\)"),
        (lambda: X[:0].max(), RuntimeError, "no elements"),
        (lambda: X[2], IndexError, "index 2 is out of range for size 2"),
        (lambda: X[0, 0, 0], IndexError, "Too many"),
        (lambda: X[[0], [3]], IndexError, "index 3 is out of range for size 3"),
        (lambda: X[[0, 1], [0, 1, 2]], IndexError, "broadcast"),
        (lambda: X[X[0] > 0], IndexError, "mask of shape"),
        (lambda: X[X], IndexError, "float32"),
        (lambda: X.gather(1, INDEX), IndexError, "gather: index 3"),
        (lambda: X.gather(1, -INDEX), IndexError, "gather: index -3"),
        (lambda: X.scatter(1, INDEX, 1), IndexError, "scatter: index 3"),
        (lambda: X.clone().__setitem__(0, X), RuntimeError, r"shape \(2, 3\).*shape \(3,\)"),
        (lambda: rv.cat([X, X.t()]), RuntimeError, r"cat.*\(2, 3\) and \(3, 2\)"),
        (lambda: rv.stack([X, 1]), TypeError, "stack: expected tensors"),
        (lambda: X.split([1, 2]), RuntimeError, "add up"),
        (lambda: X.topk(4), RuntimeError, "k=4"),
        (lambda: rv.einsum("ij,ij", X, X.t()), RuntimeError, "sizes 2 and 3"),
        (lambda: rv.tensor([[1], [2, 3]]), ValueError, "differ in length"),
        (lambda: rv.tensor(["a"]), TypeError, "expected numbers"),
        (lambda: rv.tensor([300], dtype=rv.uint8), RuntimeError, "do not fit"),
        (lambda: rv.zeros(-1), RuntimeError, "negative"),
        (lambda: rv.zeros(1, device="cuda"), RuntimeError, "CPU"),
        (lambda: X.cuda(), RuntimeError, "CPU"),
        (lambda: bool(X), RuntimeError, "one element"),
        (lambda: X + "1", TypeError, "unsupported operand"),
        (lambda: INDEX // 0, ZeroDivisionError, "by zero"),
        (lambda: X.multinomial(1), IndexError, "not all zero"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.parametrize(
    ("read", "way_out"),
    [(lambda x: x[x > 0], "rv.where"), (rv.nonzero, "masked_fill"), (rv.unique, "sort"), (rv.Tensor.tolist, "Return")],
)
def test_a_trace_refuses_to_read_values(read, way_out):
    with Trace(), pytest.raises(rv.TraceError, match=way_out):
        read(X)


def test_import_loads_nothing_heavy():
    code = "import sys, ranvier; print({'llvmlite', 'polars', 'ml_dtypes', 'ranvier.nn'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"


def test_a_shape_gives_sizes_where_a_tuple_gives_values():
    assert rv.FloatTensor(X.size()).shape == X.new(X.shape).shape == (2, 3) and rv.LongTensor((2, 3)).tolist() == [2, 3]
    assert rv.Tensor((4,) + X.shape[1:] + (5,)).shape == (4, 3, 5)
    assert X.shape[1:].numel() == 3 and isinstance(X, rv.FloatTensor) and not isinstance(INDEX, rv.FloatTensor)


def test_pythons_types_name_element_types():
    made = rv.zeros(1, dtype=bool), rv.tensor([1.5], dtype=int), X.to(float)
    assert [x.dtype for x in made] == [rv.bool, rv.int64, rv.float64]


@pytest.mark.parametrize("index", [[[0, 1], [1, 0]], [rv.tensor(0), rv.tensor(1)], [slice(None), 0]])
def test_a_list_that_pytorch_and_numpy_read_differently_is_refused(index):
    with pytest.raises(IndexError, match="ambiguous"):
        X[index]


def test_integer_indices_pick_what_numpy_picks():
    array = np.arange(24).reshape(2, 3, 4).transpose(2, 0, 1)
    x = rv.from_numpy(array)
    for key in (-1, (3, -2), (1, 1, 2)):
        assert x[key].tolist() == array[key].tolist()
    for key in (4, (0, -3), (0, 0, 0, 0)):
        with pytest.raises(IndexError):
            x[key]


def test_namespaces_and_shapes_pass_through_a_compiled_function():
    @rv.compile
    def split(x, shape):
        return SimpleNamespace(flat=x.reshape(shape), logs=defaultdict(list, total=[x.sum()]))

    for value in (1.0, 2.0):
        result = split(X + value, X.t().shape)
        assert result.flat.shape == (3, 2) and result.logs["total"][0].item() == 6 * value and result.logs["new"] == []
    assert split.trace_count == 1


def test_scripts_find_no_gpu():
    rv.backends.cudnn.benchmark = False
    assert not rv.backends.mps.is_available()
    with pytest.raises(RuntimeError, match="cuda"):
        rv.Generator(device="cuda")


def test_a_dataclass_argument_keeps_what_it_derived():
    @dataclasses.dataclass
    class Settings:
        width: int

        def __post_init__(self):
            self.scale = 1 / self.width

    assert rv.compile(lambda x, settings: x * settings.scale)(rv.ones(()), Settings(4)).item() == 0.25
