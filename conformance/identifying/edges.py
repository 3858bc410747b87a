"""Edges of the domain, where the answer is simply what the function returns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conformance.calls import Call
from conformance.catalogue import OPERATORS, moments
from conformance.catalogue.common import floats
from conformance.catalogue.decimals import RULES, TIES_QUESTION
from conformance.declarations import Arguments, Operator
from conformance.identifying import probes
from conformance.identifying.box import Box
from conformance.identifying.epsilon import places
from conformance.identifying.facts import Fact, shown
from conformance.identifying.models import Model, Observation
from conformance.identifying.questions import decided, fitting
from conformance.references.formats import FORMATS, Array

_SPREADS = ("var", "std")
_MEANS = ("mean", "average")
_REDUCTIONS = (*_SPREADS, *_MEANS, "sum")
_COPIES = 67  # a vector loop and its tail may convert differently


class Edge(NamedTuple):
    topic: str
    question: str
    arguments: Arguments


def _signs(*shape: int) -> Array:
    """Alternating along the first axis."""
    return np.where(np.indices(shape)[0] % 2, -1, 1).astype(np.float16)


def _in_float16(call: Call) -> Call:
    pairs = zip(call.arrays, call.inputs, strict=True)
    return replace(call, arrays={name: array.astype(np.float16) for name, array in pairs})


def _edges(box: Box) -> Iterator[Edge]:
    name, scalar = box.operator.name, np.array(3, np.float32)
    if name in _SPREADS:
        yield Edge("ddof", "What if n = ddof and the values are equal?", {"x": floats(2, 2), "ddof": 2})
    if name in _REDUCTIONS:
        yield Edge("axes", "What does the 0-d input 3 give?", {"x": scalar})
        yield Edge("axes", "And with axis=0?", {"x": scalar, "axis": 0})
        yield Edge("axes", "What if an axis is named twice?", {"x": floats([1, 2], [4, 8]), "axis": (1, 1)})
    if name in (*_SPREADS, *_MEANS):
        yield Edge("float16", "What do 128 copies of 1000 give?", {"x": np.full(128, 1000, np.float16)})
    if name in _SPREADS:
        yield Edge("float16", "What do 80,000 values of ±1 give?", {"x": _signs(80_000)})
        yield Edge("float16", "And 8,192 down a strided axis?", {"x": _signs(8192, 2), "axis": 0})
    if places(box.operator) and probes.works_on_lines(box.operator):
        zero = probes.scaled(probes.lines(box.operator, (box.form.length,), box.form.dtype), {"x": 0})
        yield Edge("epsilon", "What does x = 0 give?", zero.arguments)
        yield Edge("float16", "What does x = 0 give?", _in_float16(zero).arguments)
    if name == "cosine_similarity" and FORMATS[box.form.dtype].largest > 1e10:
        yield Edge("range", "What does x = y = (1e10, 0) give?", dict.fromkeys("xy", floats(1e10, 0)))


def literal(box: Box) -> Iterator[Fact]:
    for topic, question, arguments in _edges(box):
        seen, again = box.ask_all([box.call(arguments)] * 2)
        if not seen.arrays:
            yield box.failure(topic, question, seen)
        elif again.text != seen.text:
            yield Fact(topic, question, "it changes from call to call", f"{seen.text}, and then {again.text}")
        else:
            yield Fact(topic, question, shown(seen.arrays[0]), warns=box.warns(seen))


def negative_ddof(box: Box) -> Iterator[Fact]:
    if box.operator.name in (*_SPREADS, "normalize"):
        about = "ddof", "Is -1 honoured?"
        seen = box.ask(box.call({"x": floats(0, 2, 7), "ddof": -1}))
        yield (
            decided(box, *about, seen, fitting([("yes", box.model)], [seen]))
            if seen.arrays
            else box.failure(*about, seen)
        )


def dtypes(box: Box) -> Iterator[Fact]:
    operator, call = box.operator, box.ordinary[0].call
    if not call.inputs or "dtype" in box.form.needed or "dtype" in box.model.defaults:
        return
    yield Fact("dtypes", f"What does {box.form.dtype.name} give?", box.ordinary[0].arrays[0].dtype.name)
    if not (probes.works_on_lines(operator) or operator.elementwise):
        return
    if probes.works_on_lines(operator) and box.form.dtype != np.float16:
        about = "dtypes", "What does float16 give?"
        seen = box.ask(
            _in_float16(probes.lines(operator, (box.form.length,), box.form.dtype, box.form.needed))
        )
        yield Fact(*about, seen.arrays[0].dtype.name) if seen.arrays else box.failure(*about, seen)
    about = "dtypes", "What does int32 give?"
    whole = np.resize(np.arange(1, 5, dtype=np.int32), box.form.length)
    seen = box.ask(probes.call_of(operator, dict.fromkeys(operator.inputs, whole) | dict(call.params)))
    if not seen.arrays:
        yield box.failure(*about, seen)
        return
    got = seen.arrays[0]
    in_floats = {
        name: each.astype(np.float64) for name, each in zip(seen.call.arrays, seen.call.inputs, strict=True)
    }
    true = None if got.dtype in FORMATS else box.model.value(replace(seen.call, arrays=in_floats))
    is_cut = true is not None and (true % 1).any() and np.array_equal(np.trunc(true).ravel(), got.ravel())
    yield Fact(*about, got.dtype.name + ", truncated" * bool(is_cut), warns=box.warns(seen))


def weight_shapes(box: Box) -> Iterator[Fact]:
    if box.operator.name != "average":
        return
    for question, shape, own, axis in (
        ("Do 1-D weights follow axis=0 of a square matrix?", (3, 3), (3,), 0),
        ("May weights have the shape of a tuple of axes?", (2, 3, 4), (2, 4), (0, 2)),
        ("Do weights with an axis of length 1 stretch?", (2, 3), (1, 3), 1),
    ):
        x, weights = abs(probes.values(shape)), abs(probes.values(own)) + 0.5
        seen = box.ask(box.call({"x": x, "weights": weights, "axis": axis}))
        if not seen.arrays:
            yield box.failure("broadcasting", question, seen)
            continue
        readings = {"yes": seen.call}
        if isinstance(axis, int):
            label = "yes" if 1 in own else "no, they follow the last axis"
            readings[label] = box.call(
                seen.call.arguments | {"weights": np.broadcast_to(seen.call.arrays["weights"], shape).copy()}
            )
        found = [label for label, call in readings.items() if box.model.gives(seen._replace(call=call))]
        yield decided(box, "broadcasting", question, seen, found)


def cancellation(box: Box) -> Iterator[Fact]:
    """E[x²] - E[x]² has a budget that holds nearly anything here, so the same values, centred, must pass."""
    one_pass = [each for each in box.operator.variants if each.cause == moments.ONE_PASS.cause]
    if not one_pass or not probes.works_on_lines(box.operator):
        return
    about = "formula", "Does a large mean cancel the variance?"
    offset = 10_000 * 2.0 ** ((FORMATS[box.form.dtype].precision - 24) // 2)
    shortest = min(each.call.inputs[0].size for each in box.ordinary)
    steps = np.resize(np.arange(4.0), max(shortest, 4))
    seen, centred = box.ask_all(box.call({"x": each}) for each in (offset + steps, steps - 1.5))
    plain = box.model.without(one_pass)
    if not seen.arrays or not centred.arrays:
        yield Fact(*about, None, (centred if seen.arrays else seen).text)
    elif box.model.narrow or FORMATS[box.form.dtype].precision < 24:
        yield Fact(*about, None, "its arithmetic is too narrow for either formula to show")
    elif fitting([("no", plain)], [seen]):
        yield Fact(*about, "no")
    elif plain.fits([centred]) and plain.plus(*one_pass).fits([seen]):
        yield Fact(*about, "yes, as in E[x²] - E[x]²", f"for {offset:.0f} + (0, 1, 2, 3) {seen.text}")
    else:
        yield Fact(*about, None, f"for {offset:.0f} + (0, 1, 2, 3) {seen.text}, which neither formula gives")


def _rule_for_fractions(box: Box, target: str) -> Fact:
    """Which of the operators that make whole numbers it agrees with."""
    about = "casts", "How does a fraction become an integer?"
    x = np.tile(TIES_QUESTION.arguments["x"], 13)
    seen = box.ask(box.call({"x": x if target[0] != "u" else np.append(abs(x), 3.5), "dtype": target}))
    if not seen.arrays:
        return box.failure(*about, seen)
    candidates: dict[str, tuple[Operator, Model]] = {
        "truncated": (OPERATORS["trunc"], Model()),
        "rounded, ties even": (OPERATORS["rint"], Model()),
    }
    for rule in RULES.keys() - {"truncate"}:
        candidates[f"rounded, ties {rule}"] = OPERATORS["rint"], Model(variants=(RULES[rule],))
    found = [
        label
        for label, (operator, model) in sorted(candidates.items())
        if model.gives(Observation(replace(seen.call, operator=operator, params={}), seen.outcome))
    ]
    return decided(box, *about, seen, found)


def casts(box: Box) -> Iterator[Fact]:
    """What has no integer is undefined in C, so no budget holds there."""
    if box.operator.name != "cast":
        return
    if "int" in (own := "int32" if box.takes("dtype") else box.model.defaults["dtype"]):
        yield _rule_for_fractions(box, own)
    for target, values in (("int32", (np.nan, np.inf, -np.inf, 3e9, -3e9)), ("uint8", (300, -1, np.nan))):
        about = "casts", f"What are {shown(floats(*values))} in {target}?".replace("e+09", "e9")
        every = box.ask_all(
            box.call({"x": np.full(_COPIES, each, np.float32), "dtype": target}) for each in values
        )
        if failed := next((each for each in every if not each.arrays), None):
            yield box.failure(*about, failed)
            continue
        results = [list(dict.fromkeys(each.arrays[0].ravel().tolist())) for each in every]
        text = ", ".join(" or ".join(map(str, each)) for each in results)
        warns = any(map(box.warns, every))
        if max(map(len, results)) > 1:
            yield Fact(*about, "it depends on the position", text, warns)
        else:
            yield Fact(*about, text, warns=warns)
