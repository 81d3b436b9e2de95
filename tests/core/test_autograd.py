"""What `backward` records, accumulates and refuses."""

import copy
import pickle

import pytest

import ranvier as rv


def leaf(*values):
    return rv.tensor(values, requires_grad=True)


def test_gradients_accumulate_until_cleared():
    x = leaf(1.0, 2.0)
    for expected in ([2, 4], [4, 8]):
        (x * x).sum().backward()
        assert x.grad.tolist() == expected
    x.grad = None
    x.sum().backward()
    x.grad += 1  # a gradient is memory of its own, not an expanded view
    assert x.grad.tolist() == [2, 2]


def test_leaves_do_not_share_a_gradient():
    x, y = leaf(1.0), leaf(1.0)
    (x + y).backward()
    x.grad.zero_()
    assert y.grad.item() == 1


def test_second_backward_needs_retain_graph():
    x = leaf(2.0)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 8
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


def test_backward_refuses_what_it_cannot_start_from():
    with pytest.raises(RuntimeError, match="one number"):
        (leaf(1.0, 2.0) * 2).backward()
    with pytest.raises(RuntimeError, match="does not require"):
        rv.ones(()).backward()
    with pytest.raises(RuntimeError, match="floating"):
        rv.tensor([1], requires_grad=True)


@pytest.mark.parametrize("mode", [rv.no_grad, rv.inference_mode, lambda: rv.set_grad_enabled(False)])
def test_recording_can_be_switched_off(mode):
    x = leaf(1.0)
    with mode():
        assert not (x * 2).requires_grad
        with rv.enable_grad():
            assert (x * 2).requires_grad
    assert not mode()(lambda: x * 2)().requires_grad
    assert rv.is_grad_enabled()


def test_hooks_and_retained_gradients():
    x = leaf(1.0)
    y = x * 2
    y.retain_grad()
    handle = x.register_hook(lambda g: g * 10)
    (y * 3).backward(retain_graph=True)
    assert (y.grad.item(), x.grad.item()) == (3, 60)
    handle.remove()
    y.backward()
    assert x.grad.item() == 62


def test_grad_leaves_dot_grad_alone():
    x, unused = leaf(3.0), leaf(1.0)
    y = x**3
    with pytest.raises(RuntimeError, match="allow_unused"):
        rv.autograd.grad(y, [x, unused], retain_graph=True)
    first, nothing = rv.autograd.grad(y, [x, unused], create_graph=True, allow_unused=True)
    assert (first.item(), nothing, x.grad) == (27, None, None)
    assert rv.autograd.grad(first, x)[0].item() == 18


def test_parts_of_a_split_are_differentiated_in_passes_of_their_own():
    x = leaf(1.0, 2.0, 3.0)
    first, second, _ = x.unbind()
    (first * 2).backward()
    (second * 3).backward()
    assert x.grad.tolist() == [2, 3, 0]


def test_a_long_chain_does_not_recurse():
    x = y = leaf(1.0)
    for _ in range(5000):
        y = y + 1
    y.backward()
    assert x.grad.item() == 1
    del y


class ScaledExp(rv.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        result = (x * factor).exp()
        ctx.save_for_backward(result)
        ctx.factor = factor
        return result, x.long()

    @staticmethod
    def backward(ctx, gradient, unused):
        return gradient * ctx.saved_tensors[0] * ctx.factor, None


class Reverse(rv.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.view_as(x))
    backward = staticmethod(lambda ctx, gradient: gradient.neg_())


def test_custom_function_to_second_order():
    x = leaf(0.0)
    y, whole = ScaledExp.apply(x, 3)
    assert not whole.requires_grad
    (first,) = rv.autograd.grad(y, x, create_graph=True)
    assert (first.item(), rv.autograd.grad(first, x)[0].item()) == (3, 9)


def test_custom_function_may_write_to_its_gradient():
    x, y = leaf(1.0, 2.0), leaf(1.0, 2.0)
    (Reverse.apply(x) + y).sum().backward()
    assert (x.grad.tolist(), y.grad.tolist()) == ([-1, -1], [1, 1])


@pytest.mark.parametrize(("returned", "message"), [(rv.ones(3), "shape"), ((None, rv.ones(2)), "2 gradients for 1")])
def test_custom_function_with_a_wrong_gradient(returned, message):
    class Wrong(Reverse):
        backward = staticmethod(lambda ctx, gradient: returned)

    with pytest.raises(RuntimeError, match=f"Wrong.backward.*{message}"):
        Wrong.apply(leaf(1.0, 2.0)).sum().backward()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent_leaves(duplicate):
    x = leaf(1.0, 2.0)
    x.sum().backward()
    first, second = duplicate([x, x])
    assert first is second
    first.sum().backward()
    first.data.zero_()
    assert (first.grad.tolist(), x.grad.tolist(), x.tolist()) == ([2, 2], [1, 1], [1, 2])
    with pytest.raises(RuntimeError, match="history"):
        duplicate(x * 2)


def test_a_function_with_a_constant_and_an_unused_result():
    class Parts(rv.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            signs = x.sign()
            ctx.mark_non_differentiable(signs)
            ctx.set_materialize_grads(False)
            return x * 2, x * 3, signs

        @staticmethod
        def backward(ctx, doubled, tripled, signs):
            assert tripled is None and signs is None
            return doubled * 2

    x = rv.ones(2, requires_grad=True)
    doubled, _, signs = Parts.apply(x)
    doubled.sum().backward()
    assert x.grad.tolist() == [2, 2] and not signs.requires_grad
