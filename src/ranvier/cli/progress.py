"""Showing how far training has come, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ranvier.training import History

Reporter = Callable[[History], None]


@contextmanager
def progress_bar() -> Iterator[Reporter]:
    """Yield a function for `fit` to report to: a bar on a terminal, and a line for each fifth of the run in a log."""
    if not sys.stderr.isatty():
        yield _line_printer()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    columns = ("Training", BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "{task.description}")
    bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False, redirect_stdout=False)
    task = bar.add_task("", total=1)

    def show(history: History) -> None:
        bar.start()  # only now, so that the notes on the data come first
        bar.update(task, completed=history.fraction, description=_status(history), refresh=True)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def _line_printer() -> Reporter:
    shown = 0

    def show(history: History) -> None:
        nonlocal shown
        if (fifths := int(5 * history.fraction)) > shown:
            shown = fifths
            print(f"Training {history.fraction:4.0%}  {_status(history)}", file=sys.stderr)

    return show


def _status(history: History) -> str:
    if history.best is None:
        return ""
    return f"epoch {len(history)}, best validation error {history.best['valid_error']:.4f}"
