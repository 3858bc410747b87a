"""A run's units of work: what one does, what it costs, and which shard takes it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from conformance.cases import Case
from conformance.catalogue import operator_named
from conformance.provenance import digest
from conformance.running.examination import Harvest, conventions, examine
from conformance.trials import Subject

Unit = Sequence[Case] | str  # cases that are examined together, or an operator whose questions are put

# In the time that one element takes. These are rough, and only decide what starts first.
_PER_SIGNATURE = 50_000
_PER_SAMPLE = 5_000


def harvest(unit: Unit, subjects: Sequence[Subject]) -> Harvest:
    return conventions(operator_named(unit), subjects) if isinstance(unit, str) else examine(unit, subjects)


def name(unit: Unit) -> str:
    if isinstance(unit, str):
        return f"the conventions of {unit}"
    return f"{'the gradient of ' * unit[0].gradient}{unit[0].operator} in {unit[0].dtype}"


def cost(unit: Unit) -> int:
    if isinstance(unit, str):
        return _PER_SIGNATURE * len(operator_named(unit).questions)
    return sum(_PER_SIGNATURE + len(case.recipes) * (_PER_SAMPLE + _elements(case)) for case in unit)


def _elements(case: Case) -> int:
    shapes = (operand.shapes for operand in case.operands.values())
    return sum(math.prod(shape) for each in shapes for shape in (each if isinstance(each, list) else [each]))


def dealt(units: Sequence[Unit], index: int, count: int) -> list[Unit]:
    """The share of shard `index` of `count`, longest first, so that no lane is left with a long one last."""
    return sorted(units, key=cost, reverse=True)[index - 1 :: count]


def digest_of(units: Sequence[Unit]) -> str:
    return digest(
        (unit if isinstance(unit, str) else "".join(case.to_json() for case in unit)).encode()
        for unit in units
    )
