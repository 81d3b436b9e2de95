"""`rv.fit`: its arguments, their defaults and their checks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ranvier.core import Tensor
from ranvier.files import PathLike
from ranvier.training.history import History

if TYPE_CHECKING:
    from ranvier.nn import Module
    from ranvier.optim import Optimizer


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
    raise NotImplementedError
