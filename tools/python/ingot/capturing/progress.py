"""Tells someone at a terminal that a long capture is alive, on one line that is then cleared."""

from __future__ import annotations

import sys
import threading
import time

_QUIET_SECONDS = 3.0
_PERIOD_SECONDS = 0.5


class Progress:
    def __init__(self) -> None:
        self._text = "starting"
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._report, daemon=True)

    def show(self, text: str) -> None:
        self._text = text

    def __enter__(self) -> Progress:
        if sys.stderr and sys.stderr.isatty():
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()

    def _report(self) -> None:
        start = time.monotonic()
        if self._done.wait(_QUIET_SECONDS):
            return
        while not self._done.is_set():
            self._write(f"ingot.capture: {self._text} ({time.monotonic() - start:.0f} s)")
            self._done.wait(_PERIOD_SECONDS)
        self._write("")

    def _write(self, line: str) -> None:
        print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
