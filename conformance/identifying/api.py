"""`conformance.identify`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from conformance.catalogue import operator_named
from conformance.checking.hosts import TIMEOUT, Host
from conformance.checking.libraries import LIBRARIES
from conformance.declarations import Operator
from conformance.errors import UsageError
from conformance.identifying import accumulators, defaults, edges, epsilon, probes, questions
from conformance.identifying.box import Box
from conformance.identifying.discovery import discover, learn_keywords
from conformance.identifying.facts import Fact, Identity
from conformance.identifying.recognition import refutation
from conformance.identifying.serving import Returned, serve
from conformance.references.formats import FORMATS

# The first few refine the model that the others rely on.
_BEFORE_QUESTIONS = (
    *(defaults.numbers, defaults.choices, epsilon.facts, defaults.axes),
    *(edges.dtypes, edges.weight_shapes),
)
_AFTER_QUESTIONS = (
    *(edges.negative_ddof, edges.literal, edges.casts, edges.cancellation),
    *(questions.gradient, accumulators.facts, questions.conventions, questions.keywords),
)


def identify(
    function: Callable[..., Any], operator: str | Operator, /, *, timeout: float = TIMEOUT
) -> Identity:
    """Probe a function, and say which conventions of the operator it follows.

    Raises `UsageError` if no way of calling it gives a result. `timeout` is in seconds, for each call.
    """
    declared = operator_named(operator)
    if not callable(function):
        raise UsageError(f"identify needs a function, but got a value of type {type(function).__name__}.")
    with Host(partial(serve, function), timeout=timeout) as host:
        box, computes = discover(function, declared, host)
        if not computes:
            return Identity(declared.name, False, box.form.library, str(box.form), refutation(box))
        summary = " ".join(_summary(box))
        learn_keywords(box)
        return Identity(declared.name, True, box.form.library, str(box.form), summary, _facts(box))


def _facts(box: Box) -> list[Fact]:
    found = {fact.key: fact for ask in _BEFORE_QUESTIONS for fact in ask(box)}
    for question in questions.questions_of(box.operator):
        is_default_axis = question.topic == "axes" and question.text.endswith("by default?")
        if not is_default_axis and (key := f"{question.topic}: {question.text}") not in found:
            found[key] = questions.answer(box, question)
    return [*found.values(), *(fact for ask in _AFTER_QUESTIONS for fact in ask(box))]


def _summary(box: Box) -> Iterator[str]:
    name, model = box.operator.name, box.model
    if model.narrow:
        narrow = next(dtype.name for dtype, each in FORMATS.items() if each == model.narrow)
        yield f"It is near {name}, but only within the error of {narrow} arithmetic."
    else:
        yield f"It computes {name}."
    if names := [each.cause.name for each in model.variants]:
        yield f"Its results fit with {' and '.join(names)} allowed for."
    if probes.is_positive(each.call for each in box.ordinary):
        yield "It takes only positive input."
    for other in _other_libraries(box):
        yield f"It also takes arrays of {other}, and gives other results: annotate its input to probe those."


def _other_libraries(box: Box) -> Iterator[str]:
    """`x.var()` means one thing in NumPy and another in PyTorch. None that compiles is started."""
    for name, library in LIBRARIES.items():
        if (
            name != box.form.library
            and name in sys.modules
            and not library.compiles
            and "cpu" in library.devices
        ):
            seen = replace(box, form=replace(box.form, library=name, device="cpu")).ask(box.ordinary[0].call)
            if (
                isinstance(seen.outcome, Returned)
                and seen.outcome.library == name
                and not box.model.fits([seen])
            ):
                yield name
