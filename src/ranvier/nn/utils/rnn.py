"""Batches of sequences of unequal length."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranvier.core import Tensor
from ranvier.core.dispatch import constant, is_tensor
from ranvier.core.errors import ShapeError
from ranvier.core.modes import is_tracing
from ranvier.core.ops import joining
from ranvier.core.ops.gathering import checked
from ranvier.core.ops.logic import positions
from ranvier.nn.functional.helpers import check_choice, choose
from ranvier.nn.functional.padding import extend

Lengths = Tensor | Sequence[int]


def checked_lengths(op: str, lengths: Lengths, steps: int, batch: int) -> Tensor:
    """`lengths` as int64 (batch,), raising, in compiled code too, unless each lies between 0 and `steps`."""
    lengths = lengths.long() if is_tensor(lengths) else constant(np.array([int(n) for n in lengths], np.int64))
    if lengths.shape != (batch,):
        raise ShapeError(f"{op}: expected one length for each of {batch} sequences, got shape {lengths.shape}")
    return checked(f"{op}: a length must lie between 0 and {steps}", lengths, steps + 1)


def real_steps(lengths: Tensor, steps: int, rank: int) -> Tensor:
    """True before each sequence's end, shaped to broadcast against (steps, batch, ...) of `rank` dimensions."""
    return (positions(steps, 0, 2) < lengths.int()).reshape(steps, len(lengths), *[1] * (rank - 2))


@dataclass(init=False, eq=False)
class PackedSequence:
    """Sequences with their lengths, which a recurrent layer takes in place of a tensor.

    It keeps them padded, so that shapes do not depend on the lengths and a compiled function can use it.
    PyTorch's `data` and `batch_sizes` are worked out when read, which is possible outside compiled functions only.
    """

    padded: Tensor  # (steps, batch, ...)
    lengths: Tensor
    sorted_indices: Tensor | None

    def __init__(
        self,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> None:
        sizes = batch_sizes.numpy()
        real = np.arange(sizes[0]) < sizes[:, None]
        rows, lengths = real.cumsum().reshape(real.shape) - 1, real.sum(0)
        order = slice(None) if sorted_indices is None else sorted_indices.numpy().argsort()
        self.padded, self.lengths = data[constant(rows[:, order].copy())], constant(lengths[order].copy())
        self.sorted_indices = sorted_indices

    @classmethod
    def of(cls, padded: Tensor, lengths: Tensor, sorted_indices: Tensor | None) -> PackedSequence:
        packed = object.__new__(cls)
        packed.padded, packed.lengths, packed.sorted_indices = padded, lengths, sorted_indices
        return packed

    @property
    def data(self) -> Tensor:
        """The real elements, step by step, and within a step from the longest sequence to the shortest."""
        order: Any = slice(None) if self.sorted_indices is None else self.sorted_indices
        return self.padded[:, order][real_steps(self.lengths[order], len(self.padded), 2)]

    @property
    def batch_sizes(self) -> Tensor:
        return real_steps(self.lengths, int(self.lengths.max()), 2).sum(1)

    @property
    def unsorted_indices(self) -> Tensor | None:
        return None if self.sorted_indices is None else self.sorted_indices.argsort()

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        return self.of(self.padded.to(*args, **kwargs), self.lengths, self.sorted_indices)

    def __iter__(self) -> Any:
        return iter((self.data, self.batch_sizes, self.sorted_indices, self.unsorted_indices))


def pack_padded_sequence(
    input: Tensor, lengths: Lengths, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """The first `lengths` steps of each sequence in (steps, batch, ...). They need not be sorted."""
    padded = input.transpose(0, 1) if batch_first else input
    lengths = checked_lengths("pack_padded_sequence", lengths, *padded.shape[:2])
    in_order = enforce_sorted and not is_tracing() and not (lengths[:-1] < lengths[1:]).any()
    return PackedSequence.of(padded, lengths, None if in_order else lengths.argsort(descending=True, stable=True))


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The sequences padded to `total_length`, or else to the longest, and their lengths."""
    padded, lengths = sequence.padded, sequence.lengths
    if total_length is not None:
        lengths = checked_lengths("pad_packed_sequence", lengths, total_length, len(lengths))
    elif is_tracing():  # the shape is fixed now, so the program checks that it is the one that eager code would give
        total_length = len(padded)
        advice = "pad_packed_sequence: when compiled, pass total_length unless the longest sequence fills the batch"
        lengths = lengths + checked(advice, total_length - lengths.max(), 1)
    else:
        total_length = int(lengths.max())
    padded = extend(padded, ((0, total_length - len(padded)),) + ((0, 0),) * (padded.ndim - 1))
    padded = choose(real_steps(lengths, total_length, padded.ndim), padded, padding_value)
    return padded.transpose(0, 1) if batch_first else padded, lengths


def pad_sequence(
    sequences: Sequence[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Sequences of shapes (length, ...) stacked as (longest, batch, ...)."""
    check_choice("pad_sequence", "padding_side", padding_side, ("left", "right"))
    longest = max(len(x) for x in sequences)
    rest = ((0, 0),) * (sequences[0].ndim - 1)
    ends = [(0, longest - len(x)) if padding_side == "right" else (longest - len(x), 0) for x in sequences]
    rows = [extend(x, (added, *rest), value=padding_value) for x, added in zip(sequences, ends)]
    return joining.stack(rows, 0 if batch_first else 1)


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    return pack_padded_sequence(pad_sequence(sequences), [len(x) for x in sequences], enforce_sorted=enforce_sorted)


def unpad_sequence(padded_sequences: Tensor, lengths: Lengths, batch_first: bool = False) -> list[Tensor]:
    return [x[: int(lengths[i])] for i, x in enumerate(padded_sequences.unbind(0 if batch_first else 1))]


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(packed_sequences.padded, packed_sequences.lengths)
