"""Tie each array at the edge of a Flax module to the PyTorch tensor that it stands for.

Each tie cuts the PyTorch graph: from then on it is run on the port's array. So an error is never passed on,
and the next array is again near its counterpart. The distances here only choose where to cut.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

from conformance.pairing.counterparts import counterparts
from conformance.pairing.dataflow import Graph, ModuleCall, View
from conformance.pairing.distances import factor_between
from conformance.pairing.layouts import CLEARLY_NEARER, Layout, layouts, nearest_layout
from conformance.pairing.ports import PortRun, Spot
from conformance.pairing.replaying import Replay, positions
from conformance.references.formats import FORMATS, Array

NEAR = 1 / 16  # no unrelated tensor comes this near, and a small difference such as eps stays within it
_RELATED = 1 / 2
_MOST_LAYOUTS = 100
_REACH = 150  # values before and after the last cut, among which a tensor without a counterpart is sought


class Found(NamedTuple):
    view: View
    layout: Layout
    distance: float


@dataclass(frozen=True)
class Tie:
    spot: Spot
    view: View
    layout: Layout
    is_close: bool
    cuts: bool = True  # if not, the PyTorch tensor is tied to another array already
    feed: Tie | None = None  # the one input of the module that made it, if that has no modules inside

    def array(self, given: Array) -> Array:
        return self.layout.arranged(given, self.view.shape)

    def cut(self, replay: Replay, given: Array) -> Replay:
        return replay.cut(self.view, self.array(given))


def rounding_gap(array: Array, view: View) -> float:
    """About as far as two sound results of one layer lie apart."""
    return max(4 * FORMATS[array.dtype].unit, 4 * FORMATS[view.value.stored].unit, 2**-15)


def is_mask(array: Array) -> bool:
    """Ports spell masks in many ways, and only what they do with them matters."""
    return bool(((array == array.flat[0]) | (array == array.max()) | (array == array.min())).all())


class Matcher:
    def __init__(self, graph: Graph, run: PortRun, match: Mapping[str, str]) -> None:
        self.graph, self.run, self.replay = graph, run, Replay()
        self.partners = counterparts(graph, run, match)
        self.ties: list[Tie] = []  # those that are to be judged, in order
        self.misshapen: list[tuple[ModuleCall, Spot]] = []
        self.absorbed: list[str] = []
        self.tied: dict[int, Tie] = {}  # by the id of the port's array
        self._forced = {name.replace("/", ".") for name in match.values()}
        self.history: list[Layout] = []
        self._frontier = 0
        self._by_size: dict[int, list[View]] = {}
        for view in graph.views:
            if view.value.is_float and not view.value.weight:
                self._by_size.setdefault(view.size, []).append(view)
        for spot in run.spots:
            if id(run.held(spot)) not in self.tied and (spot.is_output or not is_mask(run[spot])):
                self._visit(spot)

    def _found(self, array: Array, views: Iterable[View], replay: Replay | None = None) -> list[Found]:
        wanted = ((view, (replay or self.replay).array(view)) for view in views if view.size == array.size)
        return [Found(view, *nearest_layout(array, each, self.history)) for view, each in wanted]

    def _pending(self, call: int) -> list[ModuleCall]:
        """A module may run many times. Its next turn is the first whose result is not tied yet."""
        turns: dict[tuple[str, int], ModuleCall] = {}
        for each in self.partners[call]:
            if not all(map(self.replay.covers, each.outputs)):
                turns.setdefault((each.name, sum(view.size for view in each.outputs)), each)
        return sorted(turns.values(), key=lambda each: not self._has_input_of(each, call))

    def _has_input_of(self, ours: ModuleCall, call: int) -> bool:
        """A layer that was given another's weights is still known by its input."""
        feed = self._feed(Spot(call, True, 0))
        return feed is not None and any(view.value is feed.view.value for view in ours.inputs)

    def _expected(self, spot: Spot) -> list[Found]:
        views = (each.outputs if spot.is_output else each.inputs for each in self._pending(spot.call))
        fresh = (view for each in views for view in each if not self.replay.covers(view))
        return self._found(self.run[spot], dict.fromkeys(fresh))

    def _visit(self, spot: Spot) -> None:
        if spot.is_output and not spot.call:
            return  # the port's results are paired last
        found, feed = self._by_value(spot), self._feed(spot)
        is_near = found is not None and found.distance <= NEAR
        if not is_near and (not spot.is_output or self._is_absorbed(spot)):
            return
        if found and not is_near:
            found = None
        is_close = found and found.distance <= rounding_gap(self.run[spot], found.view)
        if not found or (not feed and (not is_close or self._hides_a_factor(spot))):
            feed = self._forced_input(spot) or feed
            forced = self._forced_output(spot, feed)
            found = forced if forced and (not found or forced.distance < found.distance) else found
        if found:
            self._tie(spot, found, feed)
        elif self.run.calls[spot.call].is_leaf and not spot.position:
            partners = [each for each in self._pending(spot.call) if each.is_leaf and each.outputs]
            self.misshapen += [(each, spot) for each in partners[:1]]

    def _hides_a_factor(self, spot: Spot) -> bool:
        """A norm all but cancels one in its input, and what is left would look like another epsilon."""
        given, partners = self._lone_input(spot), self._pending(spot.call)
        if not (given and partners and partners[0].inputs):
            return False
        if any(each.ndim > 1 for each in self.run.calls[spot.call].weights.values()):
            return False  # a kernel may make up for it
        found = self._however_far(array := self.run[given], partners[0].inputs[0], self.replay)
        if not found:
            return False
        arranged, own = found.layout.arranged(array, found.view.shape), self.replay.array(found.view)
        return bool(factor_between(arranged, own, rounding_gap(array, found.view)))

    def _forced_output(self, spot: Spot, feed: Tie | None) -> Found | None:
        if not spot.is_output:
            return None
        inside = feed.cut(self.replay, self.run[feed.spot]) if feed else self.replay
        expected = [
            self._however_far(self.run[spot], each.view, inside) or each for each in self._expected(spot)
        ]
        nearest = min(expected, key=lambda each: each.distance, default=None)
        # Along a residual stream, the layer whose weights it has gives a related result too.
        is_placed = any(self._has_input_of(each, spot.call) for each in self._pending(spot.call))
        return (
            nearest
            if nearest and nearest.distance < (NEAR if is_placed else _RELATED)
            else next(iter(expected), None)
        )

    def _by_value(self, spot: Spot) -> Found | None:
        array, expected = self.run[spot], self._expected(spot)
        best = min(expected, key=lambda each: each.distance, default=None)
        is_told = spot.is_output and self.run.calls[spot.call].name in self._forced
        if is_told or is_mask(array) or (best and best.distance <= rounding_gap(array, best.view)):
            return best
        last = max([self._frontier + _REACH * (not expected), *(each.view.value.time for each in expected)])
        views = [
            view
            for view in self._by_size.get(array.size, ())
            if view.value.call is None or self._frontier - _REACH <= view.value.time <= last + 8
        ]
        others = [
            each
            for each in self._found(array, reversed(views))
            if each.distance <= rounding_gap(array, each.view) or not self._is_known(each.view)
        ]
        other = min(others, key=lambda each: each.distance, default=None)
        return other if other and (not best or other.distance < best.distance / 4) else best

    def _is_known(self, view: View) -> bool:
        return view.value.call is None or self.replay.covers(view)

    def _is_absorbed(self, spot: Spot) -> bool:
        """Whether a module around it still gives PyTorch's result, as when it only renumbers its channels."""
        call = self.run.calls[spot.call]
        parent = None if call.name in self._forced else call.parent
        for _ in range(2):
            if parent is None or not self.run.calls[parent].outputs:
                break
            outer = Spot(parent, True, 0)
            is_telling = 4 * self.run[outer].size >= self.run[spot].size  # an average hides too much
            expected = self._expected(outer) if is_telling else []
            if any(each.distance <= rounding_gap(self.run[outer], each.view) for each in expected):
                self.absorbed += [call.name] * bool(self._expected(spot))
                return True
            parent = self.run.calls[parent].parent
        return False

    def _lone_input(self, spot: Spot) -> Spot | None:
        call = self.run.calls[spot.call]
        return (
            Spot(spot.call, False, 0) if spot.is_output and call.is_leaf and len(call.inputs) == 1 else None
        )

    def _feed(self, spot: Spot) -> Tie | None:
        given = self._lone_input(spot)
        tie = given and self.tied.get(id(self.run.held(given)))
        return replace(tie, spot=given, feed=None) if given and tie else None

    def _forced_input(self, spot: Spot) -> Tie | None:
        """A layer whose result is far off may be right, and its input wrong."""
        given, partners = self._lone_input(spot), self._pending(spot.call)
        if not (given and partners and partners[0].inputs):
            return None
        found = self._however_far(self.run[given], partners[0].inputs[0], self.replay)
        if not found or found.distance <= rounding_gap(self.run[given], found.view):
            return None
        if found.distance > _RELATED:  # too far to show the layout, but the layer's result may
            others = (
                Found(view, layout, found.distance)
                for view in self._alike(found.view)
                for layout in chain(*layouts(self.run[given].shape, view.shape))
            )
            options = islice(chain([found], others), _MOST_LAYOUTS)
            found = next((each for each in options if self._leads_to(each, given, spot)), found)
        return self._tie(given, found, None, judged=True)

    def _leads_to(self, found: Found, given: Spot, spot: Spot) -> bool:
        inside = self.replay.cut(found.view, found.layout.arranged(self.run[given], found.view.shape))
        results = self._found(self.run[spot], self._pending(spot.call)[0].outputs, inside)
        return any(each.distance <= NEAR for each in results)

    def _alike(self, view: View) -> list[View]:
        """The views that hold the same elements."""
        elements = positions(view).flatten().sort().values
        same = (each for each in self._by_size.get(view.size, ()) if each.value is view.value)
        return [view, *(each for each in same if positions(each).flatten().sort().values.equal(elements))]

    def _however_far(self, array: Array, view: View, replay: Replay) -> Found | None:
        """If the values do not show the layout, a view that has the array's own axes does."""
        if view.size != array.size:
            return None
        found = self._found(array, self._alike(view), replay)
        usual = next((each for each in found if layouts(array.shape, each.view.shape)[0]), found[0])
        nearest = min(found, key=lambda each: each.distance)
        return nearest if nearest.distance < CLEARLY_NEARER * usual.distance else usual

    def _tie(self, spot: Spot, found: Found, feed: Tie | None, judged: bool = False) -> Tie:
        array = self.run[spot]
        is_close = found.distance <= rounding_gap(array, found.view)
        tie = Tie(spot, found.view, found.layout, is_close, not self._is_known(found.view), feed)
        self.tied.setdefault(id(self.run.held(spot)), tie)
        self.history.append(found.layout)
        if tie.cuts or judged:
            self.ties.append(tie)
        if tie.cuts:
            self.replay = tie.cut(self.replay, array)
            self._frontier = max(self._frontier, found.view.value.time)
        return tie
