"""Windows and ordering."""

import math
from typing import Any

import numpy as np

from conformance.catalogue.common import MANY_PARAMETERS, in_float32
from conformance.catalogue.statistics import along_one_axis
from conformance.causes import Cause
from conformance.declarations import Arguments, Operator, Variant
from conformance.references.ball import Shape
from conformance.references.operators import windows
from conformance.signatures import ABSENT, Draw, Signature

# Ties at small lengths, fractions that float32 rounds up or down, and the ends.
_FRACTIONS = (0.25, 0.1, 0.5, 0.35, 1 / 3, 0.125, 0.7, 0.45, 0.3, 0.9, 0.0, 1.0)


def _frame(draw: Draw) -> tuple[Shape, tuple[int, ...], dict[str, Any]]:
    """A shape, its windowed axes, and the parameters that `slice` and `crop` share."""
    shape = tuple(extent or 6 for extent in draw.shape(least_rank=1))
    first = draw.axis(shape)
    axes = (first, *(a for a in range(len(shape)) if a != first % len(shape) and draw.one_in(3)))
    policy = draw.choice(ABSENT, ABSENT, ABSENT, *windows.POLICIES)
    fill = (
        draw.choice(ABSENT, 7, *(() if draw.integer else (-0.1,)))
        if policy in ("pad", "constant")
        else ABSENT
    )
    leading = axes == tuple(range(len(axes))) and draw.one_in(2)
    return shape, axes, {"axis": ABSENT if leading else axes, "out_of_bounds": policy, "fill": fill}


def _may_leave(draw: Draw, params: dict[str, Any]) -> bool:
    """A refusal has no gradient. Long axes are left only by a little, to keep the padding short."""
    refuses = params["out_of_bounds"] in (ABSENT, "error")
    return not draw.gradient and draw.one_in(8) if refuses else True


def _missed_ties(length: int) -> list[float]:
    """Fractions that fall short of a tie in float32, by so little that one more rounding may reach it."""
    ties = ((index + 0.5) / length for index in range(0, length, length // 16 + 1))
    return [tie for tie in ties if float(np.float32(tie)) < tie]


def slices(draw: Draw) -> Signature:
    shape, axes, params = _frame(draw)
    first_name = draw.choice("rel_start", "rel_start", "start")
    last_name = draw.choice("rel_shape", "rel_end", "shape", "end", "rel_shape", None)
    leaves, firsts, lasts = _may_leave(draw, params), [], []
    for length in (shape[axis] for axis in axes):
        low, high = sorted(draw.choice(*_FRACTIONS) for _ in range(2))
        if leaves:
            reach = min(length, 16) / length
            low, high = (
                low - draw.choice(0, 0.25, low, 2.5) * reach - low * draw.between(0, 1),
                high + draw.choice(0, 0.5, 2.25) * reach,
            )
        if first_name == "rel_start" and draw.one_in(2):
            low = draw.choice(*[tie for tie in _missed_ties(length) if tie <= high] or [low])
        elif draw.one_in(3):
            high = draw.choice(*[tie for tie in _missed_ties(length) if tie >= low] or [high])
        first = low if first_name == "rel_start" else math.floor(low * length)
        begin = low * length if first_name == "rel_start" else first
        firsts.append(first)
        size = max(high * length - begin, 0)
        lasts.append(
            {
                "rel_shape": round(size / length, 6),
                "rel_end": high,
                "shape": int(size),
                "end": math.ceil(high * length),
            }.get(last_name or "")
        )
    window = {first_name: tuple(firsts)} | ({last_name: tuple(lasts)} if last_name else {})
    return draw.signature({"x": draw.operand(shape)}, **window, **params)


def crops(draw: Draw) -> Signature:
    shape, axes, params = _frame(draw)
    leaves = _may_leave(draw, params)
    sizes = tuple(
        shape[axis] + draw.choice(1, 3, 9)
        if leaves and draw.one_in(2)
        else int(shape[axis] * draw.choice(*_FRACTIONS))
        for axis in axes
    )
    position = ABSENT if draw.one_in(2) else tuple(draw.choice(*_FRACTIONS) for _ in axes)
    rounding = draw.choice(ABSENT, ABSENT, "round", "truncate")
    return draw.signature(
        {"x": draw.operand(shape)}, shape=sizes, position=position, rounding=rounding, **params
    )


def mirrored_slice(arguments: Arguments) -> tuple[Arguments, tuple[int, ...]] | None:
    """The same relative window, measured from the other end of its axes."""
    start, end = arguments.get("rel_start"), arguments.get("rel_end")
    if not isinstance(start, tuple) or not isinstance(end, tuple):
        return None
    if any(float(np.float32(1 - each)) != 1 - float(np.float32(each)) for each in (*start, *end)):
        return None
    changes = {"rel_start": tuple(1 - each for each in end), "rel_end": tuple(1 - each for each in start)}
    return changes, arguments.get("axis") or tuple(range(len(start)))


def _snapped(name: str, how: str, snap: windows.Snap) -> Variant:
    cause = Cause(
        name,
        "convention",
        f"The window's position is {how}.",
        "Round the exact position to nearest, ties away from zero.",
    )
    return Variant(cause, {"_snap": snap})


SNAPS = (
    _snapped("position-truncated", "truncated instead of rounded", math.trunc),
    _snapped("position-floored", "rounded down instead of to nearest", math.floor),
    _snapped("position-ties-even", "rounded with ties to even instead of away from zero", round),
    _snapped("position-ties-up", "rounded with ties toward +inf instead of away from zero", windows.ties_up),
)
REFLECTIONS = tuple(
    Variant(
        Cause(
            "other-reflection",
            "convention",
            "Reflection differs in whether it repeats the edge element.",
            "Swap reflect and reflect_101.",
        ),
        {"out_of_bounds": other},
        when=lambda arguments, own=own: arguments.get("out_of_bounds") in own,  # type: ignore[misc]
    )
    for own, other in ((("reflect", "reflect_1001"), "reflect_101"), (("reflect_101",), "reflect"))
)


def _has_relative_anchor_and_size(arguments: Arguments) -> bool:
    return "rel_start" in arguments and ("shape" in arguments or "rel_shape" in arguments)


FLOAT32_ANCHOR = Variant(
    Cause(
        "anchor-rounded-twice",
        "convention",
        "The anchor is rounded to float32 and then to an integer, so the window may be one element off.",
        "Round each exact edge once, ties away from zero.",
    ),
    # A size in elements is added to the rounded anchor, and a relative one to the exact fraction.
    lambda arguments: {
        "_edges": windows.from_float32_anchor if "shape" in arguments else windows.float32_anchor
    },
    _has_relative_anchor_and_size,
)
# An end that is given and one that is summed take different steps, so neither is evidence for the other.
FLOAT32_EDGES = tuple(
    Variant(
        Cause(
            "position-rounded-twice",
            "convention",
            "Positions are rounded to float32 before they are rounded to integers.",
            FLOAT32_ANCHOR.cause.remedy,
        ),
        {"_edges": windows.float32_edges},
        when,
    )
    for when in (
        _has_relative_anchor_and_size,
        lambda arguments: not _has_relative_anchor_and_size(arguments),
    )
)
FLOAT32_FILL = in_float32("fill")
_INTEGERS = ("uint8", "int64")

SLICE = Operator(
    windows.slice,
    slices,
    _INTEGERS,
    variants=(
        FLOAT32_ANCHOR,
        *(
            Variant(
                Cause(name, "convention", explanation, "Round each exact edge once, ties away from zero."),
                {"_edges": edges},
            )
            for name, explanation, edges in (
                (
                    "anchor-truncated",
                    "The window's anchor is truncated instead of rounded.",
                    windows.anchor_truncated,
                ),
                (
                    "size-rounded-apart",
                    "The anchor and the size are rounded apart, instead of the two edges.",
                    windows.size_kept,
                ),
            )
        ),
        *FLOAT32_EDGES,
        *SNAPS,
        *REFLECTIONS,
        FLOAT32_FILL,
    ),
    choices={"out_of_bounds": windows.POLICIES},
    signed_zeros=True,
    mirror=mirrored_slice,
    shares=MANY_PARAMETERS,
)
CROP = Operator(
    windows.crop,
    crops,
    _INTEGERS,
    variants=(*SNAPS, *REFLECTIONS, FLOAT32_FILL),
    choices={"out_of_bounds": windows.POLICIES, "rounding": ("round", "truncate")},
    signed_zeros=True,
    shares=MANY_PARAMETERS,
)
SORT = Operator(windows.sort, along_one_axis, ("int8", "uint8", "int64"))
