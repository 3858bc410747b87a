"""An audit in words, for the terminal and for its page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from conformance.reports.wording import counted, first_few

if TYPE_CHECKING:
    from conformance.reports.audits import Audit, AuditFinding, Layer, Unjudged

_SHOWN = 5


def place(item: Layer | AuditFinding | Unjudged) -> str:
    return f"{item.module or '(the model)'}{' backward' * item.backward}"


def size(error: float | None) -> str:
    return "-" if error is None else f"{error:.1e}" if error else "0"


def outcome(audit: Audit) -> str:
    return "PASSED" if audit.passed else "FAILED" if audit.failures else "INCONCLUSIVE"


def headline(audit: Audit) -> str:
    failing = {(each.module, each.backward) for each in audit.failures}
    if failing:
        return f"{counted(len(failing), 'layer')} of {len(audit.layers):,} failed"
    return "no layer failed" if audit.passed else "no call could be judged conclusively"


def extent(audit: Audit) -> str:
    ways = "forward and backward" if any(each.backward for each in audit.layers) else "forward"
    return (
        f"{audit.model}, {audit.dtype}, {ways}: {audit.judged:,} of {counted(audit.calls, 'call')} judged, "
        f"{audit.conclusive:,} conclusive"
    )


def notes(audit: Audit) -> Iterator[str]:
    if audit.error is not None:
        yield f"The first output is off by {size(audit.error)} of its size, against a float64 run."
    if audit.restarts:
        yield f"The float64 run could not follow {first_few(audit.restarts, 3)}, and starts again there."


def by_cause(audit: Audit) -> list[list[AuditFinding]]:
    groups = defaultdict(list)
    for each in audit.findings:
        groups[each.grade, each.cause, each.call, each.backward].append(each)
    return list(groups.values())


def facts(finding: AuditFinding) -> dict[str, str]:
    rows = {"cause": f"{finding.cause}: {finding.explanation}", "evidence": finding.evidence}
    return {
        label: text for label, text in (finding.example | rows | {"remedy": finding.remedy}).items() if text
    }


def own(layer: Layer) -> float | None:
    return layer.own


def error_in(name: str) -> Callable[[Layer], float | None]:
    return lambda layer: None if name in layer.overflows else layer.in_16_bits[name]


def worst(audit: Audit, error: Callable[[Layer], float | None], count: int = _SHOWN) -> list[Layer]:
    return sorted(filter(error, audit.layers), key=lambda each: -(error(each) or 0))[:count]


def narrow_formats(audit: Audit) -> dict[str, tuple[list[Layer], list[Layer]]]:
    """For each, the layers that would overflow, and of the rest those that would lose most."""
    return {
        name: ([each for each in audit.layers if name in each.overflows], worst(audit, error_in(name)))
        for name in audit.layers[0].in_16_bits
        if any(each.in_16_bits[name] is not None or name in each.overflows for each in audit.layers)
    }


def places(items: Sequence[Layer | AuditFinding | Unjudged], most: int = 3) -> str:
    return first_few([place(each) for each in items], most)


def _findings(audit: Audit) -> Iterator[str]:
    groups = by_cause(audit)
    for first, *rest in groups[: 2 * _SHOWN]:
        if first in audit.failures:
            yield f"{first.grade.upper()}  {place(first)}  {first.call}".rstrip()
            yield from (f"  {label:9} {text}" for label, text in facts(first).items())
            yield from [f"  {'also':9} {places(rest)}"] * bool(rest)
        else:
            yield f"{first.grade}  {first.call or 'layer'} in {places([first, *rest])}"
            yield f"  {first.cause}: {first.explanation}"
    if groups[2 * _SHOWN :]:
        yield f"... and {counted(len(groups) - 2 * _SHOWN, 'more cause')} in the report."


def _errors(audit: Audit) -> Iterator[str]:
    layers = worst(audit, own)
    width = max([17, *(len(place(each)) + 2 for each in layers)])
    yield from [f"{'Largest own error':{width}}  {'own':8} inherited"] * bool(layers)
    yield from (f"  {place(each):{width}}{size(each.own):8} {size(each.inherited)}" for each in layers)
    yield from notes(audit)


def overflows(name: str, layers: list[Layer], most: int = 3) -> str:
    if not layers:
        return f"In {name}, nothing would overflow."
    first = layers[0]
    return f"In {name}, {places(layers, most)} would overflow: {first.largest_in} gives {first.largest:.3g}."


def in_16_bits(audit: Audit) -> Iterator[str]:
    for name, (overflowing, losing) in narrow_formats(audit).items():
        yield overflows(name, overflowing)
        if losing:
            losses = (f"{place(each)} {size(each.in_16_bits[name])}" for each in losing[:3])
            yield f"  Loses most: {', '.join(losses)}"


def unjudged(audit: Audit, most: int = 3) -> Iterator[str]:
    groups = defaultdict(list)
    for each in audit.unjudged:
        groups[each.call, each.reason.removesuffix(".")].append(each)
    for (call, reason), items in groups.items():
        calls = counted(sum(each.count for each in items), "call")
        yield f"Not judged: {calls} of {call} in {places(items, most)}, since {reason}."


def summary(audit: Audit) -> str:
    parts = ("\n".join(part(audit)) for part in (_findings, _errors, in_16_bits, unjudged))
    return "\n\n".join([f"{outcome(audit)}  {extent(audit)}", *filter(None, parts)])
