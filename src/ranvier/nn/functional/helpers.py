"""Small pieces that the functions of this package share."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ranvier.core import Tensor, dtypes
from ranvier.core.dispatch import apply, is_tensor, scalar
from ranvier.core.dtypes import DType
from ranvier.core.errors import DTypeError
from ranvier.core.primitives import elementwise
from ranvier.core.shapes import Shape

Sizes = int | Sequence[int]


def choose(condition: Tensor, a: Tensor | float, b: Tensor | float, dtype: DType = dtypes.float32) -> Tensor:
    """`a` where `condition` holds, else `b`. A number takes the type of the other, or two take `dtype`."""
    dtype = a.dtype if is_tensor(a) else b.dtype if is_tensor(b) else dtype
    return apply(elementwise.where, condition, *[x if is_tensor(x) else scalar(x, dtype) for x in (a, b)])


def per_channel(values: Tensor, rank: int) -> Tensor:
    """(channels,) shaped to broadcast against (batch, channels, ...) of `rank` dimensions."""
    return values.reshape(*values.shape, *[1] * (rank - 2))


def per_dimension(op: str, sizes: Sizes, rank: int) -> Shape:
    """One size for each of `rank` dimensions, from one for all or one for each."""
    given = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
    if len(given) not in (1, rank) or not all(hasattr(size, "__index__") for size in given):
        raise ValueError(f"{op}: expected one integer, or one for each of {rank} dimension(s), got {sizes!r}")
    return tuple(int(size) for size in given) * (rank // len(given))


def check_choice(op: str, name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{op}: {name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_floating(op: str, x: Tensor) -> None:
    if not is_tensor(x):
        raise TypeError(f"{op}: expected a tensor, got {type(x).__name__}. Wrap it with rv.tensor().")
    if not x.dtype.is_floating_point:
        raise DTypeError(f"{op}: expected floating-point input, got {x.dtype.name}. Convert it with .float().")
