"""The verdict on one piece of the model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from os.path import commonprefix
from typing import Literal

import numpy as np

from conformance.auditing.translation import Untranslated
from conformance.catalogue import OPERATORS
from conformance.pairing.distances import distance
from conformance.pairing.explaining import explanation
from conformance.pairing.hearings import Account, Claim, Hearing, Sight
from conformance.pairing.pieces import Piece
from conformance.pairing.rewritings import rewriting
from conformance.references.formats import FORMATS
from conformance.reports.pairs import Layer, share
from conformance.reports.wording import first_few

_LINEAR = ("add", "affine", "conv2d", "conv_transpose2d", "matmul", "cast")  # a rescaled input shows no more
# A budget is a worst case, and a small change can hide in it. A result that is this many times as far from
# the truth as PyTorch's gets a search for a cause. It differs only if an account is as much nearer again.
_SUSPICIOUS = 8
_BEYOND_CHANCE = 256  # as far as this and unexplained, it does not count as agreeing
_ONE_PASS = next(each.cause for each in OPERATORS["var"].variants if each.cause.name == "one-pass-variance")


def module_of(piece: Piece) -> str:
    """The innermost module that holds all of its steps."""
    steps = [each for each in piece.own_steps if not each.moves] or [piece.target.value]
    return ".".join(commonprefix([each.module.split(".") for each in steps]))


def steps_of(piece: Piece) -> str:
    steps = [each for each in piece.own_steps if not each.moves] or [piece.target.value]
    names = Counter(each.formula.operator.name if each.formula else each.name for each in steps)
    return first_few([name.replace("affine", "linear") for name in names], 6)


def needs_probes(piece: Piece) -> bool:
    return any(each.formula and each.formula.operator.name not in _LINEAR for each in piece.own_steps)


class Judgement:
    """`claims` is empty unless the layer differs, and `evidence` then says where that was seen."""

    def __init__(
        self, piece: Piece, sights: Sequence[Sight], others: Callable[[], Iterable[Account]], layer: Layer
    ) -> None:
        self.layer, self.evidence = layer, ""
        self.claims: Sequence[Claim] = ()
        self._piece, self._real, self._others = piece, sights[0], others
        own = self._real.replay.array(piece.target)
        self._apart = distance(self._real.got, own)
        if any(np.isnan(piece.replay.array(each)).any() for each in piece.leaves if not each.value.is_given):
            self._end("unjudged", "Its input holds NaN, from an earlier layer.")
            return
        self._hearing = Hearing(piece, sights)
        try:
            self._hearing.composition(self._hearing.original)
        except Untranslated as reason:
            if self._apart:
                self._end("unjudged", f"It has no budget, because of {reason}.")
            else:
                self._end("agrees", "The bits are the same.")
            self.layer = self.layer._replace(port_error=self._apart)
            return
        self._judge()

    def _end(self, state: Literal["agrees", "differs", "unjudged"], note: str = "") -> None:
        self.layer = self.layer._replace(state=state, note=note)

    def _differs(self, claims: Sequence[Claim], sight: Sight) -> None:
        hearing = self._hearing
        self.claims = claims
        self._end("differs", ", ".join(dict.fromkeys(each.cause for each in claims)))
        gap, budget = hearing.gap(hearing.original, sight), hearing.budget(sight)
        self.evidence = (
            f"On {sight.label} the port is off by {share(gap)} of the result, PyTorch by "
            f"{share(hearing.own_error(sight))}, and the budget is {share(budget)}."
        )
        if sight is not self._real:
            self.evidence += f" On your input the port is off by {share(self.layer.port_error)}."

    def _is_sound(self, sight: Sight) -> bool:
        """Whether PyTorch's own result fits. If it does not, the definition is no measure for the port."""
        own = sight.replay.array(self._piece.target)
        return bool(self._hearing.fitting_manner(self._hearing.original, sight, own))

    def _judge(self) -> None:
        hearing, real, module = self._hearing, self._real, module_of(self._piece)
        original = hearing.original
        hearing.sights = [each for each in hearing.sights if each is real or hearing.own_error(each) < 1 / 8]
        gaps = {each: hearing.gap(original, each) for each in hearing.sights}
        self.layer = self.layer._replace(
            error=hearing.own_error(real), port_error=gaps[real], budget=hearing.budget(real)
        )
        manners = {each: hearing.fitting_manner(original, each) for each in hearing.sights}
        suspicious = [each for each in hearing.sights if gaps[each] > _SUSPICIOUS * hearing.noise[each]]
        readings = [original]
        if (suspicious or not all(manners.values())) and (other := rewriting(hearing)):
            readings.insert(0, other)
            manners = {
                each: manner or hearing.fitting_manner(other, each) for each, manner in manners.items()
            }
        outside = [each for each, manner in manners.items() if not manner and self._is_sound(each)]
        narrower = self._narrower(module)
        if (outside or suspicious) and (
            account := explanation(hearing, readings, self._others, 2 if outside else _SUSPICIOUS)
        ):
            self._differs([*account.claims, *narrower], (outside or suspicious)[0])
        elif outside:
            text = f"Its steps ({self.layer.steps}) give other results, and no known change explains them."
            self._differs([Claim(module, "unexplained", text), *narrower], outside[0])
        elif narrower:
            self._differs(narrower, real)
        elif manners[real] == "one-pass-variance" and gaps[real] ** 2 > FORMATS[hearing.narrow].unit:
            # Half the digits are gone. Short of that, it is Flax's default and no fault of the port.
            remedy = "Pass use_fast_variance=False."
            self._differs(
                [Claim(module, _ONE_PASS.name, f"In the port: {_ONE_PASS.explanation}", remedy)], real
            )
        elif not self._apart:
            self._end("agrees", "The bits are the same.")
        elif not manners[real]:
            self._end("unjudged", "PyTorch's own result is beyond the budget. conformance.audit says why.")
        elif not hearing.is_conclusive(real) or (
            manners[real] != "one-pass-variance" and gaps[real] > _BEYOND_CHANCE * hearing.noise[real]
        ):
            self._end("unjudged", "Its budget is too wide to tell. Split it into more modules in the port.")
        else:
            self._end("agrees")

    def _narrower(self, module: str) -> list[Claim]:
        ours, theirs = self._piece.target.value.stored, self._real.got.dtype
        hearing = self._hearing
        if self._apart and FORMATS[theirs].precision < FORMATS[hearing.own_dtype].precision:
            text = f"The result is {ours} in PyTorch and {theirs} in the port."
            return [Claim(module, "narrower-dtype", text, "Use the same dtype on both sides.")]
        return []
