"""Matching words however they were typed, and quoting them in messages."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")


def fold(word: str) -> str:
    """What spellings of one word share, whatever their letter case, spacing, accent encoding or full stop."""
    return _regular(word).casefold()


def count_words(cells: pl.Series) -> dict[str, int]:
    """How often each word occurs, most frequent first, under its most frequent spelling.

    Spellings that differ in letter case are one word, but for short codes in common use both ways (a and A).
    """
    counts = cells.drop_nulls().rename("word").value_counts().sort("count", "word", descending=[True, False])
    totals: dict[str, int] = {}
    usual: dict[str, str] = {}
    for word, count in counts.iter_rows():
        regular = _regular(word)
        first = usual.setdefault(regular.casefold(), word)
        is_own_code = len(regular) <= 2 and regular != _regular(first) and 3 * count >= totals[first]
        spelling = word if is_own_code else first
        totals[spelling] = totals.get(spelling, 0) + count
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def look_up(cells: pl.Series, words: Sequence[str], *, unknown: int, blank: int, start: int = 0) -> np.ndarray:
    """Each cell's position in `words`, counted from `start`: by its exact spelling if that is there, else loosely."""
    exact = {word: position for position, word in enumerate(words, start)}
    loose = {fold(word): position for word, position in reversed(exact.items())}
    seen = cells.drop_nulls().unique()
    positions = [exact[word] if word in exact else loose.get(fold(word), unknown) for word in seen]
    return cells.replace_strict(seen, pl.Series(positions, dtype=pl.Int64), default=blank).to_numpy()


def listing(words: Iterable[str], most: int = 8) -> str:
    """The first few words for a message, quoted so that no control character reaches a terminal."""
    words = list(words)
    shown = ", ".join(repr(word if len(word) <= 60 else word[:57] + "...") for word in words[:most])
    return shown if len(words) <= most else f"{shown} and {len(words) - most:,} more"


def counted(count: int, thing: str, things: str | None = None) -> str:
    """A count with its noun: 1 row, 1,200 rows."""
    return f"{count:,} {thing if count == 1 else things or thing + 's'}"


def _regular(word: str) -> str:
    word = " ".join(unicodedata.normalize("NFKC", word).split())
    word = word.removesuffix(".") or word
    whole = _WHOLE_NUMBER.fullmatch(word)
    return whole[1] if whole else word
