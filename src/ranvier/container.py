"""The file behind models and checkpoints: safetensors with a JSON description and a checksum. It is data only."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from ranvier.errors import InputError
from ranvier.files import PathLike, atomic_write

_KEY = "ranvier"
_UNSIGNED = "0" * 64  # stands in for the checksum while that is computed
_MAX_HEADER = 100_000_000  # the limit of safetensors itself


def write(
    path: PathLike,
    kind: str,
    version: int,
    info: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    *,
    durable: bool = True,
) -> None:
    """Replace `path`, atomically, with a file of `kind` ("model", "checkpoint") in that kind's format `version`."""
    record = json.dumps({"sha256": _UNSIGNED, "kind": kind, "format": version, "info": info})
    dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    content = safetensors.numpy.save(dense, metadata={_KEY: record})
    with atomic_write(path, durable=durable) as file:
        file.writelines(_swapped(content, _UNSIGNED, hashlib.sha256(content).hexdigest()))


def read(path: PathLike, kind: str, newest: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The info, with the file's version added as "format", and the arrays. Every byte has been checked."""
    with open(path, "rb") as file:
        start = file.read(9)
        size = int.from_bytes(start[:8], "little")
        if size > _MAX_HEADER or start[8:] != b"{":
            raise InputError(f"{path} is not a Ranvier {kind}.")
        content = start + file.read()
    damaged = InputError(f"{path} is damaged or cut short. Copy it again, or train again.")
    try:
        metadata = json.loads(content[8 : 8 + size]).get("__metadata__", {})
        record = json.loads(metadata[_KEY]) if _KEY in metadata else None
    except (ValueError, TypeError, RecursionError):
        raise damaged from None
    match record:
        case None:
            raise InputError(f"{path} is a safetensors file, but not a Ranvier {kind}.")
        case {"format": int(version)} if version > newest and record.get("kind") == kind:
            raise InputError(f"{path} has format {version}, and this version reads up to {newest}. Upgrade Ranvier.")
        case {"sha256": str(checksum), "kind": str(found), "format": int(version), "info": dict(info)}:
            if _checksum(content, checksum) != checksum:
                raise damaged
            if found != kind:
                raise InputError(f"{path} is a {found}, not a {kind}.")
            try:
                return {**info, "format": version}, {
                    name: _array(**entry) for name, entry in safetensors.deserialize(content)
                }
            except (safetensors.SafetensorError, TypeError, ValueError):
                raise damaged from None
    raise damaged


def _array(dtype: str, shape: list[int], data: bytes) -> np.ndarray:
    """The array of one entry. safetensors' own loader for NumPy lacks bfloat16."""
    if dtype == "BF16":
        import ml_dtypes  # slow to load, and seldom needed

        return np.frombuffer(data, ml_dtypes.bfloat16).reshape(shape)
    return np.frombuffer(data, "?" if dtype == "BOOL" else f"<{dtype[0].lower()}{int(dtype[1:]) // 8}").reshape(shape)


def _checksum(content: bytes, stated: str) -> str:
    digest = hashlib.sha256()
    for part in _swapped(content, stated, _UNSIGNED):
        digest.update(part)
    return digest.hexdigest()


def _swapped(content: bytes, old: str, new: str) -> list[bytes | memoryview]:
    """The parts of `content` with `new` in place of the first `old`, without a copy of the arrays."""
    at, view = content.find(old.encode(errors="replace")), memoryview(content)
    return [view[:at], new.encode(), view[at + len(old) :]]
