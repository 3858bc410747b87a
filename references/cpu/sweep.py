"""Run a stage's instructions over its index space, one tile at a time.

A tile is a box of at most LANES elements, so its values stay in the first-level cache from one
instruction to the next. The axes that are walked in order come first, and are the tile's rows.
This loop is compiled once; it reaches each primitive through its address.
"""

import numpy as np
from numba import njit

from conformance.references.cpu.intrinsics import call, pointer
from conformance.references.formats import Array

LANES = 512
PLANE_STRIDE = LANES + 8  # not a multiple of the page size, so that planes do not evict one another
PLANE_COUNT = 7
REGISTER = PLANE_COUNT * PLANE_STRIDE

# An instruction is a row of integers: its kind, a kernel's address, a position in the registers, and:
LOAD = 0  # access, buffer, byte offset, table of values, whether it uses the picked offsets
STORE = 1  # the same
PICK = 2  # access, bytes per index, whether to start from the access's own offsets
COMPUTE = 3  # three operands
ACCUMULATE = 4  # total, term, whether to keep the running totals
FIELDS = 8

# The header of a job.
RANK, ALONG, ACCESSES, BODY, INSTRUCTIONS, REGISTERS, WIDTH, TOTAL, MERGE = range(9)
HEADER = 9

_SHORTEST_RUN = 8  # below this, a loop per run costs more than an address per lane


@njit(cache=True, inline="always")
def _position(index: int, extents: Array, tile: Array, first: int, last: int, origin: Array) -> None:
    for axis in range(last - 1, first - 1, -1):
        tiles = -(-extents[axis] // tile[axis])
        origin[axis] = index % tiles * tile[axis]
        index //= tiles


@njit(cache=True, inline="always")
def _lay_out(tile: Array, strides: Array, offsets: Array) -> tuple[int, int]:
    """Each lane's offset in bytes, and the length and step of the runs that the lanes form.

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
            for lane in range(lanes, lanes * tile[axis]):
                offsets[lane] = offsets[lane - lanes] + strides[axis]
            lanes *= tile[axis]
    return (run if run >= _SHORTEST_RUN else 1), step


@njit(cache=True, nogil=True, error_model="numpy")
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
    for plane in range(job[REGISTERS] * PLANE_COUNT):
        for lane in range(lanes):
            registers[plane * PLANE_STRIDE + lane] = 0.0
    scratch = np.empty((accesses + 1) * lanes + 3 * accesses + rank + instructions, np.int64)
    tables, picked = np.int64(scratch.ctypes.data), accesses * lanes
    runs = scratch[picked + lanes :]
    starts, origin, loaded = runs[2 * accesses :], runs[3 * accesses :], runs[3 * accesses + rank :]
    for access in range(accesses):
        strides = job[HEADER + 2 * rank + access * (rank + 1) :]
        runs[2 * access], runs[2 * access + 1] = _lay_out(tile, strides, scratch[access * lanes :])
    for line in range(instructions):
        loaded[line] = -1

    total = base + 8 * job[TOTAL]
    first_step, last_step = (steps * part // parts, steps * (part + 1) // parts) if part >= 0 else (0, 0)
    for kept in range(first, last):
        _position(kept, extents, tile, along, rank, origin)
        for axis in range(along, rank):  # the last tile overlaps its neighbour, and so is whole
            origin[axis] = min(origin[axis], extents[axis] - tile[axis])
        for line in range(job[BODY]):
            at = code_start + line * FIELDS
            if job[at] == ACCUMULATE:
                for plane in range(PLANE_COUNT):
                    for lane in range(width):
                        registers[job[at + 3] + plane * PLANE_STRIDE + lane] = 0.0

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
                        call(job[MERGE], (width, width, 0, total, saved + 8 * REGISTER * each, 0, buffers[0]))
                elif parts > 1:
                    call(job[MERGE], (width, width, 0, saved + 8 * REGISTER * part, total, 0, buffers[0]))
                    break
                rows = width // columns
                while rows > 1:
                    half = rows // 2 * columns
                    rows -= rows // 2
                    # Through the spare register: a kernel is vectorised only if its operands lie apart.
                    for plane in range(PLANE_COUNT):
                        source = job[TOTAL] + plane * PLANE_STRIDE + rows * columns
                        for lane in range(half):
                            registers[plane * PLANE_STRIDE + lane] = registers[source + lane]
                    call(job[MERGE], (half, half, 0, total, base, 0, buffers[0]))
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
                if kind == COMPUTE:
                    call(kernel, (count, 0, place, base + 8 * a, base + 8 * b, base + 8 * c, buffers[0]))
                elif kind == ACCUMULATE:
                    call(kernel, (count, width, place * c, base + 8 * a, base + 8 * b, 0, buffers[0]))
                elif kind == PICK:
                    for lane in range(count):
                        before = scratch[(a * lanes if c else picked) + lane]
                        scratch[picked + lane] = before + np.int64(registers[job[at + 2] + lane]) * b
                else:
                    address = buffers[b] + c + starts[a]
                    if job[at + 7]:
                        call(kernel, (count, 1, 0, place, address, tables + 8 * picked, job[at + 6]))
                    elif kind == STORE or loaded[line] != address:
                        offsets = tables + 8 * a * lanes
                        call(
                            kernel,
                            (count, runs[2 * a], runs[2 * a + 1], place, address, offsets, job[at + 6]),
                        )
                        loaded[line] = address if count == lanes else -1
    memory[0] = 0.0  # Numba frees an array after its last use, and does not count uses of its address
