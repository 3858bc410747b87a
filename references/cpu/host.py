"""The CPU as a `Device`."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator

import numpy as np
from numba import njit

from conformance.references.ball import Shape
from conformance.references.cpu import jobs, sorting
from conformance.references.cpu.caching import cached
from conformance.references.formats import Array, DType
from conformance.references.memory import require_memory

_PIECE = 2**18
_DATA = object.__basicsize__  # where NumPy's C API reads an array's address: right after the object's header


@cached
@njit
def summary(ulps: Array, flags: Array) -> tuple[float, int]:
    """The largest of some float32s that are not negative, and so order as their bits do; and the union."""
    bits, union = np.int32(0), np.uint8(0)
    words = ulps.view(np.int32)
    for at in range(len(words)):
        bits = max(bits, words[at])
    for at in range(len(flags)):
        union = np.uint8(union | flags[at])
    return float(np.int32(bits).view(np.float32)), int(union)


def _pieces(array: Array) -> Iterator[tuple[int, Array]]:
    """With their flat positions. Temporaries of a large array's size would double the memory of a verdict."""
    flat = array.reshape(-1)
    return ((start, flat[start : start + _PIECE]) for start in range(0, flat.size, _PIECE))


class Host:
    is_host = True
    job = staticmethod(jobs.encode)
    order = staticmethod(sorting.order)

    def empty(self, shape: Shape, dtype: DType) -> Array:
        require_memory(math.prod(shape) * dtype.itemsize)
        return np.empty(shape, dtype)

    def put(self, array: Array) -> Array:
        return np.asarray(array)

    def address(self, array: Array) -> int:
        assert isinstance(array, np.ndarray)
        return ctypes.c_size_t.from_address(id(array) + _DATA).value  # quicker than `array.ctypes`

    def broadcast(self, array: Array, shape: Shape) -> Array:
        return np.broadcast_to(array, shape)

    def has_room(self, size: int) -> bool:
        return True

    def union(self, flags: Array) -> int:
        return int(np.bitwise_or.reduce(flags, axis=None))

    def marked(self, flags: Array, any_of: int, most: int) -> Array | None:
        found, count = [np.empty(0, np.intp)], 0
        for start, piece in _pieces(flags):
            found.append(start + np.flatnonzero(piece & any_of != 0))  # far quicker than argwhere
            if (count := count + len(found[-1])) > most:
                return None
        if not flags.ndim:
            return np.empty((count, 0), np.intp)
        return np.transpose(np.unravel_index(np.concatenate(found), flags.shape))

    def largest(self, ulps: Array) -> float:
        return float(ulps.max(initial=0))

    def worst(self, ulps: Array, flags: Array, all_of: int) -> tuple[float, tuple[int, ...]] | None:
        if not ulps.size:
            return None
        place = np.unravel_index(ulps.argmax(), ulps.shape)
        if flags[place] & all_of != all_of:  # seldom, since the largest error is mostly outside its budget
            largest = -1.0
            for (start, errors), (_, own) in zip(_pieces(ulps), _pieces(flags), strict=True):
                chosen = np.where(own & all_of == all_of, errors, -1)
                if chosen[at := chosen.argmax()] > largest:
                    largest, place = chosen[at], np.unravel_index(start + at, ulps.shape)
        return (float(ulps[place]), tuple(map(int, place))) if flags[place] & all_of == all_of else None


HOST = Host()
