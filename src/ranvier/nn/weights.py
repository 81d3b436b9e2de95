"""A `state_dict` as a safetensors file, which PyTorch reads and writes too. Loading one runs no code."""

from __future__ import annotations

import os
from collections.abc import Mapping

import numpy as np

from ranvier.core import Tensor
from ranvier.core.dispatch import array_of, is_tensor, wrap
from ranvier.errors import InputError
from ranvier.files import PathLike, atomic_write
from ranvier.nn.module import Module


def save_weights(weights: Module | Mapping[str, Tensor], path: PathLike) -> None:
    """Write a module's `state_dict`, or any tensors by name. An earlier file stays until the new one is whole."""
    from safetensors.numpy import save

    state = weights if isinstance(weights, Mapping) else weights.state_dict()
    for name, value in state.items():
        if not is_tensor(value):
            raise TypeError(f"save_weights: expected tensors only, but {name!r} is a {type(value).__name__}")
    arrays = {name: np.asarray(array_of(value, "save_weights"), order="C") for name, value in state.items()}
    with atomic_write(path) as file:
        file.write(save(arrays, {"format": "pt"}))


def load_weights(path: PathLike) -> dict[str, Tensor]:
    """The tensors of a safetensors file by name, for `Module.load_state_dict`."""
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return {name: wrap(array) for name, array in load_file(path).items()}
    except SafetensorError as error:
        raise InputError(
            f"{os.fspath(path)} is not a whole safetensors file ({error}). "
            "In PyTorch, write one with safetensors.torch.save_file(model.state_dict(), path)."
        ) from None
