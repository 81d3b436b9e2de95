"""Ctrl-C that waits for a moment at which the state of a run is whole."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupts:
    """Inside its `with` block, Ctrl-C only sets `pending`, except under `allowed()`.

    A program's own handler of the signal is left in place.
    """

    def __init__(self) -> None:
        self.pending = self._allowed = self._installed = False

    def __enter__(self) -> Interrupts:
        on_main_thread = threading.current_thread() is threading.main_thread()
        self._installed = on_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if self._installed:
            signal.signal(signal.SIGINT, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._installed:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _handle(self, *_: object) -> None:
        self.pending = True
        if self._allowed:
            self._allowed = False  # a second press must not cut the cleaning up short
            raise KeyboardInterrupt

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Raise `KeyboardInterrupt` at once in a block that may be slow and that changes nothing."""
        self._allowed = True
        try:
            if self.pending:
                raise KeyboardInterrupt
            yield
        finally:
            self._allowed = False
