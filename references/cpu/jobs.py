"""Turn a stage and the layouts of its arrays into a job for the sweep, and run it on all cores."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from conformance.references.cpu import compiler, movers
from conformance.references.cpu import sweep as code
from conformance.references.cpu.llvm import has_feature, vector_lanes
from conformance.references.cpu.threads import on_all_cores, thread_count
from conformance.references.cpu.tiles import tile_of
from conformance.references.devices import Layout, Pass, walk_through
from conformance.references.formats import Array
from conformance.references.fusion import Deferred, Held, Names, fuse, total_planes
from conformance.references.kernels import Folding, Kernel, planes_read
from conformance.references.stages import Accumulate, Compute, Load, Placement, Step, operands_of

Value = Held | Deferred

_THREADED = 2**17  # elements in a pass, from which threads pay for their start
_PARTS = 16  # fixed, so that the order of a sum does not depend on the number of threads
_WIDE = 256  # lanes in a tile
_SHORT_TERM = 40  # operations
_KEPT_VECTORS = 8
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


class _Pick(NamedTuple):
    axis: int  # of the source
    place: int  # of the indices, in the registers
    varies: set[int]  # the axes of the pass along which they do


class _Encoder:
    def __init__(self, work: Pass) -> None:
        self.stage, self.kernels = work.stage, work.kernels
        self.along, self.kept, _ = work.axes()
        self.accesses: dict[tuple[int, ...], int] = {}
        self.lines: list[tuple[int, ...]] = []
        self.registers = 1  # the first is the sweep's own spare
        self.spare: list[int] = []
        self.zeros: list[int] = []
        self.done: dict[Deferred, Held] = {}
        self.fuses = work.kernels.fuses
        self.sides, self.width = tile_of(work)
        self.tiled = {axis for axis, side in zip(self.along + self.kept, self.sides, strict=True) if side > 1}
        self.is_wide = self.fuses and "tail" not in work.kernels.planes and math.prod(self.sides) >= _WIDE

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
                self.kept_vectors(kernel) if kernel.accumulates else 0,
                self.is_wide and not kernel.accumulates,
                tuple(n for n, each in enumerate(operands) if each.uniform),
                tuple((n, each.direct) for n, each in enumerate(operands) if each.direct),
                self.is_ragged() and any(each.direct for each in operands),
            )
            planes = operands[0].planes if kernel.accumulates else value.planes
            self.done[value] = self.emit(kernel, operands, form, planes)
        return self.done[value]

    def kept_vectors(self, kernel: Kernel) -> int:
        """How many hold the running totals, if those fit the processor's registers."""
        vectors, rest = divmod(self.width, vector_lanes())
        if self.width <= vector_lanes():
            return 1
        return vectors if self.fuses and not rest and vectors * len(kernel.reads[0]) <= _KEPT_VECTORS else 0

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
        return [compiler.compute_address(merge, compiler.Form(kept=each)) for each in (0, int(narrow))]

    def is_ragged(self) -> bool:
        """Whether some tile ends within a vector."""
        lanes, rest = 1, 0
        for axis, side in reversed(list(zip(self.along + self.kept, self.sides, strict=True))):
            rest |= lanes * (self.stage.shape[axis] % side) * (axis in self.along)
            lanes *= side
        return (lanes | rest) % (compiler.WIDE_LANES if self.is_wide else vector_lanes()) != 0

    def is_one_run(self, layout: Layout, placement: Placement) -> bool:
        """Whether every tile lies in memory as it would in a register, and can be read in vectors."""
        strides, lanes = dict(zip(placement, layout.strides, strict=True)), 1
        for axis, side in reversed(list(zip(self.along + self.kept, self.sides, strict=True))):
            if side > 1 and strides.get(axis) != lanes * layout.dtype.itemsize:
                return False
            lanes *= side
        if self.is_ragged() and not has_feature("avx512bw"):  # elsewhere a masked load is slow
            return False
        return not self.stage.reverse and not (self.along and self.width % vector_lanes())

    def move(
        self,
        kind: int,
        register: int,
        buffer: int,
        layout: Layout,
        placement: Placement,
        picks: Sequence[_Pick] = (),
    ) -> None:
        start, by_axis, plane_stride, own = walk_through(layout, placement, self.stage)
        strides = [by_axis.get(axis, 0) for axis in self.along + self.kept]
        access = self.accesses.setdefault((*strides, layout.dtype.itemsize), len(self.accesses))
        for turn, (axis, index, _) in enumerate(picks):
            self.line(code.PICK, 0, index, access, own[axis], turn == 0)
        picking = code.PICKED_RUNS if picks else code.UNPICKED
        if any(not pick.varies.isdisjoint(placement) for pick in picks):
            picking = code.PICKED_LANES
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
                picking,
            )

    def load(
        self,
        buffer: int,
        layout: Layout,
        placement: Placement,
        picks: Sequence[_Pick] = (),
        *,
        for_kernels: bool,
    ) -> Held:
        """Only a fused kernel can read one lane for all, or a run where it lies. Picks and stores cannot."""
        register = self.fresh()  # its own, since it keeps its zeros and is refilled only when it moves
        may_spare = self.fuses and for_kernels and not picks
        uniform = may_spare and self.tiled.isdisjoint(placement)
        planes = planes_read(layout.dtype, layout.planes, self.kernels.tier)
        direct = ""
        if may_spare and not uniform and planes == ("head",) and self.is_one_run(layout, placement):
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
        uses = [operands_of(step) for step in steps]
        last_use = {operand: position for position, operands in enumerate(uses) for operand in operands}
        picked = {index for step in steps if isinstance(step, Load) for _, index in step.picks}
        shared = _shared_with_indices(steps, last_use) if self.fuses and picked else set()
        values: list[Value] = []
        buffers = iter(enumerate(layouts, start=1))
        for position, step in enumerate(steps):
            operands = [values[each] for each in uses[position]]
            match step:
                case Load(_, placement, picks):
                    indices = [
                        _Pick(axis, self.held(values[index]).place, self.stage.axes_of(index))
                        for axis, index in picks
                    ]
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


def _shared_with_indices(steps: Sequence[Step], last_use: dict[int, int]) -> set[int]:
    """Steps that go into an index and are needed after it. Fused, each later index would repeat them."""
    below: list[set[int]] = []
    shared: set[int] = set()
    for position, step in enumerate(steps):
        needed = set().union(*(below[each] for each in operands_of(step)))
        if isinstance(step, Load):
            shared |= {each for each in needed if last_use[each] > position}
        below.append(set() if isinstance(step, Load) else needed | {position})
    return shared


def encode(work: Pass) -> Job:
    stage, kernels, _, sources, last, targets = work
    encoder = _Encoder(work)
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
