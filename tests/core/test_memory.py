"""Which tensors share memory, and what a write does to views, arrays and gradients."""

import weakref

import numpy as np
import pytest

import ranvier as rv
from tests.core.cases import CASES
from tests.nn.modes import BOTH

VIEWS = {
    "row": lambda x: x[1],
    "tensor_index": lambda x: x[rv.tensor(1)],
    "steps": lambda x: x[:, ::2],
    "view": lambda x: x.view(-1),
    "transpose": lambda x: x.t()[1:],
    "chunk": lambda x: x.chunk(2, 1)[1],
    "unbind": lambda x: x.unbind(1)[2],
    "diagonal": lambda x: x.t().diagonal(),
    "detach": lambda x: x.detach(),
    "data": lambda x: x.data[0],
}
COPIES = {
    "clone": lambda x: x.clone(),
    "list": lambda x: x[[0, 1]],
    "mask": lambda x: x[x > -1],
    "reshape": lambda x: x.t().reshape(-1),
    "contiguous": lambda x: x.t().contiguous(),
    "flip": lambda x: x.flip(0),
    "repeat": lambda x: x.repeat(1, 1),
    "cat": lambda x: rv.cat([x]),
    "power": lambda x: x**1,
    "tensor": lambda x: rv.tensor(x),
}


def grid():
    return rv.arange(12.0).reshape(3, 4).clone()


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_and_its_base_see_each_others_writes(name):
    x = grid()
    view = VIEWS[name](x)
    before = view.clone()
    x += 100
    assert view.equal(before + 100)
    view.fill_(-1)
    assert (x == -1).sum() == view.numel()


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_is_on_its_own(name):
    x = grid()
    COPIES[name](x).zero_()
    assert x.equal(grid())


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_a_result_that_shares_memory_is_a_view(case):
    for n in (1, 3):
        tensors = case.tensors(case.arrays(n))
        everything = tensors + case.results(n, tensors)
        roots = list({id(root): root for root in map(rv.core.storage.root_of, everything)}.values())
        for position, root in enumerate(roots):
            assert root._data.flags.writeable
            assert not any(np.shares_memory(root._data, other._data) for other in roots[:position])


def test_overlapping_assignment_reads_before_it_writes():
    x = rv.arange(5)
    x[1:] = x[:-1]
    assert x.tolist() == [0, 0, 1, 2, 3]


def test_writes_that_cannot_work_are_refused():
    x = grid()
    with pytest.raises(RuntimeError, match="share memory"):
        x[0].expand(2, 4).add_(1)
    with pytest.raises(RuntimeError, match="reshape"):
        x.t().view(-1)
    with pytest.raises(RuntimeError, match="does not fit"):
        x[0].add_(x)
    with pytest.raises(RuntimeError, match="float32 result"):
        rv.arange(3).div_(2)
    row = x[0]
    with pytest.raises(RuntimeError, match=r"x = x\.unsqueeze"):
        x.unsqueeze_(0)
    assert x.equal(grid()) and row.equal(grid()[0])


def test_a_leaf_is_written_only_without_recording():
    w = rv.ones(2, requires_grad=True)
    for write in (lambda: w.add_(1), lambda: w[0].zero_(), lambda: w.__setitem__([0], 3)):
        with pytest.raises(RuntimeError, match="no_grad"):
            write()
    with rv.no_grad():
        w -= 0.5
    w.data.mul_(4)
    assert w.is_leaf and w.requires_grad and w.tolist() == [2, 2]


@pytest.mark.parametrize("use", [lambda w, x: w * x, lambda w, x: w * x[:], lambda w, x: w @ x])
def test_backward_notices_that_what_it_needs_was_overwritten(use):
    w, x = rv.ones(2, requires_grad=True), rv.ones(2)
    y = use(w, x).sum()
    x[0] = 5
    with pytest.raises(RuntimeError, match="changed in place"):
        y.backward()


def test_overwriting_an_intermediate_result_keeps_gradients_right():
    x = rv.tensor([1.0, 2.0], requires_grad=True)
    y = x * 2
    z = y * y
    y.zero_()
    (z.sum() + y.sum()).backward()
    assert x.grad.tolist() == [8, 16]


def test_copying_a_leaf_does_not_make_a_leaf():
    x = rv.ones(2, requires_grad=True)
    y = rv.zeros(2).copy_(x)
    y.mul_(3)
    y.sum().backward()
    assert not y.is_leaf and x.grad.tolist() == [3, 3]


def test_numpy_shares_memory_both_ways():
    array = np.zeros((2, 3), np.float32)
    shared, copied = rv.from_numpy(array.T), rv.tensor(array)
    shared[2, 0] = 1
    shared.numpy()[0, 1] = 2
    array[0, 0] = 3
    assert array.tolist() == [[3, 0, 1], [2, 0, 0]] == shared.t().tolist()
    assert not copied.any()
    assert np.shares_memory(np.asarray(shared), array) and not np.shares_memory(np.array(shared), array)


def test_numpy_of_a_parameter_is_read_only():
    frozen = rv.nn.Parameter(rv.ones(2, 2), requires_grad=False)
    for tensor in (frozen, frozen.data, rv.nn.Parameter(rv.ones(2))[0].detach()):
        with pytest.raises(ValueError, match="read-only"):
            tensor.numpy()[...] = 0


def test_dlpack_with_numpy():
    x = grid()
    rv.from_dlpack(np.from_dlpack(x)).zero_()
    assert not x.any()


@pytest.mark.peer
def test_dlpack_with_torch():
    torch = pytest.importorskip("torch")
    theirs, weight = torch.ones(2, 3), rv.nn.Parameter(rv.ones(2))
    ours = rv.from_dlpack(theirs)
    ours[0] = 5
    torch.from_dlpack(ours.t())[0, 1] = 7
    assert theirs.tolist() == ours.tolist() == [[5, 5, 5], [7, 1, 1]]
    torch.from_dlpack(weight.detach()).zero_()
    assert weight.tolist() == [1, 1]


def test_views_keep_the_old_memory_when_data_of_another_type_is_assigned():
    x = grid()
    row = x[0]
    x.data = rv.ones(2, dtype=rv.float64)
    x += 1
    row += 10
    assert (x.tolist(), row.tolist(), row.dtype) == ([2, 2], [10, 11, 12, 13], rv.float32)


@BOTH
def test_weights_can_be_swapped_out_and_back_through_data(run):
    weight = rv.nn.Parameter(rv.tensor([1.0, 2.0]))

    @run
    def with_average(average):
        backup, first = weight.data, weight.data[0]
        weight.data.add_(1)
        weight.data = average
        result = weight * first
        weight.data = backup
        return result

    assert [with_average(rv.ones(2)).tolist() for _ in range(2)] == [[2, 2], [3, 3]]
    assert weight.tolist() == [3, 4] and weight.requires_grad


@BOTH
def test_assigning_data_leaves_the_base_of_a_view_alone(run):
    @run
    def shifted(x):
        other = x.detach()
        other.data = other.data + 1
        return other

    x = rv.zeros(2)
    assert shifted(x).tolist() == [1, 1] and x.tolist() == [0, 0]


def test_data_updated_in_place_keeps_its_views_and_assigned_data_spares_an_array():
    array = np.zeros(2, np.float32)
    x = rv.from_numpy(array)
    view = x[:1]
    x.data += 1
    x.data = x.data * 5
    assert (x.tolist(), view.tolist(), array.tolist()) == ([5, 5], [1], [1, 1])


def test_compiled_code_follows_assigned_data():
    layer = rv.nn.Linear(2, 1, bias=False)
    compiled = rv.compile(layer)
    for value in (1.0, 2.0, 3.0):
        layer.weight.data = rv.full((1, 2), value)
        assert compiled(rv.ones(2)).item() == 2 * value
    assert compiled.trace_count == 1


def test_a_view_that_is_gone_does_not_pin_the_shape():
    x = grid()
    assert x[0, 1].item() == 1
    assert x.unsqueeze_(0).shape == (1, 3, 4)


@BOTH
def test_a_scan_body_may_write_to_its_arguments(run):
    def body(total, x):
        total += x.mul_(2)
        return total, total

    start, xs = rv.zeros(()), rv.ones(3)
    assert run(lambda: rv.scan(body, start, xs)[1])().tolist() == [2, 4, 6]
    assert start.item() == 0 and xs.tolist() == [1, 1, 1]


@pytest.mark.parametrize("view", [lambda y: y, lambda y: y[1:].view(1, -1)])
def test_a_detached_result_lets_go_of_what_it_was_computed_from(view):
    x = rv.ones(3)
    alive = weakref.ref(x)
    kept = view(rv.ones(3, requires_grad=True) * x).detach()
    del x
    assert alive() is None and kept.add_(1).eq(2).all()


def test_a_detached_result_shares_writes_and_leaves_gradients_right():
    x = rv.tensor([1.0, 2.0], requires_grad=True)
    y = x * 2
    first, squares = y[0], y * y
    detached = y[1:].detach()
    detached.zero_()
    assert y.tolist() == [2, 0]
    y.add_(x)
    assert (detached.tolist(), first.item()) == ([2], 3)
    (squares.sum() + first).backward()
    assert x.grad.tolist() == [11, 16]


def test_detaching_again_and_again_builds_no_chain():
    x = rv.zeros(1)
    for _ in range(1200):
        x = x.detach().requires_grad_()
        x.data += 1
    assert x.item() == 1200


def test_a_compiled_step_trains_a_detached_result():
    w = rv.ones(2, requires_grad=True)
    start = w * 2
    squares = start * start
    latent = start.detach().requires_grad_()
    optimizer = rv.optim.SGD([latent], lr=0.25)

    @rv.compile
    def step():
        optimizer.zero_grad()
        (latent * latent).sum().backward()
        optimizer.step()

    step.repeat(2)
    squares.sum().backward()
    assert latent.tolist() == start.tolist() == [0.5, 0.5] and w.grad.tolist() == [8, 8]
    with pytest.raises(rv.TraceError, match="has a history"):
        rv.compile(lambda: start.mul_(2))()
