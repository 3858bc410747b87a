"""Run a stage's instructions over its index space, one tile at a time.

A tile is a box of at most LANES elements, so its values stay in the first-level cache from one
instruction to the next. The axes that are walked in order come first, and are the tile's rows.
This loop is compiled once; it reaches each primitive through its address.
"""

import numpy as np
from numba import njit

from conformance.references.cpu.caching import cached
from conformance.references.cpu.intrinsics import call, pointer, prefetch
from conformance.references.formats import Array

LANES = 512
PLANE_STRIDE = LANES + 8  # not a multiple of the page size, so that planes do not evict one another
PLANE_COUNT = 7
VECTOR = 4  # lanes that even the narrowest vector has
REGISTER = PLANE_COUNT * PLANE_STRIDE

# An instruction is a row of integers: its kind, a kernel's address, a position in the registers, and:
LOAD = 0  # access, buffer, byte offset, table of values, how it is picked
LOAD_ONE = 1  # the same, for a value that all the lanes share
POINT = 2  # the same, for a run that a kernel reads where it lies: only its address is loaded
STORE = 3  # the same
PICK = 4  # access, bytes per index, whether to start from the access's own offsets
COMPUTE = 5  # the positions of its operands, among which a running total comes first
ACCUMULATE = 6  # the same
UNPICKED, PICKED_LANES, PICKED_RUNS = range(3)  # the last if no index changes within a run of the source
MOST_OPERANDS = 13
FIELDS = 3 + MOST_OPERANDS

# A job is this header, the extents, the tile, the accesses, the instructions, and the planes to zero.
RANK, ALONG, ACCESSES, BODY, INSTRUCTIONS, REGISTERS, WIDTH, TOTAL, MERGE, NARROW_MERGE, PICKS = range(11)
HEADER = 11

_SHORTEST_RUN = 8  # below this, a loop per run costs more than an address per lane


@cached
@njit(inline="always")
def _position(index: int, extents: Array, tile: Array, first: int, last: int, origin: Array) -> None:
    for axis in range(last - 1, first - 1, -1):
        tiles = -(-extents[axis] // tile[axis])
        origin[axis] = index % tiles * tile[axis]
        index //= tiles


@cached
@njit(inline="always")
def _lay_out(tile: Array, strides: Array, offsets: Array, every: int) -> tuple[int, int]:
    """The length and step of the lanes' runs, and the offset in bytes of each run, or of `every` lane.

    The last entry of `strides` is the element's size.
    """
    offsets[0] = 0
    lanes, run, step = 1, 1, -1
    for axis in range(len(tile) - 1, -1, -1):
        if tile[axis] > 1:
            if step < 0:
                step = 0 if strides[axis] == 0 else 1
            if run == lanes and strides[axis] == step * lanes * strides[len(tile)]:
                run *= tile[axis]
            lanes *= tile[axis]
    run = run if run >= _SHORTEST_RUN else 1
    lanes, skip = 1, 1 if every else run
    for axis in range(len(tile) - 1, -1, -1):
        for turn in range(1, tile[axis] if lanes >= skip else 0):
            for lane in range(0, lanes, skip):
                offsets[np.uint64(turn * lanes + lane)] = offsets[np.uint64(lane)] + turn * strides[axis]
        lanes *= tile[axis]
    return run, step


@cached
@njit(inline="always")
def _merge(kernel: int, count: int, width: int, total: int, other: int, pair: Array) -> None:
    """`pair` has room for the places of the two operands, and then holds the address of the settings."""
    pair[0], pair[1] = total // 8, other // 8
    call(kernel, (count, width, 0, 0, np.int64(pair.ctypes.data), pair[2], 0))


@cached
@njit(inline="always")
def _clear(register: int, lanes: int) -> None:
    planes = pointer(register, np.float64)
    for lane in range(0, lanes, 8):  # whole vectors, which spares a call of memset for each plane
        for plane in range(PLANE_COUNT):
            for at in range(8):
                planes[plane * PLANE_STRIDE + lane + at] = 0.0


@cached
@njit(inline="always")
def _fetch_ahead(address: int, previous: int, size: int) -> None:
    """The next tile lies as far on again. The processor foresees that only if tiles follow without a gap."""
    if address - previous > size:
        for byte in range(0, size, 64):
            prefetch(2 * address - previous + byte)


@cached
@njit(nogil=True, error_model="numpy")
def sweep(job: Array, buffers: Array, first: int, last: int, part: int, parts: int, totals: int) -> None:
    """Do tiles `first` to `last` of the kept axes. buffers[0] is the address of the settings.

    A sum may be cut into `parts`. Each leaves its running totals at the address `totals`, and a
    last call with part = -1 merges them.
    """
    rank, along, accesses, width = job[RANK], job[ALONG], job[ACCESSES], job[WIDTH]
    extents, tile = job[HEADER : HEADER + rank], job[HEADER + rank : HEADER + 2 * rank]
    code_start = HEADER + 2 * rank + accesses * (rank + 1)
    instructions, sums = job[INSTRUCTIONS], job[TOTAL] >= 0

    lanes, columns, steps = 1, 1, 1
    for axis in range(rank):
        lanes *= tile[axis]
        if axis < along:
            steps *= -(-extents[axis] // tile[axis])
        else:
            columns *= tile[axis]

    memory = np.empty(job[REGISTERS] * REGISTER + 8, np.float64)
    base = (np.int64(memory.ctypes.data) + 63) // 64 * 64
    registers = pointer(base, np.float64)
    for place in job[code_start + instructions * FIELDS :]:
        for lane in range(lanes):
            registers[place + lane] = 0.0
    scratch = np.empty((accesses + 1) * lanes + 3 * accesses + rank + instructions, np.int64)
    tables, picked = np.int64(scratch.ctypes.data), accesses * lanes
    runs = scratch[picked + lanes :]
    starts, origin, loaded = runs[2 * accesses :], runs[3 * accesses :], runs[3 * accesses + rank :]
    for access in range(accesses):
        strides = job[HEADER + 2 * rank + access * (rank + 1) :]
        runs[2 * access], runs[2 * access + 1] = _lay_out(
            tile, strides, scratch[access * lanes :], job[PICKS]
        )
    for line in range(instructions):
        loaded[line] = -1

    total, words, pair = base + 8 * job[TOTAL], np.int64(job.ctypes.data), np.full(3, buffers[0])
    first_step, last_step = (steps * part // parts, steps * (part + 1) // parts) if part >= 0 else (0, 0)
    for kept in range(first, last):
        _position(kept, extents, tile, along, rank, origin)
        for axis in range(along, rank):  # the last tile overlaps its neighbour, and so is whole
            origin[axis] = min(origin[axis], extents[axis] - tile[axis])
        for line in range(job[BODY]):
            at = code_start + line * FIELDS
            if job[at] == ACCUMULATE:
                _clear(base + 8 * job[at + 3], width)

        # One more turn than there are steps: the last runs what follows a sum.
        for step in range(first_step, last_step + sums):
            count, first_line, last_line = lanes, 0, job[BODY]
            if step < last_step:
                _position(step, extents, tile, 0, along, origin)
                for axis in range(along):
                    if extents[axis] - origin[axis] < tile[axis]:
                        count = lanes // tile[axis] * (extents[axis] - origin[axis])
            else:
                saved = totals + 8 * REGISTER * parts * kept
                if part < 0:
                    for each in range(parts):
                        _merge(job[MERGE], width, width, total, saved + 8 * REGISTER * each, pair)
                elif parts > 1:
                    _merge(job[MERGE], width, width, saved + 8 * REGISTER * part, total, pair)
                    break
                if width > columns:  # fold the rows into a vector's worth, and that into one
                    vector = min(max(VECTOR // columns, 1) * columns, width)
                    merge = job[NARROW_MERGE]
                    _clear(base, vector)
                    _merge(merge, width, vector, base, total, pair)
                    _clear(total, columns)
                    _merge(merge, vector, columns, total, base, pair)
                count, first_line, last_line = columns, job[BODY], instructions

            for access in range(accesses):
                start = 0
                for axis in range(rank):
                    start += origin[axis] * job[HEADER + 2 * rank + access * (rank + 1) + axis]
                starts[access] = start

            for line in range(first_line, last_line):
                at = code_start + line * FIELDS
                kind, kernel, place = job[at], job[at + 1], base + 8 * job[at + 2]
                a, b, c = job[at + 3], job[at + 4], job[at + 5]
                if kind >= COMPUTE:
                    call(kernel, (count, width, place, base, words + 8 * (at + 3), buffers[0], 0))
                elif kind == PICK:
                    before = pointer(tables + 8 * (a * lanes if c else picked), np.int64)
                    after, indices = pointer(tables + 8 * picked, np.int64), pointer(place, np.float64)
                    for lane in range(count if c else 0):
                        after[lane] = before[lane] + np.int64(indices[lane]) * b
                    for lane in range(0 if c else count):
                        after[lane] += np.int64(indices[lane]) * b
                else:
                    address = buffers[b] + c + starts[a]
                    if job[at + 7] != UNPICKED:
                        run = runs[2 * a] if job[at + 7] == PICKED_RUNS and runs[2 * a + 1] == 1 else 1
                        call(kernel, (count, run, 1, place, address, tables + 8 * picked, job[at + 6]))
                    elif kind == STORE or loaded[line] != address:
                        offsets, run, stride = tables + 8 * a * lanes, runs[2 * a], runs[2 * a + 1]
                        if kind == POINT:
                            pointer(place, np.int64)[0] = address
                        else:
                            moved = 1 if kind == LOAD_ONE else count
                            call(kernel, (moved, run, stride, place, address, offsets, job[at + 6]))
                        if run == lanes and stride == 1:
                            _fetch_ahead(
                                address, loaded[line], lanes * job[HEADER + 2 * rank + a * (rank + 1) + rank]
                            )
                        loaded[line] = address if count == lanes else -1
    memory[0] = pair[0] = 0  # Numba frees an array after its last use, and does not count uses of its address
