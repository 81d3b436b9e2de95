"""Index arithmetic in the kernel language: from flat positions to coordinates, and from those to offsets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ranvier.compiler.cpu.language import Index, Value
from ranvier.core.dtypes import int64


class Sum(NamedTuple):
    """A coordinate as (index, factor) terms. `dot` collects equal indices, and those that cancel cost nothing."""

    terms: tuple[tuple[Index, int], ...]


def unravel(flat: Index, sizes: Sequence[int]) -> list[Index]:
    """The row-major coordinates of position `flat`."""
    coordinates = []
    for size in sizes[:0:-1]:
        coordinates.append(flat % size if size > 1 else 0)
        flat = flat // size
    return [flat, *reversed(coordinates)] if sizes else []


def advanced(coordinates: Sequence[Index], sizes: Sequence[int], steps: Index, most: int) -> list[Sum]:
    """The coordinates that lie `steps` positions further on, which are at most `most`. It seldom needs to divide."""
    result = []
    for index, size in zip(coordinates[:0:-1], sizes[:0:-1], strict=True):
        reached = index + steps
        if most == 0:
            carry = 0
        elif most <= size and isinstance(reached, Value):
            carry = (reached >= size).convert("zext", int64)
        else:
            carry = reached // size
        result.append(Sum(((index, 1), (steps, 1), (carry, -size))))
        steps, most = carry, -(-most // size)
    return [Sum(((coordinates[0], 1), (steps, 1))), *reversed(result)] if coordinates else []


def dot(coordinates: Sequence[Index | Sum], strides: Sequence[int]) -> Index:
    """An offset, summed outermost first so that each loop adds only its own term, and the constant last."""
    constant = 0
    factors: dict[str, tuple[Value, int]] = {}
    for coordinate, stride in zip(coordinates, strides, strict=True):
        for index, factor in coordinate.terms if isinstance(coordinate, Sum) else [(coordinate, 1)]:
            if isinstance(index, Value):
                factors[index.name] = (index, factors.get(index.name, (index, 0))[1] + factor * stride)
            else:
                constant += index * factor * stride
    ordered = sorted(factors.values(), key=lambda term: (term[0].depth, term[0].serial))
    return sum(index * factor for index, factor in ordered) + constant
