"""What a gate or a diff found, as plain data. `gate.json` holds these fields."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from conformance.reports.model import Finding
from conformance.reports.stored import json_text

FORMAT = 1
KINDS = {  # in the order in which they are shown
    "new": "new failure",
    "convention": "changed convention",
    "worse": "much worse",
    "lost": "lost coverage",
    "edge": "tipped over",
    "lossy": "newly lossy",
    "unsteady": "comes and goes",
    "fixed": "fixed",
    "gained": "now runs",
}
BLOCKING = ("new", "convention", "worse", "lost")
BLOCKING_IF_STRICT = (*BLOCKING, "edge", "lossy")
VERDICTS = ("passed", "blocked", "incomplete")  # by exit status


@dataclass(frozen=True)
class Change:
    """The cases of one operator, target, dtype and direction that changed in one way."""

    kind: str
    operator: str
    target: str
    dtype: str
    gradient: bool
    before: str  # the example's grade, where "passes" stands for `exact` and `accurate`, or "skipped"
    after: str
    cause: str  # of what is there now, or else of what has gone; may be empty
    count: int
    cases: int  # that it is among
    example: str
    detail: str  # may be empty
    finding: Finding | None = None  # with a witness
    waiver: str = ""  # the reason of one that holds


@dataclass(frozen=True, order=True)
class Gap:
    """Cases that could not be compared."""

    operator: str
    target: str
    cases: int
    reason: str


@dataclass(frozen=True)
class Checked:
    operator: str
    target: str
    cases: int  # that ran for the baseline


@dataclass(frozen=True)
class Comparison:
    old: dict[str, str]  # package -> version
    new: dict[str, str]
    strict: bool
    checked: list[Checked]
    changes: list[Change]
    gaps: list[Gap]
    stale: list[str] = field(default_factory=list)  # a sentence for each waiver that did nothing

    def blocks(self, change: Change) -> bool:
        return not change.waiver and change.kind in (BLOCKING_IF_STRICT if self.strict else BLOCKING)

    @property
    def blocking(self) -> list[Change]:
        return list(filter(self.blocks, self.changes))

    @property
    def status(self) -> int:
        return 2 if self.gaps else 1 if self.blocking else 0

    @property
    def verdict(self) -> str:
        return VERDICTS[self.status]

    def to_json(self) -> str:
        changes = [vars(change) | {"blocks": self.blocks(change)} for change in self.changes]
        return json_text({"format": FORMAT, "verdict": self.verdict, **vars(self), "changes": changes})


def ranked(changes: Iterable[Change]) -> list[Change]:
    """By kind, then the most harmful first."""
    return sorted(
        changes,
        key=lambda each: (
            list(KINDS).index(each.kind),
            -each.finding.harm if each.finding else 0,
            -each.count,
        ),
    )
