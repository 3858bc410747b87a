"""Search for the keywords that make two functions agree. Only a rerun says that they do."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice
from typing import Any, NamedTuple

from conformance.calls import Call
from conformance.checking.bindings import spellings
from conformance.pairing.agreement import agree
from conformance.pairing.sides import Side

_MOST_KEYWORDS, _MOST_TRIALS, _MOST_QUOTED = 3, 60, 12
_QUOTED = re.compile(r"""['"]([a-z][\w-]{1,24})['"]""")


class _Setting(NamedTuple):
    side: int
    word: str
    value: Any


class Remedy(NamedTuple):
    keywords: tuple[dict[str, Any], dict[str, Any]]
    remaining: int  # calls on which they still differ


def _from_signature(side: Side, other: Side) -> Iterator[tuple[str, Any]]:
    """Its own switches, whatever they are called. Those that take a word often list the words in the docs."""
    numbers = [each for each in other.conventions.defaults.values() if isinstance(each, float)]
    quoted = list(dict.fromkeys(_QUOTED.findall(inspect.getdoc(side.function) or "")))[:_MOST_QUOTED]
    with suppress(TypeError, ValueError):  # a built-in function has none
        for word, each in inspect.signature(side.function).parameters.items():
            if isinstance(each.default, bool):
                yield word, not each.default
            elif isinstance(each.default, int):
                yield from ((word, value) for value in (0, 1) if value != each.default)
            elif isinstance(each.default, float):
                yield from ((word, value) for value in (*numbers, 0.0) if value != each.default)
            elif isinstance(each.default, str):
                yield from ((word, value) for value in quoted if value != each.default)


def _from_defaults(side: Side, other: Side) -> Iterator[tuple[str, Any]]:
    for name in side.box.operator.parameters:
        if (wanted := other.default(name)) != side.default(name):
            slot = side.box.form.slots.get(name)
            wanted = int(wanted) if name == "ddof" and wanted == int(wanted) else wanted
            yield from ((word, wanted) for word in ([slot] if isinstance(slot, str) else spellings(name)))


def _settings(sides: Sequence[Side], shown: Sequence[Call]) -> Iterator[_Setting]:
    """Those that change a result, each change once. What the caller passed stays."""
    for position, (side, other) in enumerate((sides, sides[::-1])):
        passed = {word for name in (*shown[0].arguments, *side.told) for word in spellings(name)}

        def results(keywords: dict[str, Any], side: Side = side) -> list[Any]:
            return [[(x.shape, x.tobytes()) for x in seen.arrays] for seen in side.ask(shown, keywords)]

        known = [results({})]
        own = list(_from_signature(side, other))
        switches = [(word, value) for word, value in own if isinstance(value, bool)]
        # A switch takes any word for True, and should be shown as a switch.
        for word, value in (*switches, *_from_defaults(side, other), *own):
            if word not in passed and all(found := results({word: value})) and found not in known:
                known.append(found)
                yield _Setting(position, word, value)


def _tried(sides: Sequence[Side], group: Sequence[_Setting], calls: Sequence[Call]) -> Remedy:
    first, second = ({each.word: each.value for each in group if each.side == side} for side in (0, 1))
    a, b = sides
    pairs = zip(a.ask(calls, first), b.ask(calls, second), strict=True)
    return Remedy((first, second), sum(not agree(a, b, *pair) for pair in pairs))


def remedies(sides: Sequence[Side], calls: Sequence[Call], differing: Sequence[Call]) -> list[Remedy]:
    """The fewest keywords for each side alone, or else for both. Failing that, what helps most."""
    shown = [differing[0], *differing[1:][-1:]]
    settings = list(_settings(sides, shown))
    found: list[Remedy] = []
    for changed in ({0}, {1}, {0, 1}):
        groups = (
            group
            for count in range(1, _MOST_KEYWORDS + 1)
            for group in combinations([each for each in settings if each.side in changed], count)
            if {each.side for each in group} == changed and len({each[:2] for each in group}) == count
        )
        if changed == {0, 1} and any(not each.remaining for each in found):
            break
        for group in islice(groups, _MOST_TRIALS):
            if _tried(sides, group, shown).remaining < len(shown):
                found.append(_tried(sides, group, calls))
                if not found[-1].remaining:
                    break
    helpful = sorted((each for each in found if each.remaining < len(differing)), key=lambda e: e.remaining)
    return [each for each in helpful if not each.remaining] or helpful[:1]
