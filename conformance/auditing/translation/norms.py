"""The normalisation layers."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from conformance.auditing.translation.steps import Rule, Step, refuse, step

# A backward call is not told eps, but it is given a statistic that the forward call saved.
_EPSILONS = WeakIdKeyDictionary()


def _eps(a: Any) -> float:
    if hasattr(a, "rstd"):
        eps = _EPSILONS.get(a.rstd.untyped_storage())
        return refuse("its forward call was not seen") if eps is None else float(eps)
    eps = torch.finfo(torch.promote_types(a.input.dtype, torch.float32)).eps if a.eps is None else a.eps
    _EPSILONS[a.results[-1].untyped_storage()] = eps
    return float(eps)


def _trailing(a: Any) -> tuple[int, ...]:
    return tuple(range(-len(a.normalized_shape), 0))


def _bias(a: Any) -> Any:
    """No gradient depends on its value, so a backward call may not be given it."""
    if hasattr(a, "bias"):
        return a.bias
    return None if a.results[2] is None else torch.zeros_like(a.results[2])


def _layer_norm(a: Any) -> Step:
    return step("layer_norm", a.input, weight=a.weight, bias=_bias(a), axis=_trailing(a), eps=_eps(a))


def _rms_norm(a: Any) -> Step:
    return step("rms_norm", a.input, weight=a.weight, axis=_trailing(a), eps=_eps(a))


def _group_norm(a: Any) -> Step:
    return step("group_norm", a.input, groups=a.group, weight=a.weight, bias=_bias(a), eps=_eps(a))


def _batch_norm(a: Any, training: bool, **params: Any) -> Step:
    eps = a.eps if hasattr(a, "eps") else a.epsilon
    if params or not training:
        params |= {name: getattr(a, name, None) for name in ("running_mean", "running_var")}
    return step("batch_norm", a.input, weight=a.weight, bias=_bias(a), training=training, eps=eps, **params)


def _batch_norm_forward(a: Any) -> Step:
    training = getattr(a, "training", False)
    if not training or getattr(a, "running_mean", None) is None:
        return _batch_norm(a, training)
    momentum = a.momentum if hasattr(a, "momentum") else a.exponential_average_factor
    return _batch_norm(a, True, momentum=momentum).giving(
        a.result, a.after["running_mean"], a.after["running_var"]
    )


def _backward(forward: Rule) -> Rule:
    def rule(a: Any) -> Step:
        found = forward(a)
        given = (True, "weight" in found.params, "bias" in found.params)
        gradients = (each for each, is_given in zip(a.results, given, strict=False) if is_given)
        return found.pulling(a.grad_out if hasattr(a, "grad_out") else a.grad_output, *gradients)

    return rule


_BATCH_NORMS = (
    "native_batch_norm cudnn_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training"
)
_OTHERS = {"native_layer_norm": _layer_norm, "_fused_rms_norm": _rms_norm, "native_group_norm": _group_norm}

RULES: dict[str, Rule] = {
    **_OTHERS,
    **{f"{name}_backward": _backward(rule) for name, rule in _OTHERS.items()},
    **dict.fromkeys(_BATCH_NORMS.split(), _batch_norm_forward),
    "native_batch_norm_backward": _backward(lambda a: _batch_norm(a, a.train)),
    "cudnn_batch_norm_backward": _backward(lambda a: _batch_norm(a, True)),
}
