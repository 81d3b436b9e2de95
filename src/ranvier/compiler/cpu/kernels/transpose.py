"""Copies between two layouts, by blocks that use every byte of the cache lines on both sides."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from ranvier.compiler.cpu.arrays import Access
from ranvier.compiler.cpu.coordinates import unravel
from ranvier.compiler.cpu.kernels import packing
from ranvier.compiler.cpu.kernels.base import Code, Division, Kernel, Use
from ranvier.compiler.cpu.kernels.nest import Nest
from ranvier.compiler.cpu.kernels.tile import Depth
from ranvier.compiler.cpu.language import Index
from ranvier.compiler.cpu.target import Target
from ranvier.core.shapes import Shape

_BAND = 16
_LEAST_ELEMENTS = 2048


@dataclass(eq=False, kw_only=True)
class Transpose(Kernel):
    """The source is contiguous along the last axis but one, and the destination along the last."""

    kind = "transpose"
    shape: Shape
    source: Access
    destination: Access

    @classmethod
    def instead_of(cls, nest: Nest, target: Target) -> Transpose | None:
        """The kernel for `nest`, if that is a large copy which would otherwise gather each element."""
        (destination, value, combine), *others = nest.stores
        if type(nest) is not Nest or others or combine or value.op != "load" or value.dtype.itemsize != 4:
            return None
        strides, shape = value.detail.strides, nest.shape
        if destination.strides[-1] != 1 or strides[-1] in (0, 1) or 1 not in strides or prod(shape) < _LEAST_ELEMENTS:
            return None
        across = strides.index(1)
        if shape[across] < 4 or shape[-1] < target.lanes(value.dtype):
            return None
        order = [*(axis for axis in range(len(shape) - 1) if axis != across), across, len(shape) - 1]
        source, destination = (
            a._replace(strides=tuple(a.strides[i] for i in order)) for a in (value.detail, destination)
        )
        return cls(shape=tuple(shape[i] for i in order), source=source, destination=destination)

    def describe(self) -> str:
        return f"transpose {'x'.join(map(str, self.shape))}"

    def uses(self) -> list[Use]:
        return [Use(self.source, self.shape), Use(self.destination, self.shape, writes=True)]

    @property
    def _bands(self) -> int:
        return max(1, self.shape[-2] // _BAND)

    def division(self) -> Division:
        units = prod(self.shape[:-2]) * self._bands
        return Division(units, 0, self.shape[0]) if len(self.shape) > 2 else Division(units)

    def cycles(self, target: Target) -> float:
        return prod(self.shape) * 0.7

    def emit(self, code: Code) -> None:
        f, dtype, (rows, columns) = code.f, self.source.dtype, self.shape[-2:]
        lanes = code.target.lanes(dtype)
        with f.loop(code.begin, code.end) as unit:
            *outer, band = unravel(unit, [*self.shape[:-2], self._bands])
            height: Index = rows if self._bands == 1 else _BAND
            if self._bands > 1 and rows % _BAND:
                height = f.where(band.equals(self._bands - 1), f.value(_BAND + rows % _BAND, band.dtype), _BAND)
            with f.loop(0, columns, lanes) as start:
                column = f.lesser(start, columns - lanes) if columns % lanes else start  # copying twice does no harm
                first = code.address(self.source, [*outer, band * _BAND, column])
                starts = [first + lane * self.source.strides[-1] * dtype.itemsize for lane in range(lanes)]
                corner = code.address(self.destination, [*outer, band * _BAND, column])
                packing.transpose(starts, corner, dtype, Depth(height, 1, self.destination.strides[-2]))
