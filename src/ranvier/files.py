"""Writing a file so that a crash, a kill or a full disk leaves the earlier file as it was."""

import errno
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` once the block ends without an error.

    With `durable=False` the bytes are not forced to the disk first: right for a cache that checks what it reads.
    """
    if _is_stream(path):
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))  # write through a link, do not replace it
    file = _open_beside(target, path)
    try:
        with file:
            with suppress(FileNotFoundError):
                os.chmod(file.name, stat.S_IMODE(target.stat().st_mode))  # a private file stays private
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(file.name, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(file.name)
        raise


def check_writable(path: PathLike) -> None:
    """Raise the `OSError` that `atomic_write(path)` would raise on opening, and change nothing."""
    if not _is_stream(path):
        with _open_beside(Path(os.path.realpath(path)), path) as file:
            pass
        os.unlink(file.name)


def remove_leftovers(path: PathLike) -> None:
    """Delete the temporary files that killed writers of `path` left. No other process may be writing it now."""
    target = Path(os.path.realpath(path))
    for leftover in target.parent.glob(f"{_temporary_prefix(target)}*.tmp"):
        with suppress(OSError):
            leftover.unlink()


def _temporary_prefix(target: Path) -> str:
    return f".ranvier-{zlib.crc32(os.fsencode(target.name)):08x}-"  # the name itself may leave no room for more


def _is_stream(path: PathLike) -> bool:
    """Whether `path` is a device or a pipe, such as /dev/null, which must be written in place."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _open_beside(target: Path, path: PathLike) -> BinaryIO:
    """A new temporary file in the folder of `target`. Errors name `path`, which is what the user typed."""
    try:
        if target.is_dir() or os.fspath(path).endswith(os.sep):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return open(target.with_name(f"{_temporary_prefix(target)}{os.urandom(6).hex()}.tmp"), "xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
