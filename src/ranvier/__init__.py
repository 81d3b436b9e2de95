"""Ranvier: deep learning with PyTorch's names, compiled for your CPU."""

import importlib as _importlib
from math import e, inf, nan, pi
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from ranvier import autograd, backends, cuda, linalg
from ranvier.core import Tensor
from ranvier.core.dispatch import is_tensor
from ranvier.core.dtypes import DType as dtype
from ranvier.core.dtypes import (
    bfloat16,
    finfo,
    float16,
    float32,
    float64,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    uint8,
    uint32,
)
from ranvier.core.dtypes import bool_ as bool
from ranvier.core.errors import DTypeError, ShapeError, TraceError
from ranvier.core.generator import Generator, default_generator, manual_seed
from ranvier.core.modes import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from ranvier.core.ops.arguments import device, result_type
from ranvier.core.ops.arithmetic import *
from ranvier.core.ops.creation import *
from ranvier.core.ops.gathering import *
from ranvier.core.ops.joining import *
from ranvier.core.ops.linalg import *
from ranvier.core.ops.logic import *
from ranvier.core.ops.random import *
from ranvier.core.ops.reductions import *
from ranvier.core.ops.shaping import *
from ranvier.core.ops.sorting import *
from ranvier.core.ops.transcendental import *
from ranvier.core.scan import scan
from ranvier.core.shapes import Size
from ranvier.errors import InputError

if _TYPE_CHECKING:
    from ranvier import distributions, models, nn, optim, utils
    from ranvier.compiler import compile, profile
    from ranvier.nn.summary import summary
    from ranvier.saving import load, save
    from ranvier.tasks import train
    from ranvier.training import evaluate, fit, predict

__version__ = "0.1.0"

half, float, double, short, int, long = float16, float32, float64, int16, int32, int64
clone, detach, numel, is_floating_point = Tensor.clone, Tensor.detach, Tensor.numel, Tensor.is_floating_point
seed, initial_seed = default_generator.seed, default_generator.initial_seed
get_rng_state, set_rng_state = default_generator.get_state, default_generator.set_state


def get_default_dtype() -> dtype:
    return float32


# Loaded on first use, which keeps `import ranvier` quick.
_PACKAGES = ("distributions", "models", "nn", "optim", "utils")
_FUNCTIONS = {
    "compile": "compiler",
    "evaluate": "training",
    "fit": "training",
    "predict": "training",
    "profile": "compiler",
    "load": "saving",
    "save": "saving",
    "summary": "nn.summary",
    "train": "tasks",
}


def __getattr__(name: str) -> _Any:
    if name in _PACKAGES:
        return _importlib.import_module(f"ranvier.{name}")
    if name not in _FUNCTIONS:
        raise AttributeError(f"module 'ranvier' has no attribute {name!r}")
    globals()[name] = function = getattr(_importlib.import_module(f"ranvier.{_FUNCTIONS[name]}"), name)
    return function


def __dir__() -> list[str]:
    return sorted({*globals(), *_PACKAGES, *_FUNCTIONS})
