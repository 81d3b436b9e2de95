"""Running each contestant in a process of its own, and letting such processes take turns."""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, TypeVar

Key = TypeVar("Key")
_RESULT = "result: "


def _python(arguments: list[str], variables: dict[str, str] | None) -> subprocess.Popen[str]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=Path(__file__).parent.parent,
        env=environment | (variables or {}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def run_python(arguments: list[str], variables: dict[str, str] | None = None) -> str:
    """What a new Python process prints."""
    process = _python(arguments, variables)
    output = process.communicate()[0]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return output


def remote(
    function: Callable[..., Any], *arguments: Any, variables: dict[str, str] | None = None
) -> Generator[Any, None, None]:
    """What `function(*arguments)` yields, or its one result, in another Python that sleeps between the values.

    Arguments and values travel as JSON. Whatever else the process prints is passed on.
    """
    module = sys.modules[function.__module__].__spec__
    assert module is not None, "run benchmarks with python -m"
    with _python(["-m", __name__, json.dumps([module.name, function.__name__, arguments])], variables) as process:
        assert process.stdin and process.stdout
        for line in process.stdout:
            if line.startswith(_RESULT):
                yield json.loads(line.removeprefix(_RESULT))
                print(file=process.stdin, flush=True)
            else:
                print(line, end="", flush=True)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)


def in_new_process(function: Callable[..., Any], *arguments: Any, variables: dict[str, str] | None = None) -> Any:
    """The first value of `remote`, once its process has ended."""
    with closing(remote(function, *arguments, variables=variables)) as values:
        return next(values)


def take_turns(contestants: Mapping[Key, Generator[Any, None, None]], rounds: int) -> dict[Key, list[Any]]:
    """A value from each in turn, `rounds` times, so that a slow spell of the machine does not fall on one alone.

    Those whose process fails are left out.
    """
    with ExitStack() as stack:
        results: dict[Key, list[Any]] = {name: [] for name in contestants}
        running = {name: stack.enter_context(closing(values)) for name, values in contestants.items()}
        for name in list(running) * rounds:
            try:
                if name in results:
                    results[name].append(next(running[name]))
            except subprocess.CalledProcessError:
                del results[name]
    return results


def _serve(module: str, function: str, arguments: list[Any]) -> None:
    result = getattr(importlib.import_module(module), function)(*arguments)
    for value in result if isinstance(result, Iterator) else [result]:
        print(_RESULT + json.dumps(value), flush=True)
        if not sys.stdin.readline():
            break


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
