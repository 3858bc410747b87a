"""Condense results into what a reader sees first: one line for a cause, one cell for an operator."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from conformance.reports.model import PASSING, Coverage, Finding, Results

# Unlike GRADES, this puts a proven failure before a failure to decide.
WORST_FIRST = ("wrong", "error", "convention", "undecided", "lossy", "accurate", "exact")
_SYMPTOMS = ("unexplained", "wrong-shape", "wrong-dtype")


def library_of(target: str) -> str:
    return target.partition(":")[0]


def worst(grades: Iterable[str]) -> str:
    return min(grades, key=WORST_FIRST.index)


@dataclass(frozen=True)
class Group:
    """The findings that share one cause in one library, most harmful first."""

    findings: list[Finding]

    @property
    def lead(self) -> Finding:
        return self.findings[0]

    @property
    def library(self) -> str:
        return library_of(self.lead.target)

    @property
    def grade(self) -> str:
        return worst(finding.grade for finding in self.findings)

    @property
    def operators(self) -> list[str]:
        return list(dict.fromkeys(finding.operator for finding in self.findings))

    @property
    def dtypes(self) -> list[str]:
        return list(dict.fromkeys(finding.dtype for finding in self.findings))

    @property
    def only_gradients(self) -> bool:
        return all(finding.gradient for finding in self.findings)


def group_findings(findings: Iterable[Finding]) -> list[Group]:
    """Groups ranked by their most harmful finding, whatever order the findings came in."""
    groups: defaultdict[tuple[str, str, bool, str], list[Finding]] = defaultdict(list)
    for finding in sorted(findings, key=lambda f: (-f.harm, WORST_FIRST.index(f.grade), f.id)):
        # Nothing shows that two operators share a cause where only the symptom is known.
        operator = finding.operator if finding.cause in _SYMPTOMS or finding.grade == "error" else ""
        groups[library_of(finding.target), finding.cause, finding.composed, operator].append(finding)
    return [Group(members) for members in groups.values()]


@dataclass(frozen=True)
class Library:
    name: str
    causes: dict[str, int]  # by grade, worst first
    composed: int  # causes in operators that the suite composed, which are not the library's doing
    operators: list[str]  # that lead its failing causes, most harmful first
    conclusive: int  # cases: "no findings" means nothing without it


def libraries(results: Results, groups: list[Group]) -> list[Library]:
    """The one with the most harmful finding first."""
    found = []
    for name in dict.fromkeys([*(group.library for group in groups), *map(library_of, results.targets)]):
        own = [group for group in groups if group.library == name and not group.lead.composed]
        grades = Counter(group.grade for group in own)
        found.append(
            Library(
                name,
                {grade: grades[grade] for grade in WORST_FIRST if grades[grade]},
                sum(group.library == name for group in groups) - len(own),
                list(dict.fromkeys(group.lead.operator for group in own if group.grade not in PASSING)),
                sum(row.conclusive for row in results.coverage if library_of(row.target) == name),
            )
        )
    return found


@dataclass(frozen=True)
class Cell:
    """The sum of some coverage, such as one operator on one target over all dtypes and both directions."""

    state: str  # the worst grade, "inconclusive" or "skipped"
    cases: int
    conclusive: int
    skipped: Counter[str]
    composed: int
    findings: int


def summarize(coverage: list[Coverage], findings: list[Finding]) -> Cell:
    cases = sum(row.cases for row in coverage)
    conclusive = sum(row.conclusive for row in coverage)
    grades = {grade for row in coverage for grade in WORST_FIRST if row.grades.get(grade)}
    grades.update(finding.grade for finding in findings)
    if not conclusive:
        grades.difference_update(PASSING)  # a failure stands; a pass needs a case that could have failed
    return Cell(
        state=worst(grades) if grades else "inconclusive" if cases else "skipped",
        cases=cases,
        conclusive=conclusive,
        skipped=sum((Counter(row.skipped) for row in coverage), Counter[str]()),
        composed=sum(row.composed for row in coverage),
        findings=len(findings),
    )


def matrix(results: Results) -> dict[str, dict[str, Cell]]:
    """Cells by operator, then by target."""
    coverage = defaultdict(list)
    findings = defaultdict(list)
    for row in results.coverage:
        coverage[row.operator, row.target].append(row)
    for finding in results.findings:
        findings[finding.operator, finding.target].append(finding)
    return {
        operator: {
            target: summarize(coverage[operator, target], findings[operator, target])
            for target in results.targets
        }
        for operator in results.operators
    }
