"""Prove at one stroke that a constant is the correctly rounded result over a whole stretch of inputs.

The input becomes a ball that covers the stretch. The engine carries its radius through the definition,
as it does its own, so the result's ball holds the true value at every point of the stretch.
"""

from __future__ import annotations

import numpy as np

from conformance.references.ball import Apply, Ball, Input, apply, constant, walk, where
from conformance.references.formats import FORMATS, Array
from conformance.references.primitives import BUDGET, Local, Primitive
from conformance.references.questions import Question
from conformance.references.rounding import INEXACT
from conformance.references.tiers import Number, Tier
from conformance.sweeping.measuring import DOUBTS, Bound
from conformance.sweeping.tallies import Tally


def _widened(tier: Tier, middle: Number, radius: Number) -> Local:
    return Local(middle, lambda dx, _: dx, own_error=tier.head(radius))


_WIDENED = Primitive("widened", _widened, 2)


def is_right_throughout(tally: Tally, first: Array, last: Array, got: Array) -> Array:
    """For each stretch from `first` to `last`, of float32 or narrower. False where it cannot be shown."""
    function = tally.function
    call = function.call(first[None])
    bound = Bound.of(call, tally.output)
    nodes = list(walk(bound.root))
    # A value that is made from a budget would be that of the middle alone.
    if any(isinstance(node, Apply) and node.primitive is BUDGET for node in nodes):
        return np.zeros(got.shape, bool)
    low, high = first.astype(np.float64), last.astype(np.float64)
    middle, radius = (Input(got.shape, (), low.dtype) for _ in range(2))
    (x,) = (node for node, array in bound.inputs.items() if array is call.arrays[function.swept[0]])
    rebuilt: dict[Ball, Ball] = {x: apply(_WIDENED, middle, radius)}
    for node in nodes:
        if any(operand in rebuilt for operand in node.operands):
            rebuilt[node] = node.over((rebuilt.get(each, each) for each in node.operands), node.shape)
    inputs = bound.inputs | {middle: (low + high) / 2, radius: np.abs(high - low) / 2}  # both are exact
    root = rebuilt.get(bound.root, bound.root)
    if stored := FORMATS.get(got.dtype):  # far past overflow a ball may be wide, and still round one way
        root = where(abs(root) > constant(2 * stored.largest), root * constant(np.inf), root)
    bound = bound._replace(root=root, inputs=inputs)
    question = Question("compare", got.dtype, bound.arithmetic)
    flags = bound.answer(bound.rungs(question)[0], question, got).flags
    # A ball has no sign of zero, and none is centred on NaN.
    is_plain = np.isfinite(low) & np.isfinite(high) & (low != 0) & (high != 0)
    return is_plain & (flags & (INEXACT | DOUBTS | tally.faults) == 0)
