"""Compiled programs on disk. The cache only ever saves time: whatever goes wrong with it, the entry is built anew."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ranvier import container
from ranvier.errors import InputError

Entry = tuple[dict[str, Any], dict[str, np.ndarray[Any, Any]]]

_KIND = "compiled program"
_MOST_BYTES = 512 << 20


def folder() -> Path:
    import platformdirs

    return Path(os.environ.get("RANVIER_CACHE_DIR") or platformdirs.user_cache_dir("ranvier")) / "programs"


@functools.cache
def _compiler_version() -> bytes:
    """Changes with any source that could change the machine code, so an entry never outlives its compiler."""
    import llvmlite

    package = Path(__file__).parent.parent
    digest = hashlib.sha256(llvmlite.__version__.encode())
    for path in sorted(
        [*package.glob("compiler/**/*.py"), *package.glob("core/*.py"), *package.glob("core/primitives/*.py")]
    ):
        digest.update(path.read_bytes())
    return digest.digest()


def fetch(key: str, build: Callable[[], Entry]) -> Entry:
    """The entry for `key`, from the disk if it is there and intact."""
    path = folder() / hashlib.sha256(_compiler_version() + key.encode()).hexdigest()
    with suppress(OSError, InputError):
        if _is_private(path.parent):
            entry = container.read(path, _KIND, 1)
            os.utime(path)  # marks it as recently used
            return entry
    entry = build()
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(path.parent):
            container.write(path, _KIND, 1, *entry, durable=False)
            _trim(path.parent)
    return entry


def _is_private(directory: Path) -> bool:
    """Entries are machine code, so nobody else may be able to write them."""
    status = directory.stat()
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


@functools.cache
def _trim(directory: Path) -> None:
    """Once in each process that adds to the cache, delete the least recently used entries past its size."""
    total = 0
    for status, path in sorted(((p.stat(), p) for p in directory.iterdir()), key=lambda pair: -pair[0].st_mtime):
        total += status.st_size
        if total > _MOST_BYTES:
            path.unlink()
