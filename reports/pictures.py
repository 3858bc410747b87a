"""The plots of a run's page: where the wrong answers are, and how one finding's error behaves."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter

from conformance.reports import plots
from conformance.reports.model import Coverage, Finding, Results
from conformance.reports.overview import library_of
from conformance.reports.plots import Axis, Series

_MOST_ROWS = 8
_MOST_ULPS = 1e18  # no digit is right long before this, in any dtype


def _failing_share(results: Results, title: str, key: Callable[[Coverage], str]) -> plots.Bars | None:
    failing, ran = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for row in results.coverage:
        place = key(row), library_of(row.target)
        failing[place] += row.grades.get("wrong", 0) + row.grades.get("error", 0)
        ran[place] += row.cases
    shares = {place: 100 * failing[place] / cases for place, cases in ran.items() if cases}
    worst_first = sorted(filter(shares.get, shares), key=lambda place: -shares[place])
    labels = list(dict.fromkeys(label for label, _ in worst_first))[:_MOST_ROWS]
    libraries = sorted({library for _, library in worst_first})
    if len(labels) < 2 or len(libraries) > plots.STYLES:
        return None
    series = {each: [shares.get((label, each), math.nan) for label in labels] for each in libraries}
    plot = plots.bars(title, Axis("% of cases graded wrong or error"), labels, dict(series))
    rows = [
        (label, [(size, text.replace("NaN", "not run")) for size, text in bars]) for label, bars in plot.rows
    ]
    return replace(plot, rows=rows)


def overview(results: Results) -> list[plots.Bars]:
    found = (
        _failing_share(results, f"The worst {name}s", attrgetter(name)) for name in ("operator", "dtype")
    )
    return [each for each in found if each]


def trend(finding: Finding) -> plots.Chart | None:
    if not (points := finding.trend):
        return None
    finite = [each for each in points.showing if each[1] is not None]
    top = min(max([10.0, *(ulps or 0 for _, ulps in (*finite, *points.accurate))]) * 3, _MOST_ULPS)
    kinds = [
        ("within the budget", 0, [each for each in points.accurate if each[1] is not None]),
        ("this finding", 4, finite),
        ("NaN or infinite", 3, [[x, top] for x, ulps in points.showing if ulps is None]),
    ]
    series = [
        Series(name, [x or 0 for x, _ in dots], [y or 0 for _, y in dots], "dots", style=style)
        for name, style, dots in kinds
        if dots
    ]
    by = "size of the input" if points.along == "elements" else "value"
    return plots.chart(f"Error by {by}", Axis(points.along, "log"), Axis("ulp", "symlog", 0, top), series)
