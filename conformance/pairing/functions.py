"""Parity of two functions that should compute one operator."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Literal

import numpy as np

from conformance import causes
from conformance.calls import Call, leaves, parse_call
from conformance.declarations import Operator
from conformance.descriptions import array_text, number
from conformance.errors import UsageError
from conformance.graphs import graph_of
from conformance.identifying import probes
from conformance.identifying.models import Model, Observation
from conformance.identifying.recognition import refutation
from conformance.pairing.agreement import agree, answer_under, holds, mismatch
from conformance.pairing.distances import distance
from conformance.pairing.keywords import Remedy, remedies
from conformance.pairing.sides import Side, side_of
from conformance.recipes import RECIPES, Source
from conformance.references.formats import FORMATS
from conformance.reports.pairs import Difference, Parity, share
from conformance.reports.wording import counted
from conformance.verdicts import verdict_on

# Values that a program meets every day. What happens at the ends of the range is for `identify` and `run`.
_EVERYDAY = ("ordinary", "positive", "pixels", "offset", "near_epsilon", "ties")
_LONG_LINE, _SIGNATURES = 257, 5

Pair = tuple[Observation, Observation]


def _generated(operator: Operator, a: Side, b: Side) -> Iterator[Call]:
    dtype = min(a.box.form.dtype, b.box.form.dtype, key=lambda each: FORMATS[each].precision)
    length = max(a.box.form.length, b.box.form.length)
    arrays = [name for name in operator.tensors if a.box.takes(name) and b.box.takes(name)]
    needed = [name for name in arrays if name in (*a.box.form.needed, *b.box.form.needed, "weight", "bias")]
    recipes = [*_EVERYDAY, *(name for name in operator.recipes if RECIPES[name].ordinariness >= 0.9)]
    if not probes.works_on_lines(operator):
        cases = probes.drawn(
            operator, dtype, needed, (), recipes, _LONG_LINE if operator.elementwise else None
        )
        for calls in islice(cases, _SIGNATURES):
            yield from calls
            if operator.elementwise:  # a line cannot show what becomes of the axes
                arrays_of = calls[0].arrays.items()
                yield replace(calls[0], arrays={name: np.resize(x, (2, 3)) for name, x in arrays_of})
        return
    for shape in ((length,), (3, length), (2, _LONG_LINE)):
        plain = probes.lines(operator, shape, dtype, [*needed, *probes.required(operator)])
        for seed, recipe in enumerate(recipes):
            source = Source((seed, *shape), dtype, RECIPES[recipe])
            yield replace(
                plain, arrays={**plain.arrays, **{x: source.values(shape) for x in operator.inputs}}
            )


def _with_params(calls: Iterator[Call], params: Mapping[str, Any]) -> Iterator[Call]:
    for call in calls:
        inputs = [call.arguments[name] for name in call.operator.inputs]
        rest = {name: value for name, value in call.arguments.items() if name not in call.operator.inputs}
        told = parse_call(call.operator, inputs, {**rest, **params}, None)
        if probes.is_valid(told):
            yield told


def _returned(sides: Sequence[Side], calls: Sequence[Call], is_given: bool) -> list[Pair]:
    """A function may refuse a made-up shape or dtype, but no values, and not the caller's own input."""

    def kind(call: Call) -> str:
        return repr([call.params, *((x.shape, x.dtype) for x in leaves(list(call.arrays.values())))])

    pairs = list(zip(sides[0].ask(calls), sides[1].ask(calls), strict=True))
    asked = [pair for pair in pairs if all(seen.outcome.status != "skipped" for seen in pair)]
    taken = {kind(a.call) for a, b in asked if a.arrays and b.arrays}
    kept = [(a, b) for a, b in asked if (a.arrays or b.arrays) and (is_given or kind(a.call) in taken)]
    if not kept:
        side, seen = next(each for each in zip(sides, pairs[0], strict=True) if not each[1].arrays)
        raise UsageError(f"{side.name} gave no result for {seen.call}: {seen.text.rstrip('.')}.")
    return kept


def _evidence(sides: Sequence[Side], pair: Pair) -> str:
    call = pair[0].call
    given = ", ".join(f"{name} = {array_text(x)}" for name, x in zip(call.arrays, call.inputs, strict=False))
    given = f"For {given or call}"
    if mismatch(*pair):
        return f"{given}."
    x, y = (seen.arrays[0].ravel() for seen in pair)
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64), y.astype(np.float64)
        gaps = np.where(np.isnan(wide[0]) & np.isnan(wide[1]) | (x == y), 0, abs(wide[0] - wide[1]))
    worst = int(np.argmax(gaps))
    results = (
        f"{side.name} {number(each[worst], each.dtype)}" for side, each in zip(sides, (x, y), strict=True)
    )
    return f"{given}{f', element {worst} of the result' * (x.size > 1)}: {', '.join(results)}."


def _reasons(sides: Sequence[Side], pair: Pair) -> Iterator[tuple[str, str, str]]:
    """Causes, explanations and remedies. A convention counts only if the result would not fit without it."""
    (a, b), call = sides, pair[0].call
    for name in (each for each in call.operator.parameters if each not in call.arguments):
        if a.default(name) != b.default(name) and any(
            holds(side.conventions, seen)
            and not holds(side.conventions.with_defaults(**{name: other.default(name)}), seen)
            for side, other, seen in zip(sides, (b, a), pair, strict=True)
        ):
            values = (f"{_spelt(side.default(name))} in {side.name}" for side in sides)
            yield f"default-{name}", f"Unless it is passed, {name} is {' and '.join(values)}.", ""
    for side, other, seen in zip(sides, (b, a), pair, strict=True):
        own = side.conventions
        if not seen.arrays:
            continue
        if not side.computes:
            yield "other-function", f"{side.name}: {refutation(side.box)}", ""
        elif holds(own, seen):
            for each in own.variants:
                if each not in other.conventions.variants and not holds(own.without([each]), seen):
                    yield each.cause.name, f"{side.name}: {each.cause.explanation}", each.cause.remedy
        elif (mismatch(*pair) or [""])[0] == "dtype":
            continue  # read in the definition's dtype, a narrower result would look like narrow arithmetic
        elif (found := answer_under(own, seen)) and (verdict := verdict_on(found[0])).cause:
            hedge = ", most likely" * verdict.likely
            yield verdict.cause, f"{side.name}{hedge}: {verdict.explanation}", verdict.remedy


def _spelt(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else repr(value)


def _differences(sides: Sequence[Side], differing: Sequence[Pair]) -> list[Difference]:
    found: dict[str, Difference] = {}
    for pair in differing:
        apart = mismatch(*pair)
        reasons = [each for each in _reasons(sides, pair) if not apart or each[0] != causes.UNEXPLAINED.name]
        if apart and (apart[0] != "shape" or not reasons):
            clauses = (f"{side.name}: {text}." for side, text in zip(sides, apart[1:], strict=True))
            reasons.append((f"other-{apart[0]}", " ".join(clauses), ""))
        for reason in reasons or [(causes.UNEXPLAINED.name, "No known convention or formula fits.", "")]:
            if reason[0] not in found:
                found[reason[0]] = Difference(pair[0].call.operator.name, *reason, _evidence(sides, pair))
    return list(found.values())


def _error(model: Model, seen: Observation) -> float:
    """As a share of the result's size. In ulps, the elements that happen to lie near zero would decide."""
    true = model.value(seen.call)
    if not seen.arrays or true is None or seen.arrays[0].size != true.size:
        return math.inf
    got = seen.arrays[0].ravel()
    with np.errstate(all="ignore"):  # an infinity is right where the true value is beyond the format
        is_beyond = np.isinf(got) & (true.ravel().astype(got.dtype) == got)
    return distance(got, np.where(is_beyond, got, true.ravel()))


def _largest_errors(models: Sequence[Model], pairs: Sequence[Pair]) -> list[float]:
    """A call on which both are infinitely far off tells nothing of which is nearer."""
    errors = [list(map(_error, models, pair)) for pair in pairs]
    return [
        max(each) for each in zip(*([row for row in errors if min(row) < math.inf] or errors), strict=True)
    ]


def _nearness(sides: Sequence[Side], pairs: Sequence[Pair]) -> tuple[Literal["a", "b"] | None, str]:
    operator, errors = sides[0].box.operator, _largest_errors([Model(), Model()], pairs)
    nearer: Literal["a", "b"] | None = (
        None if errors[0] == errors[1] else "a" if errors[0] < errors[1] else "b"
    )

    def listed(sizes: Sequence[float]) -> str:
        return " and ".join(f"{share(size)} for {side.name}" for side, size in zip(sides, sizes, strict=True))

    text = f"{sides[nearer == 'b'].name if nearer else 'Neither'}. "
    text += f"From the true {operator.name}, the largest relative error is {listed(errors)}."
    own = _largest_errors([side.conventions for side in sides], pairs)
    return nearer, text + f" By each one's own conventions it is {listed(own)}." * (own != errors)


def _advice(sides: Sequence[Side], found: Sequence[Remedy], differing: int) -> str:
    def spelt(remedy: Remedy) -> str:
        return " and ".join(
            f"{', '.join(f'{word}={value!r}' for word, value in keywords.items())} to {side.name}"
            for side, keywords in zip(sides, remedy.keywords, strict=True)
            if keywords
        )

    if found and not found[0].remaining:
        return f"Pass {', or '.join(map(spelt, found))}. They then agree in a rerun."
    text = "No argument that was tried makes them agree."
    if found:
        text += (
            f" Passing {spelt(found[0])} leaves {found[0].remaining} of the {differing} calls that differ."
        )
    return text


def compare_functions(
    functions: Sequence[Callable[..., Any]],
    names: Sequence[str],
    operator: Operator,
    inputs: Sequence[Any],
    params: Mapping[str, Any],
) -> Parity:
    calls = [parse_call(operator, inputs, params, None)] if inputs else []
    for call in calls:
        graph_of(call)  # raises if it makes no sense
    with side_of(functions[0], names[0], operator) as a, side_of(functions[1], names[1], operator) as b:
        sides = a, b
        a.follow(b)
        b.follow(a)
        if not (calls := calls or list(_with_params(_generated(operator, a, b), params))):
            raise UsageError(f"No generated input of {operator.name} fits {params}. Pass an input.")
        pairs = _returned(sides, calls, bool(inputs))
        differing = [pair for pair in pairs if not agree(a, b, *pair)]
        if differing and not (a.computes or b.computes):
            raise UsageError(
                f"Neither {a.name} nor {b.name} computes {operator.name}, so its budget cannot tell a "
                "difference from rounding. Name another operator."
            )
        nearer, nearness = _nearness(sides, pairs)
        facts, found = [("nearer", nearness)], []
        if differing:
            found = remedies(sides, *([pair[0].call for pair in each] for each in (pairs, differing)))
            facts.append(("to agree", _advice(sides, found, len(differing))))
        extent = f"{counted(len(pairs), 'generated call')}, of which {len(differing)} differ"
        refused = f" {len(calls) - len(pairs)} more gave no result on one side." * (len(pairs) < len(calls))
        facts.append(("compared", "The input that was given." if inputs else f"{extent}.{refused}"))
        if inputs and not differing and (unseen := list(_unseen(a, b, calls[0]))):
            facts.append(("unseen", f"This input does not show that they differ in {' and '.join(unseen)}."))
        for side in sides:
            if told := [f"{name}={_spelt(value)}" for name, value in side.told.items() if name not in params]:
                facts.append(("passed", f"{side.name} has no default, and was given {', '.join(told)}."))
        arguments = [each.keywords for each in found if not each.remaining]
        return Parity(a.name, b.name, operator.name, _differences(sides, differing), facts, nearer, arguments)


def _unseen(a: Side, b: Side, call: Call) -> Iterator[str]:
    names = (name for name in call.operator.parameters if name not in call.arguments)
    yield from (f"the default {name}" for name in names if a.default(name) != b.default(name))
    yield from sorted(each.cause.name for each in {*a.conventions.variants} ^ {*b.conventions.variants})
