"""The public functions. They take NumPy, PyTorch, JAX and CuPy arrays alike."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from conformance import shortcuts
from conformance.calls import Nested, as_array, device_for, leaves, mapped, parse_call
from conformance.catalogue import operator_named
from conformance.declarations import Operator
from conformance.descriptions import array_text, difference
from conformance.errors import UsageError
from conformance.fits import Answer
from conformance.graphs import graph_of
from conformance.references.ball import Refused
from conformance.references.formats import FORMATS, Array, DType
from conformance.references.gpu.arrays import DeviceArray
from conformance.truths import Reference, declared_arithmetic
from conformance.verdicts import Verdict, verdict_on


def reference(
    operator: str | Operator, /, *inputs: Any, cotangent: Any = None, device: str | None = None, **params: Any
) -> Nested:
    """The correctly rounded result: NumPy arrays, or CuPy arrays if an input is on the GPU that computes it.

    With `cotangent` it is the vector-Jacobian product: one array, or a tuple if several inputs have one.
    `device` is "cpu" or "cuda", and by default the one that holds the data.
    """
    device = device_for(device, [inputs, list(params.values()), cotangent])
    call = parse_call(operator_named(operator), inputs, params, cotangent, device)
    result = mapped(_exported, Reference(call, device=device).rounded())
    return result[0] if len(call.wrt) == 1 else result


def _exported(array: Any) -> Any:
    return array.home.driver.export(array) if isinstance(array, DeviceArray) else array


def judge(
    operator: str | Operator,
    /,
    *inputs: Any,
    output: Any,
    cotangent: Any = None,
    accumulator: Any = None,
    intermediates: Any = None,
    strict: bool = False,
    device: str | None = None,
    **params: Any,
) -> Verdict:
    """Grade `output` as the result of the call, or with `cotangent` as its vector-Jacobian product.

    `accumulator` and `intermediates` declare the dtypes in which sums and other steps are meant to be
    held. With `strict`, a `lossy` result does not pass.
    """
    answer = _glanced(operator, inputs, params, output, cotangent, accumulator, intermediates, device)
    return answer if isinstance(answer, Verdict) else verdict_on(answer, strict=strict)


def assert_conforms(
    operator: str | Operator,
    /,
    *inputs: Any,
    output: Any,
    cotangent: Any = None,
    accumulator: Any = None,
    intermediates: Any = None,
    strict: bool = False,
    device: str | None = None,
    **params: Any,
) -> Verdict:
    """Like `judge`, but raises an AssertionError that says why, unless the verdict passes."""
    __tracebackhide__ = True  # for pytest
    answer = _glanced(operator, inputs, params, output, cotangent, accumulator, intermediates, device)
    if isinstance(answer, Verdict):
        return answer
    verdict = verdict_on(answer, strict=strict)
    if verdict.passed:
        return verdict
    arrays = {
        name: "; ".join(map(array_text, list(leaves(value))[:3]))
        for name, value in answer.call.arrays.items()
    }
    raise AssertionError(verdict_text(answer, verdict, arrays | verdict_rows(answer, verdict)))


def verdict_rows(answer: Answer, verdict: Verdict) -> dict[str, str]:
    """The worst element and the cause, by label."""
    found = difference(answer, verdict.place)
    rows = {"at": found.where, "got": found.got, "true": found.true, "error": found.error}
    rows["likely" if verdict.likely else "cause"] = (
        f"{verdict.cause}: {verdict.explanation}" if verdict.cause else ""
    )
    return {label: text for label, text in (rows | {"remedy": verdict.remedy}).items() if text}


def verdict_text(answer: Answer, verdict: Verdict, rows: dict[str, str]) -> str:
    width = max(8, *map(len, rows))
    lines = (
        f"  {label:{width}} {text}".replace("\n", "\n" + " " * (width + 3)) for label, text in rows.items()
    )
    return "\n".join([f"{verdict.grade.upper()}  {answer.call}", *lines])


def _glanced(
    operator: str | Operator, inputs: tuple[Any, ...], params: dict[str, Any], *rest: Any
) -> Verdict | Answer:
    """The verdict, if a shortcut passes the answer. The arguments are those of `_answer`."""
    output, cotangent, accumulator, intermediates, device = rest
    words: list[Hashable] = [operator_named(operator), len(inputs), *params]
    values = [*inputs, *params.values(), output]
    if cotangent is not None or accumulator is not None or intermediates is not None:
        words.append(None)
        values[-1:] = cotangent, output, accumulator, intermediates
    arrays: list[Array] = []
    if device not in (None, "cpu") or not shortcuts.describe(values, words, arrays):
        return _answer(operator, inputs, params, *rest)
    key, answer = tuple(words), None
    if found := shortcuts.known(key):
        shortcut = found[0]
    else:
        answer = _answer(operator, inputs, params, *rest)
        given = dict(zip(answer.call.operator.inputs, inputs, strict=True)) | params
        shortcut = shortcuts.remember(key, answer, arrays, given)
    if shortcut and (verdict := shortcut.verdict(arrays)) is not None:
        return verdict
    return answer or _answer(operator, inputs, params, *rest)


def _answer(
    operator: str | Operator,
    inputs: tuple[Any, ...],
    params: dict[str, Any],
    output: Any,
    cotangent: Any,
    accumulator: Any,
    intermediates: Any,
    device: str | None,
) -> Answer:
    device = device_for(device, [inputs, list(params.values()), cotangent, output])
    call = parse_call(operator_named(operator), inputs, params, cotangent, device)
    truth = Reference(call, device=device)
    try:
        graph = graph_of(call)
    except Refused:
        parts = [each for each in leaves(output) if hasattr(each, "ndim")] or [output]
        return Answer(truth, [as_array("output", each, device) for each in parts])
    parts = [output]
    if isinstance(output, tuple | list) and (
        len(graph.outputs) > 1
        or any(hasattr(each, "ndim") and each.ndim for each in leaves(output))
        or (call.gradient and isinstance(output, tuple))
    ):
        parts = list(leaves(output))
    elif len(graph.outputs) > 1 and call.gradient:
        raise UsageError(
            f"{call.operator.name} has gradients for {' and '.join(call.wrt)}. "
            "Pass them as a tuple, with None for any to leave out."
        )
    if all(part is None for part in parts):
        raise UsageError("output is None, so there is nothing to judge.")
    if not call.gradient and any(part is None for part in parts):
        raise UsageError("output holds None, which only a gradient that is left out may be.")
    dtypes = [*graph.dtypes, *graph.dtypes[-1:] * len(parts)]
    got = [
        None if part is None else _output(part, dtype, device)
        for part, dtype in zip(parts, dtypes, strict=False)
    ]
    return Answer(truth, got, declared_arithmetic(accumulator, intermediates)(truth.tight()))


def _output(value: Any, dtype: DType, device: str) -> Array:
    """Python's own numbers have no dtype, so they are read in the result's."""
    array = as_array("output", value, device)
    if hasattr(value, "dtype") or (dtype not in FORMATS and array.dtype in FORMATS):
        return array
    with np.errstate(over="ignore"):
        converted = array.astype(dtype)
    return converted if dtype in FORMATS or np.array_equal(converted, array) else array
