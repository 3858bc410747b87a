"""What each target answered on each case, and the lines of text that results and baselines keep it in."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from conformance.reports.stored import Unreadable

PASSES, SKIPPED = "passes", "skipped"  # `exact` and `accurate` are one to a gate
_LETTERS = {
    PASSES: ".",
    "lossy": "l",
    "convention": "c",
    "wrong": "w",
    "error": "e",
    "undecided": "u",
    SKIPPED: "-",
}
_GRADES = {letter: grade for grade, letter in _LETTERS.items()}


class Mark(NamedTuple):
    """One target on one case. Only the grade is stored for a case that passes or is skipped."""

    grade: str
    cause: str = ""  # or why it was skipped
    error: float = 0.0  # in ulps, added over the elements that are outside their budget
    least: float = 0.0  # the same for the best call, where calls differ
    digest: str = ""  # of the answer

    @property
    def diverges(self) -> bool:
        return self.grade not in (PASSES, SKIPPED)

    @property
    def fails(self) -> bool:
        return self.diverges and self.grade != "lossy"


class Answers(NamedTuple):
    """One target on the cases of one entry."""

    digest: str
    marks: Sequence[Mark]
    varies: bool = False  # from call to call, and then each mark is the worst of many


class Entry(NamedTuple):
    """One signature, which each recipe fills to make a case."""

    call: str
    recipes: Sequence[str]
    inputs: str  # a digest
    answers: dict[str, Answers]  # by target


class Unit(NamedTuple):
    """Entries that are graded with the help of one another."""

    operator: str
    dtype: str
    gradient: bool
    question: str  # if it is a row of the table of conventions
    entries: list[Entry]

    @property
    def title(self) -> str:
        words = [self.operator, self.dtype, "gradient" if self.gradient else "forward"]
        return " ".join([*words, json.dumps(self.question)] if self.question else words)


def _list_name(recipes: Sequence[str]) -> str:
    """By content, so that adding a list renames no other."""
    return hashlib.sha256(" ".join(recipes).encode()).hexdigest()[:10]


def _answers_lines(target: str, answers: Answers) -> Iterator[str]:
    letters = "".join(_LETTERS[mark.grade] for mark in answers.marks)
    yield f"    on {target} {letters} {answers.digest}" + " varies" * answers.varies
    by_cause = defaultdict(list)
    for turn, mark in enumerate(answers.marks):
        if mark.diverges:
            sizes = "~".join(f"{each:g}".replace("e+", "e") for each in sorted({mark.least, mark.error}))
            by_cause[mark.grade, mark.cause].append(f"{turn}:{sizes}:{mark.digest}")
    for (grade, cause), cases in by_cause.items():
        yield f"      {grade} {cause} {' '.join(cases)}"


def written(units: Iterable[Unit]) -> str:
    lines, lists = [], {}
    for unit in units:
        lines += ["", f"unit {unit.title}"]
        for entry in unit.entries:
            lists[name := _list_name(entry.recipes)] = entry.recipes
            lines.append(f"  call {entry.call} | {name} {entry.inputs}")
            for target, answers in entry.answers.items():
                lines += _answers_lines(target, answers)
    lines += ["", *(f"recipes {name} {' '.join(lists[name])}" for name in sorted(lists))]
    return "\n".join(lines)


def _add_details(marks: list[Mark], grade: str, cause: str, cases: Sequence[str]) -> None:
    for case in cases:
        turn, sizes, digest = case.split(":")
        errors = list(map(float, sizes.split("~")))
        if marks[int(turn)].grade != grade or not errors[-1] >= errors[0] >= 0 or not errors[-1]:
            raise ValueError(case)
        marks[int(turn)] = Mark(grade, cause, errors[-1], errors[0], digest)


def parsed(lines: Sequence[tuple[int, str]]) -> list[Unit]:
    """The inverse of `written`, from lines with their numbers. Indentation is only for the eye."""
    split = [(number, line.split()) for number, line in lines]
    lists = {words[1]: tuple(words[2:]) for _, words in split if words[:1] == ["recipes"] and words[2:]}
    units: list[Unit] = []
    marks: list[Mark] = []
    every: list[tuple[int, list[Mark]]] = []
    for number, words in split:
        try:
            match words:
                case [] | ["recipes", _, _, *_]:
                    pass
                case ["unit", operator, dtype, "forward" | "gradient" as direction, *question]:
                    text = str(json.loads(" ".join(question))) if question else ""
                    units.append(Unit(operator, dtype, direction == "gradient", text, []))
                case ["call", *call, "|", recipes, inputs]:
                    units[-1].entries.append(Entry(" ".join(call), lists[recipes], inputs, {}))
                case ["on", target, letters, digest, *rest] if rest in ([], ["varies"]):
                    entry, marks = units[-1].entries[-1], [Mark(_GRADES[letter]) for letter in letters]
                    if target in entry.answers or len(marks) != len(entry.recipes):
                        raise ValueError(target)
                    entry.answers[target] = Answers(digest, marks, bool(rest))
                    every.append((number, marks))
                case [grade, cause, *cases] if cases:
                    _add_details(marks, grade, cause, cases)
                case _:
                    raise ValueError(words)
        except (LookupError, ValueError):
            raise Unreadable(f"line {number} is damaged. Restore the file, or make it again") from None
    for number, marks in every:
        if any(mark.diverges and not mark.digest for mark in marks):
            raise Unreadable(f"a line is missing after line {number}. Restore the file, or make it again")
    return units
