"""The CPU as a `Device`."""

from __future__ import annotations

import numpy as np

from conformance.references.ball import Shape
from conformance.references.cpu import jobs, sorting
from conformance.references.formats import Array, DType


class Host:
    is_host = True
    job = staticmethod(jobs.encode)
    order = staticmethod(sorting.order)

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return np.empty(shape, dtype)

    def put(self, array: Array) -> Array:
        return np.asarray(array)

    def address(self, array: Array) -> int:
        return array.ctypes.data

    def broadcast(self, array: Array, shape: Shape) -> Array:
        return np.broadcast_to(array, shape)

    def has_room(self, size: int) -> bool:
        return True

    def union(self, flags: Array) -> int:
        return int(np.bitwise_or.reduce(flags, axis=None))

    def marked(self, flags: Array, any_of: int, most: int) -> Array | None:
        chosen = flags & any_of
        return np.argwhere(chosen) if np.count_nonzero(chosen) <= most else None

    def largest(self, ulps: Array) -> float:
        return float(ulps.max(initial=0))

    def worst(self, ulps: Array, flags: Array, all_of: int) -> tuple[float, tuple[int, ...]] | None:
        chosen = np.asarray(flags & all_of == all_of)
        if not chosen.any():
            return None
        largest = ulps.max(where=chosen, initial=0)
        chosen &= ulps == largest
        return float(largest), tuple(map(int, np.unravel_index(chosen.argmax(), ulps.shape)))


HOST = Host()
