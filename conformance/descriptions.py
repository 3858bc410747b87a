"""Arrays, and the place where an answer goes wrong, as short text."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from conformance.calls import leaves
from conformance.fits import Answer
from conformance.graphs import graph_of
from conformance.references import rounding
from conformance.references.ball import Refused
from conformance.references.formats import FORMATS, Array, DType
from conformance.truths import Place

_SHOWN = 12


def number(value: Any, dtype: DType) -> str:
    """The shortest text that reads back as this value of the dtype."""
    if dtype not in FORMATS:
        return str(int(value))
    exact = float(value)
    with np.errstate(over="ignore"):
        texts = (float(f"{exact:.{digits}g}") for digits in range(1, 18))
        return repr(
            exact
            if exact == round(exact, 0) and abs(exact) < 1e9
            else next((t for t in texts if dtype.type(t) == exact), exact)
        )


def array_text(array: Array) -> str:
    def at(position: int) -> str:
        return number(np.asarray(array[np.unravel_index(position, array.shape)]), array.dtype)

    if array.size <= _SHOWN:
        values = [number(each, array.dtype) for each in np.asarray(array).flat]
    else:
        values = [*map(at, range(_SHOWN - 3)), "…", at(array.size - 2), at(array.size - 1)]
    steps = tuple(stride // array.itemsize for stride in array.strides)
    is_plain = all(
        extent < 2 or step == math.prod(array.shape[axis + 1 :])
        for axis, (extent, step) in enumerate(zip(array.shape, steps, strict=True))
    )
    layout = "" if is_plain or not array.size else f", strides {steps}"
    return f"[{', '.join(values)}]  {array.dtype.name} {array.shape}{layout}"


def kinds_text(arrays: list[Any], dtypes: list[DType]) -> str:
    return "; ".join(f"{dtype.name} {array.shape}" for array, dtype in zip(arrays, dtypes, strict=True))


class Difference(NamedTuple):
    where: str
    got: str
    true: str
    error: str = ""
    place: Place | None = None
    value: Array | None = None  # the true one
    allowed: float = 0.0  # the absolute error, before the result is stored


def difference(answer: Answer, place: Place | None = None) -> Difference:
    """At `place`, or else at the element that is farthest outside its budget."""
    fit, reference = answer.fit, answer.reference
    given = [got for got in answer.got if got is not None]
    place = place or fit.worst(rounding.OUTSIDE) or fit.worst()
    if fit.mismatch or place is None:
        got = kinds_text(given, [each.dtype for each in given])
        try:
            graph, _ = reference.truth()
        except Refused as refusal:
            return Difference("", "; ".join(map(array_text, given)), f"an error: {refusal}")
        return Difference("", got, kinds_text(graph.outputs, graph.dtypes))
    got_array, comparison = answer.got[place.output], fit.comparisons[place.output]
    assert got_array is not None and comparison is not None
    value, budget = (reference.ask(kind, place, answer.tight) for kind in ("round", "budget"))
    own = np.asarray(got_array[place.element])
    allowed, dtype = np.inf if budget is None else float(budget), got_array.dtype
    got, true = (
        number(own, dtype),
        "undecided" if value is None else number(value, dtype),
    )
    error = ""
    if value is not None and np.isfinite(value) and np.isfinite(own):
        ulps = float(np.asarray(comparison.ulps[place.element]))
        if dtype in FORMATS and value != 0 and ulps < np.inf:
            error = f"{ulps:.3g} ulp; {allowed / FORMATS[dtype].gap(float(value)) + 0.5:.3g} allowed"
        else:
            error = f"{abs(own.item() - value.item()):.3g}; {allowed:.3g} allowed"
    return Difference(
        place_text(answer, place),
        got,
        true,
        error.replace("inf allowed", "no bound here"),
        place,
        value,
        allowed,
    )


def output_names(answer: Answer) -> list[str]:
    """The only result of a call has none."""
    call = answer.call
    if call.gradient:
        return [
            f"d{name}" + (f"[{n}]" if isinstance(call.arrays[name], list) else "")
            for name in call.wrt
            for n, _ in enumerate(leaves(call.arrays[name]))
        ]
    count = len(graph_of(call).outputs)
    return [f"result[{n}]" for n in range(count)] if count > 1 else [""]


def place_text(answer: Answer, place: Place) -> str:
    name = output_names(answer)[place.output]
    return f"{name or 'result'}{list(place.element)}" if place.element else name
