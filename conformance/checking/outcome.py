"""What a check found."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace

from conformance.checking.caveats import caveats
from conformance.reports import wording
from conformance.reports.model import PASSING, Finding, Results
from conformance.reports.notebook import findings_card
from conformance.reports.terminal import COLUMNS, describe_finding, printable

_MOST_OTHERS = 4


@dataclass(frozen=True, repr=False)
class Check:
    findings: list[Finding]  # failures first; lossy results are findings too
    results: Results
    witnesses: dict[str, bytes]  # by `Witness.path`
    untested: list[str]
    strict: bool = False

    @property
    def failures(self) -> list[Finding]:
        return [each for each in self.findings if self.strict or each.grade not in PASSING]

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def require(self) -> None:
        __tracebackhide__ = True  # for pytest
        if not self.passed:
            raise AssertionError(str(self))

    def _headline(self) -> str:
        (function,), (operator,) = self.results.targets, self.results.operators
        rows = [row for row in self.results.coverage if row.cases]
        dtypes = ", ".join(dict.fromkeys(row.dtype for row in rows))
        directions = "forward and backward" if any(row.gradient for row in rows) else "forward"
        cases, conclusive = sum(row.cases for row in rows), sum(row.conclusive for row in rows)
        extent = f"{wording.counted(cases, 'case')}, {conclusive:,} conclusive"
        return f"{function} as {operator}, {dtypes}, {directions}: {extent}"

    def describe(self, replay: Callable[[Finding], str] | None = None) -> str:
        """One screen. It ends with the command that `replay` gives for the main failure."""
        main = next(iter(self.failures), None)
        if not main:
            lines = [f"PASSED  {self._headline()}", *caveats(self.findings, self.untested)]
            return "\n".join(map(printable, lines))
        others = [each for each in self.findings if each is not main]
        lines = [f"FAILED  {self._headline()}"]
        for each in others[:_MOST_OTHERS]:
            what = f"{each.grade} {each.dtype}{' gradient' * each.gradient}"
            why = f"{what}: {each.cause}: {each.explanation}"
            lines.append(f"  also {textwrap.shorten(why, COLUMNS - 7, placeholder='...')}")
        if len(others) > _MOST_OTHERS:
            lines.append(f"  and {wording.counted(len(others) - _MOST_OTHERS, 'more finding')}")
        shown = replace(main, replay=replay(main)) if replay else main
        return "\n".join([*map(printable, lines), describe_finding(shown)])

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        notes = (f"Untested: {each}" for each in self.untested)
        return findings_card("passed" if self.passed else "failed", self._headline(), self.findings, notes)
