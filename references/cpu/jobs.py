"""Turn a stage and the layouts of its arrays into a job for the sweep, and run it on all cores."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conformance.references.cpu import compiler
from conformance.references.cpu import sweep as code
from conformance.references.formats import Array, DType
from conformance.references.kernels import Kernel, Kernels
from conformance.references.stages import Accumulate, Compute, Load, Placement, Stage

_THREADED = 2**17  # elements in a pass, from which threads pay for their start
_PARTS = 16  # fixed, so that the order of a sum does not depend on the number of threads
_WIDTH = 64  # running totals kept side by side: enough to hide the latency of an addition


class Layout(NamedTuple):
    """An array as a job sees it. With several planes, they lie along its first axis."""

    dtype: DType
    strides: tuple[int, ...]
    planes: tuple[str, ...]


def thread_count() -> int:
    if chosen := os.environ.get("CONFORMANCE_THREADS"):
        return max(int(chosen), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Job:
    words: Array
    tiles: int  # along the kept axes
    parts: int
    size: int

    def run(self, addresses: Array) -> None:
        if self.size < _THREADED:
            code.sweep(self.words, addresses, 0, self.tiles, 0, 1, 0)
            return
        totals = np.zeros(self.tiles * self.parts * code.REGISTER if self.parts > 1 else 0)
        threads = thread_count()
        pieces = 1 if self.parts > 1 else min(self.tiles, 4 * threads)
        tasks = [
            (self.tiles * piece // pieces, self.tiles * (piece + 1) // pieces, part)
            for piece in range(pieces)
            for part in range(self.parts)
        ]

        def do(task: tuple[int, int, int]) -> None:
            code.sweep(self.words, addresses, *task, self.parts, totals.ctypes.data)

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(do, tasks))
        if self.parts > 1:
            do((0, self.tiles, -1))


def _box(extents: Sequence[int], room: int) -> list[int]:
    """A tile of at most `room` elements, filled from the last axis. Only one axis is cut."""
    tile = []
    for extent in reversed(extents):
        pieces = -(-extent // room) or 1
        even = -(-extent // pieces // 8) * 8  # pieces of equal size, in whole vectors
        tile.append(max(min(extent, room, even), 1))
        room = room // tile[-1] if pieces == 1 else 1
    return tile[::-1]


class _Encoder:
    def __init__(self, stage: Stage, kernels: Kernels, pace: Sequence[int]) -> None:
        self.stage, self.kernels = stage, kernels
        by_pace = sorted((a for a, extent in enumerate(stage.shape) if extent != 1), key=lambda a: -pace[a])
        self.along = [a for a in by_pace if a in stage.along] if stage.sums else list(stage.along)
        self.kept = [a for a in by_pace if a not in stage.along]
        self.rows_are_contiguous = bool(by_pace) and by_pace[-1] in stage.along
        self.accesses: dict[tuple[int, ...], int] = {}
        self.lines: list[list[int]] = []
        self.registers = 1  # the first is the sweep's own spare
        self.spare: list[int] = []

    def fresh(self) -> int:
        self.registers += 1
        return (self.registers - 1) * code.REGISTER

    def line(self, *fields: int) -> None:
        self.lines.append([*fields, *[0] * (code.FIELDS - len(fields))])

    def compute(self, kernel: Kernel, *operands: int) -> int:
        result = self.spare.pop() if self.spare else self.fresh()
        self.line(code.COMPUTE, compiler.compute_address(kernel), result, *operands)
        return result

    def accumulate(self, term: int, *, running: bool) -> int:
        total = self.fresh()
        totals = self.fresh() if running else total
        self.line(
            code.ACCUMULATE, compiler.compute_address(self.kernels.add_term), totals, total, term, running
        )
        return totals

    def move(
        self,
        kind: int,
        register: int,
        buffer: int,
        layout: Layout,
        placement: Placement,
        picks: Sequence[tuple[int, int]] = (),
    ) -> None:
        plane_stride, *own = layout.strides if len(layout.planes) > 1 else (0, *layout.strides)
        strides = dict.fromkeys(self.along + self.kept, 0)
        strides.update({axis: stride for axis, stride in zip(placement, own, strict=True) if axis in strides})
        start = 0
        for axis in self.along if self.stage.reverse else ():
            start += strides[axis] * (self.stage.shape[axis] - 1)
            strides[axis] *= -1
        access = self.accesses.setdefault((*strides.values(), layout.dtype.itemsize), len(self.accesses))
        for turn, (axis, index) in enumerate(picks):
            self.line(code.PICK, 0, index, access, own[axis], turn == 0)
        wide = layout.dtype.kind in "iu" and layout.dtype.itemsize == 8 and "tail" in self.kernels.planes
        mover = compiler.mover_address(layout.dtype, loads=kind == code.LOAD, has_tail=wide)
        table = compiler.widening_table(layout.dtype)
        for position, plane in enumerate(layout.planes):
            place, offset = register + compiler.plane_offset(plane), start + position * plane_stride
            self.line(
                kind,
                mover,
                place,
                access,
                buffer,
                offset,
                0 if table is None else table.ctypes.data,
                bool(picks),
            )

    def load(
        self, buffer: int, layout: Layout, placement: Placement, picks: Sequence[tuple[int, int]] = ()
    ) -> int:
        register = self.fresh()  # its own, since it keeps its zeros and is refilled only when it moves
        self.move(code.LOAD, register, buffer, layout, placement, picks)
        return register

    def steps(self, layouts: Sequence[Layout]) -> int:
        steps = self.stage.steps
        uses = [_operands(step) for step in steps]
        last_use = {operand: position for position, operands in enumerate(uses) for operand in operands}
        held: list[int] = []
        buffers = iter(enumerate(layouts, start=1))
        for position, step in enumerate(steps):
            match step:
                case Load(_, placement, picks):
                    held.append(
                        self.load(*next(buffers), placement, [(a, held[index]) for a, index in picks])
                    )
                case Compute(primitive, free_if_exact, operands):
                    kernel = self.kernels.step(primitive, free_if_exact)
                    held.append(self.compute(kernel, *(held[operand] for operand in operands)))
                case Accumulate(operand):
                    held.append(
                        self.compute(self.kernels.close_sum, self.accumulate(held[operand], running=True))
                    )
            done = {each for each in uses[position] if last_use[each] == position}
            self.spare += [held[each] for each in sorted(done) if not isinstance(steps[each], Load)]
        return held[-1]

    def tile(self) -> tuple[list[int], int]:
        """The tile's extents, and how many running totals it keeps."""
        shape, stage = self.stage.shape, self.stage
        length = math.prod(shape[axis] for axis in self.along)
        room = code.LANES
        if self.rows_are_contiguous:
            room = 1 if stage.sums and length >= code.LANES else max(_WIDTH, code.LANES // max(length, 1))
        columns = _box([shape[axis] for axis in self.kept], room)
        width = math.prod(columns)
        rows = _box([shape[axis] for axis in self.along], code.LANES // width)
        if stage.sums:
            width *= max(min(_WIDTH // width, math.prod(rows) // 8), 1)
        return rows + columns, width


def _operands(step: Load | Compute | Accumulate) -> tuple[int, ...]:
    if isinstance(step, Load):
        return tuple(index for _, index in step.picks)
    return step.operands if isinstance(step, Compute) else (step.operand,)


def encode(
    stage: Stage,
    kernels: Kernels,
    pace: Sequence[int],
    sources: Sequence[Layout],
    last: Kernel | None,
    targets: Sequence[Layout],
) -> Job:
    """`pace` says how slowly each axis moves through memory. `sources` are the stage's own, and then
    any further operand of `last`, a kernel that the result goes through before it is stored."""
    encoder = _Encoder(stage, kernels, pace)
    result, loads = encoder.steps(sources), len(stage.sources)
    whole: Placement = tuple(range(len(stage.shape)))
    total, body = -1, 0
    if stage.sums:
        total, body = encoder.accumulate(result, running=False), len(encoder.lines)
        result = encoder.compute(kernels.close_sum, total)
        whole = tuple(None if axis in stage.along else axis for axis in whole)
    if last:
        further = [encoder.load(1 + n, layout, whole) for n, layout in enumerate(sources) if n >= loads]
        result = encoder.compute(last, result, *further)
    for buffer, layout in enumerate(targets, start=1 + len(sources)):
        encoder.move(code.STORE, result, buffer, layout, whole)

    extents = [stage.shape[axis] for axis in encoder.along + encoder.kept]
    tile, width = encoder.tile()
    along, lines = len(encoder.along), len(encoder.lines)
    merge = compiler.compute_address(kernels.merge) if stage.sums else 0
    header = [
        len(extents),
        along,
        len(encoder.accesses),
        body or lines,
        lines,
        encoder.registers,
        width,
        total,
        merge,
    ]
    words = [*header, *extents, *tile, *(word for row in (*encoder.accesses, *encoder.lines) for word in row)]
    tiles = math.prod(-(-extent // side) for extent, side in zip(extents[along:], tile[along:], strict=True))
    parts = _PARTS if stage.sums and tiles < _PARTS else 1
    return Job(np.array(words, np.int64), tiles, parts, math.prod(extents))
