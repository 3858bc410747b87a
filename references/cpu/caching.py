"""Numba's machine code is kept beside ours, or not at all."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from numba import config

from conformance.references.cpu.llvm import cache_folder


def cached(dispatcher: Any) -> Any:
    """Put it above `@njit`, whose own `cache=True` makes the import fail where no folder is writable."""
    chosen = config.CACHE_DIR
    config.CACHE_DIR = chosen or str(cache_folder() / "numba")
    with suppress(RuntimeError):  # the next process compiles again
        dispatcher.enable_caching()
    config.CACHE_DIR = chosen
    return dispatcher
