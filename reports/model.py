"""What a run found, as plain data. `results.json` holds exactly these fields."""

from dataclasses import dataclass, field
from typing import Self

from conformance.reports.stored import Unreadable, check_format, json_in, json_text

FORMAT = 1
GRADES = ("exact", "accurate", "lossy", "convention", "wrong", "error", "undecided")
PASSING = GRADES[:3]


@dataclass(frozen=True)
class Witness:
    """The smallest case found that shows a finding, as text. The file at `path` holds its bits."""

    path: str  # relative to the report's folder: "witnesses/<id>.npz"
    call: str  # "var(x, axis=0)"
    inputs: dict[str, str]  # name -> dtype, shape, layout and values
    where: str  # which element of the output; may be empty
    got: str
    true: str
    error: str  # "8.4e6 ulp; 4 allowed"; may be empty
    peers: dict[str, str]  # another target -> what it returns at that element
    trace: str = ""  # where a user's own function raised, crashed or hung


@dataclass(frozen=True)
class Trend:
    """The errors of a few cases, as [position, ulps], for a plot. None stands for an infinite error."""

    along: str  # what the position is: "elements" or "|x|"
    showing: list[list[float | None]]  # cases that show a finding
    accurate: list[list[float | None]]  # cases beside them that are within the tight budget


@dataclass(frozen=True)
class Finding:
    """One grade and cause, for one operator, target, dtype and direction."""

    id: str
    operator: str
    target: str
    dtype: str
    gradient: bool
    grade: str
    cause: str  # a slug, or "unexplained"
    explanation: str
    remedy: str
    evidence: str  # the experiment that supports the cause; may be empty
    count: int  # cases that show it
    cases: int  # cases run for this operator, target, dtype and direction
    harm: float  # 0 to 1; higher ranks first
    composed: bool  # the library lacks the operator, and the adapter built it from others
    expression: str  # the library call
    witness: Witness
    reproducer: str  # a Python script
    replay: str = ""  # for a user's own function, the command that checks it again
    trend: Trend | None = None


@dataclass(frozen=True)
class Coverage:
    """What ran, and what did not, for one operator, target, dtype and direction."""

    operator: str
    target: str
    dtype: str
    gradient: bool
    cases: int  # that ran
    conclusive: int
    grades: dict[str, int]
    skipped: dict[str, int]  # reason -> cases not run
    composed: int  # cases run through composed bindings


@dataclass(frozen=True)
class Answer:
    """How one target settles a question of convention."""

    text: str
    agrees: bool | None  # with the definition; None if skipped, or if the run cannot tell
    composed: bool


@dataclass(frozen=True)
class Convention:
    """A question that libraries answer differently, and each one's answer."""

    topic: str  # "ddof", "epsilon", "rounding", "broadcasting", ...
    question: str
    operator: str
    definition: str  # the definition's answer
    answers: dict[str, Answer]  # by target


@dataclass(frozen=True)
class Environment:
    suite: str
    python: str
    platform: str
    processor: str
    libraries: dict[str, str]  # package -> version
    gpu: dict[str, str] = field(default_factory=dict)  # the card and the driver, if one was used
    switches: dict[str, str] = field(default_factory=dict)  # a GPU target's setting -> its value in the run
    emulated: bool = False  # the suite's CUDA source ran on the host, not on a GPU


@dataclass(frozen=True)
class Shard:
    """Which part of a run some results are."""

    index: int  # from 1
    count: int
    finished: bool  # all of this part ran
    plan: dict[str, str]  # what the shards of one run have in common, beyond their other fields

    def __post_init__(self) -> None:
        if not 1 <= self.index <= self.count:
            raise Unreadable(f"there is no shard {self.index} of {self.count}")


@dataclass(frozen=True, repr=False)
class Results:
    format: int = field(default=FORMAT, kw_only=True)
    created: str  # ISO 8601
    seed: int
    profile: str
    seconds: float
    partial: bool  # the run was interrupted, or failed, or this is one shard of it
    failure: str = field(default="", kw_only=True)  # what stopped it, unless that was Ctrl-C
    shard: Shard | None = field(default=None, kw_only=True)
    environment: Environment
    targets: list[str]  # in column order, with the suite's own implementation
    absent: dict[str, str]  # target -> why it did not run
    left_out: list[str] = field(default_factory=list, kw_only=True)  # by the profile; details follow a colon
    operators: list[str]
    coverage: list[Coverage]
    conventions: list[Convention]
    findings: list[Finding]
    ledger: list[str] = field(default_factory=list, kw_only=True)  # each case's grades, as a baseline's text

    @property
    def finished(self) -> bool:
        """All that was asked for ran, though that may be only one shard."""
        return self.shard.finished if self.shard else not self.partial

    @property
    def is_check(self) -> bool:
        """Its targets are users' functions."""
        return self.profile == "check"

    def to_json(self) -> str:
        """Strict JSON: a NaN or an infinity in a numeric field raises ValueError."""
        return json_text({"format": self.format} | vars(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """The inverse of `to_json`. Any other text raises `Unreadable`, which is a ValueError."""
        import msgspec  # late, because a lone verdict does without it

        try:
            data = json_in(text)
            check_format(data["format"], FORMAT)
            return msgspec.convert(data, cls)
        except (KeyError, TypeError, msgspec.ValidationError) as error:
            if isinstance(error.__cause__, Unreadable):
                raise error.__cause__ from None
            raise Unreadable(f"these are not the results of a run ({error!r})") from error

    def __repr__(self) -> str:
        return f"<Results on {', '.join(self.targets)}: {len(self.findings):,} findings>"

    def _repr_html_(self) -> str:
        from conformance.reports.notebook import results_card  # which builds on this module

        return results_card(self)
