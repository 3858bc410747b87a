"""Turn a pass into launches: share its elements among threads, and combine their partial sums."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from conformance.references.devices import Layout, Pass, walk_through
from conformance.references.formats import Array
from conformance.references.gpu.sources import DTYPE_CODES, Access, Form, kernel_source
from conformance.references.primitives import Primitive
from conformance.references.stages import Accumulate, Compute, Load, Placement

if TYPE_CHECKING:
    from conformance.references.gpu.card import Card

_THREADS = 2**18  # enough to fill a card
_SUMMARY_THREADS = 2**20  # each ends with a look at the same two words
_WARP = 32
_PER_THREAD = 16  # elements, so that a thread's own start does not count
_MERGED = 16  # partial sums that one thread combines
_COMMON_RANK = 3  # small passes are padded to it, so that they share their kernels
_FLOAT64 = np.dtype(np.float64)


class _Array(NamedTuple):
    access: Access
    buffer: int  # its place among the addresses; partial sums count from the end
    offset: int
    strides: dict[int, int]  # by axis of the pass
    words: dict[str, int]


class _Launch(NamedTuple):
    text: str
    tasks: int
    words: list[int]
    addresses: list[tuple[int, int]]  # (position among the words, buffer)
    settings: list[tuple[int, int]]


class _Split(NamedTuple):
    """Part p takes the steps from p * start, for `span`, by `step`."""

    parts: int
    start: int
    span: int
    step: int
    parts_first: bool  # neighbouring threads take neighbouring parts, not neighbouring positions


def _interleaved(parts: int, length: int, parts_first: bool) -> _Split:
    return _Split(max(min(parts, length), 1), 1, length, max(min(parts, length), 1), parts_first)


class GpuJob:
    def __init__(self, card: Card, work: Pass) -> None:
        self.card, self.work, stage = card, work, work.stage
        self.extents = dict(enumerate(stage.shape))
        self.launches: list[_Launch] = []
        self.scratch: list[int] = []  # the sizes of the partial sums, in elements
        along, self.kept, rows_are_contiguous = work.axes()
        self.positions = math.prod(self.extents[axis] for axis in self.kept)

        whole: Placement = tuple(
            None if stage.sums and axis in stage.along else axis for axis in self.extents
        )
        loads = [step for step in stage.steps if isinstance(step, Load)]
        loads += [Load(loads[0].source, whole)] * (len(work.sources) - len(loads))
        self.sources = [
            self._array(n, layout, *load[1:])
            for n, (layout, load) in enumerate(zip(work.sources, loads, strict=True))
        ]
        self.targets = [
            self._array(len(loads) + n, layout, whole, writes=True) for n, layout in enumerate(work.targets)
        ]
        reads = iter(self.sources)
        self.steps = tuple(next(reads).access if isinstance(step, Load) else step for step in stage.steps)
        if stage.fold:
            self._sum(along, stage.fold, contiguous=rows_are_contiguous)
        elif along:
            self._scan(along)
        else:
            self._map()

    def _array(
        self,
        buffer: int,
        layout: Layout,
        placement: Placement,
        picks: Sequence[tuple[int, int]] = (),
        *,
        writes: bool = False,
    ) -> _Array:
        kernels = self.work.kernels
        offset, strides, plane_stride, own = walk_through(layout, placement, self.work.stage)
        words = {"plane": plane_stride, "dtype": DTYPE_CODES[layout.dtype], "part": 0}
        words |= {f"pick{turn}": own[axis] for turn, (axis, _) in enumerate(picks)}
        planes = layout.planes if kernels.fuses or writes else kernels.planes
        access = Access(layout.dtype if kernels.fuses else None, planes, tuple(step for _, step in picks))
        return _Array(access, buffer, offset, strides, words)

    def _partial_sums(self, split: _Split) -> _Array:
        """Laid out so that neighbouring threads of the next round read neighbouring elements."""
        parts_first = split.parts_first and split.parts > _MERGED
        planes, count = self.work.kernels.total_planes, self.positions * split.parts
        self.scratch.append(len(planes) * count)
        strides, stride = {}, _FLOAT64.itemsize * (split.parts if parts_first else 1)
        for axis in reversed(self.kept):
            strides[axis], stride = stride, stride * self.extents[axis]
        words = {
            "plane": _FLOAT64.itemsize * count,
            "part": _FLOAT64.itemsize * (1 if parts_first else self.positions),
        }
        return _Array(
            Access(_FLOAT64, planes),
            -len(self.scratch),
            0,
            strides,
            words,
        )

    def _length(self, along: list[int]) -> int:
        return math.prod(self.extents[axis] for axis in along)

    def _map(self) -> None:
        """Each thread walks the fastest axes that lie in one run, and so divides no index in its loop."""
        runs = self._runs(self.kept, self.sources + self.targets)
        along = runs[-1] if runs else []
        self.kept = self.kept[: len(self.kept) - len(along)]
        length = self._length(along)
        parts = -(-length // (_PER_THREAD * _WARP)) * _WARP
        self._launch(self.steps, self.sources, self.targets, along, _interleaved(parts, length, True))

    def _sum(self, along: list[int], primitive: Primitive, *, contiguous: bool) -> None:
        length = self._length(along)
        # Along a contiguous axis, eight threads read a whole sector of float32 between them.
        wanted = max(-(-_THREADS // self.positions), 8 if contiguous else 1)
        split = _interleaved(min(wanted, length // 4), length, contiguous)
        steps, sources = self.steps, self.sources
        fold: Literal["add", "merge"] = "add"
        while split.parts > 1:
            totals = self._partial_sums(split)
            self._launch(steps, sources, [totals], along, split, (fold, primitive))
            # The parts are the next round's axis.
            along = [len(self.extents)]
            self.extents[along[0]] = split.parts
            sources = [totals._replace(strides={**totals.strides, along[0]: totals.words["part"]})]
            steps, fold = (totals.access,), "merge"
            split = _interleaved(-(-split.parts // _MERGED), split.parts, contiguous)
        self._launch(steps, sources, self.targets, along, split, (fold, primitive), closes=True)

    def _scan(self, along: list[int]) -> None:
        """With few lines, each is cut into parts, and a first launch sums every part."""
        length = self._length(along)
        scans = [step for step in self.steps if isinstance(step, Accumulate)]
        parts = min(math.isqrt(length) // 2, _THREADS // self.positions) if len(scans) == 1 else 1
        span = -(-length // max(parts, 1))
        split = _Split(-(-length // span), span, span, 1, False)
        totals = []
        if split.parts > 1:
            steps = self.steps[: scans[0].operand + 1]
            totals = [self._partial_sums(split)]
            self._launch(
                steps,
                self.sources[: sum(isinstance(step, Access) for step in steps)],
                totals,
                along,
                split,
                ("add", scans[0].fold),
            )
        self._launch(self.steps, self.sources, self.targets, along, split, earlier=totals)

    def _runs(self, axes: list[int], arrays: Sequence[_Array]) -> list[list[int]]:
        """Neighbouring axes that every array steps through as one."""
        runs: list[list[int]] = []
        for axis in axes:
            extent = self.extents[axis]
            if runs and all(
                each.strides.get(runs[-1][-1], 0) == extent * each.strides.get(axis, 0) for each in arrays
            ):
                runs[-1].append(axis)
            else:
                runs.append([axis])
        return runs

    def _launch(
        self,
        steps: tuple[Access | Compute | Accumulate, ...],
        sources: Sequence[_Array],
        targets: Sequence[_Array],
        along: list[int],
        split: _Split,
        fold: tuple[Literal["add", "merge"], Primitive] | None = None,
        *,
        closes: bool = False,
        earlier: Sequence[_Array] = (),
    ) -> None:
        kernels, arrays = self.work.kernels, [*sources, *targets, *earlier]
        positions = self._length(self.kept)
        values = {
            "positions": positions,
            "length": self._length(along),
            "parts": split.parts,
            "parts_first": split.parts_first,
        }
        values |= {"part_start": split.start, "part_span": split.span, "part_step": split.step}
        values["summary"], ranks = 0, []
        for name, axes in (("kept", self.kept), ("along", along)):
            runs = self._runs(axes, arrays)
            ranks.append(max(len(runs), 1 if kernels.fuses else _COMMON_RANK))
            for turn, run in enumerate([[]] * (ranks[-1] - len(runs)) + runs):
                values[f"{name}{turn}"] = self._length(run)
                values |= {
                    f"{name}{turn}_of{n}": each.strides.get(run[-1], 0) if run else 0
                    for n, each in enumerate(arrays)
                }
        for n, each in enumerate(arrays):
            values |= {f"{name}_of{n}": word for name, word in {**each.words, "address": each.offset}.items()}
        further = tuple(each.access for each in sources[sum(isinstance(step, Access) for step in steps) :])
        last = None if fold else self.work.last
        form = Form(
            kernels,
            steps,
            fold,
            closes,
            last,
            further,
            tuple(each.access for each in targets),
            bool(earlier),
            ranks[0],
            ranks[1],
            frozenset(
                n
                for n, each in enumerate(sources)
                if kernels.fuses and not any(each.strides.get(axis) for axis in along)
            ),
        )
        text, names = kernel_source(form)

        def numbered(prefix: str) -> list[tuple[int, int]]:
            return [
                (at, int(name.removeprefix(prefix)))
                for at, name in enumerate(names)
                if name.startswith(prefix)
            ]

        words = [0 if name.startswith("setting") else int(values[name]) for name in names]
        addresses = [(at, arrays[n].buffer) for at, n in numbered("address_of")]
        tasks = positions * split.parts
        if not targets:
            addresses.append((names.index("summary"), len(self.sources)))
            tasks = min(tasks, _SUMMARY_THREADS)
        self.launches.append(_Launch(text, tasks, words, addresses, numbered("setting")))

    def run(self, settings: Array, addresses: Sequence[int]) -> None:
        scratch = [self.card.empty((size,), _FLOAT64) for size in self.scratch]
        addresses = [*addresses, *(each.address for each in reversed(scratch))]
        bits = settings.view(np.int64).tolist()
        for launch in self.launches:
            words = launch.words.copy()
            for at, buffer in launch.addresses:
                words[at] += addresses[buffer]
            for at, setting in launch.settings:
                words[at] = bits[setting]
            self.card.launch(launch.text, "pass", launch.tasks, words)
