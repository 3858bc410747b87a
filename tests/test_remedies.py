"""Every cause that the suite can name says what to do about it."""

import importlib
import pkgutil

import conformance.checking
import conformance.composing
from conformance import causes, reruns
from conformance.catalogue import OPERATORS
from conformance.causes import Cause


def known_causes():
    for operator in OPERATORS.values():
        yield from (each.cause for each in (*operator.variants, *operator.invariants))
        yield from (cause for question in operator.questions for cause in question.answers)
    packages = (conformance.checking, conformance.composing)
    found = (
        each
        for package in packages
        for each in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    )
    for module in (causes, reruns, *(importlib.import_module(each.name) for each in found)):
        yield from (each for each in vars(module).values() if isinstance(each, Cause))
    yield from (causes.failure(status, "ValueError: no") for status in ("raised", "crashed", "hung"))


def test_every_cause_has_a_remedy():
    known = set(known_causes())
    assert len(known) > 200
    assert {cause.name for cause in known if not cause.remedy.endswith(".")} == set()
