"""The commands and their options."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from ranvier import __version__
from ranvier.errors import InputError
from ranvier.files import atomic_write, check_writable

app = typer.Typer(
    help="Train a neural network on your own files, and use it.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Data = Annotated[Path, typer.Argument(metavar="DATA", help="A CSV or TSV file with a row of column names.")]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `ranvier train` wrote.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_INTERRUPTED = 130  # the shell's status for Ctrl-C


def _columns(text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="COLUMN", help=f"{text} May be repeated.")


def _print_version(wanted: bool) -> None:
    if wanted:
        print("ranvier", __version__)
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Options that stand before the command."""


@app.command()
def train(
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")] = None,
    task: Annotated[str | None, typer.Option(help="classification or regression. [default: by the target]")] = None,
    ignore: Annotated[list[str] | None, _columns("Leave a column out.")] = None,
    categorical: Annotated[list[str] | None, _columns("Read a column as categories.")] = None,
    numeric: Annotated[list[str] | None, _columns("Read a column as numbers.")] = None,
    valid: Annotated[Path | None, typer.Option(metavar="DATA", help="Validate on this, not on held-out rows.")] = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="Passes over the data. [default: by size]")] = None,
    time_limit: Annotated[float | None, typer.Option(metavar="SECONDS", help="Fit training into this time.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Fixes the split and all other random choices.")] = 0,
    resume: Annotated[bool, typer.Option("--resume", help="Continue a run that was stopped or killed.")] = False,
) -> None:
    """Train a model and write it as one file."""
    _check_output(output, data, valid)
    from ranvier import tasks
    from ranvier.cli.progress import progress_bar
    from ranvier.trained.model import format_figures

    # Devices such as /dev/null have no folder of ours beside them.
    checkpoint = None if output.exists() and not output.is_file() else Path(f"{output}.checkpoint")
    if checkpoint and checkpoint.exists() and not resume:
        raise InputError(f"{checkpoint} holds an unfinished run. Add --resume to continue it, or delete that file.")
    if checkpoint and resume and not checkpoint.exists():
        print(f"There is no {checkpoint}, so training starts from the beginning.", file=sys.stderr)
    with progress_bar() as progress:
        trained = tasks.train(
            data,
            target=target,
            task=task,
            ignore=ignore or (),
            categorical=categorical or (),
            numeric=numeric or (),
            valid=valid,
            epochs=epochs,
            time_limit=time_limit,
            seed=seed,
            checkpoint=checkpoint,
            resume=resume,
            progress=progress,
        )
    trained.save(output)
    print(f"Validation: {format_figures(trained.scores)}")
    if trained.training["ended"] == "interrupted":
        print(f"Interrupted. Saved the best model so far as {output}. Add --resume to continue.", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    print(f"Saved {output}.", file=sys.stderr)


@app.command()
def predict(
    model: Model,
    data: Data,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="OUT.csv", help="Write this file.")] = None,
) -> None:
    """Write CSV with a prediction for each row, in order."""
    if output:
        _check_output(output, model, data)
    from ranvier import tasks
    from ranvier.data.delimited import write_csv

    answers = tasks.load(model).answers(data)
    if output:
        with atomic_write(output) as file:
            write_csv(answers, file)
    else:
        write_csv(answers, sys.stdout.buffer)
        sys.stdout.flush()


@app.command()
def evaluate(model: Model, data: Data, as_json: AsJson = False) -> None:
    """Score a model on rows whose target is known."""
    from ranvier import tasks
    from ranvier.trained.model import format_figures

    scores = tasks.load(model).evaluate(data)
    print(json.dumps(scores) if as_json else format_figures(scores, between="\n"))


@app.command()
def info(model: Model, as_json: AsJson = False) -> None:
    """Show what a model reads, predicts and scored."""
    from ranvier import tasks

    trained = tasks.load(model)
    print(json.dumps(trained.describe(), indent=2) if as_json else trained)


def _check_output(output: Path, *inputs: Path | None) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace an input."""
    for path in inputs:
        if path and path.is_file() and output.exists() and os.path.samefile(path, output):
            raise InputError(f"The output would overwrite the input {path}. Give -o another name.")
    try:
        check_writable(output)
    except OSError as error:
        reason = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
        raise InputError(f"Cannot write {output}: {reason}.") from None
