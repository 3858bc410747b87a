"""The precisions that a question climbs through, lowest first."""

from __future__ import annotations

from typing import NamedTuple

from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Apply, Ball, Ordering, Scan, Sum, walk
from conformance.references.evaluation import CompiledEvaluation
from conformance.references.exact import PRECISIONS, ExactEvaluation
from conformance.references.formats import FLOAT32
from conformance.references.plain import PlainArrays
from conformance.references.primitives import ADD, DIVIDE, EQUAL, SQRT, STORED
from conformance.references.questions import Evaluation, Question
from conformance.references.regions import work
from conformance.references.rounding import MAYBE_INEXACT
from conformance.references.tiers import (
    COMPENSATED_TIER,
    DOUBLE_DOUBLE_TIER,
    FINITE_TIER,
    FLOAT64_TIER,
    HASTY_TIER,
    Tier,
)

_MOST_UNFUSED = 2**22
_WORTH_FUSING = 2**19  # elements, from which a graph earns kernels of its own


class Rung(NamedTuple):
    tier: Tier | None  # None for Arb
    precision: int = 0

    def evaluation(self, arithmetic: Arithmetic, plain: PlainArrays, *, fuses: bool) -> Evaluation:
        if self.tier is None:
            return ExactEvaluation(self.precision, arithmetic, plain)
        return CompiledEvaluation(self.tier, arithmetic, plain, fuses=fuses)


_UPPER = (Rung(DOUBLE_DOUBLE_TIER), *(Rung(None, precision) for precision in PRECISIONS))


class _Traits(NamedTuple):
    largest: int
    kinds: set[type]
    has_ties: (
        bool  # results often lie exactly halfway, or counts are compared, which only remainders can tell
    )
    has_additions: bool  # in a sum or a scan


def _traits(root: Ball) -> _Traits:
    if _Traits not in root.memo:
        nodes = list(walk(root))
        kinds = set(map(type, nodes))
        steps = [node.primitive for node in nodes if isinstance(node, Apply | Sum | Scan)]
        is_basic = all(each.correctly_rounded or not each.roundings for each in steps)
        rounded = [each for each in steps if each.roundings and each is not STORED]
        has_long_sums = any(isinstance(node, Sum) and node.primitive.roundings for node in nodes)
        is_short = len(rounded) <= 2 and not has_long_sums and {DIVIDE, SQRT}.isdisjoint(rounded)
        terms = [node.operands[0] for node in nodes if isinstance(node, Sum)]
        has_tally = any(isinstance(each, Apply) and each.primitive is EQUAL for each in terms)
        has_ties = is_basic and (is_short or has_tally or not kinds.isdisjoint((Scan, Ordering)))
        has_additions = any(isinstance(node, Sum | Scan) and node.primitive is ADD for node in nodes)
        root.memo[_Traits] = _Traits(max(node.size for node in nodes), kinds, has_ties, has_additions)
    return root.memo[_Traits]


def has_sums(root: Ball) -> bool:
    return not _traits(root).kinds.isdisjoint((Sum, Scan))


def has_steps(root: Ball) -> bool:
    return Apply in _traits(root).kinds


def largest(root: Ball) -> int:
    return _traits(root).largest


def is_narrow(arithmetic: Arithmetic) -> bool:
    return arithmetic.steps is not None and arithmetic.steps.precision <= FLOAT32.precision


def is_bulk(root: Ball, arithmetic: Arithmetic) -> bool:
    """Arithmetics with limits serve diagnosis, which asks each of them too seldom to compile for."""
    return largest(root) >= _WORTH_FUSING and not (arithmetic.limited or arithmetic.truncates)


def needs_fusing(root: Ball) -> bool:
    """On a GPU, steps that are not fused each take memory of their own."""
    return work(root) > _MOST_UNFUSED


def ladder(root: Ball, question: Question, *, narrow: bool, fuses: bool) -> tuple[Rung, ...]:
    """Float64 can settle only what is `narrow`: computed in float32 or less."""
    traits = _traits(root)
    upper = (Rung(COMPENSATED_TIER), *_UPPER) if fuses and traits.has_additions else _UPPER
    if not narrow:
        return upper
    if not fuses or question.integer:
        return Rung(FLOAT64_TIER), *upper
    return Rung(FINITE_TIER if traits.has_ties else HASTY_TIER), Rung(FLOAT64_TIER), *upper


def next_rungs(rungs: tuple[Rung, ...], doubts: int) -> tuple[Rung, ...]:
    """Only special values make the careful float64 tier worth a pass after the one with its remainders."""
    return rungs[2:] if rungs[0].tier is FINITE_TIER and doubts == MAYBE_INEXACT else rungs[1:]
