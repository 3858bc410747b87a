"""Arithmetic, elementary functions and activations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from conformance.auditing.translation.steps import Rule, Step, refuse, step
from conformance.references.operators import kernel_steps

_ALIKE = (
    "ceil cos cosh digamma erf erfc erfinv exp exp2 expm1 floor hardswish log log10 log1p log2 mish "
    "reciprocal relu rsqrt sigmoid silu sin sinc sinh sqrt tan tanh trunc"
)
_UNARY = {
    **{name: name for name in _ALIKE.split()},
    **{f"a{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    "abs": kernel_steps.absolute,
    "hardsigmoid": kernel_steps.hardsigmoid,
    "lgamma": "gammaln",
    "log_sigmoid_forward": "log_sigmoid",
    "neg": kernel_steps.negative,
    "sgn": kernel_steps.sign,
    "sign": kernel_steps.sign,
}
_ALIKE_BINARY = "floor_divide fmod hypot logaddexp maximum minimum remainder xlogy"
_BINARY = {
    **{name: name for name in _ALIKE_BINARY.split()},
    "atan2": "arctan2",
    "mul": "multiply",
}


def _promoted(a: Any, *operands: Any) -> list[Any]:
    """As PyTorch reads them: integers take the result's dtype, and a lone float64 does not widen the rest."""

    def read(each: Any) -> Any:
        if not isinstance(each, torch.Tensor):
            return int(each) if isinstance(each, bool) else each
        if not each.is_floating_point():
            return each.to(a.result.dtype)
        return each.float() if each.dtype == torch.float64 != a.result.dtype else each

    return list(map(read, operands))


def _on(operator: Any, *names: str) -> Rule:
    return lambda a: step(operator, *_promoted(a, *(getattr(a, name) for name in names)))


def _sum(a: Any, first: Any, second: Any, sign: int) -> Step:
    operands = _promoted(a, first, second)
    if a.alpha == 1:
        return step("add" if sign > 0 else "subtract", *operands)
    return step(kernel_steps.scaled_add, *operands, alpha=sign * a.alpha)


def _quotient(a: Any) -> Step:
    mode = getattr(a, "rounding_mode", None)
    if mode == "trunc":
        refuse("it has rounding_mode='trunc'")
    return _on("floor_divide" if mode else "divide", "self", "other")(a)


def _clip(a: Any) -> Step:
    x, low, high = _promoted(a, a.self, getattr(a, "min", None), getattr(a, "max", None))
    return step("clip", x, min=low, max=high)


def _softplus(a: Any) -> Step:
    # Beyond the threshold PyTorch returns x, which differs from softplus by exp(-threshold).
    if a.threshold < 20 or a.self.dtype == torch.float64:
        refuse("its threshold would show in the result")
    return step("softplus", a.self, beta=a.beta)


def _backward(forward: Rule) -> Rule:
    return lambda a: forward(a).pulling(a.grad_output)


def _elu_parameters(a: Any) -> dict[str, float]:
    return {"alpha": a.alpha, "scale": a.scale, "input_scale": a.input_scale}


def _add_product(divides: bool) -> Rule:
    return lambda a: step(
        kernel_steps.add_product, *_promoted(a, a.self, a.tensor1, a.tensor2), value=a.value, divides=divides
    )


_WITH_BACKWARD: dict[str, Callable[[Any], Step]] = {
    "gelu": lambda a: step("gelu", a.self, approximate=a.approximate),
    "hardtanh": lambda a: step("hardtanh", a.self, min_val=a.min_val, max_val=a.max_val),
    "softplus": _softplus,
    **{name: _on(name, "self") for name in ("hardswish", "log_sigmoid", "mish", "silu")},
}

RULES: dict[str, Rule] = {
    **{name: _on(operator, "self") for name, operator in _UNARY.items()},
    **{name: _on(operator, "self", "other") for name, operator in _BINARY.items()},
    **_WITH_BACKWARD,
    **{f"{name}_backward": _backward(rule) for name, rule in _WITH_BACKWARD.items()},
    **dict.fromkeys(("clamp", "clamp_max", "clamp_min"), _clip),
    "add": lambda a: _sum(a, a.self, a.other, 1),
    "sub": lambda a: _sum(a, a.self, a.other, -1),
    "rsub": lambda a: _sum(a, a.other, a.self, -1),
    "div": _quotient,
    "pow": _on("power", "self", "exponent"),
    "round": lambda a: step("round", a.self, decimals=getattr(a, "decimals", 0)),
    "lerp": _on("lerp", "self", "end", "weight"),
    "addcmul": _add_product(divides=False),
    "addcdiv": _add_product(divides=True),
    "glu": lambda a: step(kernel_steps.gate, *a.self.chunk(2, a.dim)),
    "elu": lambda a: step(kernel_steps.scaled_elu, a.self, **_elu_parameters(a)),
    "celu": lambda a: step(kernel_steps.scaled_elu, a.self, alpha=a.alpha, scale=1, input_scale=1 / a.alpha),
    "elu_backward": lambda a: step(
        kernel_steps.scaled_elu_backward,
        a.grad_output,
        a.self_or_result,
        is_result=a.is_result,
        **_elu_parameters(a),
    ),
    "leaky_relu": lambda a: step("leaky_relu", a.self, negative_slope=a.negative_slope),
    "leaky_relu_backward": lambda a: step(kernel_steps.sloped, a.self, a.grad_output, a.negative_slope),
    "_prelu_kernel": lambda a: step(kernel_steps.sloped, a.self, a.self, a.weight),
    "_prelu_kernel_backward": lambda a: step(
        kernel_steps.prelu_backward, a.grad_output, a.self, a.weight
    ).giving(*a.results),
    "threshold_backward": lambda a: step(
        kernel_steps.threshold_backward, a.grad_output, a.self, threshold=a.threshold
    ),
    "tanh_backward": _on(kernel_steps.tanh_backward, "grad_output", "output"),
    "sigmoid_backward": _on(kernel_steps.sigmoid_backward, "grad_output", "output"),
    "native_dropout_backward": lambda a: step("multiply", a.grad_output * a.mask, a.scale),
    "_to_copy": lambda a: step("cast", a.self, dtype=a.result.dtype),
}
