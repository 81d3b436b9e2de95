"""What a function's code names, read from its bytecode."""

from __future__ import annotations

import dis
import functools
import types
from typing import NamedTuple

_SIZES = {"shape", "ndim", "size", "dtype"}


class Names(NamedTuple):
    globals: frozenset[str]
    imports: frozenset[str]
    all: frozenset[str]  # also attributes, and strings that could be given to `getattr`
    opened: frozenset[str]  # the variables and attributes that it uses for more than their size


@functools.lru_cache(4096)
def names_in(code: types.CodeType) -> Names:
    """The names in `code` and in the functions and comprehensions within it."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    found = {
        step.argval for step in steps if step.opname.endswith(("_GLOBAL", "_NAME")) and "IMPORT" not in step.opname
    }
    strings = {x for x in code.co_consts if isinstance(x, str) and x.isidentifier()}
    opened = set(strings)
    for i, step in enumerate(steps[:-1]):
        if step.opname.startswith("LOAD_") and isinstance(step.argval, str):
            start = next(j for j in range(i, -1, -1) if steps[j].opname != "LOAD_ATTR" or j == 0)
            counted = steps[start - 1].argval == "len" and "CALL" in steps[i + 1].opname
            if not counted and not (steps[i + 1].opname == "LOAD_ATTR" and steps[i + 1].argval in _SIZES):
                opened.add(step.argval)
    imports = frozenset(step.argval for step in steps if step.opname == "IMPORT_NAME")
    parts = [Names(frozenset(found), imports, frozenset({*code.co_names, *strings}), frozenset(opened))]
    parts += [names_in(x) for x in code.co_consts if isinstance(x, types.CodeType)]
    return Names(*(frozenset().union(*sets) for sets in zip(*parts, strict=True)))
