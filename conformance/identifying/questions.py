"""The catalogue's questions and conventions, put to a function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from conformance.cases import with_cotangent
from conformance.catalogue import OPERATORS, common, moments
from conformance.causes import Cause
from conformance.checking.bindings import TRAILING_SHAPE
from conformance.declarations import Operator, Question, Variant
from conformance.identifying import probes
from conformance.identifying.box import Box
from conformance.identifying.epsilon import places
from conformance.identifying.facts import Fact
from conformance.identifying.models import Model, Observation
from conformance.identifying.recognition import is_measured
from conformance.recipes import recipes_for

_COPIES = 13  # of an elementwise question, to fill a vector loop and its tail
_MOST_SIGNATURES = 6
_RECIPES = ("ordinary", "small_integers", "ties", "zeros", "one_nan")
_TRUNCATED = next(each.cause for each in moments.DDOF_VARIANTS if each.cause.name == "ddof-truncated")
# Truncation makes 0 of the catalogue's 0.5, as ignoring it does.
_FRACTION = Question(
    "ddof",
    "Is a fraction honoured?",
    {"x": common.floats(0, 2, 7), "ddof": 1.5},
    "yes",
    {_TRUNCATED: "no, it is truncated"},
)


def questions_of(operator: Operator) -> list[Question]:
    own = [each for each in operator.questions if each.text != _FRACTION.text]
    if any(each.cause == _TRUNCATED for each in operator.variants):
        own.insert(0, _FRACTION)
    if operator.name in ("std", "nanstd"):  # they have the edges of the variance
        from_variance = OPERATORS[operator.name.replace("std", "var")]
        own += [
            each for each in from_variance.questions if each.topic == "ddof" and each.text != _FRACTION.text
        ]
    if common.EMPTY_AXIS in operator.variants and probes.works_on_lines(operator):
        arguments = {operator.inputs[0]: common.floats(0, 2, 7), "axis": ()}
        answers = {common.EMPTY_AXIS.cause: "everything"}
        own.append(Question("axes", "What does axis=() reduce?", arguments, "nothing", answers))
    return own


def decided(box: Box, topic: str, question: str, seen: Observation, fitting: Sequence[str]) -> Fact:
    if len(fitting) == 1:
        return Fact(topic, question, fitting[0], warns=box.warns(seen))
    reason = (
        f"{' and '.join(map(repr, fitting))} fit alike"
        if fitting
        else f"{seen.text}, which no candidate gives"
    )
    return Fact(topic, question, None, reason)


def fitting(candidates: Sequence[tuple[str, Model]], seen: Sequence[Observation]) -> list[str]:
    """Weaker formulas are granted only if nothing fits without them."""
    for models in zip(*(model.customary(seen[0].call) for _, model in candidates), strict=False):
        pairs = zip(candidates, models, strict=True)
        if found := [label for (label, _), model in pairs if all(map(model.gives, seen))]:
            return list(dict.fromkeys(found))
    return []


def answer(box: Box, question: Question) -> Fact:
    operator, arguments = box.operator, dict(question.arguments)
    if question.topic != "ddof" and not box.takes("ddof"):
        arguments.pop("ddof", None)
    shapes = {value.shape for value in arguments.values() if isinstance(value, np.ndarray)}
    if operator.elementwise and len(shapes) == 1 and shapes != {()}:
        arguments |= {k: np.tile(v, _COPIES) for k, v in arguments.items() if isinstance(v, np.ndarray)}
    listed = [each for each in operator.variants if each.cause in question.answers]
    is_about_dtypes = question.topic in ("dtypes", "promotion") or any(each.dtype for each in listed)
    plain = replace(box.model.without(listed), keeps_dtype=is_about_dtypes)
    candidates = [(question.definition, plain), *((question.answers[v.cause], plain.plus(v)) for v in listed)]
    needs_float64 = any(getattr(each, "dtype", None) == np.float64 for each in arguments.values())
    if is_about_dtypes or needs_float64:
        call = probes.call_of(operator, arguments)
        call = with_cotangent(call, np.ones) if question.gradient else call
    else:
        call = box.call(arguments, gradient=question.gradient)
    seen = box.ask(call)
    if needs_float64 and not is_about_dtypes and not seen.arrays:
        return Fact(question.topic, question.text, None, f"it takes float64 to tell, and {seen.text}")
    if seen.arrays:
        return decided(box, question.topic, question.text, seen, fitting(candidates, [seen]))
    fact = box.failure(question.topic, question.text, seen)
    # A function that takes only certain shapes may have shown the answer on those.
    if fact.answer is None and any(each in box.model.variants or _shows(box, plain, each) for each in listed):
        on_ordinary = fitting(candidates, box.ordinary)
        if len(on_ordinary) == 1 and call.arguments.keys() <= box.ordinary[0].call.arguments.keys():
            return Fact(question.topic, question.text, on_ordinary[0])
    return fact


def _shows(box: Box, plain: Model, variant: Variant) -> bool:
    return not plain.plus(variant).fits(box.ordinary)


def _other_conventions(operator: Operator) -> dict[Cause, list[Variant]]:
    """Those that no other fact speaks of."""
    asked = {cause for question in questions_of(operator) for cause in question.answers}
    asked |= {variant.cause for variants in places(operator).values() for variant in variants}
    found: dict[Cause, list[Variant]] = {}
    for each in operator.variants:
        if each.cause.grade == "convention" and not (each.cause in asked or each.dtype or is_measured(each)):
            found.setdefault(each.cause, []).append(each)
    return found


def _applies(variants: Sequence[Variant], model: Model, seen: Observation) -> bool:
    return bool(replace(model, variants=tuple(variants)).applied(seen.call)[1])


def _probes_for(box: Box, variants: Sequence[Variant], model: Model) -> Iterator[list[Observation]]:
    """What has been seen already, and then the operator's own cases, as far as the function takes them."""
    operator, form = box.operator, box.form
    needed = [name for name in form.needed if name != TRAILING_SHAPE]
    recipes = [name for name in recipes_for(operator.recipes, True) if name in (*_RECIPES, *operator.recipes)]
    batches = probes.drawn(operator, form.dtype, needed, form.slots, recipes)
    if variants[0].only_gradient:
        batches = ([with_cotangent(call, np.ones) for call in calls] for calls in batches)
    tried = replace(model, variants=tuple(variants))
    fresh = (box.ask_all(calls) for calls in batches if tried.applied(calls[0])[1])
    fresh = (seen for seen in fresh if seen[0].outcome.status != "skipped")
    for seen in chain([[*box.ordinary, *box.examples.values()]], islice(fresh, _MOST_SIGNATURES)):
        if usable := [each for each in seen if each.arrays and _applies(variants, model, each)]:
            yield usable


def _convention(box: Box, cause: Cause, variants: Sequence[Variant]) -> Fact | None:
    """None if it concerns no call that the function takes."""
    question = f"Does {cause.name} apply?"
    plain = replace(box.model.without(variants), defaults=box.model.defaults)
    others = [each for each in box.operator.variants if each.cause != cause and not each.vague]
    supporting: list[Observation] = []
    reason = ""
    for batch in _probes_for(box, variants, plain):
        reason = reason or "no probe that it takes tells this from the definition"
        for seen in batch:
            with_it, without = any(plain.plus(each).gives(seen) for each in variants), plain.gives(seen)
            if without and not with_it:
                if supporting:
                    return Fact("conventions", question, None, "some probes speak for it and some against")
                return Fact("conventions", question, "no")
            supporting += [seen] * (with_it and not without)
        if supporting:
            rivals = [each.cause.name for each in others if all(map(plain.plus(each).gives, supporting))]
            if not rivals:
                return Fact("conventions", question, "yes", cause.explanation)
            reason = f"it fits, but so does {rivals[0]}"
    return Fact("conventions", question, None, reason) if reason else None


def conventions(box: Box) -> Iterator[Fact]:
    for cause, variants in _other_conventions(box.operator).items():
        if (box.takes("ddof") or not cause.name.startswith("ddof-")) and (
            fact := _convention(box, cause, variants)
        ):
            yield fact


def keywords(box: Box) -> Iterator[Fact]:
    """Says so if a keyword has the usual name and another meaning."""
    for name, seen in box.examples.items():
        models = (box.model, *(box.model.plus(each) for each in box.operator.variants if not each.vague))
        if not any(model.fits([seen]) for model in models):
            reason = f"it changes the result, but not as {box.operator.name}'s {name} does"
            yield Fact("parameters", f"What does {box.form.slots[name]} do?", None, reason)


def gradient(box: Box) -> Iterator[Fact]:
    """On ordinary input, so that a zero at a singular point is not taken for a choice."""
    question, call = "Is the ordinary gradient the operator's?", box.ordinary[0].call
    if not box.operator.differentiable or not (call := box.model.differentiated(call)).wrt:
        return
    seen = box.ask(call)
    if not seen.arrays:
        yield box.failure("gradients", question, seen)
    elif any(model.gives(seen) for model in box.model.customary(seen.call)):
        yield Fact("gradients", question, "yes")
    elif box.model.plus(common.ZERO_GRADIENT).gives(seen):
        yield Fact("gradients", question, "no, it is zero")
    else:
        yield Fact(
            "gradients", question, None, "it fits no known formula; `conformance check` looks for the cause"
        )
