"""The commands' options. This is argparse because the richer parsers take longer to load than all else in --help."""

import argparse
from collections.abc import Callable
from pathlib import Path

from ranvier import __version__
from ranvier.cli import commands

_OPERANDS = {"data": "a CSV or TSV file with a row of column names", "model": "a file that `ranvier train` wrote"}


def parser() -> argparse.ArgumentParser:
    """The parser. It gives the function to call as `command`, and that function's keyword arguments."""
    top = argparse.ArgumentParser("ranvier", description="Train a neural network on your own files, and use it.")
    top.add_argument("--version", action="version", version=f"ranvier {__version__}")
    choices = top.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(function: Callable[..., None], *operands: str) -> Callable[..., object]:
        """Add a command, and return the way to add its options."""
        summary = function.__doc__
        own = choices.add_parser(function.__name__, help=summary, description=summary, allow_abbrev=False)
        own.set_defaults(command=function)
        for operand in operands:
            own.add_argument(operand, type=Path, metavar=operand.upper(), help=_OPERANDS[operand])
        return own.add_argument

    option = command(commands.train, "data")
    option("-o", "--output", type=Path, required=True, metavar="MODEL", help="the model file to write")
    option("--target", metavar="COLUMN", help="the column to predict")
    option("--task", help="classification or regression (default: by the target's values)")
    for name, text in [("ignore", "leave out"), ("categorical", "read as categories"), ("numeric", "read as numbers")]:
        option(f"--{name}", action="append", default=[], metavar="COLUMN", help=f"a column to {text}; may be repeated")
    option("--valid", type=Path, metavar="DATA", help="the table to validate on (default: held-out rows)")
    option("--epochs", type=int, metavar="N", help="the most passes over the data (default: by its size)")
    option("--time-limit", type=float, metavar="SECONDS", help="shorten training to fit this time")
    option("--seed", type=int, default=0, metavar="N", help="fixes the split and all other random choices (default: 0)")
    option("--resume", action="store_true", help="continue a run that was stopped or killed")

    option = command(commands.predict, "model", "data")
    option("-o", "--output", type=Path, metavar="OUT.csv", help="the file to write (default: standard output)")

    for option in (command(commands.evaluate, "model", "data"), command(commands.info, "model")):
        option("--json", action="store_true", dest="as_json", help="print JSON")
    return top
