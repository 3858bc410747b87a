"""Results as HTML for a notebook's cell, which takes its fonts and its light or dark from the notebook."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from conformance.reports import wording
from conformance.reports.html import render_page
from conformance.reports.model import Finding, Results
from conformance.reports.overview import group_findings

Facts = Sequence[tuple[str, str]]

_MOST_FINDINGS = 10  # a notebook's file keeps all that is shown


class Entry(NamedTuple):
    """A line that opens to its facts."""

    grade: str
    title: str
    prose: Facts
    values: Facts


def card(
    state: str,
    headline: str,
    *,
    tables: Mapping[str, Facts] | None = None,
    entries: Sequence[Entry] = (),
    notes: Iterable[str] = (),
) -> str:
    """`state` is a grade, "passed", "failed" or empty. Each table is under its heading."""
    return render_page(
        "notebook.html", state=state, headline=headline, tables=tables or {}, entries=entries, notes=notes
    )


def _entry(finding: Finding) -> Entry:
    what = f"{finding.operator}{' gradient' * finding.gradient}, {finding.target}, {finding.dtype}"
    seen = f"{finding.count:,} of {wording.counted(finding.cases, 'case')}"
    title = f"{finding.cause}: {what}, in {seen}"
    return Entry(finding.grade, title, wording.cause_facts(finding), wording.witness_facts(finding))


def findings_card(state: str, headline: str, findings: Sequence[Finding], notes: Iterable[str]) -> str:
    rest = len(findings) - _MOST_FINDINGS
    more = [f"And {rest:,} more."] * (rest > 0)
    return card(state, headline, entries=list(map(_entry, findings[:_MOST_FINDINGS])), notes=[*more, *notes])


def results_card(results: Results) -> str:
    """One finding for each cause."""
    groups = group_findings(results.findings)
    headline = f"{wording.extent(results)} {wording.headline(len(results.findings), len(groups))}."
    notes = [f"Not run: {names} ({reason})" for names, reason in wording.absences(results).items()]
    notes += [wording.why_partial(results)] * results.partial
    return findings_card("", headline, [group.lead for group in groups], notes)
