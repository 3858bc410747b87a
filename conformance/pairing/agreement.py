"""Whether two results agree: one definition must hold them both within its budget."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from conformance import causes
from conformance.declarations import Variant
from conformance.diagnosis import Diagnosis, storage_format
from conformance.errors import UsageError
from conformance.fits import Answer
from conformance.graphs import Variants, graph_of
from conformance.identifying.models import Model, Observation
from conformance.identifying.serving import Returned
from conformance.pairing.sides import Side
from conformance.references.ball import Refused
from conformance.references.formats import FORMATS, Array
from conformance.reports.model import PASSING
from conformance.truths import Reference

# Overflow is an honest result too, but not the same one.
_HARMLESS = (None, causes.SUMMATION_ORDER, causes.FLUSH)


def _extents(seen: Observation, array: Array) -> list[int]:
    """A function that takes only rows is given a line as one, and returns it so."""
    is_line = all(each.ndim == 1 for each in seen.call.inputs)
    return [extent for extent in array.shape if extent != 1 or not is_line]


def answer_under(model: Model, seen: Observation) -> tuple[Answer, Variants] | None:
    """In the definition's dtype. None if the model gives no result for this call."""
    call, variants = model.applied(seen.call)
    try:
        graph = graph_of(call, variants)
    except (Refused, UsageError):
        return None
    with np.errstate(all="ignore"):
        got = [
            (array.reshape(output.shape) if array.size == output.size else array).astype(dtype)
            for array, output, dtype in zip(seen.arrays, graph.outputs, graph.dtypes, strict=False)
        ]
    return Answer(Reference(call), got), variants


def _without_subnormals(model: Model, seen: Observation) -> Observation | None:
    """A result that may be flushed to zero may also lose digits there, as softmax's smallest do."""
    got, true = seen.arrays[0], model.value(seen.call)
    if true is None or true.size != got.size or got.dtype not in FORMATS:
        return None
    true = true.reshape(got.shape)
    is_tiny = np.maximum(abs(true), abs(got.astype(np.float64))) < FORMATS[got.dtype].smallest_normal
    mended = np.where(is_tiny, true, got).astype(got.dtype)
    if mended.tobytes() == got.tobytes():
        return None
    return Observation(seen.call, Returned(seen.outcome.status, arrays=(mended, *seen.arrays[1:])))


def holds(model: Model, seen: Observation) -> bool:
    """Whether only ordinary rounding lies between the model and the result."""
    if not (found := answer_under(model, seen)):
        return False
    answer, variants = found
    diagnosis = Diagnosis(answer)
    formulas = [
        (*variants, each)
        for each in diagnosis.variants
        if each.cause.grade in PASSING and not overrides(each, variants)
    ]
    if excuse := next(filter(None, map(diagnosis.within_limits, [variants, *formulas])), None):
        if excuse.from_arithmetic is causes.UNDERFLOW and (mended := _without_subnormals(model, seen)):
            return holds(model, mended)
        return excuse.from_arithmetic in _HARMLESS
    narrow = storage_format(answer)
    in_storage = replace(answer.tight, steps=narrow, any_order=True, limits="inputs")
    return bool(narrow) and any(answer.fits(each, in_storage).passed for each in (variants, *formulas))


def overrides(variant: Variant, others: Iterable[Variant]) -> bool:
    """Whether it replaces the same step as one of them, and so would undo it."""
    steps = (() if callable(each.changes) else each.changes for each in (variant, *others))
    own, *rest = map(set, steps)
    return any(own & each for each in rest)


def mismatch(first: Observation, second: Observation) -> tuple[str, str, str] | None:
    """What sets two results apart before any value does, and how each has it."""
    if not (first.arrays and second.arrays):
        return "refusal", first.text, second.text
    for x, y in zip(first.arrays, second.arrays, strict=False):  # indices may follow values
        if _extents(first, x) != _extents(second, y):
            return "shape", f"it returns shape {x.shape}", f"it returns shape {y.shape}"
        if x.dtype != y.dtype:
            return "dtype", f"it returns {x.dtype}", f"it returns {y.dtype}"
    return None


def _readings(a: Side, b: Side) -> Iterator[Model]:
    """With keywords, either side may take on the other's defaults."""
    every, known = (a.conventions, b.conventions, Model()), []
    for first, second in product(every, every):
        if (model := Model(second.defaults, first.variants)) not in known:
            known.append(model)
            yield model


def agree(a: Side, b: Side, first: Observation, second: Observation) -> bool:
    if mismatch(first, second):
        return False
    pairs = [
        (x.astype(np.float64).ravel(), y.astype(np.float64).ravel(), x.tobytes() == y.tobytes())
        for x, y in zip(first.arrays, second.arrays, strict=False)
    ]
    if all(is_same for _, _, is_same in pairs):
        return True
    # A budget without a bound holds a number and a NaN alike.
    if any(np.any(np.isfinite(x) != np.isfinite(y)) for x, y, _ in pairs):
        return False
    return any(holds(model, first) and holds(model, second) for model in _readings(a, b))
