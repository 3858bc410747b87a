"""Two-dimensional convolution."""

from typing import Any

import numpy as np

from conformance.catalogue.common import floats
from conformance.catalogue.layers import images
from conformance.causes import Cause
from conformance.declarations import Arguments, Operator, Question, Variant
from conformance.references.ball import Ball, along_axis
from conformance.references.operators import convolution
from conformance.signatures import ABSENT, Draw, Operand, Signature


def _sizes(draw: Draw) -> tuple[int, int, int, int]:
    """Channels in and out per group, and the result's height and width. A long case has one long sum."""
    if draw.size == "tiny":
        return draw.side(), draw.side(), draw.side(), draw.side()
    if draw.size == "medium":
        return draw.choice(3, 8, 17, 1), draw.choice(4, 9, 1), draw.choice(2, 3), draw.choice(5, 9)
    return draw.choice((257, 2, 2, 2), (520, 1, 1, 2), (1, 2, 33, 65), (2, 257, 2, 1))


def _per_axis(draw: Draw, plain: int, *others: int) -> tuple[Any, tuple[int, int]]:
    """A parameter as the call has it, and for each axis."""
    first, second = draw.choice(*others), draw.choice(plain, *others)
    given = draw.choice(ABSENT, first, ABSENT, (first, second))
    return given, (plain, plain) if given is ABSENT else (first, first if given == first else second)


def convolutions(draw: Draw) -> Signature:
    inputs, outputs, *results = _sizes(draw)
    groups = draw.choice(1, 1, 2, 3) if draw.size != "long" else 1
    kernel = draw.choice((3, 3), (1, 1), (2, 3), (3, 3), (1, 2))
    (stride, strides), (padding, pads), (dilation, gaps) = (
        _per_axis(draw, *options) for options in ((1, 2, 3), (0, 1, 1, 2), (1, 2))
    )
    spare = draw.between(0, 1)  # a last row and column that a stride may never reach
    extents = (
        max((count - 1) * step + (size - 1) * gap + 1 - 2 * pad + spare, 1)
        for count, size, step, pad, gap in zip(results, kernel, strides, pads, gaps, strict=True)
    )
    operands = {
        "x": images(draw, (draw.choice(1, 2), inputs * groups, *extents)),
        "weight": images(draw, (outputs * groups, inputs, *kernel), "partner"),
    }
    if draw.one_in(3):
        operands["bias"] = Operand((outputs * groups,), "learned")
    return draw.signature(
        operands, stride=stride, padding=padding, dilation=dilation, groups=groups if groups > 1 else ABSENT
    )


def _flipped(arguments: Arguments) -> Arguments:
    weight: Ball = arguments["weight"]
    return {"weight": weight.take({a: along_axis(np.arange(weight.shape[a])[::-1], a, 4) for a in (2, 3)})}


FLIPPED = Variant(
    Cause(
        "kernel-flipped",
        "convention",
        "The kernel is flipped, as in signal processing, where neural networks correlate.",
        "Flip the kernel before the call.",
    ),
    _flipped,
)
PADDING_SKIPPED = Variant(
    Cause(
        "padding-skipped",
        "lossy",
        "Padding is skipped instead of multiplied, so a NaN or infinite weight does not spoil the border.",
        "Pad the input with zeros first, and convolve without padding.",
    ),
    {"_pads_with_zeros": False},
    when=lambda arguments: arguments.get("padding", 0) not in (0, (0, 0)),
)

CONV2D = Operator(
    convolution.conv2d,
    convolutions,
    variants=(FLIPPED, PADDING_SKIPPED),
    questions=(
        Question(
            "axes",
            "Is the kernel flipped?",
            {"x": floats([[[1, 2, 4]]]), "weight": floats([[[1, 10]]])},
            "no",
            {FLIPPED.cause: "yes"},
        ),
    ),
    tensors=("bias",),
    differentiable=("x", "weight", "bias"),
    shares={"long": 0.5, "strided": 0, "huge": 0},
)
