"""Whether results on ordinary input are the operator's, under some defaults and variants."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from conformance.calls import Call
from conformance.catalogue import FAMILIES
from conformance.declarations import Operator, Variant
from conformance.descriptions import array_text
from conformance.identifying import probes
from conformance.identifying.box import MEASURED, Box
from conformance.identifying.models import Model, Observation, shortest, solve
from conformance.references.formats import FORMATS, WORKING_FORMATS, Format
from conformance.reports.model import PASSING


def is_measured(variant: Variant) -> bool:
    """Whether it is one of a few known values for a default that is measured instead."""
    return variant.cause.name.startswith(tuple(f"default-{name}" for name in MEASURED))


def real_parameters(box: Box) -> list[str]:
    """Those that have a default which ordinary results might show."""
    operator = box.operator
    return [
        name
        for name, each in operator.parameters.items()
        if float in operator.kinds[name]
        and type(each.default) in (int, float)
        and name not in ("eps", "fill", *box.form.needed)
    ]


def narrower_formats(box: Box) -> list[Format]:
    own = FORMATS[box.form.dtype].precision
    return [each for each in WORKING_FORMATS.values() if each.precision < own or each.precision == own < 24]


def _explains(model: Model, seen: Sequence[Observation]) -> bool:
    is_pinned = False
    for fit in map(model.fit, seen):
        if not fit.passed:
            return False
        is_pinned |= fit.conclusive
    return is_pinned


def _other_defaults(box: Box) -> Iterator[dict[str, Any]]:
    operator = box.operator
    for name, each in operator.parameters.items():
        if name not in box.form.needed and name not in ("keepdims", "returned"):
            others = [not each.default] if isinstance(each.default, bool) else operator.choices.get(name, ())
            yield from ({name: other} for other in others if other != each.default)


def _go_together(first: Variant, second: Variant) -> bool:
    steps = [set() if callable(each.changes) else set(each.changes) for each in (first, second)]
    are_conventions = first.cause.grade == second.cause.grade == "convention"
    return (first.combines or second.combines or are_conventions) and not steps[0] & steps[1]


def _plain(box: Box, narrow: Format | None = None) -> Model:
    """A cast that is not told its dtype shows it in its result."""
    is_untold = "dtype" in probes.required(box.operator) and "dtype" not in box.form.needed
    return Model({"dtype": box.ordinary[0].arrays[0].dtype.name} if is_untold else {}, narrow=narrow)


def _models(box: Box, plain: Model) -> Iterator[Model]:
    """The simplest first."""
    operator, seen = box.operator, box.ordinary
    yield plain
    calls = [plain.applied(each.call)[0] for each in seen]
    variants = [
        each
        for each in operator.variants
        if not (each.only_gradient or each.singular or each.shows_as_nan or is_measured(each))
        and (each.combines or not each.dtype)
        and not each.cause.name.startswith("eps-")
        and not (plain.narrow and (each.vague or each.cause.grade in PASSING))
        and any(each.when(call.arguments) for call in calls)
    ]
    yield from (plain.plus(each) for each in variants if not each.vague)
    for defaults in _other_defaults(box):
        yield from plain.with_defaults(**defaults).customary(seen[0].call)
    for name in real_parameters(box):
        default = operator.parameters[name].default
        yield from (plain.with_defaults(**{name: other}) for other in (1, 0) if other != default)
        if measured := shortest(plain, name, solve(plain, name, seen[0], default), seen):
            yield measured
    yield from (plain.plus(each) for each in variants if each.vague)
    yield from (plain.plus(a, b) for a, b in combinations(variants, 2) if _go_together(a, b))


def recognised(box: Box, narrow: Format | None = None) -> Model | None:
    return next((each for each in _models(box, _plain(box, narrow)) if _explains(each, box.ordinary)), None)


def _relatives(operator: Operator, seen: Sequence[Observation]) -> Iterator[str]:
    """The operators of its family that do give these results."""
    for other in next((family for family in FAMILIES.values() if operator in family), ()):
        names = {*other.inputs, *other.parameters}
        given = seen[0].call.arguments.keys()
        if other.inputs == operator.inputs and {*probes.required(other)} <= given <= names:
            renamed = [each._replace(call=replace(each.call, operator=other)) for each in seen]
            models = [Model(), *[Model({"ddof": 1})] * ("ddof" in other.parameters)]
            if any(_explains(model, renamed) for model in models):
                yield other.name


def _arguments_text(call: Call) -> str:
    arrays = (f"{name} = {array_text(array)}" for name, array in zip(call.arrays, call.inputs, strict=True))
    return " and ".join([*arrays, *(f"{name} = {value}" for name, value in call.params.items())])


def refutation(box: Box) -> str:
    """Why the function is not the operator."""
    operator, model = box.operator, _plain(box)
    text = f"It does not compute {operator.name}, under any known convention."
    if relatives := list(_relatives(operator, box.ordinary)):
        text += f" Its results fit {' and '.join(relatives)}."
    seen = next((each for each in box.ordinary if not model.fits([each])), box.ordinary[0])
    text += f" For {_arguments_text(seen.call)} it returns {array_text(seen.arrays[0])}"
    true = model.value(seen.call) if probes.is_valid(seen.call) else None
    return text + (
        "." if true is None else f", where {operator.name} gives {array_text(true.astype(box.form.dtype))}."
    )
