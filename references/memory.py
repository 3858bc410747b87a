"""Refuse a large array before it is made. Linux grants it, and kills the process once it is filled."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import psutil

_WORTH_ASKING = 2**26  # bytes
_CONTAINER = Path("/sys/fs/cgroup/memory.max")


def _available() -> int:
    available: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # outside a container there is no such file, or it says "max"
        return min(available, int(_CONTAINER.read_text()) - psutil.Process().memory_info().rss)
    return available


def require_memory(size: int) -> None:
    """For that many bytes, and as many again for the flags, copies and spares that come with them."""
    if size > _WORTH_ASKING and 2 * size > (available := _available()):
        raise MemoryError(
            f"It needs {2 * size / 2**30:,.1f} GiB of memory, and {available / 2**30:,.1f} GiB is available"
        )
