"""Compare two ledgers of the same cases, with nothing run."""

from __future__ import annotations

from conformance.gating.baselines import Baseline
from conformance.gating.ledger import SKIPPED, Answers, Mark
from conformance.gating.rules import change_of, shifts_in
from conformance.reports.changes import Change, Gap

_GONE = Mark(SKIPPED, "the new results leave it out")


def compared(old: Baseline, new: Baseline) -> tuple[list[Change], list[Gap]]:
    """Cases are paired by their inputs. What only `new` has is left aside."""
    entries = {(entry.inputs, bool(unit.question)): entry for unit in new.units for entry in unit.entries}
    present = {(unit.operator, unit.dtype, unit.gradient) for unit in new.units if not unit.question}
    operators = {unit.operator for unit in new.units}
    changes: list[Change] = []
    gaps = []
    for unit in old.units:
        key = unit.operator, unit.dtype, unit.gradient
        is_present = unit.operator in operators if unit.question else key in present
        for target in old.targets:
            now = {}
            for position, entry in enumerate(unit.entries):
                cases = len(entry.recipes)
                if target not in new.targets:
                    gaps.append(Gap(unit.operator, target, cases, f"the new results have no {target}"))
                elif not is_present:
                    now[position] = Answers("", [_GONE] * cases)
                elif twin := entries.get((entry.inputs, bool(unit.question))):
                    now[position] = twin.answers[target]
                else:
                    reason = (
                        "the two have other inputs, as after another seed, profile or version of the suite"
                    )
                    gaps.append(Gap(unit.operator, target, cases, reason))
            changes += (change_of(unit, target, group, group[0]) for group in shifts_in(unit, target, now))
    return changes, gaps
