"""Epsilon's value and place, from inputs that shrink until it is all that is left of the divisor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from conformance.calls import Call
from conformance.catalogue import OPERATORS
from conformance.declarations import Operator, Variant
from conformance.identifying import probes
from conformance.identifying.box import Box
from conformance.identifying.defaults import WHAT_DEFAULT
from conformance.identifying.facts import Fact, shown
from conformance.identifying.models import Model, Observation, measurement, shortest, solve, tolerance
from conformance.references.formats import FORMATS

WHERE = "Where does it go?"
_BOUNDS = (1e-15, 1e-12, 1e-9, 1e-6, 1e-3)
# The gradient of a cosine with respect to x at x = 0, by its divisor.
_SLOPES_AT_ZERO = {
    "max(|x|, eps) max(|y|, eps)": "y / (eps |y|)",
    "max(|x| |y|, eps)": "y / eps",
    "|x| |y| + eps": "y / eps",
    "sqrt(max(|x|², eps) max(|y|², eps))": "y / (sqrt(eps) |y|)",
}


def places(operator: Operator) -> dict[str, tuple[Variant, ...]]:
    """The variants by their divisor. An operator without the question borrows it from one with its causes."""
    moving = (each for each in operator.variants if not callable(each.changes) and "eps" not in each.changes)
    by_cause = {each.cause: each for each in moving}  # and not those that bring a default of their own
    for other in (operator, *OPERATORS.values()):
        for question in other.questions:
            if question.text == WHERE and question.answers.keys() <= by_cause.keys():
                others = {text: (by_cause[cause],) for cause, text in question.answers.items()}
                return {question.definition: (), **others}
    return {}


def _plain(box: Box) -> Call:
    """An ordinary call with inputs of about 1, no eps, and no bias for a small result to vanish in."""
    call = box.ordinary[0].call
    call = probes.scaled(call, dict.fromkeys(box.operator.inputs, 2 / float(abs(call.inputs[0]).max())))
    arguments = {name: value for name, value in call.arguments.items() if name != "eps"}
    return box.call(arguments | ({"bias": np.zeros_like(arguments["bias"])} if "bias" in arguments else {}))


def _shrinking(box: Box, exponents: Sequence[int], **params: float) -> list[Observation]:
    """The smallest first input comes first. A second input tells a floor on each norm from one on both."""
    plain, (x, *others) = _plain(box), box.operator.inputs
    plain = probes.scaled(replace(plain, params={**plain.params, **params}), dict.fromkeys(others, 4))
    factors = [{x: 2.0**k} for k in exponents]
    factors += [{y: 2.0**k} for y in others for k in exponents[::3]]
    factors += [{x: 2.0 ** (k // 2), y: 2.0 ** (k // 2)} for y in others for k in exponents[::3]]
    return box.ask_all(probes.scaled(plain, each) for each in factors)


def _at_zero(box: Box, **params: float) -> Call:
    call = probes.scaled(_plain(box), {box.operator.inputs[0]: 0})
    return replace(call, params={**call.params, **params})


def _fitting(box: Box, left_out: Sequence[Observation], passed: Sequence[Observation]) -> dict[str, Model]:
    """Each place that fits, with the default that it needs."""
    for background in box.model.customary(box.ordinary[0].call):
        found = {}
        is_zero = background.with_defaults(eps=0).fits(left_out)
        for divisor, variants in places(box.operator).items():
            model = background.plus(*variants)
            if not model.fits(passed):
                continue
            if is_zero:
                found[divisor] = model.with_defaults(eps=0)
            elif measured := shortest(
                model, "eps", solve(model, "eps", left_out[0], 1e-2, in_logarithms=True), left_out
            ):
                found[divisor] = measured
        if found:
            return found
    return {}


def _formulas(found: dict[str, Model]) -> str:
    return " and ".join(text.replace("eps", f"{model.defaults['eps']:g}") for text, model in found.items())


def _default(box: Box, found: dict[str, Model], left_out: Sequence[Observation]) -> Fact:
    values = {model.defaults["eps"] for model in found.values()}
    if len(values) > 1:
        return Fact("epsilon", WHAT_DEFAULT, None, f"it depends on the place: {_formulas(found)} fit alike")
    if value := values.pop():
        shares = [tolerance(model, "eps", left_out, value) for model in found.values()]
        if None in shares:
            return Fact("epsilon", WHAT_DEFAULT, None, f"{value:g} fits, but so do other values")
        share = max(filter(None, shares))
        return Fact("epsilon", WHAT_DEFAULT, measurement(value, share), f"to within {100 * share:g}%")
    shown_bounds = (
        b for b in _BOUNDS if not any(m.with_defaults(eps=b).fits(left_out) for m in found.values())
    )
    if (bound := next(shown_bounds, None)) is None:
        return Fact("epsilon", WHAT_DEFAULT, None, "0 fits, but so do other values")
    zero = box.ask(_at_zero(box)).arrays
    if zero and shown(zero[0]) == "NaN":
        return Fact("epsilon", WHAT_DEFAULT, "0")
    return Fact("epsilon", WHAT_DEFAULT, f"below {bound:g}", "it may be 0, with a guard against 0/0")


def facts(box: Box) -> Iterator[Fact]:
    if not places(box.operator):
        return
    has_default = "eps" not in box.form.needed
    # Squares of these stay normal numbers.
    exponents = range(-(min(FORMATS[box.form.dtype].max_exponent, 127) * 5 // 12), 5, 4)
    left_out = _shrinking(box, exponents) if has_default else []
    passed = _shrinking(box, (-12, -8, -4, 0), eps=probes.PLAIN_VALUES["eps"][0]) if box.takes("eps") else []
    failed = next((each for each in (*left_out, *passed) if not each.arrays), None)
    found = {} if failed else _fitting(box, left_out, passed)
    if not has_default:
        yield box.no_default("eps", "epsilon", WHAT_DEFAULT)
    if not found:
        reason = (
            f"on small input {failed.text}" if failed else f"none fits, of {'; '.join(places(box.operator))}"
        )
        if has_default:
            yield Fact("epsilon", WHAT_DEFAULT, None, "it cannot be measured without its place")
        yield Fact("epsilon", WHERE, None, reason)
        return
    divisor, box.model = next(iter(found.items()))
    default = _default(box, found, left_out) if has_default else None
    yield from filter(None, [default])
    if len(found) == 1:
        yield Fact("epsilon", WHERE, divisor)
    elif default and default.answer == "0" and not passed:
        yield Fact("epsilon", WHERE, "nowhere")
    else:
        alike = _formulas(found) if box.model.defaults["eps"] else " and ".join(found)
        yield Fact("epsilon", WHERE, None, f"{alike} fit alike" + ", and it takes no eps" * (not passed))
    yield _slope(box, "What is the gradient at x = 0?", divisor if len(found) == 1 else "")
    if passed and has_default and not box.model.defaults["eps"]:
        yield _slope(box, "And with an eps above 0?", divisor if len(found) == 1 else "", eps=2**-8)


def _slope(box: Box, question: str, divisor: str, **params: float) -> Fact:
    """The gradient with respect to the first input, where the divisor is only eps."""
    seen = box.ask(box.model.differentiated(_at_zero(box, **params)))
    if not seen.arrays:
        return box.failure("gradients", question, seen)
    if (text := shown(seen.arrays[0])) in ("NaN", "0"):
        return Fact("gradients", question, text)
    if box.model.gives(seen):
        return Fact("gradients", question, _SLOPES_AT_ZERO.get(divisor, "that of its formula"))
    return Fact("gradients", question, None, f"{seen.text}, where its formula gives other values or none")
