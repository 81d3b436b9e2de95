"""A compiled program as data: what the disk cache keeps and the runtime runs.

The table is int64 words, and refers to its own records by their position:

    header    threads, first segment, end of the segments
    segment   rounds, whether it only prepares weights, first phase, number of phases
    phase     number of chunks, each thread's first chunk, end of the chunks
    chunk     first call, end of the calls, begin, end, rounds
    call      function, its units per unit of the chunk, whether it writes state, number of the call, arguments
    argument  slot, then in bytes: offset, and what each round, each unit of `begin` and each thread adds
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

SEGMENT_WORDS, CHUNK_WORDS, CALL_WORDS, ARGUMENT_WORDS = 4, 5, 5, 5
MOST_ARGUMENTS = 256

# A slot holds the address of memory that the caller supplies: working memory, memory that is kept from call to call
# (prepared weights), the words that report a bad index, and then the graph's inputs and outputs.
ARENA_SLOT, KEPT_SLOT, ERRORS_SLOT, FIRST_FREE_SLOT = range(4)


@dataclass
class Image:
    code: bytes  # an object file with the functions kernel0, kernel1...
    table: np.ndarray[Any, Any]
    functions: int
    calls: int
    arena_bytes: int
    kept_bytes: int
    checks: list[tuple[str, int]]  # for each index check, the operation and the size, for its error

    @property
    def threads(self) -> int:
        return int(self.table[0])
