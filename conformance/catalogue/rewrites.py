"""Ways to make a variant of a definition that has no step to replace."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.causes import Cause
from conformance.declarations import Arguments, Definition, Variant
from conformance.graphs import reverse_pass
from conformance.references.ball import (
    Ball,
    Guarded,
    Refused,
    constant,
    differentiated_as,
    where,
    with_gradient,
    with_slopes,
)
from conformance.references.formats import Array

Formula = Callable[..., Ball]  # from the definition's result, and then its arguments by name


def value_variant(cause: Cause, formula: Formula, **traits: Any) -> Variant:
    def rewrite(definition: Definition) -> Definition:
        def rewritten(**arguments: Any) -> Ball:
            result = definition(**arguments)
            return differentiated_as(formula(result, **arguments), result)

        return rewritten

    return Variant(cause, rewrite=rewrite, **traits)


def slope_variant(cause: Cause, formula: Formula, **traits: Any) -> Variant:
    def rewrite(definition: Definition) -> Definition:
        def rewritten(**arguments: Any) -> Ball:
            result = definition(**arguments)
            return with_slopes(result, (arguments["x"], formula(result, **arguments)))

        return rewritten

    return Variant(cause, rewrite=rewrite, only_gradient=True, **traits)


def harmless_on(change: Callable[[Array], Array]) -> dict[str, Any]:
    """The traits of a fault that only widens the budget, and is named if the call passes on the changed x."""

    def control(arguments: Arguments) -> Arguments:
        x = arguments["x"]
        return {"x": np.asarray(change(x.astype(np.float64))).astype(x.dtype)}

    return {"vague": True, "control": control}


def nan_at(condition: Callable[..., Ball], cause: Cause) -> Variant:
    """The result and its gradients are NaN where the condition holds of the arguments."""

    def rewrite(definition: Definition) -> Definition:
        def rewritten(**arguments: Any) -> Ball:
            result, is_lost = definition(**arguments), condition(**arguments)

            def spoilt(each: Ball) -> Ball:
                return where(is_lost, constant(math.nan), each)

            inputs = {
                name: with_gradient(each.broadcast_to(result.shape), [each], lambda g: [spoilt(g)])
                for name, each in arguments.items()
                if isinstance(each, Ball)
            }
            return differentiated_as(spoilt(result), definition(**arguments | inputs))

        return rewritten

    return Variant(cause, rewrite=rewrite, shows_as_nan=True, combines=True)


def instead(other: Definition) -> Callable[[Definition], Definition]:
    """For `Variant.rewrite`: another formula, which refuses what the definition refuses."""

    def rewrite(definition: Definition) -> Definition:
        def rewritten(**arguments: Any) -> Any:
            own, result = definition(**arguments), other(**arguments)
            if isinstance(own, Guarded) and not isinstance(result, Guarded):
                return own.over((result, own.operands[1]), result.shape)
            return result

        return rewritten

    return rewrite


def differentiated_like(
    cause: Cause, other: Definition, when: Callable[[Arguments], object] = lambda arguments: True
) -> Variant:
    """The reverse pass is that of another formula."""
    return Variant(
        cause, when=when, differentiate=lambda _, *rest: reverse_pass(other, *rest), only_gradient=True
    )


def refusing(reason: str) -> Callable[[Definition], Definition]:
    def refuse(**arguments: Any) -> Ball:
        raise Refused(reason)

    return lambda definition: refuse
