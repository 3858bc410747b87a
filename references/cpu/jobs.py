"""Turn a stage and the layouts of its arrays into a job for the sweep, and run it on all cores."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from conformance.references.cpu import compiler, movers
from conformance.references.cpu import sweep as code
from conformance.references.cpu.llvm import vector_lanes
from conformance.references.cpu.threads import on_all_cores, thread_count
from conformance.references.devices import Layout, Pass
from conformance.references.formats import Array
from conformance.references.fusion import Deferred, Held, Names, fuse, total_planes
from conformance.references.kernels import Folding, Kernel, Kernels, planes_read
from conformance.references.primitives import ADD
from conformance.references.stages import Accumulate, Compute, Load, Placement, Stage, Step

Value = Held | Deferred

_THREADED = 2**17  # elements in a pass, from which threads pay for their start
_PARTS = 16  # fixed, so that the order of a sum does not depend on the number of threads
_WIDTH = 64  # running totals kept side by side: enough to hide the latency of a long step
_WIDE = 256  # lanes in a tile
_SHORT_TERM = 40  # operations
_PLAIN = compiler.Form()


@dataclass(frozen=True)
class Job:
    words: Array
    tiles: int  # along the kept axes
    parts: int
    size: int

    def run(self, settings: Array, buffers: Sequence[int]) -> None:
        self.bound(settings, buffers)()

    def bound(self, settings: Array, buffers: Sequence[int]) -> Callable[[], None]:
        addresses = np.array([settings.ctypes.data, *buffers], np.int64)
        if self.size < _THREADED:
            return partial(code.sweep, self.words, addresses, 0, self.tiles, 0, 1, 0)
        return partial(self._share_out, addresses)

    def _share_out(self, addresses: Array) -> None:
        totals = np.zeros(self.tiles * self.parts * code.REGISTER if self.parts > 1 else 0)
        pieces = 1 if self.parts > 1 else min(self.tiles, 8 * thread_count())
        tasks = [
            (self.tiles * piece // pieces, self.tiles * (piece + 1) // pieces, part)
            for piece in range(pieces)
            for part in range(self.parts)
        ]

        def do(task: tuple[int, int, int]) -> None:
            code.sweep(self.words, addresses, *task, self.parts, totals.ctypes.data)

        on_all_cores(do, tasks)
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
        self.lines: list[tuple[int, ...]] = []
        self.registers = 1  # the first is the sweep's own spare
        self.spare: list[int] = []
        self.zeros: list[int] = []
        self.done: dict[Deferred, Held] = {}
        self.fuses = kernels.fuses
        self.sides, self.width = self._tile()
        self.tiled = {axis for axis, side in zip(self.along + self.kept, self.sides, strict=True) if side > 1}
        self.is_wide = self.fuses and "tail" not in kernels.planes and math.prod(self.sides) >= _WIDE

    def fresh(self) -> int:
        self.registers += 1
        return (self.registers - 1) * code.REGISTER

    def line(self, *fields: int) -> None:
        self.lines.append(fields + (0,) * (code.FIELDS - len(fields)))

    def compute(self, kernel: Kernel, *operands: Value) -> Value:
        """On large arrays the work is put off, so that one kernel does many steps."""
        if not self.fuses:
            return self.emit(kernel, operands, _PLAIN)  # type: ignore[arg-type]
        result = Deferred(kernel, operands)
        return (
            result
            if len(fuse(result)[1]) <= code.MOST_OPERANDS
            else Deferred(kernel, tuple(map(self.held, operands)))
        )

    def emit(self, kernel: Kernel, operands: Sequence[Held], form: compiler.Form, planes: Names = ()) -> Held:
        places = [each.place for each in operands]
        if kernel.accumulates and not form.running:
            place = places[0]
        else:
            place = self.spare.pop() if self.spare else self.fresh()
        kind = code.ACCUMULATE if kernel.accumulates else code.COMPUTE
        self.line(kind, compiler.compute_address(kernel, form), place, *places)
        return Held(place, planes)

    def held(self, value: Value, *, running: bool = False) -> Held:
        if isinstance(value, Held):
            return value
        if value not in self.done:
            kernel, operands = (
                fuse(value) if self.fuses else (value.kernel, [*map(self.held, value.operands)])
            )
            form = compiler.Form(
                running,
                kernel.accumulates and self.width <= vector_lanes(),
                self.is_wide and not kernel.accumulates,
                tuple(n for n, each in enumerate(operands) if each.uniform),
                tuple((n, each.direct) for n, each in enumerate(operands) if each.direct),
            )
            planes = operands[0].planes if kernel.accumulates else value.planes
            self.done[value] = self.emit(kernel, operands, form, planes)
        return self.done[value]

    def accumulate(self, folding: Folding, term: Value, *, running: bool) -> Held:
        if self.fuses and isinstance(term, Deferred):
            # A long term is quicker in a loop of its own, which does not wait for the total.
            is_long = term.length > _SHORT_TERM or self.width < vector_lanes()
            if is_long or len(fuse(term)[1]) == code.MOST_OPERANDS:
                term = self.held(term)
        total = Held(self.fresh(), total_planes(folding, term.planes) if self.fuses else ())
        return self.held(Deferred(folding.add_term, (total, term)), running=running)

    def merges(self, folding: Folding, total: Held) -> list[int]:
        """Kernels that merge whole sets of totals, and that fold the rows of one."""
        other = Held(0, total.planes)
        merge = fuse(Deferred(folding.merge, (total, other)))[0] if self.fuses else folding.merge
        narrow = math.prod(self.sides[len(self.along) :]) <= code.VECTOR
        return [compiler.compute_address(merge, compiler.Form(narrow=each)) for each in (False, narrow)]

    def is_one_run(self, layout: Layout, placement: Placement) -> bool:
        """Whether every tile lies in memory as it would in a register, and in whole vectors."""
        strides, lanes, rest = dict(zip(placement, layout.strides, strict=True)), 1, 0
        for axis, side in reversed(list(zip(self.along + self.kept, self.sides, strict=True))):
            if side > 1 and strides.get(axis) != lanes * layout.dtype.itemsize:
                return False
            rest |= lanes * (self.stage.shape[axis] % side) * (axis in self.along)
            lanes *= side
        is_whole = (lanes | rest) % (compiler.WIDE_LANES if self.is_wide else vector_lanes()) == 0
        return is_whole and not self.stage.reverse and not (self.along and self.width % vector_lanes())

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
        wide = "tail" in planes_read(layout.dtype, (), self.kernels.tier)
        mover = movers.mover_address(layout.dtype, loads=kind != code.STORE, has_tail=wide)
        table = movers.widening_table(layout.dtype)
        for position, plane in enumerate(layout.planes):
            place, offset = register + movers.plane_offset(plane), start + position * plane_stride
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
        self,
        buffer: int,
        layout: Layout,
        placement: Placement,
        picks: Sequence[tuple[int, int]] = (),
        *,
        for_kernels: bool,
    ) -> Held:
        """Only a fused kernel can read one lane for all, or a run where it lies. Picks and stores cannot."""
        register = self.fresh()  # its own, since it keeps its zeros and is refilled only when it moves
        may_spare = self.fuses and for_kernels and not picks
        uniform = may_spare and self.tiled.isdisjoint(placement)
        planes = planes_read(layout.dtype, layout.planes, self.kernels.tier)
        direct = ""
        if may_spare and planes == ("head",) and self.is_one_run(layout, placement):
            direct = movers.float_element(layout.dtype) or ""
        kind = code.POINT if direct else code.LOAD_ONE if uniform else code.LOAD
        self.move(kind, register, buffer, layout, placement, picks)
        if not self.fuses:  # its kernels read every plane
            read = self.kernels.total_planes if "mass" in planes else self.kernels.planes
            self.zeros += [register + movers.plane_offset(plane) for plane in read if plane not in planes]
        return Held(register, planes, uniform, direct)

    def steps(self, layouts: Sequence[Layout], *, is_read: bool) -> Value:
        """`is_read` says that the last goes to a kernel, and is not stored as it is."""
        steps = self.stage.steps
        uses = [_operands(step) for step in steps]
        last_use = {operand: position for position, operands in enumerate(uses) for operand in operands}
        picked = {index for step in steps if isinstance(step, Load) for _, index in step.picks}
        shared = _shared_with_indices(steps, last_use) if self.fuses and picked else set()
        values: list[Value] = []
        buffers = iter(enumerate(layouts, start=1))
        for position, step in enumerate(steps):
            operands = [values[each] for each in uses[position]]
            match step:
                case Load(_, placement, picks):
                    indices = [(axis, self.held(values[index]).place) for axis, index in picks]
                    for_kernels = position not in picked and (is_read or step is not steps[-1])
                    values.append(self.load(*next(buffers), placement, indices, for_kernels=for_kernels))
                case Compute(primitive, free_if_exact):
                    value = self.compute(self.kernels.step(primitive, free_if_exact), *operands)
                    values.append(self.held(value) if position in shared else value)
                case Accumulate(_, fold):
                    folding = self.kernels.folding(fold)
                    values.append(
                        self.compute(folding.close, self.accumulate(folding, *operands, running=True))
                    )
            for each in dict.fromkeys(uses[position]) if not self.fuses else ():
                if last_use[each] == position and not isinstance(steps[each], Load):
                    self.spare.append(self.held(values[each]).place)
        return values[-1]

    def _tile(self) -> tuple[list[int], int]:
        """The tile's extents, and how many running totals it keeps."""
        shape, stage = self.stage.shape, self.stage
        length = math.prod(shape[axis] for axis in self.along)
        room = code.LANES
        if self.rows_are_contiguous and length >= (code.LANES if stage.sums else _WIDTH):
            room = 1 if stage.sums else vector_lanes()  # a scan goes faster only with lines side by side
        elif self.rows_are_contiguous:
            room = max(_WIDTH, code.LANES // max(length, 1))
        columns = _box([shape[axis] for axis in self.kept], room)
        width = math.prod(columns)
        rows = _box([shape[axis] for axis in self.along], code.LANES // width)
        if stage.sums:
            most = vector_lanes() if stage.fold is ADD else _WIDTH // 2
            most = _WIDTH if "tail" in self.kernels.planes else most
            width *= max(min(most // width, math.prod(rows) // 8), 1)
        return rows + columns, width


def _operands(step: Step) -> tuple[int, ...]:
    if isinstance(step, Load):
        return tuple(index for _, index in step.picks)
    return step.operands if isinstance(step, Compute) else (step.operand,)


def _shared_with_indices(steps: Sequence[Step], last_use: dict[int, int]) -> set[int]:
    """Steps that go into an index and are needed after it. Fused, each later index would repeat them."""
    below: list[set[int]] = []
    shared: set[int] = set()
    for position, step in enumerate(steps):
        needed = set().union(*(below[each] for each in _operands(step)))
        if isinstance(step, Load):
            shared |= {each for each in needed if last_use[each] > position}
        below.append(set() if isinstance(step, Load) else needed | {position})
    return shared


def encode(work: Pass) -> Job:
    stage, kernels, pace, sources, last, targets = work
    encoder = _Encoder(stage, kernels, pace)
    result, loads = encoder.steps(sources, is_read=bool(last or stage.sums)), len(stage.sources)
    whole: Placement = tuple(range(len(stage.shape)))
    total, body, merges = -1, 0, [0, 0]
    if stage.fold:
        folding = kernels.folding(stage.fold)
        totals = encoder.accumulate(folding, result, running=False)
        total, body, merges = totals.place, len(encoder.lines), encoder.merges(folding, totals)
        encoder.is_wide &= math.prod(encoder.sides[len(encoder.along) :]) >= _WIDE
        result = encoder.compute(folding.close, totals)
        whole = tuple(None if axis in stage.along else axis for axis in whole)
    if last:
        further = [
            encoder.load(1 + n, layout, whole, for_kernels=not stage.sums)
            for n, layout in enumerate(sources)
            if n >= loads
        ]
        result = encoder.compute(last, result, *further)
    for buffer, layout in enumerate(targets, start=1 + len(sources)):
        encoder.move(code.STORE, encoder.held(result).place, buffer, layout, whole)

    extents = [stage.shape[axis] for axis in encoder.along + encoder.kept]
    tile, width = encoder.sides, encoder.width
    along, lines = len(encoder.along), len(encoder.lines)
    header = [
        len(extents),
        along,
        len(encoder.accesses),
        body or lines,
        lines,
        encoder.registers,
        width,
        total,
        *merges,
        any(line[0] == code.PICK for line in encoder.lines),
    ]
    words = [*header, *extents, *tile, *chain(*encoder.accesses, *encoder.lines)]
    tiles = math.prod(-(-extent // side) for extent, side in zip(extents[along:], tile[along:], strict=True))
    parts = _PARTS if stage.sums and tiles < _PARTS else 1
    return Job(np.array(words + encoder.zeros, np.int64), tiles, parts, math.prod(extents))
