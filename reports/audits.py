"""What an audit of a model found, as plain data, and as a page."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from conformance.reports import audit_text, plots
from conformance.reports.folder import write_folder
from conformance.reports.html import render_page
from conformance.reports.model import FORMAT, PASSING
from conformance.reports.notebook import Entry, card


@dataclass(frozen=True)
class Layer:
    """One module's own calls, in one direction. Errors are relative, in the 2-norm; None is not measured."""

    module: str  # as in `named_modules`
    kind: str  # its class
    backward: bool
    grade: str  # the worst
    calls: int
    judged: int
    conclusive: int
    own: float | None
    inherited: float | None
    total: float | None
    largest: float  # the size of its largest result, intermediates included
    largest_in: str  # the call that gave it
    in_16_bits: dict[str, float | None]  # the own error that it would have in each other format
    overflows: list[str]  # the formats that cannot hold `largest`


@dataclass(frozen=True)
class AuditFinding:
    module: str
    backward: bool
    call: str  # empty if it is about the whole layer
    grade: str
    cause: str
    explanation: str
    evidence: str
    remedy: str
    count: int = 1
    example: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Unjudged:
    module: str
    backward: bool
    call: str
    reason: str
    count: int


def _strict_json(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {
        name: _strict_json(list(value.items()))
        if isinstance(value, dict)
        else str(value)
        if isinstance(value, float) and not math.isfinite(value)
        else value
        for name, value in pairs
    }


@dataclass(frozen=True, repr=False)
class Audit:
    model: str
    dtype: str
    strict: bool
    error: float | None  # of the first output, against a float64 run
    layers: list[Layer]
    findings: list[AuditFinding]  # the worst first
    unjudged: list[Unjudged]
    restarts: list[str]  # calls that the float64 run could not follow, so that it starts again from theirs
    versions: dict[str, str]

    @property
    def failures(self) -> list[AuditFinding]:
        return [each for each in self.findings if self.strict or each.grade not in PASSING]

    @property
    def calls(self) -> int:
        """That work out floating-point values: views, copies and allocations aside."""
        return sum(each.calls for each in self.layers)

    @property
    def judged(self) -> int:
        return sum(each.judged for each in self.layers)

    @property
    def conclusive(self) -> int:
        return sum(each.conclusive for each in self.layers)

    @property
    def passed(self) -> bool:
        return bool(self.conclusive) and not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return audit_text.summary(self)

    def _repr_html_(self) -> str:
        entries = [
            Entry(
                first.grade,
                f"{first.cause}: {audit_text.places(group)}",
                [*audit_text.facts(first).items()],
                [],
            )
            for group in audit_text.by_cause(self)
            for first in group[:1]
        ]
        errors = [
            (
                audit_text.place(each),
                f"{audit_text.size(each.own)}; inherited {audit_text.size(each.inherited)}",
            )
            for each in audit_text.worst(self, audit_text.own)
        ]
        notes = (
            line
            for part in (audit_text.notes, audit_text.in_16_bits, audit_text.unjudged)
            for line in part(self)
        )
        state, tables = audit_text.outcome(self).lower(), {"Largest own error": errors}
        return card(state, audit_text.extent(self), tables=tables, entries=entries, notes=notes)

    def to_data(self) -> dict[str, Any]:
        """Strict JSON: an infinite error is the string "inf"."""
        totals = {name: getattr(self, name) for name in ("passed", "calls", "judged", "conclusive")}
        return {"format": FORMAT, **totals, **asdict(self, dict_factory=_strict_json)}

    def to_html(self) -> str:
        charts = [_chart(self, backward) for backward in sorted({each.backward for each in self.layers})]
        return render_page(
            "audit.html", command="audit", audit=self, text=audit_text, charts=charts, bars=_bars
        )

    def write(self, folder: str | PathLike[str]) -> Path:
        """Write index.html and results.json, and return the page's path."""
        return write_folder(Path(folder), "audit", self.to_html(), self.to_data())


def _bars(title: str, layers: list[Layer], error: Callable[[Layer], float | None]) -> plots.Bars:
    errors = [error(each) or 0.0 for each in layers]
    return plots.bars(
        title, plots.Axis("relative error"), list(map(audit_text.place, layers)), {"error": errors}
    )


def _chart(audit: Audit, backward: bool) -> plots.Chart:
    layers = [each for each in audit.layers if each.backward == backward]
    places, names = range(1, len(layers) + 1), [audit_text.place(each) for each in layers]
    own, inherited = ([getattr(each, name) or math.nan for each in layers] for name in ("own", "inherited"))
    return plots.chart(
        f"Error along the {'backward' if backward else 'forward'} pass",
        plots.Axis("layers, in order"),
        plots.Axis("relative error", "log"),
        [plots.Series("inherited", places, inherited), plots.Series("own", places, own, "dots", notes=names)],
    )
