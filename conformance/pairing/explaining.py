"""Find the account of a piece that the port's results fit. The budget must confirm it, on every input."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from conformance.pairing.dataflow import View
from conformance.pairing.distances import length, residual
from conformance.pairing.hearings import Account, Claim, Hearing
from conformance.pairing.rewritings import activations, is_elementwise, lone_input
from conformance.pairing.suspects import Refit, Step, Suspect, additions, resizings
from conformance.references.formats import Array

_MOST_CHANGES, _BEAM, _MOST_STEPS, _SECANT_STEPS = 3, 2, 80, 8
# A budget is a worst case, and a small change can hide in it. A result that is this many times as far from
# the truth as PyTorch's gets a search for a cause. It differs only if an account is as much nearer again.
SUSPICIOUS = 8
_AS_NEAR = 2  # times PyTorch's own error: no other account could fit better
# One search may read so many elements, which takes some ten seconds. Even a tiny step counts for many.
_MOST_WORK, _STEP_WORK, _LEAST_EVALUATIONS = 2**30, 2**15, 40
_LEAST_DISTINCT = 8  # results, or a free number would fit them by chance


def _suspects(hearing: Hearing, base: Account, others: Callable[[], Iterable[Account]]) -> Iterator[Suspect]:
    piece, applicable = hearing.piece, hearing.composition(base).applicable
    values = piece.steps(base.edits)[-_MOST_STEPS:]
    formulas = {value: formula for value in values if (formula := base.edits.get(value, value.formula))}
    softmax = max(
        (v.time for v, each in formulas.items() if each.operator.name.endswith("softmax")), default=0
    )
    steps = [Step(v, each, applicable.get(v, ()), v.time < softmax) for v, each in formulas.items()]
    # PyTorch's own attention scales query and key, and then no one constant is the scale.
    if sum(step.before_softmax and step.formula.operator.name == "multiply" for step in steps) > 1:
        steps.sort(key=lambda step: step.value.time != softmax)
    for value in values:
        yield from resizings(value, value.formula) if value not in base.edits else ()
    if not base.arrays:
        yield from others()
    for step in steps:
        yield from step.suspects()
    if not base.edits and is_elementwise(piece) and (x := lone_input(piece)):
        last = piece.target.value
        for name, formula in activations(x).items():
            text = f"The port computes {name}, which PyTorch's steps here are not."
            yield Account((Claim(last.module, "other-activation", text),), {last: formula})
    for step in steps:
        yield from step.omissions()
    if (last := piece.target.value) in formulas:
        yield from additions(last, formulas[last])


class _Search:
    def __init__(self, hearing: Hearing) -> None:
        self.hearing = hearing
        sizes = [view.size for view in (*map(View, hearing.piece.own_steps), *hearing.piece.leaves)]
        self._most_evaluations = max(
            _MOST_WORK // sum(size + _STEP_WORK for size in sizes), _LEAST_EVALUATIONS
        )
        self.before = self.excesses(hearing.original)
        # Where the difference shows best, most accounts fail at once.
        self.plainest = hearing.sights[int(np.argmax(self.before))]
        shown = zip(hearing.sights, self.before, strict=True)
        self._telling = [each for each, excess in shown if each is self.plainest or excess > SUSPICIOUS]

    def _residual(self, account: Account) -> Array:
        """Each input that shows the difference counts alike, whatever its size."""
        hearing, parts = self.hearing, []
        for sight in self._telling:
            unit = (length(sight.got) or 1) * hearing.noise(sight)
            parts.append(residual(sight.got, hearing.true(account, sight)) / unit)
        return np.concatenate(parts)

    def excesses(self, account: Account) -> list[float]:
        """For each input, the port's distance from the account, in units of a sound result's."""
        hearing = self.hearing
        return [max(hearing.gap(account, each) / hearing.noise(each), 1) for each in hearing.sights]

    def refitted(self, base: Account, refit: Refit) -> Account | None:
        """By the secant method from the best start, and then with the fewest digits that fit as well."""
        known: dict[float, Array] = {}

        def apart(number: float) -> Array:
            if number not in known:
                known[number] = self._residual(base.plus(refit.account(number)))
            return known[number]

        def size(number: float) -> float:
            return float(np.nan_to_num(np.linalg.norm(apart(number)), nan=math.inf))

        with np.errstate(all="ignore"):
            at, last = sorted({*refit.starts, refit.own}, key=size)[:2]
            for _ in range(_SECANT_STEPS * (len(np.unique(self.plainest.got.flat[:256])) >= _LEAST_DISTINCT)):
                slope = (apart(at) - apart(last)) / (at - last)
                step = float(slope @ apart(at) / (slope @ slope))
                if not abs(at) * 1e-7 < abs(step) < math.inf:
                    break
                last, at = at, at - step if step / at < 1 else at / 16  # it keeps its sign
            best = min(known, key=size)
            if not size(best) < size(refit.own) / 2:
                return None
            numbers = (refit.own, 0.0, *(float(f"{best:.{digits}g}") for digits in range(1, 8)), best)
            number = next(each for each in numbers if size(each) <= 1.25 * size(best))
        return refit.account(number) if abs(number - refit.own) > abs(refit.own) * 1e-5 else None

    def changes(
        self, base: Account, others: Callable[[], Iterable[Account]]
    ) -> Iterator[tuple[Account, list[float]]]:
        """Those that bring the port nearer."""
        bar = self.hearing.gap(base, self.plainest) * 0.99
        for suspect in _suspects(self.hearing, base, others):
            if self.hearing.evaluations > self._most_evaluations:
                return
            change = self.refitted(base, suspect) if isinstance(suspect, Refit) else suspect
            made = {(each.module, each.cause) for each in base.claims}
            if change and made.isdisjoint((each.module, each.cause) for each in change.claims):
                account = base.plus(change)
                if self.hearing.gap(account, self.plainest) < bar:
                    yield account, self.excesses(account)


def explanation(
    hearing: Hearing, readings: Sequence[Account], others: Callable[[], Iterable[Account]], gain: float
) -> Account | None:
    """`readings` are PyTorch's own piece. An account must come `gain` times nearer the port than they do."""
    search, beam, best = _Search(hearing), list(readings), None
    bar = max(search.before) / gain
    for _ in range(_MOST_CHANGES):
        found = []
        for base in beam:
            for account, excesses in search.changes(base, others):
                if max(excesses) <= min(bar, _AS_NEAR) and hearing.holds(account):
                    return account
                found.append((sum(map(math.log, excesses)), max(excesses), account))
        found = sorted(found, key=lambda each: each[0])[:_BEAM]
        beam = [account for _, _, account in found]
        for _, excess, account in found:
            if excess <= bar and hearing.holds(account):
                # A further change may hide in the budget, and must earn its place as the first did.
                best, bar, beam = account, excess / SUSPICIOUS, [account] * (excess > SUSPICIOUS)
                break
    return best
