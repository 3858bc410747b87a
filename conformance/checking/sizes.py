"""Which lengths a kernel takes along each axis."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from conformance.errors import UsageError, unknown_name

LONGEST = 2**26
_SEARCHED = 4096  # lengths on each side of the wanted one

Lengths = Sequence[int]  # in ascending order
Entry = Lengths | str | None  # axes with one name have one length, and None is any


class Pattern(NamedTuple):
    """The first and the last axes of an array. Unless it is open, there are no others between them."""

    first: tuple[Entry, ...]
    last: tuple[Entry, ...]
    is_open: bool

    def entries(self, rank: int) -> tuple[Entry, ...] | None:
        """One for each axis, or None if the rank does not fit."""
        between = rank - len(self.first) - len(self.last)
        if between < 0 or (between and not self.is_open):
            return None
        return (*self.first, *[None] * between, *self.last)

    def fits(self, shape: Sequence[int], named: dict[str, int]) -> bool:
        """`named` gathers the lengths of named axes over the arrays of a call."""
        entries = self.entries(len(shape))
        return entries is not None and all(
            entry is None or (named.setdefault(entry, n) == n if isinstance(entry, str) else n in entry)
            for entry, n in zip(entries, shape, strict=True)
        )


def nearest(wanted: int, allowed: Sequence[Lengths]) -> int | None:
    """The length that all allow and that is nearest to this one."""
    if not allowed:
        return wanted
    fewest = min(allowed, key=len)
    at = bisect_left(fewest, wanted)
    window = fewest[max(at - 1, 0) : at + 1]
    if len(allowed) > 1:
        window = fewest[max(at - _SEARCHED, 0) : at + _SEARCHED]
    common = (n for n in window if all(n in each for each in allowed))
    return min(common, key=lambda n: abs(n - wanted), default=None)


def is_count(value: Any, least: int = 1) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and least <= value <= LONGEST


def _entry(given: Any) -> Entry:
    if given is None or isinstance(given, str):
        return given
    if isinstance(given, range) and given and is_count(min(given[0], given[-1]), 0):
        return given if given.step > 0 else given[::-1]
    lengths = list(given) if isinstance(given, list | tuple | set) else [given]
    if lengths and all(is_count(each, 0) for each in lengths):
        return sorted(map(int, lengths))
    raise UsageError(
        f"shape holds {given!r}. An axis is None, a name, a length up to {LONGEST:,}, or several."
    )


def shape_pattern(given: Any) -> Pattern:
    if not isinstance(given, tuple | list) or sum(each is ... for each in given) > 1:
        raise UsageError(f"shape must be a tuple with at most one ..., such as (None, 4096), not {given!r}.")
    at = next((n for n, each in enumerate(given) if each is ...), len(given))
    return Pattern(tuple(map(_entry, given[:at])), tuple(map(_entry, given[at + 1 :])), at < len(given))


def multiples_pattern(given: Any) -> Pattern:
    steps = given if isinstance(given, tuple | list) else [given]
    if not all(each is None or is_count(each) for each in steps):
        raise UsageError(f"multiple_of must hold positive integers, not {given!r}.")
    return Pattern((), tuple(each and range(each, LONGEST + 1, each) for each in steps), True)


def by_array(option: str, given: Any, arrays: Sequence[str], usual: Sequence[str]) -> dict[str, Any]:
    """What is given without a name goes for the `usual` arrays."""
    if not isinstance(given, Mapping):
        return {} if given is None else dict.fromkeys(usual, given)
    for name in given.keys() - set(arrays):
        raise unknown_name(f"array for {option}", str(name), arrays)
    return dict(given)
