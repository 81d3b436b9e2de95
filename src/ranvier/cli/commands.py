"""What each command does. Its docstring is its line in --help."""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ranvier.errors import InputError
from ranvier.files import atomic_write, check_writable


def train(data: Path, output: Path, valid: Path | None, resume: bool, **options: Any) -> None:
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
        trained = tasks.train(data, valid=valid, checkpoint=checkpoint, resume=resume, progress=progress, **options)
    interrupted = trained.training["ended"] == "interrupted"
    if interrupted and output.is_file():
        _keep_earlier(output)
    trained.save(output)
    print(f"Validation: {format_figures(trained.scores)}")
    if interrupted:
        print(f"Interrupted. Saved the best model so far as {output}. Add --resume to continue.", file=sys.stderr)
        raise KeyboardInterrupt
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    print(f"Saved {output}.", file=sys.stderr)


def predict(model: Path, data: Path, output: Path | None) -> None:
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


def evaluate(model: Path, data: Path, as_json: bool) -> None:
    """Score a model on rows whose target is known."""
    from ranvier import tasks
    from ranvier.trained.model import format_figures

    scores = tasks.load(model).evaluate(data)
    print(json.dumps(scores) if as_json else format_figures(scores, between="\n"))


def info(model: Path, as_json: bool) -> None:
    """Show what a model reads, predicts and scored."""
    from ranvier import tasks

    trained = tasks.load(model)
    print(json.dumps(trained.describe(), indent=2) if as_json else trained)


def _keep_earlier(output: Path) -> None:
    """Copy the file that a half-trained model is about to replace, unless it is only half trained itself."""
    from ranvier import tasks

    with suppress(InputError):
        if tasks.load(output).training["ended"] == "interrupted":
            return
    copy = Path(f"{output}.previous")
    with atomic_write(copy) as file:
        shutil.copymode(output, file.name)
        file.write(output.read_bytes())
    print(f"Kept the earlier {output} as {copy}.", file=sys.stderr)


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
