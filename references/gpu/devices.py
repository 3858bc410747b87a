"""Find the GPU, or say in one line why there is none."""

from __future__ import annotations

import os
from functools import cache

from conformance.references.gpu.card import Card
from conformance.references.gpu.emulation import Emulator


class NoDevice(RuntimeError):
    """A GPU was asked for, and there is none to be had."""


def is_emulated() -> bool:
    return os.environ.get("CONFORMANCE_EMULATE_GPU") == "1"


def device_named(name: str) -> Card:
    """`cuda`, or `cuda:N`."""
    return _card(int(name.partition(":")[2] or 0), is_emulated())


@cache
def _card(index: int, emulated: bool) -> Card:
    if emulated:
        return Card(Emulator())
    try:
        import cupy

        from conformance.references.gpu.cuda import Cuda
    except ImportError:
        raise NoDevice(
            "The GPU back end needs CuPy. Install the extra cuda12 or cuda13, or choose the device cpu."
        ) from None
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise NoDevice(f"CuPy found no GPU ({str(error).splitlines()[0]}).") from None
    if index >= count:
        raise NoDevice(f"CuPy found no GPU number {index}: it sees {count}.")
    return Card(Cuda(index))
