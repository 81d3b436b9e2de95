"""The checkpoint file: the whole state of a run, as data.

Format 1 is a `ranvier.container` file. Its arrays are named "now/NAME", "good/NAME" and "best/NAME", for the present
state, the one to go back to after a failure, and the best weights. The last two leave out what equals the first.
"""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ranvier import container
from ranvier.core.dispatch import array_of
from ranvier.errors import InputError
from ranvier.files import PathLike, check_writable, remove_leftovers
from ranvier.training.history import History
from ranvier.training.state import Snapshot, State, Weights

FORMAT = 1
_AFRESH = "Repeat the command that made it, or start afresh without resuming."


@dataclass
class Memory:
    """What a run knows beyond its tensors."""

    seed: int
    history: History = field(default_factory=History)
    figures: list[str] = field(default_factory=list)  # the names of what a step reports
    first_loss: float | None = None
    recoveries: int = 0
    good: Snapshot | None = None
    best: Weights | None = None

    @property
    def rate_divisor(self) -> int:
        """The first recovery halves the rate, the second quarters what is left, and so on."""
        return 1 << sum(range(self.recoveries + 1))


class Checkpoint:
    """The file at `path`, for a run with these `settings`. Opening it reads the run to resume, if there is one."""

    def __init__(self, path: PathLike, resume: bool | None, settings: dict[str, Any]) -> None:
        self.path, self.settings = path, settings
        self.now: Snapshot | None = None
        self.memory: Memory | None = None
        check_writable(path)
        if resume is not False and os.path.isfile(path) and os.path.getsize(path):
            info, arrays = container.read(path, "checkpoint", FORMAT)
            if resume:
                self._take(info, arrays)
            elif info["history"]["stopped"] in (None, "interrupted"):
                raise InputError(
                    f"{path} holds an unfinished run. Pass resume=True to continue it, or resume=False to replace it."
                )
        remove_leftovers(path)

    def _take(self, info: dict[str, Any], arrays: Weights) -> None:
        for name, value in self.settings.items():
            if value != (saved := info["settings"].get(name, value)):
                raise InputError(f"{self.path} is from a run with other {name}: {saved}, and now {value}. {_AFRESH}")
        now, good, best = (
            {key.removeprefix(part): array for key, array in arrays.items() if key.startswith(part)}
            for part in ("now/", "good/", "best/")
        )
        history = History(**info["history"] | {"stopped": None})
        self.now = Snapshot(arrays=now, **info["now"])
        self.memory = Memory(info["seed"], history, info["figures"], info["first_loss"], info["recoveries"])
        self.memory.good = Snapshot(arrays=now | good, **info["good"])
        if history.best is not None:
            self.memory.best = {name: array for name, array in now.items() if name.startswith("model.")} | best

    def restore(self, state: State) -> None:
        """Put the saved tensors into `state`. If they do not fit, nothing changes."""
        objects = state.objects()
        try:
            json.dumps(objects)  # now, rather than after hours of training
        except TypeError as error:
            raise TypeError(f"A checkpoint cannot hold the state_dict() of a callback or scheduler. {error}.") from None
        if self.now is None:
            return
        if len(objects) != len(self.now.objects):
            raise InputError(f"{self.path} is from a run with other schedulers or callbacks. {_AFRESH}")
        saved = {name: f"{array.dtype} {array.shape}" for name, array in self.now.arrays.items()}
        own = {name: f"{array_of(x, 'fit').dtype} {x.shape}" for name, x in state.tensors.items()}
        for name in own | saved:
            if saved.get(name) != own.get(name):
                raise InputError(
                    f"{self.path} is from another model or optimizer: {name} is {saved.get(name, 'absent')} there, "
                    f"and {own.get(name, 'absent')} here. {_AFRESH}"
                )
        state.restore(self.now)
        self.now = None

    def write(self, now: Snapshot, memory: Memory) -> None:
        assert memory.good is not None
        arrays = {f"now/{name}": array for name, array in now.arrays.items()}
        for part, weights in (("good", memory.good.arrays), ("best", memory.best or {})):
            arrays |= {f"{part}/{name}": x for name, x in weights.items() if not _same_bits(x, now.arrays[name])}
        info = {name: getattr(memory, name) for name in ("seed", "figures", "first_loss", "recoveries")}
        for part, snapshot in (("now", now), ("good", memory.good)):
            info[part] = {"step": snapshot.step, "epochs": snapshot.epochs, "objects": snapshot.objects}
        info |= {"settings": self.settings, "history": vars(memory.history)}
        container.write(self.path, "checkpoint", FORMAT, info, arrays)


def _same_bits(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> bool:
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))
