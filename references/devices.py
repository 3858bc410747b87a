"""What the engine needs of a back end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from conformance.references.ball import Shape
from conformance.references.formats import Array, DType
from conformance.references.kernels import Kernel, Kernels
from conformance.references.stages import Placement, Stage


class Layout(NamedTuple):
    """An array as a job sees it. With several planes, they lie along its first axis."""

    dtype: DType
    strides: tuple[int, ...]
    planes: tuple[str, ...]


class Walk(NamedTuple):
    """How a pass moves through an array, in bytes."""

    start: int
    strides: dict[int, int]  # by axis of the pass; along the others the array is broadcast
    plane_stride: int
    own_strides: Sequence[int]  # by the array's own axes, for those that are picked from


def walk_through(layout: Layout, placement: Placement, stage: Stage) -> Walk:
    """A reverse scan starts at the far end."""
    plane_stride, *own = layout.strides if len(layout.planes) > 1 else (0, *layout.strides)
    strides = {axis: stride for axis, stride in zip(placement, own, strict=True) if axis is not None}
    start = 0
    for axis in strides.keys() & stage.along if stage.reverse else ():
        start += strides[axis] * (stage.shape[axis] - 1)
        strides[axis] *= -1
    return Walk(start, strides, plane_stride, own)


class Pass(NamedTuple):
    """A stage with the layouts of its arrays."""

    stage: Stage
    kernels: Kernels
    pace: Sequence[int]  # how slowly each axis moves through memory
    sources: Sequence[Layout]  # the stage's own, and then any further operand of `last`
    last: Kernel | None  # what the result goes through before it is stored
    targets: Sequence[Layout]  # on a GPU there may be none, and a summary's address in their place

    def axes(self) -> tuple[list[int], list[int], bool]:
        """Those that are walked in order, and the others, slowest first; and whether rows are contiguous."""
        stage = self.stage
        by_pace = sorted(
            (a for a, extent in enumerate(stage.shape) if extent != 1), key=lambda a: -self.pace[a]
        )
        along = [axis for axis in by_pace if axis in stage.along] if stage.sums else list(stage.along)
        kept = [axis for axis in by_pace if axis not in stage.along]
        return along, kept, bool(by_pace) and by_pace[-1] in stage.along


class Job(Protocol):
    def run(self, settings: Array, addresses: Sequence[int]) -> None:
        """The addresses are those of the sources, and then of the targets."""


class Device(Protocol):
    """Its arrays have NumPy's shapes, strides and indexing, and `np.asarray` brings one to the host."""

    is_host: bool

    def empty(self, shape: Shape, dtype: DType) -> Array: ...

    def put(self, array: Array) -> Array:
        """The array on this device, copied only if it is not there yet."""

    def address(self, array: Array) -> int: ...

    def broadcast(self, array: Array, shape: Shape) -> Array: ...

    def has_room(self, size: int) -> bool:
        """For that many bytes, and for the work that fills them."""

    def job(self, work: Pass) -> Job: ...

    def order(self, x: Array, axis: int, gives: str) -> Array:
        """The sorted values, or each element's place among them, where equal values keep their order."""

    def union(self, flags: Array) -> int: ...

    def marked(self, flags: Array, any_of: int, most: int) -> Array | None:
        """The positions that have one of these flags, on the host; None if there are more than `most`."""

    def largest(self, ulps: Array) -> float: ...

    def worst(self, ulps: Array, flags: Array, all_of: int) -> tuple[float, tuple[int, ...]] | None:
        """The largest error among elements that have all these flags, and the first place that it has."""
