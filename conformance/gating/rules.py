"""What counts as a change between two marks of the same cases. docs/gate.md states these rules."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from conformance.causes import UNEXPLAINED
from conformance.gating.ledger import PASSES, SKIPPED, Answers, Mark, Unit
from conformance.reports.changes import Change

UNMEASURED = 1e30  # ulps, for a NaN or an infinity, and the most for any one element
_MUCH = 8  # three bits, lost by most of a failure's cases
_FAR = 1000  # lost by one case: another order of rounding moves a single error by 8 too often
_SAME_CONVENTION = 1.125  # within which an error is the same, given that two digits are stored
_NO_CHANCE = 20  # cases, which all fall in one of two like series once in a million times
_FEW = 10  # accepted cases of a failure, for each that may tip over its edge
_DEATHS = ("crashed", "hung")
_MAYBE_WORSE, _NOT_WORSE, _LEFT_CONVENTION = "maybe worse", "not worse", "left convention"


class Shift(NamedTuple):
    """One case whose answer is not what it was."""

    kind: str
    entry: int
    turn: int
    old: Mark
    new: Mark


def _is_same_convention(old: Mark, new: Mark) -> bool:
    """Another name alone is no change, as the suite may have renamed it, or several may fit."""
    least, most = sorted((old.error, new.error))
    return old.cause == new.cause or 1 < least <= most < min(least * _SAME_CONVENTION, UNMEASURED)


def _between_failures(old: Mark, new: Mark) -> str | None:
    if new.grade == "error":
        is_death = new.cause in _DEATHS and old.cause not in _DEATHS
        return "worse" if old.grade != "error" or is_death else None
    if old.grade == "error":  # an exception has become a silently wrong answer
        return "new"
    if old.grade == "convention":
        is_kept = new.grade == "convention" and _is_same_convention(old, new)
        return None if is_kept else "convention" if new.grade == "convention" else "new"
    return _by_growth(old, new)


def _by_growth(old: Mark, new: Mark) -> str:
    return _MAYBE_WORSE if new.least > _MUCH * old.error else _NOT_WORSE


def _is_apart(old: Mark, new: Mark) -> bool:
    """Whether every call of one series is much worse than every call of the other."""
    return new.least > _MUCH * old.error or old.least > _MUCH * new.error


def kind_of(old: Mark, new: Mark, *, varies: bool) -> str | None:
    """`varies` says that the accepted library's answers differed from call to call."""
    if new.grade == SKIPPED:
        return None if old.grade in (SKIPPED, "error") else "lost"
    if old.grade == SKIPPED:
        return "new" if new.fails else "lossy" if new.diverges else "gained"
    if old.digest == new.digest:  # the same bits, or two passes
        return None
    if varies and not _is_apart(old, new):
        return "unsteady" if new.fails and not old.fails else None
    if new.fails:
        if old.fails:
            return _between_failures(old, new)
        return {"convention": "convention", "undecided": "lost"}.get(new.grade, "new")
    if old.grade == "convention":
        return _LEFT_CONVENTION
    if old.fails or new.grade == PASSES:
        return "fixed"
    return "lossy" if old.grade == PASSES else _by_growth(old, new)


def _only_tips_over(shift: Shift) -> bool:
    """Whether its grade became `wrong` although its error hardly moved."""
    old, new = shift.old, shift.new
    is_slight = new.error <= 2 * max(old.error, 1) and new.error < UNMEASURED
    is_named = new.grade == "wrong" and new.cause != UNEXPLAINED.name
    return shift.kind == "new" and old.grade not in (SKIPPED, "error") and is_named and is_slight


def _weighed(shifts: Sequence[Shift], old: Sequence[Mark], varies: bool) -> Iterator[Shift]:
    """Settle what one case cannot, by the other cases of the same accepted finding."""
    accepted = Counter((mark.grade, mark.cause) for mark in old)
    counts = Counter((each.kind, each.old.grade, each.old.cause) for each in shifts)
    spreading = Counter(each.new.cause for each in shifts if each.kind == "new")
    is_spotless = not any(mark.diverges for mark in old)
    for shift in shifts:
        finding = shift.old.grade, shift.old.cause
        alike, known = counts[shift.kind, *finding], accepted[shift.new.grade, shift.new.cause]
        if shift.kind == _MAYBE_WORSE:
            if varies or alike >= counts[_NOT_WORSE, *finding] or shift.new.least > _FAR * shift.old.error:
                yield shift._replace(kind="worse" if shift.new.fails else "lossy")
        elif shift.kind == _LEFT_CONVENTION:  # a few cases at the edge of their budget can cross it
            yield shift._replace(kind="convention" if 2 * alike >= accepted[finding] else "fixed")
        elif shift.kind == "unsteady" and is_spotless and alike >= _NO_CHANCE:
            yield shift._replace(kind="new")
        elif _only_tips_over(shift) and _FEW * (spreading[shift.new.cause] - 1) < known:
            yield shift._replace(kind="edge")  # a known fault, in another order of rounding
        elif shift.kind != _NOT_WORSE:
            yield shift


def did_vary(unit: Unit, target: str) -> bool:
    return any(entry.answers[target].varies for entry in unit.entries)


def shifts_in(unit: Unit, target: str, now: Mapping[int, Answers]) -> list[list[Shift]]:
    """Grouped as they are reported. `now` has the answers by entry, and may leave out unchanged ones."""
    varies = did_vary(unit, target)
    shifts = [
        Shift(kind, position, turn, old, new)
        for position, answers in now.items()
        if answers.digest != (before := unit.entries[position].answers[target]).digest
        for turn, (old, new) in enumerate(zip(before.marks, answers.marks, strict=True))
        if (kind := kind_of(old, new, varies=varies))
    ]
    accepted = [mark for entry in unit.entries for mark in entry.answers[target].marks]
    groups = defaultdict(list)
    for shift in _weighed(shifts, accepted, varies):
        groups[shift.kind, shift.new.grade, _cause(shift)].append(shift)
    return list(groups.values())


def _cause(shift: Shift) -> str:
    """Of what is there now, or else of what has gone."""
    if shift.new.grade == SKIPPED:
        return ""
    return shift.new.cause if shift.new.diverges and shift.kind != "fixed" else shift.old.cause


def _ulps(error: float) -> str:
    return f"{error:.2g} ulp" if error < UNMEASURED else "an error beyond measure"


def _detail(old: Mark, new: Mark) -> str:
    if old.grade == SKIPPED:
        return "It did not run before."
    if new.grade == SKIPPED:
        return f"It no longer runs: {new.cause}." if new.cause else "It no longer runs."
    sentences = []
    if old.diverges and new.diverges and old.cause != new.cause:
        sentences.append(f"It was {old.cause}.")
    if old.diverges and new.diverges and old.error != new.error:
        sentences.append(f"From {_ulps(old.error)} to {_ulps(new.error)}.")
    if new.diverges and not new.least:
        sentences.append("Only some calls show it.")
    return " ".join(sentences)


def change_of(unit: Unit, target: str, group: Sequence[Shift], example: Shift) -> Change:
    entry = unit.entries[example.entry]
    signature = " ".join(" ".join(entry.call.split("|")[:2]).split())
    return Change(
        kind=example.kind,
        operator=unit.operator,
        target=target,
        dtype=unit.dtype,
        gradient=unit.gradient,
        before=example.old.grade,
        after=example.new.grade,
        cause=_cause(example),
        count=len(group),
        cases=sum(len(each.recipes) for each in unit.entries),
        example=unit.question or f"{signature}, filled by '{entry.recipes[example.turn]}'",
        detail=_detail(example.old, example.new),
    )
