"""The public functions. They take NumPy, PyTorch, JAX and CuPy arrays alike."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from conformance.calls import Nested, as_array, dtype_named, leaves, parse_call
from conformance.catalogue import operator_named
from conformance.descriptions import array_text, difference
from conformance.errors import UsageError, unknown_name
from conformance.fits import Answer, Reference
from conformance.graphs import graph_of
from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Refused
from conformance.references.formats import FORMATS, Array, DType, Format
from conformance.verdicts import Verdict, verdict_on


def reference(
    operator: str, /, *inputs: Any, cotangent: Any = None, device: str = "cpu", **params: Any
) -> Nested:
    """The correctly rounded result, as NumPy arrays.

    With `cotangent` it is the vector-Jacobian product: one array, or a tuple if several inputs have one.
    """
    if device != "cpu":
        raise unknown_name("device", device, ["cpu"])
    call = parse_call(operator_named(operator), inputs, params, cotangent)
    result = Reference(call).rounded()
    return result[0] if len(call.wrt) == 1 else result


def judge(
    operator: str,
    /,
    *inputs: Any,
    output: Any,
    cotangent: Any = None,
    accumulator: Any = None,
    intermediates: Any = None,
    strict: bool = False,
    **params: Any,
) -> Verdict:
    """Grade `output` as the result of the call, or with `cotangent` as its vector-Jacobian product.

    `accumulator` and `intermediates` declare the dtypes in which sums and other steps are meant to be
    held. With `strict`, a `lossy` result does not pass.
    """
    return verdict_on(
        _answer(operator, inputs, params, output, cotangent, accumulator, intermediates), strict=strict
    )


def assert_conforms(
    operator: str,
    /,
    *inputs: Any,
    output: Any,
    cotangent: Any = None,
    accumulator: Any = None,
    intermediates: Any = None,
    strict: bool = False,
    **params: Any,
) -> Verdict:
    """Like `judge`, but raises an AssertionError that says why, unless the verdict passes."""
    __tracebackhide__ = True  # for pytest
    answer = _answer(operator, inputs, params, output, cotangent, accumulator, intermediates)
    verdict = verdict_on(answer, strict=strict)
    if verdict.passed:
        return verdict
    found = difference(answer, verdict.place)
    rows = {
        name: "; ".join(map(array_text, list(leaves(value))[:3]))
        for name, value in answer.call.arrays.items()
    }
    rows |= {"at": found.where, "got": found.got, "true": found.true, "error": found.error}
    rows |= {
        "likely" if verdict.likely else "cause": f"{verdict.cause}: {verdict.explanation}",
        "remedy": verdict.remedy,
    }
    lines = [f"  {label:8} {text}" for label, text in rows.items() if text]
    raise AssertionError("\n".join([f"{verdict.grade.upper()}  {answer.call}", *lines]))


def _answer(
    operator: str,
    inputs: tuple[Any, ...],
    params: dict[str, Any],
    output: Any,
    cotangent: Any,
    accumulator: Any,
    intermediates: Any,
) -> Answer:
    call = parse_call(operator_named(operator), inputs, params, cotangent)
    truth = Reference(call)
    try:
        graph = graph_of(call)
    except Refused:
        return Answer(truth, as_array("output", output))
    parts = [output]
    if isinstance(output, tuple | list) and (
        len(graph.outputs) > 1
        or any(hasattr(each, "ndim") and each.ndim for each in leaves(output))
        or (call.gradient and isinstance(output, tuple))
    ):
        parts = list(leaves(output))
    elif len(graph.outputs) > 1 and call.gradient:
        raise UsageError(
            f"{operator} has gradients for {' and '.join(call.wrt)}. "
            "Pass them as a tuple, with None for any to leave out."
        )
    if all(part is None for part in parts):
        raise UsageError("output is None, so there is nothing to judge.")
    if not call.gradient and any(part is None for part in parts):
        raise UsageError("output holds None, which only a gradient that is left out may be.")
    dtypes = [*graph.dtypes, *graph.dtypes[-1:] * len(parts)]
    got = [None if part is None else _output(part, dtype) for part, dtype in zip(parts, dtypes, strict=False)]
    return Answer(truth, got, _declared(truth.tight(), accumulator, intermediates))


def _output(value: Any, dtype: DType) -> Array:
    """Python's own numbers have no dtype, so they are read in the result's."""
    array = as_array("output", value)
    if hasattr(value, "dtype") or (dtype not in FORMATS and array.dtype in FORMATS):
        return array
    with np.errstate(over="ignore"):
        converted = array.astype(dtype)
    return converted if dtype in FORMATS or np.array_equal(converted, array) else array


def _format(name: str, given: Any) -> Format:
    if (dtype := dtype_named(given)) not in FORMATS:
        raise UsageError(f"{name} must be a floating-point dtype, not {dtype}.")
    return FORMATS[dtype]


def _declared(tight: Arithmetic, accumulator: Any, intermediates: Any) -> Arithmetic:
    if accumulator is None and intermediates is None:
        return tight
    sums = tight.sums if accumulator is None else _format("accumulator", accumulator)
    steps = tight.steps if intermediates is None else _format("intermediates", intermediates)
    return replace(tight, steps=steps, sums=sums, limits="inputs")
