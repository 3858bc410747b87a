"""The threads that compiled code runs on."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

T = TypeVar("T")

# Another library's threads, in place of ours and BLAS's. Each runs the work, and none outlasts the call.
BORROWED: ContextVar[Callable[[Callable[[], None]], None] | None] = ContextVar("borrowed", default=None)


def thread_count() -> int:
    if chosen := os.environ.get("CONFORMANCE_THREADS"):
        return max(int(chosen), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(helpers: int, process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(helpers, "conformance")


def on_all_cores(do: Callable[[T], object], tasks: Sequence[T]) -> None:
    """The calling thread works too. Tasks write to raw memory, so none may outlive this call."""
    waiting = iter(tasks)

    def work() -> None:
        for task in waiting:
            do(task)

    if team := BORROWED.get():
        team(work)
        return work()  # whatever an interrupted team has left
    helpers = thread_count() - 1
    started = [_pool(helpers, os.getpid()).submit(work) for _ in range(min(helpers, len(tasks) - 1))]
    try:
        work()
    finally:
        list(waiting)
        for each in started:
            if not each.cancel():
                each.result()
