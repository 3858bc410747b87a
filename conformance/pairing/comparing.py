"""Judge each piece between the ties of a model and its port, on the caller's input and on probes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from conformance.pairing.dataflow import View
from conformance.pairing.distances import distance, factor_between, length
from conformance.pairing.hearings import Account, Claim, Sight
from conformance.pairing.layers import Judgement, Leads, is_clamp, module_of, needs_probes, steps_of
from conformance.pairing.matching import Matcher, Tie, is_mask, rounding_gap
from conformance.pairing.misplacements import exchanges, order_accounts, weight_accounts
from conformance.pairing.pieces import Piece
from conformance.pairing.ports import PortRun, Spot
from conformance.pairing.replaying import Replay
from conformance.pairing.results import Counterpart, absence, misplacements, paired
from conformance.references.formats import Array
from conformance.reports.pairs import Difference, Layer, Parity, share
from conformance.reports.wording import first_few

# The root mean square of each probe. Epsilon shows on the first, and a curve's shape on the second.
_PROBES = {"a small probe": 2.0**-9, "a large probe": 2.0}
# Only a spread below epsilon itself tells a small epsilon from one in another place. This one finds no
# difference, and is run only to explain one.
_TINY = 2.0**-20
_HUGE = "a huge probe"  # only for a layer that clamps, to reach its bounds


@dataclass
class _Pass:
    label: str
    run: PortRun
    replacements: Mapping[Spot, Array]
    replay: Replay

    def sight(self, tie: Tie) -> Sight:
        fed, replay = None, self.replay
        if tie.feed:
            fed = self.replacements.get(tie.feed.spot, self.run[tie.feed.spot])
            replay = tie.feed.cut(replay, fed)
        return Sight(self.label, replay, tie.array(self.run[tie.spot]), fed)

    def advance(self, tie: Tie) -> None:
        """A new input reaches only the module itself. Its caller still holds the old one."""
        if tie.cuts:
            passed = self.replacements.get(tie.spot) if tie.spot.is_output else None
            self.replay = tie.cut(self.replay, self.run[tie.spot] if passed is None else passed)


def _rescaled(array: Array, size: float) -> Array:
    """By a power of two, so that nothing rounds."""
    own = length(array) / math.sqrt(array.size)
    return (array.astype(np.float64) * 2.0 ** round(math.log2(size / (own or size)))).astype(array.dtype)


class Comparison:
    def __init__(
        self, matcher: Matcher, rerun: Callable[[Mapping[Spot, Array]], PortRun], *, any_axes: bool
    ) -> None:
        self.matcher, self.graph, self.run = matcher, matcher.graph, matcher.run
        self.layers: list[Layer] = []
        self.differences: list[Difference] = []
        self.facts: list[tuple[str, str]] = []
        self._extras: list[str] = []  # the results that only PyTorch returns
        self._strays: dict[View, Array] = {}  # what the port was found to pass on in a tensor's place
        self._rerun = rerun
        probes: Iterator[_Pass | None] = (self._probe(label, size) for label, size in _PROBES.items())
        if any(map(is_clamp, self.graph.values)):
            probes = chain(probes, [self._probe(_HUGE, 2.0**5)])
        self._passes = [_Pass("your input", self.run, {}, Replay()), *filter(None, probes)]
        for tie in matcher.ties:
            self._judge_tie(tie)
        self._judge_results(any_axes)

    def _probe(self, label: str, size: float) -> _Pass | None:
        """Every layer gets a rescaled input in one run of the port, since each result is replaced too."""
        run, ties, probe = self.run, self.matcher.ties, None
        spots = [tie.feed.spot for tie in ties if tie.feed]
        # A module's second result may come from its first, which would no longer be the one at the cut.
        spots += [
            tie.spot for tie in ties if tie.spot.is_output and len(run.calls[tie.spot.call].outputs) == 1
        ]
        if not (
            replacements := {spot: _rescaled(run[spot], size) for spot in spots if not is_mask(run[spot])}
        ):
            return None
        with suppress(Exception):  # the port may check its values, or branch on them
            probe = self._rerun(replacements)
        if probe and probe.spots == run.spots and all(probe[s].shape == run[s].shape for s in run.spots):
            return _Pass(label, probe, replacements, Replay())
        self.facts.append(("probes", f"The port takes another path on {label}, which was left out."))
        return None

    @cached_property
    def _tiny(self) -> _Pass | None:
        return self._probe("a tiny probe", _TINY)

    def _probes_for(self, piece: Piece) -> list[_Pass]:
        clamps = any(map(is_clamp, piece.own_steps))
        return [each for each in self._passes[1:] if needs_probes(piece) and (clamps or each.label != _HUGE)]

    def _judge_tie(self, tie: Tie) -> None:
        real = self._passes[0].sight(tie)
        piece, call = Piece(tie.view, real.replay), self.run.calls[tie.spot.call]
        probes = self._probes_for(piece)
        if tie.feed and not all(
            tie.feed.view.value is leaf.value or leaf.value.is_given for leaf in piece.leaves
        ):
            probes = []  # PyTorch's side reads more than the module's input

        def others() -> Iterator[Account]:
            for leaf in piece.leaves if tie.feed else ():
                if real.fed is not None and not leaf.value.weight and leaf.size == real.fed.size:
                    yield from order_accounts(module_of(piece), leaf, real.fed)
            owner = call if tie.spot.is_output else self.run.calls[call.parent or 0]
            weights = {name: np.asarray(each) for name, each in owner.weights.items()}
            yield from weight_accounts(self.graph, piece, weights)
            yield from exchanges(module_of(piece), piece)

        def closer() -> Iterator[Sight]:
            if probes and tie.feed and real.got.dtype != np.float16 and self._tiny:
                yield replace(self._tiny, replay=real.replay).sight(tie)

        port = f"the {'result' if tie.spot.is_output else 'input'} of {call.name or 'the port'}"
        if tie.cuts:
            self._judge(
                piece,
                [real, *(each.sight(tie) for each in probes)],
                Leads(others, closer, self._has_one_source(piece)),
                port,
            )
        else:
            self._misfed(tie, real, port)
        for each in self._passes:
            each.advance(tie)

    def _has_one_source(self, piece: Piece) -> bool:
        """Whether it reads one tensor, of which the port has one copy."""
        read = [each.value for each in piece.leaves if not each.value.weight and each.size > 1]
        return len(read) == 1 and sum(tie.view.value is read[0] for tie in self.matcher.tied.values()) == 1

    def _judge(self, piece: Piece, sights: Sequence[Sight], leads: Leads, port: str) -> None:
        layer = Layer(self.graph.place(module_of(piece)), port, steps_of(piece), "unjudged")
        found = Judgement(piece, sights, leads, layer)
        if found.claims and (again := self._with_strays(piece, sights[0], layer)):
            found = again
        claims = found.claims
        if any(each.cause == "input-order" for each in claims):
            arrays = found.account.arrays.items()
            self._strays |= {view: array(sights[0]) for view, array in arrays if not view.value.weight}
        if found.layer.state != "agrees" and all(each.cause == "unexplained" for each in claims):
            claims = list(self._misshapen(piece)) or claims
        self._add(found.layer, claims, found.evidence)

    def _with_strays(self, piece: Piece, real: Sight, layer: Layer) -> Judgement | None:
        """A wrong array that has been named may go on to a residual sum, which is not at fault."""
        replay = real.replay
        for view, array in self._strays.items():
            if any(view.value is leaf.value for leaf in piece.leaves):
                replay = replay.cut(view, array)
        if replay is real.replay:
            return None
        found = Judgement(Piece(piece.target, replay), [replace(real, replay=replay)], Leads(tuple), layer)
        return found if found.layer.state == "agrees" else None

    def _add(self, layer: Layer, claims: Sequence[Claim], evidence: str = "") -> None:
        if claims:
            causes = ", ".join(dict.fromkeys(each.cause for each in claims))
            layer = layer._replace(name=self.graph.place(claims[0].module), state="differs", note=causes)
        self.layers.append(layer)
        self.differences += (
            Difference(self.graph.place(module), cause, explanation, remedy, evidence, layer.port)
            for module, cause, explanation, remedy in claims
        )

    def _misfed(self, tie: Tie, real: Sight, port: str) -> None:
        """PyTorch's tensor is the port's too, but this layer is given another."""
        module = self.matcher.partners[tie.spot.call][0].name
        made = tie.view.value
        source = f"a result of {self.graph.place(made.module)}" if made.call else "the model's input"
        own, cause, theirs = real.replay.array(tie.view), "other-input", "another array"
        if factor := factor_between(real.got, own, rounding_gap(real.got, tie.view)):
            cause, theirs = "other-factor", f"{factor:.4g} times that"
        text = f"In PyTorch it gets {source}, and in the port {theirs}."
        remedy = "Look for a step before it that only the port has, or for a wrong variable."
        gap, self._strays[tie.view] = distance(real.got, own), real.got
        layer = Layer(module, port, "", "differs", port_error=gap)
        self._add(layer, [Claim(module, cause, text, remedy)], f"They are {share(gap)} of its size apart.")

    def _misshapen(self, piece: Piece) -> Iterator[Claim]:
        """The first layer in a piece whose result has another size spoils all that follows."""
        for call, spot in self.matcher.misshapen:
            if call.outputs[0].value in piece.own_steps:
                ours, theirs, module = call.outputs[0], self.run[spot], call.name
                for view, array in zip(call.inputs[:1], self.run.calls[spot.call].inputs, strict=False):
                    if view.size != array.size:
                        ours, theirs, module = view, array, view.value.module
                text = f"It gives shape {ours.shape} in PyTorch and {theirs.shape} in the port."
                yield Claim(module, "other-shape", text, "Compare their sizes, strides and padding.")
                return

    def _judge_results(self, any_axes: bool) -> None:
        replay, port, pairs = self._passes[0].replay, "the port's result", paired(self.matcher)
        for number, (label, view) in enumerate(self.graph.outputs.items()):
            piece, whole = Piece(view, replay), Layer(self.graph.title, port, "", "differs")
            if not (found := pairs.get(label)):
                if number and list(self.run.results) == [""]:  # one bare array stands for the first result
                    self._extras.append(label)
                else:
                    self._add(whole, list(self._misshapen(piece)) or [absence(self.matcher, label, pairs)])
                continue
            if claims := list(misplacements(self.matcher, label, found, any_axes)):
                self._add(whole, claims)
            got = found.layout.arranged(self.run.results[found.label], view.shape)
            if not number:
                gap = distance(got, Replay().array(view))
                self.facts.append(("results", f"End to end, they differ by {share(gap)} of their size."))
            if not view.value.is_float:
                unlike = int(np.count_nonzero(got != replay.array(view)))
                layer = Layer(self.graph.place(view.value.module), port, view.value.name, "agrees")
                claim = Claim(
                    view.value.module, "unexplained", f"{unlike} of {got.size} whole numbers differ."
                )
                self._add(layer, [claim] * bool(unlike))
            elif not replay.covers(view) or distance(got.astype(view.value.stored), replay.array(view)):
                self._judge_result(view, replay, got, found)
                replay = replay.cut(view, got)

    def _judge_result(self, view: View, replay: Replay, got: Array, found: Counterpart) -> None:
        """If the view is cut already, the port has a further step, which is judged with the last layer."""
        piece = Piece(view, replay.without(view) if replay.covers(view) else replay)
        sights = [Sight("your input", piece.replay, got)]
        if len(self.run.results) == 1 and piece.replay is replay:
            for each in self._probes_for(piece):
                probed = found.layout.arranged(each.run.results[found.label], got.shape)
                sights.append(Sight(each.label, each.replay, probed))
        leads = Leads(lambda: weight_accounts(self.graph, piece, {}), tuple, self._has_one_source(piece))
        self._judge(piece, sights, leads, "the port's result")

    def _unmatched(self) -> dict[str, list[str]]:
        """Modules with none inside, whose results were not compared on their own."""
        replay = self._passes[0].replay
        tied = {key for key, tie in self.matcher.tied.items() if tie.cuts or tie.is_close}

        def is_tied(view: View) -> bool:
            return view.value.call is None or view.value in replay.cuts or view in self.graph.outputs.values()

        working = (each for each in self.graph.calls if each.is_leaf and each.outputs != each.inputs)
        ours = (each.name for each in working if not any(map(is_tied, each.outputs)))
        theirs = (c.name for c in self.run.calls if c.is_leaf and not any(id(x) in tied for x in c.outputs))
        return {"a": list(dict.fromkeys(filter(None, ours))), "b": list(dict.fromkeys(filter(None, theirs)))}

    def result(self, title: str, note: str) -> Parity:
        judged = [each for each in self.layers if each.state == "agrees" and each.budget]
        facts = [*self.facts, *[("input", note)] * bool(note)]
        if absorbed := list(dict.fromkeys(self.matcher.absorbed)):
            text = "give other values than their counterparts, which the modules around them make up for."
            facts.append(("inside", f"In the port, {first_few(absorbed, 6)} {text}"))
        if self._extras:
            facts.append(("left out", f"Only PyTorch also returns results {first_few(self._extras, 4)}."))
        if partly := [each.name for each in self.layers if each.note.startswith("Only on")]:
            facts.append(
                ("probes", f"{first_few(partly, 6)} agree on your input, but not on a rescaled one.")
            )
        if widest := max(judged, key=lambda each: each.budget or 0, default=None):
            text = f"{widest.name} has the widest: {share(widest.budget)} of its result."
            facts.append(("budgets", f"Of the layers that agree, {text}"))
        names = self.graph.title, "its port" if title in (self.graph.title, "the port") else title
        return Parity(*names, None, self.differences, facts, layers=self.layers, unmatched=self._unmatched())
