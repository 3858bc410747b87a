"""What `identify` found, as data and as text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from conformance.references.formats import FORMATS, Array

CANNOT_TELL = "cannot tell"
_WIDTH, _MOST_SHOWN = 110, 6


class Fact(NamedTuple):
    topic: str
    question: str
    answer: str | None  # None where the probes do not decide
    detail: str = ""  # the evidence, or why there is no answer
    warns: bool = False

    @property
    def key(self) -> str:
        return f"{self.topic}: {self.question}"

    @property
    def text(self) -> str:
        if self.answer is None:
            return f"{CANNOT_TELL}: {self.detail}"
        return self.answer + ", with a warning" * self.warns + f"  ({self.detail})" * bool(self.detail)


@dataclass(frozen=True, repr=False)
class Identity:
    operator: str
    computes: bool  # whether it computes the operator at all, under any convention
    library: str  # whose arrays it was given
    call: str  # how it was called
    summary: str
    facts: Sequence[Fact] = ()

    @property
    def answers(self) -> dict[str, str]:
        """By "topic: question"."""
        return {fact.key: fact.answer or CANNOT_TELL for fact in self.facts}

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "facts": [fact._asdict() for fact in self.facts]}

    def _by_topic(self) -> dict[str, list[tuple[str, str]]]:
        topics: dict[str, list[tuple[str, str]]] = {}
        for fact in self.facts:
            topics.setdefault(fact.topic, []).append((fact.question, fact.text))
        return topics

    def __repr__(self) -> str:
        lines = [textwrap.fill(self.summary, _WIDTH), f"Called as {self.call}."]
        room = max((len(fact.question) for fact in self.facts), default=0) + 4
        for topic, answers in self._by_topic().items():
            lines.append(f"\n{topic}")
            for question, text in answers:
                asked = f"  {question}".ljust(room)
                lines.append(textwrap.fill(text, _WIDTH, initial_indent=asked, subsequent_indent=" " * room))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from conformance.reports.notebook import card  # late, because Jinja is slow to import

        return card("", self.summary, tables=self._by_topic(), notes=[f"Called as {self.call}."])


def shown(array: Array) -> str:
    """The first few values, or the only one."""
    if array.dtype in FORMATS:
        texts = [f"{each + 0.0:.4g}".replace("nan", "NaN") for each in array.astype(np.float64).flat]
    else:
        texts = list(map(str, array.flat))
    if len(set(texts)) < 2:
        return texts[0] if texts else "an empty array"
    return ", ".join(texts[:_MOST_SHOWN]) + ", …" * (len(texts) > _MOST_SHOWN)
