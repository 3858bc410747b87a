"""What `parity` found, as data, as text and as HTML."""

from __future__ import annotations

import math
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from conformance.reports.html import render_page
from conformance.reports.wording import counted, first_few

_WIDTH, _MOST_NAMES = 110, 8


class Difference(NamedTuple):
    where: str  # a layer of the PyTorch model, or an operator
    cause: str
    explanation: str
    remedy: str = ""
    evidence: str = ""
    port: str = ""  # the same place in the port

    @property
    def facts(self) -> list[tuple[str, str]]:
        rows = {"why": self.explanation, "remedy": self.remedy, "seen": self.evidence, "port": self.port}
        return [(label, text) for label, text in rows.items() if text]


class Layer(NamedTuple):
    """A stretch of the model that was compared as one. Its sizes are shares of the result's."""

    name: str
    port: str
    steps: str
    state: Literal["agrees", "differs", "unjudged"]
    error: float | None = None  # the PyTorch model's distance from the true value
    port_error: float | None = None
    budget: float | None = None
    note: str = ""


@dataclass(frozen=True, repr=False)
class Parity:
    a: str
    b: str
    operator: str | None  # None for two models
    differences: Sequence[Difference]
    facts: Sequence[tuple[str, str]] = ()
    nearer: Literal["a", "b"] | None = None
    # Each entry makes two functions agree: the keywords for a, and those for b.
    arguments: Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]] = ()
    layers: Sequence[Layer] = ()
    unmatched: Mapping[str, Sequence[str]] = field(default_factory=dict)  # modules, by "a" and "b"

    @property
    def unjudged(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.state == "unjudged"]

    @property
    def passed(self) -> bool:
        """Nothing differs, and nothing was left out."""
        return not self.differences and not self.unjudged

    def __bool__(self) -> bool:
        return self.passed

    @property
    def headline(self) -> str:
        pair = f"{self.a} and {self.b}"
        if self.operator:
            return f"{pair} {'differ' if self.differences else 'agree'} as {self.operator}"
        count = Counter(layer.state for layer in self.layers)
        layers = counted(len(self.layers), "layer")
        if self.differences:
            return f"{pair} differ in {count['differs']} of {layers}"
        if self.unjudged:
            return f"{pair}: {count['unjudged']} of {layers} could not be judged"
        return f"{pair} agree in {'all ' * (len(self.layers) > 1)}{layers}"

    @property
    def groups(self) -> list[tuple[Difference, list[str]]]:
        """One mistake in every block reads as one entry: its first difference, and all its places."""
        found: dict[tuple[str, ...], tuple[Difference, list[str]]] = {}
        for each in self.differences:
            found.setdefault((each.cause, each.explanation), (each, []))[1].append(each.where)
        return list(found.values())

    @property
    def gaps(self) -> dict[str, list[str]]:
        """The layers that were not judged, by the reason."""
        found: dict[str, list[str]] = {}
        for layer in self.unjudged:
            size = f" (off by {share(layer.port_error)})" * bool(layer.port_error)
            found.setdefault(layer.note, []).append(layer.name + size)
        return found

    @property
    def closing(self) -> list[tuple[str, str]]:
        rows = list(self.facts)
        for side, names in self.unmatched.items():
            if names:
                owner = "PyTorch model" if side == "a" else "port"
                text = first_few(list(names), _MOST_NAMES)
                rows.append(("unmatched", f"In the {owner}, and judged with what is around them: {text}."))
        return rows

    def as_json(self) -> dict[str, Any]:
        def strict(value: Any) -> Any:
            return None if isinstance(value, float) and not math.isfinite(value) else value

        return {
            **vars(self),
            "passed": self.passed,
            "differences": [each._asdict() for each in self.differences],
            "layers": [{key: strict(value) for key, value in each._asdict().items()} for each in self.layers],
        }

    def __str__(self) -> str:
        lines = [f"{self.headline}."]
        for first, places in self.groups:
            lines += ["", f"DIFFERS  {first.where}  {first.cause}", *_rows(first.facts, "  ")]
            lines += _rows([("also in", ", ".join(places[1:]))] if places[1:] else [], "  ")
        for reason, names in self.gaps.items():
            lines += ["", f"NOT JUDGED  {first_few(names, _MOST_NAMES)}", *_rows([("why", reason)], "  ")]
        return "\n".join([*lines, "", *_rows(self.closing, "")]).rstrip()

    __repr__ = __str__

    def page(self) -> str:
        return render_page("pairs.html", command="parity", parity=self, share=share)

    def _repr_html_(self) -> str:
        return render_page("pairs_cell.html", parity=self, share=share)


def share(size: float | None) -> str:
    return "" if size is None else "0" if size == 0 else f"{size:.1e}"


def _rows(facts: Sequence[tuple[str, str]], indent: str) -> list[str]:
    room = len(indent) + (9 if indent else 11)
    return [
        textwrap.fill(
            text,
            _WIDTH,
            initial_indent=f"{indent}{label}".ljust(room),
            subsequent_indent=" " * room,
            break_on_hyphens=False,
        )
        for label, text in facts
    ]
