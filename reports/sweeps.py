"""What a sweep measured, as plain data, as a page and as text. docs/sweep.md defines each field."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from conformance.reports import plots, wording
from conformance.reports.html import render_page
from conformance.reports.model import Results
from conformance.reports.plots import Axis, Chart, Series
from conformance.reports.terminal import printable

COUNTS = (
    "count",
    "searched",
    "correctly_rounded",
    "undecided",
    "no_right_answer",
    "non_finite",
    "beyond_budget",
)
_HIGHEST = 1000.0  # ulps on a plot against input, above which a few lost results would flatten the rest
_LINEAR = 20.0  # ulps, up to which the axis needs no logarithm


@dataclass(frozen=True)
class Spot:
    """One result. Values are text, since JSON has no NaN and no infinity."""

    ulps: float | None  # None: the error has no size
    inputs: dict[str, str]
    got: str
    true: str  # correctly rounded


@dataclass(frozen=True)
class Share:
    """The results that have one cause."""

    grade: str
    cause: str
    explanation: str
    count: int
    worst: Spot | None


@dataclass(frozen=True)
class Curve:
    """The largest error near each x. None stands for an error with no size, or for no budget."""

    title: str
    label: str
    linear_below: float | None  # of a symmetric-log axis; None for a log axis
    x: list[float]
    ulps: list[float | None]
    budget: list[float | None]
    any_order_budget: list[float | None] = field(default_factory=list)


@dataclass(frozen=True)
class Sweep:
    """One output of one operator, on one target, in one dtype and direction."""

    operator: str
    target: str
    dtype: str
    gradient: bool
    output: str  # "dx", "result[1]"; empty for the only result
    composed: bool
    method: str  # "every input", "sample" or "vectors"
    count: int
    searched: int
    correctly_rounded: int
    undecided: int
    no_right_answer: int
    non_finite: int
    beyond_budget: int
    max_ulps: float | None  # None: no result is finite
    worst: Spot | None
    worst_normal: Spot | None
    causes: list[Share]
    curves: list[Curve]

    def share(self, part: int) -> str:
        """Of the results that have a right answer."""
        return percent(part, self.count - self.no_right_answer)


def plain(values: Iterable[float]) -> list[float | None]:
    """For strict JSON, with as many digits as a plot can show."""
    return [float(f"{value:.4g}") if abs(value) < 1e300 else None for value in values]


def percent(part: int, whole: int) -> str:
    """Never 100% or 0% by rounding."""
    if part in (0, whole):
        return "100%" if part else "0%"
    rarer = min(part, whole - part) / whole * 100
    return f"{part / whole * 100:.{max(2, 1 - math.floor(math.log10(rarer)))}f}%"


def ulps_text(ulps: float) -> str:
    return f"{ulps:.4g} ulp" if ulps < 1e4 else f"{ulps:.3g} ulp"


def place_text(spot: Spot) -> str:
    return ", ".join(f"{name} = {value}" for name, value in spot.inputs.items())


def values_text(spot: Spot) -> str:
    return f"got {spot.got}, " + ("correctly rounded" if spot.got == spot.true else f"true {spot.true}")


def share_text(share: Share) -> str:
    count = wording.counted(share.count, "result") if share.count else "found only by the search"
    if not (spot := share.worst):
        return count
    return f"{count}, such as {place_text(spot)}: " + (
        ulps_text(spot.ulps) if spot.ulps else values_text(spot)
    )


def remarks(sweep: Sweep) -> list[str]:
    """On results that are in no figure of error."""
    counts = {
        "with NaN or infinity in only one of the result and the true value": sweep.non_finite,
        "left out, as they have no right answer": sweep.no_right_answer,
        "too near a tie to tell whether correctly rounded": sweep.undecided,
    }
    return [f"{count:,} {text}" for text, count in counts.items() if count]


def _extent(sweep: Sweep) -> str:
    return {
        "every input": f"all {sweep.count:,} inputs",
        "sample": f"a sample of {sweep.count:,}, and {sweep.searched:,} more around the worst",
        "vectors": wording.counted(sweep.count, "result") + " on vectors",
    }[sweep.method]


@dataclass(frozen=True)
class Section:
    """The targets side by side."""

    title: str
    extent: str
    sweeps: list[Sweep]
    skipped: dict[str, str]  # target -> why


def _sections(results: Results, sweeps: Sequence[Sweep]) -> Iterator[Section]:
    for dtype, gradient in dict.fromkeys((row.dtype, row.gradient) for row in results.coverage):
        rows = [row for row in results.coverage if (row.dtype, row.gradient) == (dtype, gradient)]
        skipped = {row.target: "; ".join(row.skipped) for row in rows if row.skipped}
        by_output = defaultdict(list)
        for sweep in sweeps:
            if (sweep.dtype, sweep.gradient) == (dtype, gradient):
                by_output[sweep.output].append(sweep)
        for output, own in (by_output or {"": []}).items():
            title = " ".join(filter(None, [dtype, "gradient" * gradient, output]))
            yield Section(title, _extent(own[0]) if own else "nothing ran", own, skipped)


def _filled(values: Sequence[float | None], missing: float) -> plots.Floats:
    return np.array([missing if value is None else value for value in values], np.float64)


def _chart(curves: dict[str, Curve], targets: Sequence[str]) -> Chart:
    first = next(iter(curves.values()))
    on_vectors = first.linear_below is None
    series = [
        Series(
            target,
            curve.x,
            _filled(curve.ulps, math.inf),
            "line and dots" if on_vectors else "line",
            style=targets.index(target),
        )
        for target, curve in curves.items()
    ]
    budgets = [Series("budget", first.x, _filled(first.budget, math.nan), "band")] if first.budget else []
    if first.any_order_budget:
        budgets.append(
            Series("any-order budget", first.x, _filled(first.any_order_budget, math.nan), "limit")
        )
    errors = np.concatenate([np.asarray(each.y) for each in series])
    sizes = np.concatenate([errors, *(np.asarray(each.y) for each in budgets)])
    highest = max(float(sizes[np.isfinite(sizes)].max(initial=0)) * 1.1, 0.6)
    worst = float(errors[np.isfinite(errors)].max(initial=1))
    high = min(highest, _HIGHEST * worst if on_vectors else _HIGHEST)  # nor may a wide budget flatten it
    label = "error in ulp" + " (the top edge stands for anything larger)" * bool((errors > high).any())
    y = Axis(label, "linear" if high <= _LINEAR else "symlog", 0, high)
    x = Axis(first.label, "log" if on_vectors else "symlog", linear_below=first.linear_below or 1.0)
    return plots.chart(first.title, x, y, [*budgets, *series])


def charts(section: Section, targets: Sequence[str]) -> list[Chart]:
    by_title: dict[str, dict[str, Curve]] = defaultdict(dict)
    for sweep in section.sweeps:
        for curve in (each for each in sweep.curves if each.x):
            by_title[curve.title][sweep.target] = curve
    return [_chart(curves, targets) for curves in by_title.values()]


def render(call: str, results: Results, sweeps: Sequence[Sweep]) -> str:
    helpers = {
        each.__name__: each for each in (charts, place_text, remarks, share_text, ulps_text, values_text)
    }
    sections = list(_sections(results, sweeps))
    return render_page(
        "sweep.html", command="sweep", call=call, results=results, sections=sections, **helpers
    )


def _spot_text(spot: Spot) -> str:
    return f"{ulps_text(spot.ulps or 0)} at {place_text(spot)}: {values_text(spot)}"


def _lines(sweep: Sweep) -> Iterator[str]:
    yield (
        f"{sweep.share(sweep.correctly_rounded)} correctly rounded, "
        f"{sweep.share(sweep.beyond_budget)} beyond the budget" + " (composed)" * sweep.composed
    )
    if sweep.worst:
        yield f"largest error {_spot_text(sweep.worst)}"
    if sweep.worst_normal and sweep.worst and sweep.worst_normal.ulps != sweep.worst.ulps:
        yield f"without subnormals {_spot_text(sweep.worst_normal)}"
    for share in sweep.causes:
        yield f"{share.grade.upper()} {share.cause}: {share_text(share)}"
    yield from remarks(sweep)


def summary(call: str, results: Results, sweeps: Sequence[Sweep], page: Path) -> str:
    width, lines = max(map(len, results.targets)), []
    for section in _sections(results, sweeps):
        lines.append(f"{call}, {section.title}: {section.extent}")
        for sweep in section.sweeps:
            lines += (
                f"  {'' if at else sweep.target:{width}}  {line}" for at, line in enumerate(_lines(sweep))
            )
        lines += (f"  {target:{width}}  not measured: {why}" for target, why in section.skipped.items())
    lines += (f"Not run: {names} ({reason})" for names, reason in wording.absences(results).items())
    return "\n".join(
        map(printable, [*lines, f"{wording.counted(len(results.findings), 'finding')}. Report: {page}"])
    )
