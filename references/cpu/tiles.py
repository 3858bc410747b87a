"""Choose the shape of a pass's tiles, and how many running totals each keeps."""

from __future__ import annotations

import math
from collections.abc import Sequence

from conformance.references.cpu.llvm import vector_lanes
from conformance.references.cpu.sweep import LANES
from conformance.references.devices import Pass
from conformance.references.primitives import ADD

_WIDTH = 64  # running totals kept side by side: enough to hide the latency of a long step
_LONG_ROW = 192  # from which a row is summed where it lies, and not gathered beside others


def _box(extents: Sequence[int], room: int) -> list[int]:
    """A tile of at most `room` elements, filled from the last axis. Only one axis is cut."""
    tile = []
    for extent in reversed(extents):
        pieces = -(-extent // room) or 1
        even = -(-extent // pieces // 8) * 8  # pieces of equal size, in whole vectors
        tile.append(max(min(extent, room, even), 1))
        room = room // tile[-1] if pieces == 1 else 1
    return tile[::-1]


def tile_of(work: Pass) -> tuple[list[int], int]:
    """The extents, along the axes in the order of `Pass.axes`, and the number of totals."""
    stage, (along, kept, rows_are_contiguous) = work.stage, work.axes()
    length = math.prod(stage.shape[axis] for axis in along)
    room = LANES
    if rows_are_contiguous and length >= (_LONG_ROW if stage.sums else _WIDTH):
        room = 1 if stage.sums else vector_lanes()  # a scan goes faster only with lines side by side
    elif rows_are_contiguous:
        room = max(_WIDTH, LANES // max(length, 1))
    columns = _box([stage.shape[axis] for axis in kept], room)
    width = math.prod(columns)
    rows = _box([stage.shape[axis] for axis in along], LANES // width)
    if stage.sums:
        most = vector_lanes() if stage.fold is ADD else _WIDTH // 2
        most = _WIDTH if "tail" in work.kernels.planes else most
        width *= max(min(most // width, math.prod(rows) // 8), 1)
    return rows + columns, width
