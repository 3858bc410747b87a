"""Layers that a model writes out by hand, recognised by their values as operators of the suite."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from conformance.auditing.translation.steps import unlisted
from conformance.catalogue import OPERATORS
from conformance.declarations import Operator, Variant
from conformance.identifying.epsilon import places
from conformance.pairing.dataflow import Formula, View
from conformance.pairing.distances import distance
from conformance.pairing.hearings import Account, Hearing
from conformance.pairing.pieces import Piece
from conformance.references.ball import Ball
from conformance.references.formats import FLOAT32
from conformance.references.operators.activations import logistic

_PLAIN_ACTIVATIONS = ("relu", "silu", "tanh", "sigmoid", "leaky_relu", "elu", "mish", "hardswish", "softplus")


def quick_gelu(x: Ball) -> Ball:
    return x * logistic(x * 1.702)


def activations(x: View) -> dict[str, Formula]:
    gelu = OPERATORS["gelu"]
    return {
        "exact GELU": Formula(gelu, {"x": x, "approximate": "none"}),
        "GELU's tanh form": Formula(gelu, {"x": x, "approximate": "tanh"}),
        "GELU as x sigmoid(1.702 x)": Formula(unlisted(quick_gelu), {"x": x}),
        "relu6": Formula(OPERATORS["hardtanh"], {"x": x, "min_val": 0.0, "max_val": 6.0}),
        **{name: Formula(OPERATORS[name], {"x": x}) for name in _PLAIN_ACTIVATIONS},
    }


def norm_variants(operator: Operator) -> Iterator[tuple[Variant, ...]]:
    """Each place of epsilon, with each divisor of the variance."""
    unbiased = [(each,) for each in operator.variants if each.cause.name == "unbiased-variance"]
    return (place + divisor for divisor, place in product([(), *unbiased], places(operator).values()))


def lone_input(piece: Piece) -> View | None:
    """Of a piece that maps one tensor to another of its shape."""
    inputs = [each for each in piece.leaves if each.size > 1 and not each.value.weight]
    return inputs[0] if len(inputs) == 1 and inputs[0].shape == piece.target.value.shape else None


def _norms(piece: Piece, x: View, formulas: list[Formula]) -> Iterator[Formula]:
    axes = {each.arguments["axis"] for each in formulas if each.arguments.get("axis") is not None}
    numbers = {v for each in formulas for v in each.arguments.values() if type(v) is float and 0 < v < 1 / 4}
    weights = [each for each in piece.leaves if each.value.weight]
    if len(weights) <= 2:
        for name, axis, eps in product(("layer_norm", "rms_norm"), axes, numbers):
            operator = OPERATORS[name]
            given = dict(zip(("weight", "bias"), weights, strict=False))
            if given.keys() <= operator.parameters.keys():
                arguments = {"x": x, "axis": axis, "eps": eps, **given}
                yield from (Formula(operator, arguments, each) for each in norm_variants(operator))


def is_elementwise(piece: Piece) -> bool:
    return all(each.formula.operator.elementwise for each in piece.own_steps if each.formula)


def rewriting(hearing: Hearing) -> Account | None:
    """One operator with the true value of the whole piece, on every input. It brings its own variants."""
    piece = hearing.piece
    formulas = [each.formula for each in piece.own_steps if each.formula]
    if len(formulas) < 2 or not (x := lone_input(piece)):
        return None
    for formula in activations(x).values() if is_elementwise(piece) else _norms(piece, x, formulas):
        account = Account(edits={piece.target.value: formula})
        pairs = (
            (hearing.true(account, each), hearing.true(hearing.original, each)) for each in hearing.sights
        )
        if all(distance(*pair) < FLOAT32.unit for pair in pairs):
            return account
    return None
