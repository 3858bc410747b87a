"""A call in the suite's terms: an operator, its arguments, and the results that are to be judged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NoReturn

from conformance.auditing.aten import Tensor
from conformance.catalogue import OPERATORS
from conformance.declarations import Definition, Operator, Variant

OTHER_ARGUMENTS = "the suite's definition does not take these arguments"


class Untranslated(Exception):
    """The suite has no definition of this call. The message says why."""


@dataclass(frozen=True)
class Step:
    operator: Operator
    inputs: tuple[Any, ...]
    params: dict[str, Any]
    outputs: Sequence[Tensor | None] = ()  # by default the call's first result
    cotangent: Tensor | None = None

    def giving(self, *outputs: Tensor | None) -> Step:
        return replace(self, outputs=outputs)

    def pulling(self, cotangent: Tensor, *gradients: Tensor | None) -> Step:
        """Its gradients, one for each input that has one."""
        return replace(self, cotangent=cotangent, outputs=gradients)


# Takes the call's arguments, and its `result`, as attributes.
Rule = Callable[[Any], Step]


def refuse(reason: str) -> NoReturn:
    raise Untranslated(reason)


@cache
def unlisted(definition: Definition, *variants: Variant) -> Operator:
    """An operator that only audits meet, and so has no cases."""
    operator = Operator(definition, lambda draw: refuse("no cases"), differentiable=())
    scalars = tuple(name for name in operator.inputs if float in operator.kinds[name])
    return replace(operator, variants=variants, scalars=scalars)


def step(operator: str | Definition | Operator, /, *inputs: Any, **params: Any) -> Step:
    """A parameter of None is left out."""
    if not isinstance(operator, Operator):
        operator = OPERATORS[operator] if isinstance(operator, str) else unlisted(operator)
    return Step(operator, inputs, {name: value for name, value in params.items() if value is not None})
