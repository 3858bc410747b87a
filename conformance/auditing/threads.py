"""Lend PyTorch's threads to the references.

Between calls they spin, so threads of our own, or of BLAS, would only wait for the same cores.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from conformance.references.cpu.threads import BORROWED, thread_count

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# What `#pragma omp parallel` compiles to, in the OpenMP runtime that PyTorch links, if it links one.
_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def _on_each(work: Callable[[], None]) -> None:
    raised: list[BaseException] = []

    def task(_: object) -> None:
        try:
            work()
        except BaseException as error:  # ctypes would print it and go on
            raised.append(error)

    assert _parallel
    _parallel(_Task(task), None, min(torch.get_num_threads(), thread_count()), 0)
    if raised:
        raise raised[0]


@contextmanager
def on_torch_threads() -> Iterator[None]:
    token = BORROWED.set(_on_each if _parallel else None)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        BORROWED.reset(token)
