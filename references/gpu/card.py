"""A GPU as a `Device`. Everything here is our own kernels; a driver only holds memory and launches."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Any, Protocol

import numpy as np
from numpy.lib.array_utils import byte_bounds

from conformance.references.ball import Shape
from conformance.references.devices import Job, Pass
from conformance.references.formats import FORMATS, Array, DType
from conformance.references.gpu.arrays import DeviceArray, Postponed, Tables
from conformance.references.gpu.jobs import GpuJob
from conformance.references.gpu.sources import PRELUDE

PLUMBING = PRELUDE + files(__package__).joinpath("plumbing.cu").read_text()
BLOCK = 256
_MOST_BLOCKS = 2**20
_SEARCH_THREADS = 2**18  # each may end with an atomic operation, so there are no more than fill a card
_WORD = np.dtype(np.int64)


class Driver(Protocol):
    def describe(self) -> dict[str, str]: ...

    def allocate(self, size: int) -> tuple[Any, int]:
        """What owns that many bytes, and their address. Raises MemoryError."""

    def upload(self, address: int, content: Array) -> None:
        """From an array without gaps."""

    def download(self, address: int, content: Array) -> None:
        """Into an array without gaps, once all earlier launches have ended."""

    def free_bytes(self) -> int: ...

    def export(self, array: DeviceArray) -> Any:
        """One of our results, as an array that a user can work with."""

    def launch(self, source: str, name: str, blocks: int, threads: int, words: Sequence[int]) -> None:
        """Launches run in order, and memory that one uses is not handed out again before it ends."""


class Card:
    is_host = False

    def __init__(self, driver: Driver) -> None:
        self.driver = driver

    def describe(self) -> dict[str, str]:
        return self.driver.describe()

    def launch(self, source: str, name: str, tasks: int, words: Sequence[int]) -> None:
        if tasks:
            self.driver.launch(source, name, min(-(-tasks // BLOCK), _MOST_BLOCKS), BLOCK, words)

    def empty(self, shape: Shape, dtype: DType) -> Any:
        strides = tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return DeviceArray(
            self, *self.driver.allocate(max(dtype.itemsize * math.prod(shape), 1)), shape, strides, dtype
        )

    def put(self, array: Any) -> Any:
        if isinstance(array, DeviceArray) and array.home is self:
            return array
        array = np.require(array, requirements="A")
        if not array.size:
            return self.empty(array.shape, array.dtype)
        low, high = byte_bounds(array)
        if high - low > 2 * array.nbytes:  # mostly gaps
            return self.put(array.copy())
        owner, address = self.driver.allocate(high - low)
        content = np.ctypeslib.as_array((ctypes.c_uint8 * (high - low)).from_address(low))
        self.driver.upload(address, content)
        return DeviceArray(
            self, owner, address + array.ctypes.data - low, array.shape, array.strides, array.dtype
        )

    def adopt(self, array: Any) -> Any:
        """A CuPy array's own memory."""
        return DeviceArray(self, array, array.data.ptr, array.shape, array.strides, array.dtype)

    def address(self, array: Any) -> int:
        return array.address

    def broadcast(self, array: Any, shape: Shape) -> Any:
        return array.viewed(lambda each: np.broadcast_to(each, shape))

    def has_room(self, size: int) -> bool:
        return 2 * size < self.driver.free_bytes()

    def job(self, work: Pass) -> Job:
        return GpuJob(self, work)

    def copy(
        self,
        source: DeviceArray,
        target: DeviceArray,
        shape: Shape,
        source_tables: Tables | None = None,
        target_tables: Tables | None = None,
    ) -> None:
        held = [
            {axis: self.put(np.ascontiguousarray(table, _WORD)) for axis, table in (tables or {}).items()}
            for tables in (source_tables, target_tables)
        ]
        axes = [
            [
                extent,
                *(
                    word
                    for array, tables in zip((source, target), held, strict=True)
                    for word in (array.strides[axis], tables[axis].address if axis in tables else 0)
                ),
            ]
            for axis, extent in enumerate(shape)
        ]
        listed, count = self.put(np.array(axes, _WORD)), math.prod(shape)
        self.launch(
            PLUMBING,
            "copy",
            count,
            [count, source.itemsize, source.address, target.address, len(shape), listed.address],
        )

    def order(self, x: Any, axis: int, gives: str) -> Any:
        axes = [*(each for each in range(x.ndim) if each != axis), axis]
        values, length, ranked = x.transpose(axes).copy(), x.shape[axis], gives == "ranks"
        spare = self.empty(values.shape, x.dtype)
        origins, moved = (self.empty(values.shape if ranked else (), _WORD) for _ in range(2))
        sign = 0 if x.dtype.kind == "u" else 1 << (8 * x.itemsize - 1)
        infinity = int(np.array(np.inf, x.dtype).view(f"u{x.itemsize}")) if x.dtype in FORMATS else 0
        for run in (2**level for level in range(max(length - 1, 0).bit_length())):
            words = [
                x.size,
                length,
                run,
                x.itemsize,
                ctypes.c_int64(sign).value,
                infinity,
                values.address,
                spare.address,
            ]
            self.launch(PLUMBING, "merge_runs", x.size, [*words, origins.address * ranked, moved.address])
            values, spare, origins, moved = spare, values, moved, origins
        if ranked:
            values = moved
            self.launch(PLUMBING, "rank", x.size, [x.size, length, origins.address, values.address])
        return values.transpose([axes.index(each) for each in range(x.ndim)])

    def _search(self, name: str, count: int, words: list[int], result: DeviceArray) -> Array:
        self.launch(PLUMBING, name, min(count, _SEARCH_THREADS), [count, *words, result.address])
        return np.asarray(result if result.size == 2 else result[:2])

    def _zeros(self) -> DeviceArray:
        return self.put(np.zeros(2, _WORD))

    def union(self, flags: Any) -> int:
        return int(self._search("survey", flags.size, [flags.address, 0, 0], self._zeros())[0])

    def marked(self, flags: Any, any_of: int, most: int) -> Array | None:
        found = self.empty((most + 2,), _WORD)
        found[:2] = self._zeros()
        count = int(self._search("collect", flags.size, [flags.address, any_of, most], found)[0])
        return None if count > most else _positions(flags, np.asarray(found[1 : count + 1]))

    def summary(self, gather: Callable[[int], object]) -> tuple[float, int]:
        """The largest error and the union of the flags, which a pass gathers at the address it is given."""
        words = self._zeros()
        gather(words.address)
        union, error = np.asarray(words).tolist()
        return _as_error(error), union

    def largest(self, ulps: Any) -> float:
        if isinstance(ulps, Postponed):
            return ulps.largest
        return _as_error(self._search("survey", ulps.size, [0, ulps.address, 0], self._zeros())[1])

    def worst(self, ulps: Any, flags: Any, all_of: int) -> tuple[float, tuple[int, ...]] | None:
        words = [flags.address, ulps.address, all_of]
        if not (error := int(self._search("survey", ulps.size, words, self._zeros())[1])):
            return None
        first = ulps.size - self._search("locate", ulps.size, [*words, error], self._zeros())[:1]
        return _as_error(error), tuple(_positions(flags, first)[0].tolist())


def _as_error(surveyed: int) -> float:
    return float(np.uint32(max(surveyed - 1, 0)).view(np.float32))


def _positions(flags: DeviceArray, offsets: Array) -> Array:
    """An answer's arrays have no gaps and lie alike, so they are searched in the order of memory."""
    columns = [offsets // stride % extent for extent, stride in zip(flags.shape, flags.strides, strict=True)]
    points = np.array(columns, np.intp).reshape(flags.ndim, len(offsets)).T
    return points[np.lexsort(points.T[::-1])] if flags.ndim else points
