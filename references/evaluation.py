"""Evaluate a graph in a compiled tier: run its stages, and keep what they produce."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, cast

import numpy as np

from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Apply, Ball, Constant, Reshape, Shape, View, walk
from conformance.references.blas import Products, rewrites
from conformance.references.cpu.products import Product
from conformance.references.devices import Device, Job, Layout, Pass
from conformance.references.formats import Array, DType
from conformance.references.fusion import result_planes
from conformance.references.kernels import Kernel, kernels, planes_read
from conformance.references.plain import PlainArrays, rearranged, reshaped_view
from conformance.references.questions import Answer, Question
from conformance.references.regions import exact_dtype
from conformance.references.stages import Load, Planner, Stage, planner
from conformance.references.tiers import Tier

_FLOAT64 = np.dtype(np.float64)
_FLAGS = np.dtype(np.uint8)

_Targets = tuple[tuple[DType, tuple[str, ...]], ...]


class Buffer(NamedTuple):
    array: Array
    planes: tuple[str, ...]
    address: int


class _Allocation(NamedTuple):
    """An array whose axes lie in memory in the same order as those of the data that it comes from."""

    dtype: DType
    planes: tuple[str, ...]
    shape: Shape
    axes: tuple[int, ...]

    @property
    def layout(self) -> Layout:
        strides = (self.dtype.itemsize * math.prod(self.shape[axis + 1 :]) for axis in self.axes)
        return Layout(self.dtype, tuple(strides), self.planes)

    def make(self, device: Device) -> Buffer:
        return _buffer(device, device.empty(self.shape, self.dtype).transpose(self.axes), self.planes)


def _allocation(dtype: DType, planes: tuple[str, ...], shape: Shape, pace: list[int]) -> _Allocation:
    if len(planes) > 1:
        shape, pace = (len(planes), *shape), [max(pace, default=0) + 1, *pace]
    order = sorted(range(len(shape)), key=lambda axis: -pace[axis])
    return _Allocation(
        dtype, planes, tuple(shape[a] for a in order), tuple(map(order.index, range(len(shape))))
    )


def _buffer(device: Device, array: Array, planes: tuple[str, ...] = ("head",)) -> Buffer:
    return Buffer(array, planes, device.address(array))


def _planes(buffer: Buffer) -> dict[str, Array]:
    array = np.asarray(buffer.array)
    return dict(zip(buffer.planes, array if len(buffer.planes) > 1 else [array], strict=True))


def _layout(buffer: Buffer) -> Layout:
    return Layout(buffer.array.dtype, buffer.array.strides, buffer.planes)


def _pace(stage: Stage, sources: list[Buffer]) -> list[int]:
    """The stride of each axis of the pass in the array that spans most of it; C order by default."""
    loads = [step for step in stage.steps if isinstance(step, Load)]
    pace = [2**62 - axis for axis in range(len(stage.shape))]
    for load, source in sorted(zip(loads, sources, strict=False), key=lambda pair: pair[0].source.size):
        strides = source.array.strides[len(source.planes) > 1 :]
        picked = [axis for axis, _ in load.picks if len(strides) == len(pace)]
        for axis, stride in [*zip(load.placement, strides, strict=True), *((a, strides[a]) for a in picked)]:
            if axis is not None and stride:
                pace[axis] = abs(stride)
    return pace


@cache
def _settings(arithmetic: Arithmetic, dtype: DType) -> Array:
    return np.array(arithmetic.settings(dtype), np.float64)


class CompiledEvaluation:
    def __init__(self, tier: Tier, arithmetic: Arithmetic, plain: PlainArrays, *, fuses: bool) -> None:
        self.arithmetic, self.plain, self.device = arithmetic, plain, plain.device
        self.kernels = kernels(tier, arithmetic.limited, fuses)
        self.settings = _settings(arithmetic, _FLOAT64)
        self.buffers: dict[Ball, Buffer] = {}

    def _planner(self, root: Ball) -> Planner:
        # A GPU compiles each pass whole. With one step to a pass, small graphs share a few kernels.
        inlines = self.device.is_host or self.kernels.fuses
        blas = rewrites(self.kernels.tier) if self.device.is_host else ()
        return planner(root, self.arithmetic.limited, inlines=inlines, blas=blas)

    def _last_pass(self, root: Ball, got: Array | None) -> tuple[Stage, list[Buffer]]:
        plan = self._planner(root)
        if not plan.inlines:  # operands first, since a chain of single steps is too deep to recurse along
            for node in walk(root, into=lambda node: node not in self.buffers and exact_dtype(node) is None):
                if isinstance(node, Apply):
                    self._buffer(plan, node)
        stage = plan.reading(root)
        sources = self._sources(plan, stage)
        if got is not None:
            sources.append(_buffer(self.device, self.device.put(got)))
        return stage, sources

    def answer(self, root: Ball, question: Question, got: Array | None) -> Answer:
        stage, sources = self._last_pass(root, got)
        last = self.kernels.answer(question.kind, question.integer)
        targets = ((question.value_dtype(self.device), ("head",)), (_FLAGS, ("error",)))
        values, flags = self._run(stage, sources, last, targets, _settings(self.arithmetic, question.dtype))
        return Answer(values.array, flags.array)

    def gatherer(self, root: Ball, question: Question, got: Array) -> Callable[[int], None]:
        """For `Card.summary`: the last pass of a comparison, storing no element's error or flags."""
        stage, sources = self._last_pass(root, got)
        job, _ = self._job(stage, sources, self.kernels.answer(question.kind, question.integer), ())
        settings = _settings(self.arithmetic, question.dtype)

        def gather(summary: int) -> None:
            if job:
                self.launch(job, settings, [*(each.address for each in sources), summary])

        return gather

    def planes(self, root: Ball) -> dict[str, Array]:
        """The values, radii and budgets of a computed node."""
        return _planes(self._buffer(self._planner(root), root))

    def do(self, step: Callable[[], object]) -> None:
        """All work on values goes through here or through `launch`, so that it can be recorded."""
        step()

    def launch(self, job: Job, settings: Array, addresses: Sequence[int]) -> None:
        job.run(settings, addresses)

    def _buffer(self, plan: Planner, node: Ball) -> Buffer:
        if node not in self.buffers:
            self.buffers[node] = self._compute(plan, node)
        return self.buffers[node]

    def _sources(self, plan: Planner, stage: Stage) -> list[Buffer]:
        buffers = (self._buffer(plan, source) for source in stage.sources)
        return [
            _buffer(self.device, each.array[cast(Any, (..., *window))], each.planes) if window else each
            for each, window in zip(buffers, stage.windows, strict=True)
        ]

    def _factor(self, plan: Planner, node: Ball) -> dict[str, Array]:
        if isinstance(node, View):
            return {name: rearranged(node, x) for name, x in self._factor(plan, node.operands[0]).items()}
        return _planes(self._buffer(plan, node))

    def _compute(self, plan: Planner, node: Ball) -> Buffer:
        device, planes = self.device, self.kernels.planes
        if isinstance(node, Constant):
            if (Buffer, device) not in node.memo:
                node.memo[Buffer, device] = _buffer(device, self.plain[node])
            return node.memo[Buffer, device]
        if exact_dtype(node) is not None:
            return _buffer(device, self.plain[node])
        if isinstance(node, Reshape):
            array, planes, _ = self._buffer(plan, node.operands[0])
            shape = (*array.shape[: len(planes) > 1], *node.shape)
            reshaped = reshaped_view(array, shape) if device.is_host else array.reshape(shape)
            if reshaped is None:
                reshaped = device.empty(shape, _FLOAT64)
                self.do(partial(np.copyto, reshaped.reshape(array.shape), array))
            return _buffer(device, reshaped, planes)
        if isinstance(node, Products):
            product = Product(node, *(self._factor(plan, each) for each in node.operands))
            self.do(product.run)
            return _buffer(device, product.totals, product.planes)
        targets = ((_FLOAT64, planes),)
        stage = plan.storing(node)
        sources = self._sources(plan, stage)
        if self.kernels.fuses and device.is_host:
            read = (planes_read(each.array.dtype, each.planes, self.kernels.tier) for each in sources)
            targets = ((_FLOAT64, result_planes(stage, self.kernels, read)),)
        return self._run(stage, sources, None, targets, self.settings)[0]

    def _run(
        self, stage: Stage, sources: list[Buffer], last: Kernel | None, targets: _Targets, settings: Array
    ) -> list[Buffer]:
        job, allocations = self._job(stage, sources, last, targets)
        results = [allocation.make(self.device) for allocation in allocations]
        if job:
            self.launch(job, settings, [each.address for each in (*sources, *results)])
        return results

    def _job(
        self, stage: Stage, sources: list[Buffer], last: Kernel | None, targets: _Targets
    ) -> tuple[Job | None, list[_Allocation]]:
        layouts = ((each.array.dtype, each.array.strides, each.planes) for each in sources)
        key = (self.device, self.kernels, last, targets, *layouts)
        if key not in stage.jobs:
            stage.jobs[key] = self._prepare(stage, sources, last, targets)
        return stage.jobs[key]

    def _prepare(
        self, stage: Stage, sources: list[Buffer], last: Kernel | None, targets: _Targets
    ) -> tuple[Job | None, list[_Allocation]]:
        pace = _pace(stage, sources)
        shape = tuple(
            1 if stage.sums and a in stage.along else extent for a, extent in enumerate(stage.shape)
        )
        allocations = [_allocation(dtype, planes, shape, pace) for dtype, planes in targets]
        if 0 in shape:
            return None, allocations
        work = Pass(
            stage,
            self.kernels,
            pace,
            list(map(_layout, sources)),
            last,
            [each.layout for each in allocations],
        )
        return self.device.job(work), allocations
