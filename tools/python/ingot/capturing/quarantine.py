"""Keeps a path that no input took from reaching outside the process.

Such paths are often for debugging: they print, save a tensor, start a debugger or exit.
"""

from __future__ import annotations

import bdb
import builtins
import contextlib
import io
import logging
import os
import shutil
import socket
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import stack
from .route import Route

_BARRED = {
    builtins: ("input",),
    sys: ("breakpointhook",),
    bdb.Bdb: ("set_trace",),
    os: ("_exit", "abort", "kill", "system", "remove", "rename", "mkdir"),
    shutil: ("rmtree",),
    subprocess.Popen: ("__init__",),
    socket.socket: ("connect",),
    torch: ("save",),
}


def _writes(_: Any = None, mode: str = "r", *__: Any, **___: Any) -> bool:
    return not set(mode) <= set("rbt")


@contextlib.contextmanager
def quarantined(route: Route) -> Iterator[None]:
    """The run says nothing, since an example has said it or no input would. Once an answer has
    been forced, the path stays a guard if it does anything else."""

    thread = threading.get_ident()

    def bar(owner: Any, name: str, applies: Callable[..., bool]) -> None:
        original = getattr(owner, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            is_models = threading.get_ident() == thread and route.is_forced
            if is_models and not stack.is_importing() and applies(*args, **kwargs):
                route.fail()
            return original(*args, **kwargs)

        is_own = name in vars(owner)
        patches.callback(*((setattr, owner, name, original) if is_own else (delattr, owner, name)))
        setattr(owner, name, call)

    with contextlib.ExitStack() as patches:
        for owner, names in _BARRED.items():
            for name in names:
                bar(owner, name, lambda *_, **__: True)
        bar(builtins, "open", _writes)
        bar(io, "open", _writes)
        patches.enter_context(contextlib.redirect_stdout(io.StringIO()))
        patches.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        patches.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        try:
            yield
        except SystemExit:
            route.fail()
