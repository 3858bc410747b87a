"""Condense results into what a reader sees first: one line for a cause, one cell for an operator."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from conformance.reports.model import PASSING, Coverage, Finding, Results

# Unlike GRADES, this puts a proven failure before a failure to decide.
WORST_FIRST = ("wrong", "error", "convention", "undecided", "lossy", "accurate", "exact")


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
        # Nothing shows that two unexplained operators share a cause, so they get a line each.
        operator = finding.operator if finding.cause == "unexplained" else ""
        groups[library_of(finding.target), finding.cause, finding.composed, operator].append(finding)
    return [Group(members) for members in groups.values()]


def count_causes(results: Results, groups: list[Group]) -> dict[str, Counter[str]]:
    """For each library, its groups by grade. A composed operator is not the library's doing."""
    counts: dict[str, Counter[str]] = {library_of(target): Counter() for target in results.targets}
    for group in groups:
        counts.setdefault(group.library, Counter())["composed" if group.lead.composed else group.grade] += 1
    return counts


def count_conclusive(results: Results) -> Counter[str]:
    """By library: "no findings" means nothing without it."""
    counts = Counter[str]()
    for row in results.coverage:
        counts[library_of(row.target)] += row.conclusive
    return counts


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
