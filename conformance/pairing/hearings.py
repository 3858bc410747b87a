"""Hold the port's results for one piece against its definition, or against a changed one."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, get_args

import numpy as np

from conformance.auditing.translation import Untranslated
from conformance.fits import Fit
from conformance.pairing.dataflow import Formula, Value, View
from conformance.pairing.distances import distance, length
from conformance.pairing.pieces import Composition, Manner, Piece
from conformance.pairing.replaying import Replay
from conformance.references import rounding
from conformance.references.arithmetic import Arithmetic
from conformance.references.formats import FLOAT32, FORMATS, Array, DType
from conformance.references.questions import Question
from conformance.references.truth import Effort, Truth

_WIDE = np.dtype(np.float64)


@dataclass(eq=False)
class Sight:
    """One run of the port: on the caller's input, or with every layer's input rescaled."""

    label: str
    replay: Replay  # cut at the arrays that the port had
    got: Array  # in PyTorch's layout
    fed: Array | None = None  # its module's one input, in the port's layout


class Claim(NamedTuple):
    module: str
    cause: str
    explanation: str
    remedy: str = ""


@dataclass(frozen=True, eq=False)
class Account:
    """What the port might be computing. With no claims, it is what PyTorch computes."""

    claims: tuple[Claim, ...] = ()
    edits: Mapping[Value, Formula] = field(default_factory=dict)
    arrays: Mapping[View, Callable[[Sight], Array]] = field(default_factory=dict)  # in place of leaves

    def plus(self, other: Account) -> Account:
        return Account(
            self.claims + other.claims, {**self.edits, **other.edits}, {**self.arrays, **other.arrays}
        )


def _precision(dtype: DType) -> int:
    return FORMATS[dtype].precision


class Hearing:
    def __init__(self, piece: Piece, sights: Sequence[Sight]) -> None:
        self.piece, self.sights, self.original = piece, list(sights), Account()
        values = [piece.target.value, *piece.own_steps, *(each.value for each in piece.leaves)]
        ours = {each.stored for each in values if each.is_float}
        theirs = {
            sights[0].got.dtype,
            *(cut.dtype for each in values if (cut := piece.replay.cuts.get(each))),
        }
        self.own_dtype, self.port_dtype = min(ours, key=_precision), min(theirs, key=_precision)
        self.narrow = min(self.own_dtype, self.port_dtype, key=_precision)
        widest = max(theirs, key=_precision)
        self._widened = widest if _precision(widest) > _precision(self.own_dtype) else None
        steps = FORMATS[self.narrow]
        sums = max(steps, FLOAT32, key=lambda each: each.precision)
        is_plain = len(ours | theirs) == 1 and steps == sums
        # Neither the order of a sum nor the rounding of each step in the arrays' own format is a difference.
        self.arithmetic = Arithmetic(steps, sums, any_order=True, limits="none" if is_plain else "inputs")
        self._compositions: dict[tuple[Account, Manner], Composition] = {}
        self._own_errors: dict[Sight, float] = {}
        self.evaluations = 0
        self._truths: dict[tuple[Account, Manner, Sight], Truth] = {}

    def composition(self, account: Account, manner: Manner = "customary") -> Composition:
        if (account, manner) not in self._compositions:
            self._compositions = {
                key: each for key, each in self._compositions.items() if key[0] is self.original
            }
            made = Composition(self.piece, account.edits, manner, self.narrow, self._widened)
            self._compositions[account, manner] = made
        return self._compositions[account, manner]

    def _truth(self, account: Account, manner: Manner, sight: Sight) -> Truth:
        if (truth := self._truths.get((account, manner, sight))) is None:
            replay = sight.replay
            for view, array in account.arrays.items():
                replay = replay.cut(view, array(sight))
            truth = Truth(self.composition(account, manner).inputs(replay), Effort(compiles=False))
            self._truths = {key: each for key, each in self._truths.items() if key[0] is self.original}
            self._truths[account, manner, sight] = truth
        return truth

    def _estimate(self, account: Account, sight: Sight, question: Question) -> Array:
        truth = self._truth(account, "customary", sight)
        self.evaluations += 1
        return truth.estimate(self.composition(account).root, question)

    def true(self, account: Account, sight: Sight) -> Array:
        """NaN if the account makes no sense for these arrays."""
        try:
            return self._estimate(account, sight, Question("round", _WIDE, self.arithmetic))
        except Untranslated:
            return np.full(sight.got.shape, np.nan)

    def gap(self, account: Account, sight: Sight) -> float:
        return distance(sight.got, self.true(account, sight))

    def budget(self, sight: Sight) -> float:
        """As a share of the result's size, where it has a bound."""
        widths = self._estimate(self.original, sight, Question("budget", _WIDE, self.arithmetic))
        return length(widths) / (length(self.true(self.original, sight)) or math.inf)

    def own_error(self, sight: Sight) -> float:
        if sight not in self._own_errors:
            own = sight.replay.array(self.piece.target)
            self._own_errors[sight] = distance(own, self.true(self.original, sight))
        return self._own_errors[sight]

    def noise(self, sight: Sight) -> float:
        """How far from the truth a sound result is: as PyTorch's own, or by one rounding."""
        return max(self.own_error(sight), FORMATS[self.narrow].unit)

    def flags(
        self, account: Account, manner: Manner, sight: Sight, got: Array, flushes: bool = False
    ) -> Array:
        arithmetic = replace(self.arithmetic, limits="flush") if flushes else self.arithmetic
        root = self.composition(account, manner).root
        return self._truth(account, manner, sight).glance(root, got, arithmetic).flags

    def fitting_manner(self, account: Account, sight: Sight, got: Array | None = None) -> Manner | None:
        """The first whose budget holds the result. Underflow is excused, but an overflow is a difference."""
        got = sight.got if got is None else got
        for manner in get_args(Manner):
            flags = self.flags(account, manner, sight, got)
            if not (is_out := flags & rounding.OUTSIDE != 0).any():
                return manner
            if (abs(got[is_out].astype(_WIDE)) < FORMATS[self.narrow].smallest_normal ** 0.5).all():
                flushed = self.flags(account, manner, sight, got, flushes=True)[is_out]
                if not (flushed & (rounding.OUTSIDE | rounding.UNBOUNDED)).any():
                    return manner
        return None

    def holds(self, account: Account) -> bool:
        return all(self.fitting_manner(account, each) for each in self.sights)

    def is_conclusive(self, sight: Sight) -> bool:
        """A few elements may have no bound, as where a row of attention is all masked."""
        flags = self.flags(self.original, "customary", sight, sight.got)
        bounded = flags[flags & rounding.UNBOUNDED == 0]
        return 2 * bounded.size > flags.size and Fit(int(np.bitwise_or.reduce(bounded))).conclusive
