"""The ways in which a port may have changed one step of a piece. The most specific come first."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from conformance.auditing.translation.steps import unlisted
from conformance.catalogue import OPERATORS
from conformance.declarations import Arguments, Variant
from conformance.identifying.epsilon import places
from conformance.pairing.dataflow import Formula, Value
from conformance.pairing.hearings import Account, Claim
from conformance.pairing.pieces import chosen, gathered
from conformance.pairing.rewritings import activations, norm_variants
from conformance.references.ball import Ball, constant
from conformance.reports.model import PASSING

_USUAL_EPSILONS = (1e-12, 1e-8, 1e-6, 1e-5, 1e-3)
_CURVE_NUMBERS = ("negative_slope", "min_val", "max_val", "alpha", "beta")
_CAUSES = {"align_corners": "resize-grid", "antialias": "resize-grid", "training": "training-mode"}
_REMEDIES = {
    "training": "Use the same mode on both sides: model.eval() goes with use_running_average=True.",
    "count_include_pad": "Pass count_include_pad to the port's avg_pool.",
}
_GELU_REMEDY = "JAX defaults to the tanh form and PyTorch to the exact one. Pass approximate={} to JAX's."


class Refit(NamedTuple):
    """An account that has one number to be found."""

    account: Callable[[float], Account]
    starts: Sequence[float]
    own: float  # PyTorch's


Suspect = Account | Refit


def identity(x: Ball) -> Ball:
    return x


def _padded_as_same(arguments: Arguments, fill: float) -> Arguments:
    """XLA's SAME pads as little as it can, and more at the end."""
    x, kernel = arguments["x"], arguments.get("kernel") or arguments.get("kernel_size")
    sizes = x.shape[2:], kernel or arguments["weight"].shape[2:], arguments["stride"]
    widths = [(0, 0), (0, 0)]
    for extent, taps, stride, dilation in zip(*sizes, arguments.get("dilation", (1, 1)), strict=True):
        total = max((-(-extent // stride) - 1) * stride + dilation * (taps - 1) + 1 - extent, 0)
        widths.append((total // 2, total - total // 2))
    sources = np.pad(np.arange(x.size).reshape(x.shape), widths, constant_values=-1)
    return {
        **arguments,
        "x": chosen(sources >= 0, gathered(x, sources.clip(0)), constant(fill)),
        "padding": 0,
    }


@dataclass(frozen=True)
class Step:
    value: Value
    formula: Formula
    variants: Sequence[Variant]  # those that apply
    before_softmax: bool

    def _account(self, formula: Formula, cause: str, explanation: str, remedy: str = "") -> Account:
        return Account((Claim(self.value.module, cause, explanation, remedy),), {self.value: formula})

    def _with(self, **arguments: Any) -> Formula:
        return replace(self.formula, arguments={**self.formula.arguments, **arguments})

    def _argument(self, name: str) -> Any:
        return self.formula.arguments.get(name, self.formula.operator.parameters[name].default)

    def _other(self, name: str, new: Any, cause: str = "") -> Account:
        old, spelt = self._argument(name), f"{new:g}" if isinstance(new, float) else new
        text = (
            f"{self.formula.operator.name} has {name}={old} in PyTorch, and the port computes {name}={spelt}."
        )
        cause = cause or _CAUSES.get(name, name.replace("_", "-"))
        return self._account(self._with(**{name: new}), cause, text, _REMEDIES.get(name, ""))

    def suspects(self) -> Iterator[Suspect]:
        for kind in (self._norms, self._activations, self._scales, self._arguments, self._variants):
            yield from kind()

    def _norms(self) -> Iterator[Suspect]:
        operator, own = self.formula.operator, self.formula.variants
        if "eps" not in operator.parameters or not places(operator):
            return
        eps = self._argument("eps")

        def divisor(variants: Sequence[Variant]) -> tuple[str, tuple[Variant, ...]]:
            return next(each for each in reversed(places(operator).items()) if set(each[1]) <= set(variants))

        def count(variants: Sequence[Variant]) -> str:
            return "n - 1" if any(each.cause.name == "unbiased-variance" for each in variants) else "n"

        def account(variants: tuple[Variant, ...], new: float) -> Account:
            found = []
            if new != eps:
                text = f"Epsilon is {eps:g} in PyTorch and {new:g} in the port."
                found.append(("epsilon", text, f"Pass epsilon={eps:g} in the port."))
            if (ours := divisor(own)) != (theirs := divisor(variants)):
                text = f"PyTorch divides by {ours[0]}, and the port by {theirs[0]}."
                found.append(((theirs[1] or ours[1])[0].cause.name, text, f"Divide by {ours[0]}."))
            if count(own) != count(variants):
                text = f"PyTorch divides the variance by {count(own)}, and the port by {count(variants)}."
                found.append(("ddof", text, f"Use ddof={int(count(own) != 'n')} in the port."))
            claims = tuple(Claim(self.value.module, *each) for each in found)
            return Account(claims, {self.value: replace(self._with(eps=new), variants=variants)})

        others = [each for each in norm_variants(operator) if each != own]
        yield from (account(each, eps) for each in others)
        for each in (own, *others):
            yield Refit(lambda new, each=each: account(each, new), _USUAL_EPSILONS, eps)  # type: ignore[misc]

    def _activations(self) -> Iterator[Suspect]:
        every = activations(self.formula.arguments.get("x"))  # type: ignore[arg-type]
        own = (name for name, each in every.items() if each.operator is self.formula.operator)
        ours = next(
            (name for name in own if every[name].arguments.items() <= self.formula.arguments.items()), ""
        )
        if self.formula.operator.name == "scaled_elu":  # ATen's one call for elu and selu
            ours = "elu" if self._argument("scale") == 1 else "selu"
        for name, formula in every.items() if ours else ():
            text = f"PyTorch computes {ours}, and the port {name}."
            if "GELU" in ours and "GELU" in name:
                remedy = _GELU_REMEDY.format(ours != "exact GELU") * ("sigmoid" not in ours + name)
                yield self._account(formula, "gelu-form", text, remedy)
            elif name != ours:  # another slope is found by its argument
                yield self._account(formula, "other-activation", text)

    def _scale(self, formula: Formula, old: float, new: float) -> Account:
        theirs = "does not scale them" if new == 1 else f"scales them by {new:g}"
        text = f"PyTorch scales the attention scores by {old:g}, and the port {theirs}."
        return self._account(formula, "attention-scale", text, f"Multiply the scores by {old:g}.")

    def _scales(self) -> Iterator[Suspect]:
        operator, arguments = self.formula.operator, self.formula.arguments
        if operator.name == "attention":
            old = arguments.get("scale") or arguments["query"].shape[-1] ** -0.5
            yield Refit(lambda new: self._scale(self._with(scale=new), old, new), _guesses(old), old)
        elif operator.name.endswith("softmax"):

            def heated(factor: float) -> Account:
                formula = replace(self.formula, prepare=lambda given: {**given, "x": given["x"] * factor})
                text = f"The scores that go into softmax are {factor:g} times as large in the port."
                return self._account(formula, "attention-scale", text, f"Divide them by {factor:g}.")

            yield Refit(heated, (1 / 8, 1 / 2, 2, 8), 1)
        for name in operator.inputs:
            if isinstance(old := arguments.get(name), float | int) and math.isfinite(old) and old:
                starts = _USUAL_EPSILONS if self._is_epsilon(old) else _guesses(old)
                yield Refit(lambda new, name=name: self._number(name, new), starts, old)  # type: ignore[misc]

    def _is_epsilon(self, number: float) -> bool:
        return self.formula.operator.name == "add" and 0 < number <= _USUAL_EPSILONS[-1]

    def _number(self, name: str, new: float) -> Account:
        old, formula, step = (
            self.formula.arguments[name],
            self._with(**{name: new}),
            self.formula.operator.name,
        )
        if self.before_softmax and new and step in ("multiply", "divide"):
            return self._scale(formula, *((1 / old, 1 / new) if step == "divide" else (old, new)))
        text = f"The constant of a step '{step}' is {old:g} in PyTorch and {new:g} in the port."
        return self._account(formula, "epsilon" if self._is_epsilon(old) else "other-constant", text)

    def _arguments(self) -> Iterator[Suspect]:
        operator, given = self.formula.operator, self.formula.arguments
        for name in operator.parameters:
            old = self._argument(name)
            if name == "ddof":
                yield self._other(name, int(not old))
            elif isinstance(old, bool) and name != "keepdims":
                yield self._other(name, not old)
            elif name == "groups" and "eps" in given:
                channels = given["x"].shape[1]
                yield from (self._other(name, n) for n in range(1, channels + 1) if not channels % n)
            elif name == "axis" and operator.name.endswith("softmax"):
                yield from (self._other(name, axis) for axis in range(len(self.value.shape)))
            elif name == "padding" and np.any(old):
                fill = -math.inf if "max" in operator.name else 0.0
                formula = replace(self.formula, prepare=lambda given: _padded_as_same(given, fill))  # noqa: B023
                text = f"PyTorch pads by {old} on both sides. The port pads as 'SAME' does, more at the end."
                yield self._account(formula, "same-padding", text, f"Pass padding={[(n, n) for n in old]}.")
            elif name in _CURVE_NUMBERS and len(self.formula.views) == 1 and old:
                yield Refit(lambda new, name=name: self._other(name, new), _guesses(old), old)  # type: ignore[misc]
            elif name in self.formula.views and operator.parameters[name].default is None:
                text = f"The port leaves out the {name} of {operator.name}."
                yield self._account(self._with(**{name: None}), f"{name.replace('_', '-')}-left-out", text)
        if operator.name == "affine":
            yield self._account(self._with(beta=0), "bias-left-out", "The port leaves out the bias.")

    def _variants(self) -> Iterator[Suspect]:
        for each in self.variants:
            cause = each.cause
            if not (cause.grade in PASSING or each.vague or cause.name.startswith(("default-", "eps-"))):
                formula = replace(self.formula, variants=(*self.formula.variants, each))
                yield self._account(formula, cause.name, f"In the port: {cause.explanation}", cause.remedy)

    def omissions(self) -> Iterator[Suspect]:
        name = self.formula.title
        for view in (each for each in self.formula.views.values() if each.shape == self.value.shape):
            text = f"The port leaves out a step '{name}'" + ", such as a residual" * (name == "add")
            yield self._account(Formula(unlisted(identity), {"x": view}), "step-left-out", f"{text}.")


def _guesses(old: float) -> tuple[float, ...]:
    return 1.0, old * 2, old / 2, 1 / old, old * abs(old)


def resizings(value: Value, formula: Formula | None) -> Iterator[Account]:
    """Every usual grid, for a resize. PyTorch's nearest one is a mere copy, and has no formula."""
    if not value.name.startswith("upsample_"):
        return
    given = {"x": value.sources[0], "size": value.shape[2:]}
    nearest, linear = OPERATORS["resize_nearest"], OPERATORS["resize_linear"]
    from_corner = tuple(each for each in nearest.variants if each.cause.name == "nearest-from-corner")
    grids = {
        "linear, between pixel centres (align_corners=False)": Formula(linear, given),
        "linear, with aligned corners (align_corners=True)": Formula(
            linear, {**given, "align_corners": True}
        ),
        "linear, with antialiasing": Formula(linear, {**given, "antialias": True}),
        "nearest, from pixel centres ('nearest-exact')": Formula(nearest, given),
        "nearest, from pixel corners ('nearest')": Formula(nearest, given, from_corner),
    }
    names, own = list(grids), formula.arguments if formula else {}
    if "nearest" in value.name:
        ours = names[3 if "exact" in value.name else 4]
    else:
        ours = names[2 if own.get("antialias") else bool(own.get("align_corners"))] if formula else value.name
    remedy = "jax.image.resize works from pixel centres, and antialiases unless it is told not to."
    for name, other in grids.items():
        text = f"PyTorch resizes {ours}. The port resizes {name}."
        yield Account((Claim(value.module, "resize-grid", text, remedy),), {value: other})


def additions(value: Value, formula: Formula) -> Iterator[Suspect]:
    """What a port may do to the result of the last step."""

    def account(finish: Callable[[Ball], Ball], cause: str, explanation: str) -> Account:
        return Account((Claim(value.module, cause, explanation),), {value: replace(formula, finish=finish)})

    def scaled(factor: float) -> Account:
        return account(
            lambda y: y * factor, "other-factor", f"The port's result is {factor:g} times PyTorch's."
        )

    yield Refit(scaled, (1 / 2, 2), 1)
    for name in ("relu", "tanh", "sigmoid", "softmax", "log_softmax"):
        yield account(OPERATORS[name].definition, "step-added", f"The port applies {name} to the result.")
