"""Functions whose gradient the user writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ranvier.core.dispatch import current, is_tensor, wrap
from ranvier.core.errors import ShapeError
from ranvier.core.modes import grad_mode, mode
from ranvier.core.shapes import pad_rank
from ranvier.core.tape import OVERWRITTEN, Gradients, RuleRecord, Saved
from ranvier.core.tensor import Tensor


class FunctionCtx:
    """What `forward` leaves for `backward`: tensors through `save_for_backward`, anything else as attributes."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._to_save: Sequence[Tensor | None] = ()
        self._saved: Sequence[Saved | None] = ()
        self._constant: Sequence[Tensor] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        if not all(x is None or is_tensor(x) for x in tensors):
            raise TypeError("save_for_backward takes tensors and None. Keep other values as attributes of ctx.")
        self._to_save = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if any(x is not None and x.overwritten() for x in self._saved):
            raise RuntimeError(OVERWRITTEN)
        return tuple(None if x is None else x.tensor() for x in self._saved)

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self._constant = outputs

    def set_materialize_grads(self, value: bool) -> None:
        """Whether `backward` gets zeros, or else None, for an output that was not used."""
        self._materialize = value


class Function:
    """Subclass this with static methods `forward(ctx, *inputs)` and `backward(ctx, *gradients)`, and call `apply`.

    `backward` returns one gradient, or None, per input. Written in tensor operations, both compile like other code.

    >>> class StraightThrough(Function):
    ...     forward = staticmethod(lambda ctx, x: x.round())
    ...     backward = staticmethod(lambda ctx, gradient: gradient)
    """

    forward: Any
    backward: Any
    setup_context: Any = None  # if given, `forward` takes no ctx, and this gets (ctx, inputs, output)

    @classmethod
    def apply(cls, *args: Any) -> Any:
        edges = [current(x)._edge if is_tensor(x) and mode.grad else None for x in args]
        ctx = FunctionCtx(tuple(edge is not None for edge in edges))
        with grad_mode(False):
            if cls.setup_context is None:
                result = cls.forward(ctx, *args)
            else:
                result = cls.forward(*args)
                cls.setup_context(ctx, args, result)
        if not any(edges):
            return result
        made = result if isinstance(result, tuple) else (result,)
        inputs, outputs = ([(x.shape, x.dtype) if is_tensor(x) else None for x in side] for side in (args, made))

        def differentiate(gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
            like = next(g for g in gradients if g is not None)
            # Copies, since a gradient may be shared with other paths and `backward` may write to it.
            given = [None if g is None else g.clone() for g in gradients]
            for index, spec in enumerate(outputs):
                if given[index] is None and spec is not None and ctx._materialize:
                    given[index] = like.new_zeros(spec[0], dtype=spec[1])
            found = cls.backward(ctx, *given)
            found = found if isinstance(found, tuple) else (found,)
            if len(found) < len(inputs) or any(g is not None for g in found[len(inputs) :]):
                raise RuntimeError(f"{cls.__name__}.backward returned {len(found)} gradients for {len(inputs)} inputs")
            return [_fitted(cls, g, *spec) if g is not None and spec else None for g, spec in zip(found, inputs)]

        record = RuleRecord(edges, len(made), differentiate)
        results = list(made)
        for index, x in enumerate(made):
            if is_tensor(x) and x.dtype.is_floating_point and not any(x is other for other in ctx._constant):
                with grad_mode(False):
                    results[index] = wrap(x.clone()._data, (record, index))
        # A saved output has the function as its history, which gradients of gradients follow.
        public = {id(x): y for x, y in zip(made, results) if not any(x is arg for arg in args)}
        ctx._saved = [None if x is None else Saved(current(public.get(id(x), x))) for x in ctx._to_save]
        ctx._to_save = ctx._constant = ()
        return tuple(results) if isinstance(result, tuple) else results[0]


def _fitted(function: type, gradient: Tensor, shape: tuple[int, ...], dtype: Any) -> Tensor:
    sizes = pad_rank(shape, gradient.ndim)
    if len(sizes) != gradient.ndim or any(size not in (1, given) for size, given in zip(sizes, gradient.shape)):
        raise ShapeError(f"{function.__name__}.backward returned shape {gradient.shape} for an input of shape {shape}")
    return gradient.sum_to_size(shape).to(dtype)
