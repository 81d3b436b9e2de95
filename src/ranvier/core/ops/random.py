"""Random tensors. Each takes a `generator`, and draws the same numbers eager and compiled."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ranvier.core import dtypes
from ranvier.core.dispatch import is_tensor
from ranvier.core.dtypes import DType
from ranvier.core.errors import ShapeError
from ranvier.core.generator import Generator, default_generator, uniform_from
from ranvier.core.ops.arguments import Operand, convert, require_floating, result_type, sizes, working
from ranvier.core.ops.creation import leaf, size_argument
from ranvier.core.ops.gathering import checked
from ranvier.core.ops.inplace import copy_
from ranvier.core.ops.logic import where
from ranvier.core.ops.shaping import broadcast_shapes
from ranvier.core.ops.sorting import searchsorted
from ranvier.core.shapes import Shape

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

__all__ = [
    "bernoulli", "multinomial", "normal", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like",
    "randperm",
]  # fmt: skip


def _bits(shape: Shape, generator: Generator | None) -> Tensor:
    return (generator or default_generator).bits(shape)


def _wide_bits(shape: Shape, generator: Generator | None) -> Tensor:
    """63 random bits, as int64."""
    return (_bits(shape, generator).long() << 31) ^ _bits(shape, generator).long()


def _uniform(op: str, shape: Shape, dtype: DType, generator: Generator | None) -> Tensor:
    """Numbers in [0, 1), in the type in which `dtype` is computed."""
    require_floating(op, dtype)
    if dtype is dtypes.float64:
        return (_wide_bits(shape, generator) >> 10).double() * 2.0**-53
    return uniform_from(_bits(shape, generator))


def _gaussian(op: str, shape: Shape, dtype: DType, generator: Generator | None) -> Tensor:
    radius = ((1 - _uniform(op, shape, dtype, generator)).log() * -2).sqrt()  # Box and Muller's transform
    return radius * (_uniform(op, shape, dtype, generator) * math.tau).cos()


def rand(*size: Any, generator: Generator | None = None, dtype: DType | None = None, **options: Any) -> Tensor:
    """Numbers spread evenly over [0, 1)."""
    dtype = dtype or dtypes.float32
    values = _uniform("rand", size_argument("rand", size, options), dtype, generator)
    if dtype.is_half:  # round down, or some would reach 1
        spacing = dtypes.finfo(dtype).eps / 2
        values = (values / spacing).floor() * spacing
    return leaf(convert(values, dtype), **options)


def randn(*size: Any, generator: Generator | None = None, dtype: DType | None = None, **options: Any) -> Tensor:
    """Numbers from the standard normal distribution."""
    dtype = dtype or dtypes.float32
    return leaf(convert(_gaussian("randn", size_argument("randn", size, options), dtype, generator), dtype), **options)


def randint(*args: Any, generator: Generator | None = None, dtype: DType | None = None, **options: Any) -> Tensor:
    """`randint(low=0, high, size)`: integers from `low` up to but without `high`."""
    given = list(args)
    size, high = (options.pop(name) if name in options else given.pop() for name in ("size", "high"))
    (low,) = given or [options.pop("low", 0)]
    shape, low, span = sizes("randint", [size]), int(low), int(high) - int(low)
    dtype = dtype or dtypes.int64
    if not 0 < span < 2**63 or not dtypes.lowest(dtype) <= low <= low + span - 1 <= dtypes.highest(dtype):
        raise ValueError(f"randint: there is no range of {dtype.name} from {low} up to {high}")
    # Scaling 32 bits is quicker than dividing 63, and for a short range as even as anyone can measure.
    values = (_bits(shape, generator).long() * span) >> 32 if span <= 2**16 else _wide_bits(shape, generator) % span
    return leaf(convert(values + low if low else values, dtype), **options)


def rand_like(input: Tensor, *, dtype: DType | None = None, **options: Any) -> Tensor:
    return rand(input.shape, dtype=dtype or input.dtype, **options)


def randn_like(input: Tensor, *, dtype: DType | None = None, **options: Any) -> Tensor:
    return randn(input.shape, dtype=dtype or input.dtype, **options)


def randint_like(input: Tensor, *limits: int, dtype: DType | None = None, **options: Any) -> Tensor:
    return randint(*limits, size=input.shape, dtype=dtype or input.dtype, **options)


def randperm(n: int, *, generator: Generator | None = None, dtype: DType | None = None, **options: Any) -> Tensor:
    """0, 1, ..., n - 1 in random order."""
    return leaf(convert(_bits(sizes("randperm", [n]), generator).argsort(), dtype or dtypes.int64), **options)


def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Any = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    **options: Any,
) -> Tensor:
    if isinstance(std, (int, float)) and std < 0:
        raise ValueError(f"normal: std must not be negative, got {std}")
    shapes = [x.shape for x in (mean, std) if is_tensor(x)]
    shape = broadcast_shapes(*shapes) if size is None else sizes("normal", [size])
    dtype = dtype or result_type(mean, std, 1.0)
    centre, spread = (convert(x, working(dtype)).detach() for x in (mean, std))
    return leaf(convert(_gaussian("normal", shape, dtype, generator) * spread + centre, dtype), **options)


def bernoulli(input: Tensor, p: Operand | None = None, *, generator: Generator | None = None) -> Tensor:
    """Ones with the probabilities in `input`, or else with probability `p`, and otherwise zeros."""
    if isinstance(p, (int, float)) and not 0 <= p <= 1:
        raise ValueError(f"bernoulli: p must lie between 0 and 1, got {p}")
    return convert(rand(input.shape, generator=generator) < (input if p is None else p), input.dtype)


def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Indices drawn from each row in proportion to its weights."""
    require_floating("multinomial", input.dtype)
    if input.ndim not in (1, 2) or not input.shape[-1] or num_samples < 1:
        raise ShapeError(f"multinomial: cannot draw {num_samples} from shape {input.shape}; expected one or two sizes")
    size = input.shape[-1]
    if num_samples > size and not replacement:
        raise ShapeError(f"multinomial: cannot draw {num_samples} of {size} without replacement=True")
    weights = input.detach().double()
    valid = ((weights >= 0) & weights.isfinite()).all(-1, True) & (weights > 0).any(-1, True)
    if replacement or num_samples == 1:
        totals = weights.cumsum(-1)
        draws = rand(*input.shape[:-1], num_samples, generator=generator, dtype=dtypes.float64)
        chosen = searchsorted(totals / totals[..., -1:], draws, right=True)
    else:  # the first to finish among exponential clocks that run at these rates
        clocks = -rand(input.shape, generator=generator, dtype=dtypes.float64).log()
        chosen = (weights / clocks).topk(num_samples).indices
    what = "multinomial needs weights that are finite, not negative and not all zero"
    return checked(what, where(valid, chosen, -1), size)


def uniform_(
    input: Tensor, a: float = 0, b: float = 1, *, generator: Generator | None = None, **named: float
) -> Tensor:
    low, high = named.pop("from", a), named.pop("to", b)
    if named or low > high:
        raise ValueError(f"uniform_: expected a lower and an upper limit, got {(low, high, *named)}")
    return copy_(input, _uniform("uniform_", input.shape, input.dtype, generator) * (high - low) + low)


def normal_(input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    return copy_(input, normal(mean, std, input.shape, generator=generator, dtype=input.dtype))


def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    return copy_(input, bernoulli(input, p, generator=generator))


def exponential_(input: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    # Half a step off the grid, so that neither zero nor infinity comes out.
    steps = (_bits(input.shape, generator) >> 9).int()
    return copy_(input, ((steps + 0.5) * 2.0**-23).log() / -lambd)


def random_(input: Tensor, *limits: int, generator: Generator | None = None) -> Tensor:
    """Fill with integers below `to`: `random_(to)` or `random_(from, to)`."""
    if not limits:
        digits = round(1 - math.log2(dtypes.finfo(input.dtype).eps)) if input.dtype.is_floating_point else None
        limits = (2**digits if digits else min(int(dtypes.highest(input.dtype)) + 1, 2**63 - 1),)
    return copy_(input, randint_like(input, *limits, generator=generator))
