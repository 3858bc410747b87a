"""Find the steps that a vector can skip, because none of its lanes takes their side of a `where`.

Most of a formula serves special cases that ordinary data never meets. Skipping changes no result.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

Step = tuple[str, str, list[str]]  # as `assignments` gives them
Side = tuple[str, bool]  # a condition, and its value

_WORTH_SKIPPING = 6  # steps; the test and the jump cost about three


class Branch(NamedTuple):
    side: Side
    body: list[Step | Branch]
    results: list[str]  # what later steps read


def _sides(steps: Sequence[Step], results: Iterable[str]) -> dict[str, tuple[Side, ...]]:
    """For each value, the sides within which all its readers lie, outermost first."""
    found: dict[str, tuple[Side, ...]] = dict.fromkeys(results, ())
    for name, operation, words in reversed(steps):
        for position, word in enumerate(words):
            sides = found[name]
            if operation == "where" and position:
                sides = (*sides, (words[0], position == 1))
            if found.setdefault(word, sides) != sides:
                common = takewhile(lambda pair: pair[0] == pair[1], zip(found[word], sides, strict=False))
                found[word] = tuple(side for side, _ in common)
    return found


def branched(steps: Sequence[Step], results: Iterable[str]) -> list[Step | Branch]:
    """The same steps, of which each is needed for the results, with operands still first."""
    results = list(results)
    sides = _sides(steps, results)
    reads = Counter([*results, *(word for step in steps for word in step[2])])

    def nested(steps: Sequence[Step], depth: int) -> Iterator[Step | Branch]:
        waiting: dict[Side, list[Step]] = {}
        for step in steps:
            name, operation, words = step
            if len(sides[name]) > depth:
                waiting.setdefault(sides[name][depth], []).append(step)
                continue
            for side in ((words[0], True), (words[0], False)) if operation == "where" else ():
                own = waiting.pop(side, [])
                if len(own) < _WORTH_SKIPPING:
                    yield from own
                    continue
                inside = Counter(word for each in own for word in each[2])
                kept = [each[0] for each in own if reads[each[0]] > inside[each[0]]]
                yield Branch(side, list(nested(own, depth + 1)), kept)
            yield step
        for own in waiting.values():  # their `where` comes in a later branch
            yield from own

    return list(nested(steps, 0))
