"""What kernels get wrong, as variants. Most follow from parameters, so a user's operator has them too."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import combinations
from typing import Any

from conformance.calls import leaves, mapped
from conformance.catalogue.softmax import below_zero
from conformance.causes import Cause
from conformance.checking.faults import NO_CROSS_TERMS
from conformance.declarations import Arguments, Definition, Differentiate, Operator, Variant
from conformance.graphs import reverse_pass
from conformance.references.ball import Ball, Sum, constant, maximum, rsqrt, square, walk, where
from conformance.references.functions import log
from conformance.references.operators.softmax import softmax
from conformance.references.operators.statistics import squares_about
from conformance.references.primitives import ADD

_EPSILONS = (1e-5, 1e-6, 1e-3, 1e-4, 1e-8, 1e-12, 1e-2, 1e-7)
_MOST_TERMS = 6
SUBTLE = ("unbiased-variance", "gradient-term-ddof")  # these fade as rows grow, and the rest never hide
_STATE = "If that is meant, state params={{{!r}: {!r}}}."


def _wrong(name: str, explanation: str, remedy: str, **fields: Any) -> Variant:
    return Variant(Cause(name, "wrong", explanation, remedy), **fields)


def _value(operator: Operator, arguments: Arguments, name: str) -> Any:
    return arguments.get(name, operator.parameters[name].default)


def _other_value(operator: Operator, name: str, value: Any, slug: str, explanation: str) -> Variant:
    return Variant(
        Cause(slug, "convention", explanation, f"Follow the call's {name}=. {_STATE.format(name, value)}"),
        {name: value},
        lambda arguments: _value(operator, arguments, name) != value,
    )


def _of_parameters(operator: Operator) -> Iterator[Variant]:
    has = operator.parameters.keys()
    for eps in _EPSILONS * ("eps" in has):
        yield _other_value(operator, "eps", eps, f"eps-is-{eps:g}", f"eps is {eps:g}, whatever is asked for.")
    for axis in (-1, 0, None) * ("axis" in has):
        which = {-1: "the last axis", 0: "the first axis", None: "all axes"}[axis]
        yield _other_value(operator, "axis", axis, "wrong-axis", f"It works along {which}.")
    if "keepdims" in has:
        yield _other_value(operator, "keepdims", True, "keeps-dims", "The reduced axes are kept.")
    for reduction in ("none", "sum", "mean") * ("reduction" in has):
        yield _other_value(
            operator, "reduction", reduction, "wrong-reduction", f"The reduction is {reduction!r}."
        )
    if "approximate" in has:
        for form in operator.choices.get("approximate", ()):
            yield _other_value(
                operator,
                "approximate",
                form,
                "other-approximation",
                f"It is the form with approximate={form!r}.",
            )
    if "causal" in has:
        yield _other_value(operator, "causal", False, "causal-ignored", "The causal mask is not applied.")
        yield _other_value(operator, "causal", True, "always-causal", "A causal mask is applied.")
    if "label_smoothing" in has:
        yield _other_value(
            operator, "label_smoothing", 0, "smoothing-ignored", "The labels are not smoothed."
        )
    for name, idle in (("weight", 1.0), ("bias", 0.0), ("mask", None), ("where", None)):
        if name in operator.tensors:
            yield _wrong(
                f"{name}-ignored",
                f"{name} is left out.",
                f"Apply {name}, in the backward pass too.",
                changes=lambda a, name=name, idle=idle: {
                    name: None if idle is None else constant(idle).broadcast_to(a[name].shape) + a[name] * 0
                },
                when=lambda arguments, name=name: arguments.get(name) is not None,
            )


def _of_inputs(operator: Operator) -> Iterator[Variant]:
    def are_alike(arguments: Arguments, names: tuple[str, str]) -> bool:
        arrays = [arguments[name] for name in names if hasattr(arguments.get(name), "dtype")]
        return len(arrays) == 2 and len({(each.shape, each.dtype) for each in arrays}) == 1

    for first, second in combinations(operator.inputs, 2):
        yield _wrong(
            "inputs-swapped",
            f"It takes {first} for {second}, and {second} for {first}.",
            f"Take the inputs in the order {', '.join(operator.inputs)}, or give them those names.",
            changes=lambda a, first=first, second=second: {first: a[second], second: a[first]},
            when=partial(are_alike, names=(first, second)),
        )


def _width(arguments: Arguments) -> int:
    return int(arguments["query"].shape[-1])


def _scale(arguments: Arguments) -> float:
    return _width(arguments) ** -0.5 if arguments.get("scale") is None else arguments["scale"]


def _drops_keys(arguments: Arguments) -> bool:
    return bool(arguments.get("causal")) or arguments.get("mask") is not None


def _of_attention() -> Iterator[Variant]:
    scales: dict[str, Callable[[Arguments], float]] = {
        "is applied twice, or lacks its square root": lambda a: _scale(a) ** 2,
        "comes from the number of keys": lambda a: a["key"].shape[-2] ** -0.5,
        "comes from the width of the values": lambda a: a["value"].shape[-1] ** -0.5,
        "comes from the width padded to a power of two": lambda a: 2 ** ((_width(a) - 1).bit_length() / -2),
        "multiplies where it should divide": lambda a: 1 / _scale(a),
        "lacks the factor log2(e) that exp2 needs": lambda a: _scale(a) * 0.6931471805599453,
    }
    remedy = "Multiply the scores once by scale, which defaults to 1 / sqrt(width of the keys)."
    for text, scale in scales.items():
        yield _wrong(
            "wrong-score-scale",
            f"The scale {text}.",
            remedy,
            changes=lambda arguments, scale=scale: {"scale": scale(arguments)},
            when=lambda arguments, text=text: (
                arguments.get("scale") is None or not text.startswith("comes from")
            ),
        )
    for shares in ({}, {"_dropped": -1e30}):
        yield _wrong(
            "causal-hides-own-key",
            "The causal mask is off by one, so a query does not see the key at its own position.",
            "Keep key j for query i if j <= i.",
            changes={"_diagonal": -1, **shares},
            when=lambda arguments: arguments.get("causal"),
        )
    for fill in (-1e4, -1e9, -65504.0, -1e3, -100.0, -1e6, 0.0):
        yield _wrong(
            "finite-mask",
            f"Masked scores become {fill:g} instead of -inf, so they count beside scores as low as that.",
            "Set masked scores to -inf.",
            changes={"_dropped": fill},
            when=_drops_keys,
        )
    yield Variant(
        Cause(
            "mask-added",
            "convention",
            "A boolean mask is added to the scores.",
            "If it takes additive masks, state params={'mask': float}.",
        ),
        lambda arguments: {"mask": where(arguments["mask"], 1, 0)},
        lambda arguments: arguments.get("mask") is not None and arguments["mask"].dtype.kind == "b",
    )


def _uncentred(samples: Sequence[Ball], axis: Any) -> tuple[Ball, Ball]:
    squares = squares_about(samples, 0, axis)
    return constant(0.0).broadcast_to(squares.shape), squares


def _centred_late(samples: Sequence[Ball], axis: Any) -> tuple[Ball, Ball]:
    return samples[0].mean(axis, keepdims=True), squares_about(samples, 0, axis)


def _rms_norm_with(mean_square: Callable[[Ball, Any], Ball]) -> Callable[[Arguments], Arguments]:
    return lambda a: {"_gain": lambda _, eps: rsqrt(mean_square(a["x"], a.get("axis", -1)) + eps)}


def _of_steps(operator: Operator, steps: set[str]) -> Iterator[Variant]:
    if "_dropped" in steps:
        yield from _of_attention()
    if {"_moments", "_affine"} <= steps:
        yield _wrong(
            "mean-not-subtracted",
            "The mean is never subtracted.",
            "Centre x first.",
            changes={"_moments": _uncentred},
        )
        yield _wrong(
            "variance-not-centred",
            "The divisor comes from E[x²] instead of the variance.",
            "Square x - mean.",
            changes={"_moments": _centred_late},
        )
    if operator.name == "rms_norm":
        squares: dict[tuple[str, str], Callable[[Ball, Any], Ball]] = {
            ("unbiased-variance", "The sum of squares is divided by n - 1."): lambda x, axis: (
                square(x).sum(axis, keepdims=True) / (x.count(axis) - 1)
            ),
            ("sum-for-mean", "The sum of squares is not divided by n."): lambda x, axis: square(x).sum(
                axis, keepdims=True
            ),
            ("mean-subtracted", "The divisor comes from the variance instead of E[x²]."): lambda x, axis: (
                square(x - x.mean(axis, keepdims=True)).mean(axis, keepdims=True)
            ),
        }
        for (name, text), mean_square in squares.items():
            yield _wrong(name, text, "Divide x by sqrt(mean(x²) + eps).", changes=_rms_norm_with(mean_square))
    if operator.name == "log_softmax":
        yield _wrong(
            "log-of-softmax",
            "The logarithm is taken of a softmax that has underflowed.",
            "Subtract the logarithm of the sum from the shifted logits.",
            rewrite=lambda plain: lambda **arguments: log(softmax(**arguments)),
            vague=True,
        )
    for start in (-1e9, -65504.0, -1e4, 0.0) * ("_shift" in steps or operator.name == "max"):
        cause = Cause(
            "maximum-starts-too-high",
            "wrong",
            f"The running maximum starts at about {start:g}, which is wrong for a row of lower numbers.",
            "Start it at -inf.",
        )
        yield Variant(cause, **_starting_at(constant(start), steps))


def _starting_at(start: Ball, steps: set[str]) -> dict[str, Any]:
    if "_shift" not in steps:
        return {
            "rewrite": lambda plain: lambda **arguments: maximum(plain(**arguments), start),
            "vague": True,
        }
    changes = {"_shift": lambda x, peak: x - maximum(peak, start)}
    return {"changes": changes, "vague": True, "control": below_zero}


def _with_term(position: int, change: Callable[[Sum], Ball]) -> Differentiate:
    """A reverse pass in which one of the sums over the cotangent is changed."""

    def differentiate(
        definition: Definition, arguments: Arguments, cotangents: Sequence[Ball], wrt: tuple[str, ...]
    ) -> Any:
        gradients = reverse_pass(definition, arguments, cotangents, wrt)
        reached, seen = set(cotangents), 0
        made: dict[Ball, Ball] = {}
        for node in walk(*leaves(gradients)):
            operands = [made.get(each, each) for each in node.operands]
            if any(each in made for each in node.operands):
                made[node] = node.over(operands, node.shape)
            if reached.intersection(node.operands):
                reached.add(node)
                if isinstance(node, Sum) and node.primitive is ADD and (seen := seen + 1) == position:
                    made[node] = change(node)
        if not made:
            raise ValueError("The gradient has fewer sums.")
        return mapped(lambda each: made.get(each, each), gradients)

    return differentiate


def _count(total: Sum) -> int:
    return total.operands[0].count(total.along)


def _of_gradients() -> Iterator[Variant]:
    term = "A term of the gradient that sums over the cotangent"
    changes: dict[tuple[str, str], Callable[[Sum], Ball]] = {
        ("missing-gradient-term", "is missing"): lambda total: constant(0.0).broadcast_to(total.shape),
        ("gradient-term-sign", "has the wrong sign"): lambda total: -total,
        ("gradient-term-scale", "is not divided by n"): lambda total: total * _count(total),
        ("gradient-term-scale", "is divided by n once too often"): lambda total: total / _count(total),
        ("gradient-term-ddof", "is divided by n - 1"): lambda total: (
            total * _count(total) / (_count(total) - 1)
        ),
        ("gradient-term-scale", "is twice too large"): lambda total: total * 2,
        ("gradient-term-scale", "is halved"): lambda total: total / 2,
    }
    for (name, text), change in changes.items():
        for position in range(1, _MOST_TERMS + 1):
            yield _wrong(
                name,
                f"{term} {text}.",
                NO_CROSS_TERMS.remedy,
                differentiate=_with_term(position, change),
                only_gradient=True,
            )


@cache
def mistakes_of(operator: Operator) -> list[Variant]:
    steps = {name for name in operator.kinds if name.startswith("_")}
    return [*_of_parameters(operator), *_of_steps(operator, steps), *_of_inputs(operator), *_of_gradients()]
