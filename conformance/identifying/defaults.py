"""The values that a function takes for the parameters that a call leaves out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from conformance.catalogue.statistics import reduced_axes
from conformance.checking.bindings import TRAILING_SHAPE
from conformance.identifying import probes
from conformance.identifying.box import Box
from conformance.identifying.facts import Fact
from conformance.identifying.models import measurement, tolerance
from conformance.identifying.recognition import real_parameters

WHAT_DEFAULT = "What is the default?"


def numbers(box: Box) -> Iterator[Fact]:
    """Recognition has found a value that fits. It is the answer only if its neighbours do not."""
    if "ddof" in box.form.needed:
        yield box.no_default("ddof", "ddof", WHAT_DEFAULT)
    for name in real_parameters(box):
        value = box.model.defaults.get(name, box.operator.parameters[name].default)
        model, unit = box.model.with_defaults(**{name: value}), 1 if name == "ddof" else abs(value) or 1
        share = tolerance(model, name, box.ordinary, unit)
        topic, question = ("ddof", WHAT_DEFAULT) if name == "ddof" else ("defaults", f"What is {name}?")
        if name == "ddof" and len({each.call.inputs[0].shape for each in box.ordinary}) < 2:
            yield Fact(
                topic, question, None, f"{value:g} fits, but with one length a constant factor would too"
            )
        elif share is None:
            yield Fact(topic, question, None, f"{value:g} fits, but so do other values")
        else:
            box.model = model
            yield Fact(topic, question, measurement(value, share), f"to within {share * unit:.1g}")


def choices(box: Box) -> Iterator[Fact]:
    """Only those that recognition had to change, since each of the others is the operator's own."""
    for name, value in box.model.defaults.items():
        if name in box.operator.choices or isinstance(value, bool):
            options: Any = box.operator.choices.get(name, (False, True))
            fitting = [each for each in options if box.model.with_defaults(**{name: each}).fits(box.ordinary)]
            if fitting == [value]:
                yield Fact("defaults", f"What is {name}?", str(value))
            else:
                yield Fact(
                    "defaults", f"What is {name}?", None, f"{' and '.join(map(str, fitting))} fit alike"
                )
        elif name == "dtype":
            yield Fact("defaults", "What is dtype?", value)


def axes(box: Box) -> Iterator[Fact]:
    operator, form, question = box.operator, box.form, "Which are reduced by default?"
    if not probes.works_on_lines(operator):
        return
    if "axis" in form.needed:
        yield box.no_default("axis", "axes", question)
        return
    names = [name for name in form.needed if name not in probes.LINE_ARRAYS]
    for shape in ((2, 3, 4, form.length), (2, 3, form.length), (3, form.length)):
        call = probes.with_positive_input(probes.lines(operator, shape, form.dtype, names))
        seen = box.ask(probes.dwarfing_eps(call))
        if seen.outcome.status != "raised":
            break
    else:
        yield Fact("axes", question, "none: it takes only 1-D input", seen.text)
        return
    rank = len(shape)
    every: dict[str, Any] = {
        "the last": -1,
        "the first": 0,
        "the second": 1,
        "all": None,
        "the last two": (-2, -1),
    }
    every["all but the first"] = tuple(range(1, rank))
    # With few axes some of these are the same, and the first name serves.
    distinct = {frozenset(reduced_axes(axis, rank)): name for name, axis in reversed(every.items())}
    models = {name: box.model.with_defaults(axis=every[name]) for name in distinct.values()}
    fitting = [name for name, model in models.items() if seen.arrays and model.fits([seen])]
    if len(fitting) != 1:
        reason = (
            f"{' and '.join(fitting)} fit alike"
            if fitting
            else f"for shape {shape} no choice fits: {seen.text}"
        )
        yield Fact("axes", question, None, reason)
        return
    box.model = models[fitting[0]]
    detail = f"as {TRAILING_SHAPE} says" if TRAILING_SHAPE in form.needed else f"of {rank}" * (rank < 4)
    yield Fact("axes", question, fitting[0], detail)
