"""Our own sort, so that the reference owes nothing to the libraries whose sorts it judges."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from numba import njit

from conformance.references.cpu.caching import cached
from conformance.references.cpu.intrinsics import LINE, exchange
from conformance.references.cpu.threads import on_all_cores
from conformance.references.formats import FORMATS, Array
from conformance.references.memory import require_memory

_NETWORK_LENGTH = 256  # for each row, up to as many as fit a vector: beyond it, sorting by bytes is quicker
_TASK = 2**16  # elements


@cached
@njit(inline="always")
def _to_keys(row: Array, sign: int, infinity: int) -> None:
    """Unsigned integers that order as the values do, with every NaN last. `infinity` is 0 for integers."""
    for at in range(len(row)):
        word = np.uint64(row[at])
        size = word & (sign - np.uint64(1))
        is_negative = infinity and word & sign and size <= infinity
        row[at] = ~word if is_negative else word | sign if infinity else word ^ sign


@cached
@njit(inline="always")
def _from_keys(row: Array, sign: int, infinity: int) -> None:
    for at in range(len(row)):
        key = np.uint64(row[at])
        row[at] = ~key if infinity and not key & sign else key ^ sign


@cached
@njit(inline="always")
def _sort_keys(row: Array, spare: Array, counts: Array) -> None:
    """Least significant byte first, skipping bytes that all keys share."""
    length = len(row)
    source, target, in_spare = row, spare, False
    counts.fill(0)
    for at in range(length):
        for digit in range(row.itemsize):
            counts[digit, np.uint8(np.uint64(row[at]) >> np.uint64(8 * digit))] += 1
    for digit in range(row.itemsize):
        places, shift = counts[digit], np.uint64(8 * digit)
        if places[np.uint8(np.uint64(source[0]) >> shift)] == length:
            continue
        start = np.uint64(0)
        for bucket in range(256):
            places[bucket], start = start, start + places[bucket]
        for at in range(length):
            key = source[at]
            byte = np.uint8(np.uint64(key) >> shift)
            place = places[byte]
            target[place], places[byte] = key, place + np.uint64(1)
        source, target, in_spare = target, source, not in_spare
    for at in range(length if in_spare else 0):
        row[at] = spare[at]


@cached
@njit(nogil=True)
def _sort_rows(rows: Array, sign: int, infinity: int) -> None:
    spare, counts = np.empty(rows.shape[1], rows.dtype), np.empty((rows.itemsize, 256), np.uint64)
    for row in rows:
        _to_keys(row, sign, infinity)
        _sort_keys(row, spare, counts)
        _from_keys(row, sign, infinity)


@lru_cache(maxsize=64)
def _network(length: int) -> Array:
    """The pairs that Batcher's merge exchange orders (Knuth, algorithm 5.2.2M), as offsets of lines."""
    places, pairs = np.arange(length, dtype=np.int32), [np.empty((0, 2), np.int32)]
    bits = [1 << power for power in reversed(range((length - 1).bit_length()))]
    for bit in bits:
        for distance, wanted in [(bit, 0), *((higher - bit, bit) for higher in bits if higher > bit)]:
            low = places[: length - distance]
            pairs.append(low[low & bit == wanted, None] + np.array([0, distance], np.int32))
    return np.concatenate(pairs) * LINE


@cached
@njit(nogil=True)
def _sort_side_by_side(rows: Array, sign: int, infinity: int, network: Array) -> None:
    """A row to each lane of a vector."""
    length, lanes = rows.shape[1], LINE // rows.itemsize
    memory = np.zeros((length + 1) * lanes, rows.dtype)
    start = -np.int64(memory.ctypes.data) % LINE // rows.itemsize
    keys = memory[start : start + length * lanes]
    base, table = np.int64(keys.ctypes.data), keys.reshape(length, lanes)
    for first in range(0, len(rows), lanes):
        some = rows[first : first + lanes]
        for lane in range(len(some)):
            for at in range(length):
                table[at, lane] = some[lane, at]
        _to_keys(keys, sign, infinity)
        for pair in range(len(network)):
            exchange(base + network[pair, 0], base + network[pair, 1], keys)
        _from_keys(keys, sign, infinity)
        for lane in range(len(some)):
            for at in range(length):
                some[lane, at] = table[at, lane]


@cached
@njit(nogil=True)
def _rank_rows(rows: Array, ordered: Array, ranks: Array, sign: int, infinity: int) -> None:
    length = rows.shape[1]
    taken = np.empty(length, np.int64)
    for row in range(len(rows)):
        _to_keys(rows[row], sign, infinity)
        _to_keys(ordered[row], sign, infinity)
        taken.fill(0)
        for at in range(length):
            low, span = 0, length
            while span > 1:
                half = span // 2
                low += half * (ordered[row, low + half - 1] < rows[row, at])
                span -= half
            ranks[row, at] = low + taken[low]
            taken[low] += 1


def _on_rows(function: Callable[..., None], like: Array, *tables: Array) -> Callable[[], None]:
    dtype, length = like.dtype, like.shape[-1]
    bits = f"u{dtype.itemsize}"
    sign = np.uint64(0 if dtype.kind == "u" else 1 << (8 * dtype.itemsize - 1))
    infinity = np.uint64(np.array(np.inf, dtype).view(bits) if dtype in FORMATS else 0)
    rows = [table.view(f"u{table.itemsize}").reshape(-1, length) for table in tables]
    further: tuple[Array, ...] = ()
    if function is _sort_rows and length <= _NETWORK_LENGTH * min(len(rows[0]), 16, LINE // dtype.itemsize):
        function, further = _sort_side_by_side, (_network(length),)
    step = max(_TASK // length, 1)
    tasks = [
        partial(function, *(each[start : start + step] for each in rows), sign, infinity, *further)
        for start in range(0, like.size // length, step)
    ]
    return tasks[0] if len(tasks) == 1 else partial(on_all_cores, operator.call, tasks)


def order(x: Array, axis: int, gives: str) -> Array:
    require_memory(x.nbytes + x.size * (x.itemsize + 8) * (gives == "ranks"))
    moved = np.moveaxis(x, axis, -1)
    result = values = moved.copy(order="C")
    if gives == "ranks":
        result = np.empty(values.shape, np.int64)
        if x.dtype in FORMATS:  # zeros are equal whatever their sign, and so are NaNs
            values[values == 0], values[np.isnan(values)] = 0, np.nan
        moved = values.copy()
    if x.size:
        _on_rows(_sort_rows, values, values)()
        if gives == "ranks":
            _on_rows(_rank_rows, values, moved, values, result)()
    return np.moveaxis(result, -1, axis)


def sorter(x: Array, axis: int, gives: str, out: Array) -> Callable[[], object]:
    """What does it again when x has changed. `out` is what `order` gave."""
    if gives == "ranks":
        return lambda: np.copyto(out, order(x, axis, gives))
    values = np.moveaxis(out, axis, -1)
    sort = _on_rows(_sort_rows, values, values)

    def again() -> None:
        out[...] = x
        sort()

    return again
