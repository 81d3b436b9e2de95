"""What the scheduler needs to know of a kernel, and what a kernel is given to write its code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import ClassVar, NamedTuple

from ranvier.compiler.cpu.arrays import Access, Array, Buffer, extent
from ranvier.compiler.cpu.coordinates import dot
from ranvier.compiler.cpu.language import POINTER, Function, Index, Value
from ranvier.compiler.cpu.target import Target
from ranvier.core.dtypes import int64
from ranvier.core.graph import Loop, Origin
from ranvier.core.shapes import Shape

CACHE_LINE = 64


class Slabs(NamedTuple):
    """A stretch of a buffer that a kernel walks in order: a fraction of its units touches that fraction alone."""

    start: int
    length: int
    step: int


@dataclass(frozen=True)
class Use:
    """A kernel's reading or writing of an array. `sizes` go with the access's strides."""

    access: Access
    sizes: Shape
    writes: bool = False
    indexed: bool = False  # its address also depends on data

    def slabs(self, axis: int | None) -> Slabs | None:
        """How this use moves through memory when `axis` is divided, or None if the parts would overlap."""
        if axis is None or self.indexed or self.access.strides[axis] <= 0:
            return None
        stride = self.access.strides[axis]
        low, high = extent((*self.sizes[:axis], 1, *self.sizes[axis + 1 :]), self.access.strides)
        first, last = (self.access.offset + low) // stride, (self.access.offset + high) // stride
        return Slabs(first * stride, stride * self.sizes[axis], self.access.step) if first == last else None

    @property
    def bytes(self) -> int:
        touched = prod(size for size, stride in zip(self.sizes, self.access.strides, strict=True) if stride)
        return min(touched * self.access.dtype.itemsize, self.access.array.buffer.bytes)


class Division(NamedTuple):
    """How a kernel's work divides: it runs any range of `units`, and ranges may run at the same time."""

    units: int
    axis: int | None = None  # the axis that the units go through slowest, if there is one
    parts: int = 1  # that axis's size, which divides `units`
    grain: int = 1  # a range is best a multiple of this


class Span(NamedTuple):
    """What is known of the ranges that a kernel will be given."""

    only: tuple[int, int] | None  # the range, if there is just one
    multiple: int  # of every bound
    shortest: int
    longest: int


@dataclass(eq=False, kw_only=True)
class Kernel:
    kind: ClassVar[str]
    loop: Loop | None = None
    origins: list[Origin] = field(default_factory=list)

    def uses(self) -> list[Use]:
        raise NotImplementedError

    def division(self) -> Division:
        raise NotImplementedError

    def cycles(self, target: Target) -> float:
        """A rough time on one core, for deciding what is worth dividing."""
        raise NotImplementedError

    def flops(self) -> int:
        """The arithmetic of its products, counting a multiply-add as two."""
        return 0

    def bytes(self) -> int:
        """The memory that it reads and writes."""
        return sum(use.bytes for use in self.uses())

    def checks_indices(self) -> bool:
        return False

    def emit(self, code: Code) -> None:
        raise NotImplementedError

    def describe(self) -> str:
        return self.kind

    def reads(self) -> list[Array]:
        return [use.access.array for use in self.uses() if not use.writes]

    def writes(self) -> list[Array]:
        return [use.access.array for use in self.uses() if use.writes]


class Code:
    """A kernel's function, `void (pointer *arguments, int64 begin, int64 end)`, being written.

    Addresses come as arguments, so kernels that differ only in where their data lies have the same text.
    """

    def __init__(self, kernel: Kernel, target: Target, span: Span, errors: Buffer) -> None:
        self.f = Function("kernel", POINTER, int64, int64, masks=target.has_masks)
        self.target, self.span = target, span
        self.begin: Index
        self.end: Index
        self.begin, self.end = span.only or self.f.arguments[1:]
        self.arguments: list[Access] = []  # what each pointer argument points at
        self.scratch: list[Buffer] = []
        self._errors = errors
        self._written = {array.buffer for array in kernel.writes()}

    def pointer(self, access: Access, offset: Index = 0) -> Value:
        """The address of the access's first element, or of the one `offset` elements further."""
        key = (access.array.buffer, access.step)
        index = next((i for i, a in enumerate(self.arguments) if (a.array.buffer, a.step) == key), len(self.arguments))
        if index == len(self.arguments):
            self.arguments.append(access)
        base = self.f.load(self.f.arguments[0] + 8 * index, POINTER, fixed=True)
        size = access.dtype.itemsize
        return base + (access.offset - self.arguments[index].offset) * size + offset * size

    def address(self, access: Access, coordinates: Sequence[Index]) -> Value:
        """The address at `coordinates`, which may cover just the first axes."""
        size = access.dtype.itemsize
        strides = [stride * size for stride in access.strides[: len(coordinates)]]
        return self.pointer(access) + dot(coordinates, strides)

    def is_fixed(self, access: Access) -> bool:
        return access.array.buffer not in self._written

    def reserve(self, buffer: Buffer) -> Value:
        """The address of working memory that is this thread's alone while the kernel runs."""
        self.scratch.append(buffer)
        return self.pointer(Access(Array(buffer, 0), ()))

    def errors(self) -> Value:
        """The address of the int64s that report a bad index: any at all, then a flag and the index for each check."""
        return self.pointer(Access(Array(self._errors, 0), ()))
