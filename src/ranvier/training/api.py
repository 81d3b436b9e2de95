"""`rv.fit`: its arguments, their defaults and their checks."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ranvier.core import Tensor
from ranvier.errors import InputError
from ranvier.files import PathLike
from ranvier.nn import Module
from ranvier.optim import AdamW, Optimizer
from ranvier.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from ranvier.training import schedules
from ranvier.training.checkpoint import Checkpoint, Memory
from ranvier.training.feed import Order, feed_of, seeded
from ranvier.training.history import History
from ranvier.training.inference import Evaluator, all_metrics, check_count, keeping_modes
from ranvier.training.loop import Loop, Plan
from ranvier.training.sources import own_batches, source_of
from ranvier.training.stepper import Recipe, Stepper
from ranvier.utils.data import DataLoader, RandomSampler
from ranvier.utils.data.samplers import host_generator


def fit(
    model: Module,
    data: Any,
    *,
    loss: Callable[[Any, Any], Tensor] | None = None,
    step: Callable[..., Tensor | Mapping[str, Tensor]] | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    time_limit: float | None = None,
    batch_size: int | None = None,
    shuffle: bool | None = None,
    augment: Callable[..., Sequence[Any]] | None = None,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    schedule: Any = None,
    accumulate: int = 1,
    clip: float | None = None,
    average: float | None = None,
    valid: Any = None,
    metrics: Mapping[str, Callable[[Any, Any], Tensor]] | None = None,
    minimize: str | None = None,
    maximize: str | None = None,
    patience: int | None = None,
    checkpoint: PathLike | None = None,
    resume: bool | None = None,
    callbacks: Sequence[Callable[[History], object]] = (),
    progress: Callable[[History], object] | bool = True,
    seed: int | None = None,
    compile: bool = True,
) -> History:
    """Train `model` in place, leave it with its best weights, and return the `History` of the run.

    Args:
        data: A tuple `(x, ..., y)` of arrays, memory maps or tensors with one row per example, a dataset whose items
            are such tuples, or a `DataLoader`. Each step lowers `loss(model(x, ...), y)`; `y` may be a tuple.
        loss: Gives the mean loss of a batch from the model's output and the targets.
        step: A whole step of your own, `step(*batch)`, in place of that one. It returns its loss or a dict of figures.
        epochs, steps, time_limit: The run ends at the first of these that it reaches; without any, after 10 epochs.
            The limit is in seconds and includes compiling.
        batch_size: 64 by default. An epoch's last batch is filled up with rows from its first.
        shuffle: Whether each epoch has an order of its own. By default it has.
        augment: Turns a training batch into another, `augment(*batch)`, inside the compiled step.
        optimizer: By default AdamW at a rate of 0.003. With `step`, all the optimizers that it uses.
        schedule: What multiplies the optimizer's rate: "constant", "cosine", "linear" (both after a short warm-up),
            "one-cycle", or a function from the share of the run that is done (0 to 1) to a factor. These fit
            themselves to `time_limit`. Or a scheduler from `optim.lr_scheduler`, which is stepped after every update.
            By default "constant" for an optimizer of yours and "cosine" otherwise.
        accumulate: How many batches' gradients are averaged for one update.
        clip: The largest norm of the gradient.
        average: The decay per step, such as 0.999, of a moving average of the weights, which is validated and kept.
        valid: Data in the same form, scored after each epoch. The best epoch's weights are kept.
        metrics: Named functions like `loss`, which are averaged over `valid`.
        minimize, maximize: The name of the metric that picks the best epoch. By default the loss is minimized.
        patience: Stop after this many epochs without a better one.
        checkpoint: A file that receives the whole state of the run every few seconds and at the end.
        resume: True continues from `checkpoint` if it exists, and False starts afresh. By default, the checkpoint of
            an unfinished run is an error, so that it is not overwritten by accident.
        callbacks: Each is called with the history after every epoch, and may return True to end the run.
        progress: Called with the history several times a second. True shows a status line on a terminal.
        seed: Fixes the order of rows, dropout and augmentation. By default it is drawn from `rv.manual_seed`'s stream.
        compile: False runs the same steps eagerly, for debugging.

    Ctrl-C ends the run like a time limit, with `history.stopped == "interrupted"`. A non-finite number takes the run
    back to its last good state at a lower rate; `NonFiniteError` names the layer if that does not help.
    """
    started = time.monotonic()
    _check(locals())
    shape = _shape_of(("cosine" if optimizer is None else "constant") if schedule is None else schedule)
    optimizers = _optimizers(model, optimizer, schedule, may_unfreeze=bool(callbacks))
    scheduler = schedule if isinstance(schedule, LRScheduler) else None
    recipe = Recipe(model, optimizers, loss, step, augment, scheduler, accumulate, clip, average)

    source = source_of(data, "the training data")
    if isinstance(data, DataLoader):
        batch_size, shuffle = data.batch_size, isinstance(data.sampler, RandomSampler)
    order = Order(len(source), int(batch_size or 64), int(accumulate), shuffle is not False, own_batches(data))
    evaluator, monitor = None, "valid_" + (minimize or maximize or "loss")
    if valid is not None:
        # Without gradients to keep, four times the rows take no more memory.
        evaluator = Evaluator(model, valid, all_metrics(loss, metrics), 4 * order.batch_size, compile)

    endless = math.inf if epochs or steps or time_limit else 10
    plan = Plan(
        steps=min((epochs or endless) * order.steps, steps or math.inf),
        time_limit=time_limit or math.inf,
        shape=shape,
        plateau=schedule if isinstance(schedule, ReduceLROnPlateau) else None,
        monitor=monitor,
        sign=-1 if maximize else 1,
        patience=patience or math.inf,
        callbacks=tuple(callbacks),
        progress=progress if callable(progress) else _status_line if progress and sys.stderr.isatty() else None,
    )

    file, memory = None, Memory(int(host_generator().integers(2**63) if seed is None else seed) % 2**64)
    if checkpoint is not None:
        settings = {
            "training data": source.fingerprint(),
            "validation data": evaluator and evaluator.source.fingerprint(),
            "batches": f"{order.steps} x {accumulate} of {order.batch_size} rows, shuffle={order.shuffle}",
            "optimizers": [[type(x).__name__, float(x.defaults["lr"])] for x in optimizers],
            "goal": f"{'highest' if maximize else 'lowest'} {monitor}",
        }
        file = Checkpoint(checkpoint, resume, settings)
        if file.memory is not None and seed is not None and file.memory.seed != memory.seed:
            raise InputError(f"{checkpoint} is from a run with seed {file.memory.seed}, and now it is {seed}.")
        memory = file.memory or memory
    order.seed = memory.seed

    with seeded(memory.seed), keeping_modes(model):
        if not model.training:  # otherwise layers that were put in evaluation mode on purpose stay so
            model.train()
        feed = feed_of(source, order)
        return Loop(plan, feed, Stepper(recipe, feed, compile), evaluator, file, memory, started).run()


def _check(arguments: Mapping[str, Any]) -> None:
    """Raise for arguments of `fit` that make no sense, alone or together."""
    given = {name for name, value in arguments.items() if value is not None}
    if not isinstance(arguments["model"], Module):
        raise TypeError(
            f"fit: expected a Module, got {type(arguments['model']).__name__}. Hold several in a ModuleList."
        )
    for name in given & {"epochs", "steps", "batch_size", "accumulate", "patience"}:
        check_count(name, arguments[name])
    for name in given & {"time_limit", "clip"}:
        if not 0 < arguments[name] < math.inf:
            raise InputError(f"{name} must be a number above 0, got {arguments[name]}.")
    if "average" in given and not 0 < arguments["average"] < 1:
        raise InputError(f"average is a decay between 0 and 1, such as 0.999, but got {arguments['average']}.")
    if not given & {"loss", "step"}:
        raise InputError("fit needs a `loss`, such as F.cross_entropy, or a `step` of your own.")
    if "step" in given and ("clip" in given or arguments["accumulate"] > 1):
        raise InputError("A `step` of your own handles its gradients itself, so leave out `clip` and `accumulate`.")
    if isinstance(arguments["data"], DataLoader) and given & {"batch_size", "shuffle"}:
        raise InputError("A DataLoader has its own `batch_size` and `shuffle`, so leave them out of fit.")
    needs = dict.fromkeys(("metrics", "minimize", "maximize", "patience"), "valid") | {"step": "optimizer"}
    for name, needed in (needs | ({"resume": "checkpoint"} if arguments["resume"] else {})).items():
        if name in given and needed not in given:
            raise InputError(f"fit: `{name}` needs `{needed}` as well.")
    if given >= {"minimize", "maximize"}:
        raise InputError("fit: give `minimize` or `maximize`, not both.")
    if "valid" in given:
        names = all_metrics(arguments["loss"], arguments["metrics"])
        if (chosen := arguments["minimize"] or arguments["maximize"] or "loss") not in names:
            raise InputError(
                f"There is no metric {chosen!r}. Set `minimize` or `maximize` to one of: {', '.join(names)}."
            )


def _shape_of(schedule: Any) -> schedules.Shape:
    if isinstance(schedule, LRScheduler | ReduceLROnPlateau):
        return schedules.constant
    if callable(schedule):
        return schedule
    if schedule not in schedules.SCHEDULES:
        raise InputError(
            f"There is no schedule {schedule!r}. Give {', '.join(schedules.SCHEDULES)}, a function or a scheduler."
        )
    return schedules.SCHEDULES[schedule]


def _optimizers(model: Module, given: Any, schedule: Any, may_unfreeze: bool) -> tuple[Optimizer, ...]:
    scheduled = getattr(schedule, "optimizer", None)
    if given is None:
        given = scheduled or AdamW([p for p in model.parameters() if p.requires_grad or may_unfreeze], lr=3e-3)
    optimizers = tuple(given) if isinstance(given, Sequence) and not isinstance(given, str) else (given,)
    if not optimizers or not all(isinstance(optimizer, Optimizer) for optimizer in optimizers):
        raise TypeError(f"fit: expected an optimizer such as optim.AdamW(model.parameters()), got {given!r}.")
    if scheduled is not None and scheduled not in optimizers:
        raise InputError("The scheduler belongs to another optimizer than the one given to fit.")
    trained = {id(p) for optimizer in optimizers for group in optimizer.param_groups for p in group["params"]}
    if not any(id(p) in trained for p in model.parameters()):
        raise InputError("The optimizer holds none of this model's parameters. Make it from model.parameters().")
    return optimizers


def _status_line(history: History) -> None:
    # The cursor goes back to the start of the line, so that whatever else is printed overwrites it.
    print(f"\x1b[K{history}", end="\n" if history.stopped else "\r", file=sys.stderr, flush=True)
