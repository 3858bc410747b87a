"""What a sweep keeps of one output, in memory that does not grow with the number of inputs."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from conformance.references.formats import FORMATS, Array
from conformance.references.rounding import (
    MAYBE_OUTSIDE,
    OUTSIDE,
    ZERO_SIGN,
)
from conformance.sweeping.functions import Function, Points
from conformance.sweeping.kinds import Key, sorted_into_kinds
from conformance.sweeping.measuring import Bound, Meter, counts_of, is_open
from conformance.sweeping.points import bits_of

_BUCKET_BITS = 3  # eight buckets to a binade
NOTHING = -1.0  # in place of an error, where there is none to count


@dataclass
class Peak:
    """The point with the highest score so far. Of equals, the one whose bits come first."""

    score: float = NOTHING
    point: Points | None = None
    got: Array | None = None

    def offer(self, scores: Array, points: Points, got: Array) -> None:
        if (score := float(scores.max(initial=NOTHING))) < self.score or score == NOTHING:
            return
        tied = np.flatnonzero(scores == score)
        at = tied[np.lexsort(bits_of(points[:, tied])[::-1])[:1]]
        if self.point is None or score > self.score or _order(points[:, at]) < _order(self.point):
            self.score, self.point, self.got = score, points[:, at], got[at]


def _order(point: Points) -> list[int]:
    return bits_of(point[:, 0]).tolist()


@dataclass
class Kind:
    """Elements that go wrong alike."""

    count: int = 0
    seen: int = 0  # with those that a search found
    worst: Peak = field(default_factory=Peak)
    most_ordinary: Peak = field(default_factory=Peak)
    least_ordinary: Peak = field(default_factory=Peak)

    def add(self, points: Points, got: Array, ulps: Array, *, counted: bool) -> None:
        self.count += got.size * counted
        self.seen += got.size
        self.worst.offer(np.where(ulps < np.inf, ulps, NOTHING), points, got)
        strangeness = np.fmin(np.abs(np.log2(np.abs(points.astype(np.float64)))), 2048).sum(0)
        self.most_ordinary.offer(1 / (1 + strangeness), points, got)
        self.least_ordinary.offer(strangeness, points, got)

    @property
    def members(self) -> list[Points]:
        peaks = (self.worst, self.most_ordinary, self.least_ordinary)
        return list({each.point.tobytes(): each.point for each in peaks if each.point is not None}.values())


class Profile:
    """The largest error in each small range of one input, and the value at which it lies."""

    def __init__(self, function: Function) -> None:
        self._shift = max(FORMATS[function.dtype].precision - 1 - _BUCKET_BITS, 0)
        self.ulps = np.full(256**function.dtype.itemsize >> self._shift, NOTHING, np.float32)
        self.values = np.zeros(self.ulps.size, function.dtype)

    def add(self, values: Array, ulps: Array) -> None:
        buckets = (bits_of(values) >> self._shift).astype(np.intp)
        higher = np.flatnonzero(ulps > self.ulps[buckets])
        np.maximum.at(self.ulps, buckets[higher], ulps[higher])
        highest = higher[ulps[higher] == self.ulps[buckets[higher]]]
        self.values[buckets[highest]] = values[highest]


class Tally:
    def __init__(self, function: Function, output: int, meter: Meter) -> None:
        self.function, self.output, self.meter = function, output, meter
        self.counts: Counter[str] = Counter()  # by the fields of a `Sweep`
        self.unjudged = 0  # the reference could not tell whether they are within their budget
        has_signed_zeros = function.template.operator.signed_zeros and not function.gradient
        self.faults = OUTSIDE | ZERO_SIGN * has_signed_zeros  # the flags that call for a cause
        self.worst, self.worst_normal = Peak(), Peak()
        self.kinds: dict[Key, Kind] = defaultdict(Kind)
        self.zero_signs = Kind()
        self.profiles = [Profile(function) for _ in function.swept]

    def add(self, points: Points, got: Array, *, counted: bool = True) -> Array:
        """Returns each error that a search should follow. What is not `counted` enters only the peaks."""
        function = self.function
        ulps, flags, is_tiny = self.meter.measure(Bound.of(function.call(points), self.output), got)
        is_outside, is_lost = flags & OUTSIDE != 0, ulps == np.inf
        if counted:
            self.counts.update(counts_of(ulps, flags))
            self.unjudged += int(np.count_nonzero(flags & MAYBE_OUTSIDE))
        else:
            self.counts["searched"] += got.size
        drawn = np.where(is_open(flags) | (is_lost & ~is_outside), np.float32(NOTHING), ulps)
        for profile, values in zip(self.profiles, points, strict=True):
            profile.add(values, drawn)
        sized = np.where(is_lost | ~np.isfinite(got), np.float32(NOTHING), drawn)
        sizes = np.abs(points.astype(np.float64))
        is_subnormal = ((sizes > 0) & (sizes < FORMATS[function.dtype].smallest_normal)).any(0)
        normal = np.where(is_subnormal | (is_tiny & (ulps > 0)), np.float32(NOTHING), sized)
        self.worst.offer(sized, points, got)
        self.worst_normal.offer(normal, points, got)

        if (outside := np.flatnonzero(is_outside)).size:
            found = sorted_into_kinds(function, self.output, points[:, outside], got[outside], self.meter)
            for kind, members in found:
                at = outside[members]
                self.kinds[kind].add(points[:, at], got[at], ulps[at], counted=counted)
        if (at := np.flatnonzero(flags & self.faults == ZERO_SIGN)).size:
            self.zero_signs.add(points[:, at], got[at], ulps[at], counted=counted)
        return normal
