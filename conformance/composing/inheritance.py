"""The variants of a composition: each of its parts' own, and all their customary formulas at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from conformance.causes import Cause
from conformance.declarations import Arguments, Variant

CHOSEN = "_chosen"  # starts the names of the steps that variants replace: one each, so that they combine

CUSTOMARY_FORMULAS = Cause(
    "customary-formulas",
    "lossy",
    "Several steps use a customary formula that loses digits, such as Welford's updates or GELU through erf.",
    "Check each step on its own to learn which.",
)


def _is_customary(variant: Variant) -> bool:
    return variant.cause.grade == "lossy" and not variant.shows_as_nan


class Inheritance:
    """`applicable(arguments)` gives the parts' variants that apply to a call of the composition.

    Which parts a definition uses can hang on its parameters, so `variants` grows as calls are traced.
    """

    def __init__(self, applicable: Callable[[Arguments], list[Variant]]) -> None:
        self._applicable = applicable
        self._known: set[Variant] = set()
        # A diagnosis tries one customary formula at a time, but a fused kernel may have one in each step.
        self.variants = [
            Variant(CUSTOMARY_FORMULAS, self._all_customary, lambda given: len(self._customary(given)) > 1)
        ]

    def _customary(self, arguments: Arguments) -> tuple[Variant, ...]:
        return tuple(filter(_is_customary, self._applicable(arguments)))

    def _all_customary(self, arguments: Arguments) -> dict[str, Any]:
        return {CHOSEN: self._customary(arguments)}

    def learn(self, variants: Iterable[Variant]) -> None:
        for variant in variants:
            if variant not in self._known:
                self._known.add(variant)
                self.variants.insert(-1, self._lifted(variant))

    def _lifted(self, variant: Variant) -> Variant:
        return replace(
            variant,
            changes={f"{CHOSEN}_{len(self.variants)}": (variant,)},
            when=lambda arguments: variant in self._applicable(arguments),
            rewrite=None,
            differentiate=None,
            combines=False,  # the combinations would multiply with every part
            control=None,  # it changes a part's inputs, which no caller can reach
        )
