"""The verdict on one piece of the model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

import numpy as np

from conformance.auditing.translation import Untranslated
from conformance.catalogue import OPERATORS
from conformance.pairing.dataflow import Value
from conformance.pairing.distances import distance
from conformance.pairing.explaining import SUSPICIOUS, explanation
from conformance.pairing.hearings import Account, Claim, Hearing, Sight
from conformance.pairing.pieces import Manner, Piece
from conformance.pairing.rewritings import rewriting
from conformance.references.formats import FORMATS
from conformance.reports.pairs import Layer, share
from conformance.reports.wording import first_few

_LINEAR = ("add", "affine", "conv2d", "conv_transpose2d", "matmul", "cast")  # a rescaled input shows no more
# A wide budget proves little. So far off, in times PyTorch's error or as a share of the result, and within
# the budget, a result is neither a difference nor a pass.
_BEYOND_CHANCE, _PLAINLY_OFF = 256, 1 / 16
_ONE_PASS = next(each.cause for each in OPERATORS["var"].variants if each.cause.name == "one-pass-variance")


def module_of(piece: Piece) -> str:
    """The innermost module that holds all of its steps."""
    steps = [each for each in piece.own_steps if not each.moves] or [piece.target.value]
    levels = zip(*(each.module.split(".") for each in steps), strict=False)
    return ".".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def steps_of(piece: Piece) -> str:
    steps = [each for each in piece.own_steps if not each.moves] or [piece.target.value]
    names = dict.fromkeys(
        each.part_of or (each.formula.title if each.formula else each.name) for each in steps
    )
    return first_few(list(names), 6)


def needs_probes(piece: Piece) -> bool:
    return any(each.formula and each.formula.operator.name not in _LINEAR for each in piece.own_steps)


def is_clamp(value: Value) -> bool:
    return value.formula is not None and value.formula.operator.name in ("clip", "hardtanh")


class Leads(NamedTuple):
    """What the search for a cause has beside the piece itself. The calls are costly, and seldom needed."""

    accounts: Callable[[], Iterable[Account]]
    sights: Callable[[], Iterable[Sight]] = tuple
    has_one_source: bool = False  # then no probe can break a relation between the arrays that the port reads


class Judgement:
    """`claims` is empty unless the layer differs, and `evidence` then says where that was seen."""

    def __init__(self, piece: Piece, sights: Sequence[Sight], leads: Leads, layer: Layer) -> None:
        self.layer, self.evidence = layer, ""
        self.claims: Sequence[Claim] = ()
        self.account = Account()
        self._piece, self._real, self._leads = piece, sights[0], leads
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

    def _differs(self, claims: Sequence[Claim], sights: Sequence[Sight]) -> None:
        hearing = self._hearing
        plain = (each for each in sights if hearing.gap(hearing.original, each) > hearing.budget(each))
        sight = next(plain, sights[0])
        self.claims = claims
        self._end("differs", ", ".join(dict.fromkeys(each.cause for each in claims)))
        gap, budget = hearing.gap(hearing.original, sight), hearing.budget(sight)
        self.evidence = (
            f"On {sight.label} the port is off by {share(gap)} of the result, PyTorch by "
            f"{share(hearing.own_error(sight))}, and the budget is {share(budget)}."
        )
        if gap <= budget and claims[0].cause != "unexplained":
            self.evidence += " The budget is a worst case, and the cause accounts for the distance."
        if sight is not self._real:
            self.evidence += f" On your input the port is off by {share(self.layer.port_error)}."

    def _is_sound(self, sight: Sight) -> bool:
        """Whether PyTorch's own result fits. If it does not, the definition is no measure for the port."""
        own = sight.replay.array(self._piece.target)
        return bool(self._hearing.fitting_manner(self._hearing.original, sight, own))

    def _judge(self) -> None:
        hearing, real, original = self._hearing, self._real, self._hearing.original
        # Which element a step picks can hang on the values, and then a probe has another definition.
        usual = SUSPICIOUS * hearing.noise(real)
        hearing.sights = [
            each for each in hearing.sights if hearing.noise(each) <= usual or self._is_sound(each)
        ]
        gaps = {each: hearing.gap(original, each) for each in hearing.sights}
        sizes = {"error": hearing.own_error(real), "port_error": gaps[real], "budget": hearing.budget(real)}
        self.layer = self.layer._replace(**sizes)  # type: ignore[arg-type]
        manners = {each: hearing.fitting_manner(original, each) for each in hearing.sights}
        suspicious = [each for each in hearing.sights if gaps[each] > SUSPICIOUS * hearing.noise(each)]
        readings = [original]
        if (suspicious or not all(manners.values())) and (other := rewriting(hearing)):
            readings.insert(0, other)
            manners = {each: known or hearing.fitting_manner(other, each) for each, known in manners.items()}
        outside = [each for each, manner in manners.items() if not manner and self._is_sound(each)]
        shown, losses = outside or suspicious, list(self._losses(manners[real], gaps[real]))
        if shown:
            hearing.sights += filter(self._is_sound, self._leads.sights())
        if shown and (
            account := explanation(hearing, readings, self._leads.accounts, 2 if outside else SUSPICIOUS)
        ):
            self.account = account
            self._differs([*account.claims, *losses], shown)
        elif real in outside or (outside and (real.fed is not None or self._leads.has_one_source)):
            text = f"Its steps ({self.layer.steps}) give other results, and no known change explains them."
            self._differs([Claim(module_of(self._piece), "unexplained", text), *losses], outside)
        elif losses:
            self._differs(losses, [real])
        elif doubt := self._doubt(manners[real], gaps[real]):
            self._end("unjudged", doubt)
        else:
            # Between modules, a probe can break a relation between arrays that the port relies on.
            self._end("agrees", f"Only on your input, and not on {outside[0].label}." if outside else "")

    def _losses(self, manner: Manner | None, gap: float) -> Iterator[Claim]:
        """The port computes the same, with far fewer digits."""
        hearing, module, theirs = self._hearing, module_of(self._piece), self._real.got.dtype
        if self._apart and FORMATS[theirs].precision < FORMATS[hearing.own_dtype].precision:
            text = f"The result is {hearing.own_dtype} in PyTorch and {theirs} in the port."
            yield Claim(module, "narrower-dtype", text, "Use the same dtype on both sides.")
        # Until half the digits are gone, it is Flax's default and no fault of the port.
        if manner == _ONE_PASS.name and gap**2 > FORMATS[hearing.narrow].unit:
            text = f"In the port: {_ONE_PASS.explanation}"
            yield Claim(module, _ONE_PASS.name, text, "Pass use_fast_variance=False.")

    def _doubt(self, manner: Manner | None, gap: float) -> str:
        """Why a result that nothing speaks against does not count as agreeing."""
        hearing, noise = self._hearing, self._hearing.noise(self._real)
        if not self._apart:
            return ""
        if not manner:
            return "PyTorch's own result is beyond the budget. conformance.audit says why."
        if gap <= min(SUSPICIOUS * noise, _PLAINLY_OFF) or manner == _ONE_PASS.name:
            return ""
        if gap < min(_BEYOND_CHANCE * noise, _PLAINLY_OFF) and hearing.is_conclusive(self._real):
            return ""
        remedy = (
            "Compare in float32."
            if hearing.narrow.itemsize < 4
            else "More modules in the port would narrow it."
        )
        return (
            f"The port is much farther from the truth than PyTorch, but the budget is wide enough. {remedy}"
        )
