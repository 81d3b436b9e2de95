"""`save` and `load`, as scripts use them for a `state_dict` or a dict of several. A file holds data, never code.

Format 1 is a `ranvier.container` file. Its "content" is JSON in which each container, tensor or array is an object
with one key, its kind. The arrays are named by their dotted paths, so a saved `state_dict` is a plain safetensors file.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors

from ranvier import container
from ranvier.core import dtypes
from ranvier.core.dispatch import array_of, is_tensor, wrap
from ranvier.core.ops.arguments import device
from ranvier.errors import InputError
from ranvier.files import PathLike

KIND, FORMAT = "saved state", 1

Arrays = dict[str, np.ndarray[Any, Any]]


def save(obj: Any, f: PathLike) -> None:
    """Write tensors, arrays, numbers and text, in dicts, lists and tuples. The file is replaced atomically."""
    arrays: Arrays = {}
    container.write(f, KIND, FORMAT, {"content": _encoded(obj, "", arrays)}, arrays)


def load(f: PathLike, map_location: Any = None, *, weights_only: bool | None = None) -> Any:
    """What `rv.save` wrote, or the model that `ranvier train` wrote. Nothing in the file is run as code."""
    device(map_location)
    if not _is_saved_state(f):
        from ranvier import tasks

        return tasks.load(f)
    info, arrays = container.read(f, KIND, FORMAT)
    try:
        return _decoded(info["content"], arrays)
    except (LookupError, TypeError, ValueError, RecursionError):
        raise InputError(f"{f} is not valid: its description and its tensors disagree.") from None


def _is_saved_state(path: PathLike) -> bool:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return bool(json.loads(file.metadata()["ranvier"])["kind"] == KIND)
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError, RecursionError):
        return False  # the reader of models says what is wrong with it


def _encoded(value: Any, path: str, arrays: Arrays) -> Any:
    def below(key: Any, item: Any) -> Any:
        return _encoded(item, f"{path}.{key}" if path else str(key), arrays)

    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if is_tensor(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
        while path in arrays or path in ("", "__metadata__"):
            path += "_"
        array: Any = array_of(value, "save") if is_tensor(value) else value
        kind = "array" if not is_tensor(value) else "bfloat16" if value.dtype is dtypes.bfloat16 else "tensor"
        arrays[path] = array.view(np.uint16) if kind == "bfloat16" else array  # NumPy has no such type of its own
        return {kind: path}
    if isinstance(value, Mapping):
        return {"dict": [[below(key, key), below(key, item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [below(*pair) for pair in enumerate(value)]}
    advice = "its .state_dict()" if hasattr(value, "state_dict") else "tensors, numbers and text, in dicts and lists"
    raise TypeError(
        f"save: {path or 'the object'} is a {type(value).__name__}, and a file holds no code. Save {advice}."
    )


def _decoded(content: Any, arrays: Arrays) -> Any:
    match content:
        case {"array": name}:
            return arrays[name].copy()
        case {"tensor": name}:
            return wrap(arrays[name].copy())
        case {"bfloat16": name}:
            return wrap(arrays[name].view(dtypes.bfloat16.numpy).copy())
        case {"dict": pairs}:
            return {_decoded(key, arrays): _decoded(item, arrays) for key, item in pairs}
        case {"list": items}:
            return [_decoded(item, arrays) for item in items]
        case {"tuple": items}:
            return tuple(_decoded(item, arrays) for item in items)
        case dict() | list():
            raise ValueError(content)
    return content
