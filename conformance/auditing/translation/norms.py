"""The normalisation layers. A backward call is judged on the statistics that it is given."""

from __future__ import annotations

from typing import Any

import torch

from conformance.auditing.translation.steps import Rule, Step, step, unlisted
from conformance.catalogue.normalization import FOLDED_SHIFT
from conformance.declarations import Variant
from conformance.references.operators.kernel_steps import norm_backward

_BACKWARD = unlisted(norm_backward, Variant(FOLDED_SHIFT.cause, {"_folded": True}))


def _trailing(a: Any) -> tuple[int, ...]:
    return tuple(range(-len(a.normalized_shape), 0))


def _rms_norm(a: Any) -> Step:
    eps = torch.finfo(torch.promote_types(a.input.dtype, torch.float32)).eps if a.eps is None else a.eps
    return step("rms_norm", a.input, weight=a.weight, axis=_trailing(a), eps=eps)


def _batch_norm(a: Any, **params: Any) -> Step:
    params |= {name: getattr(a, name, None) for name in ("running_mean", "running_var")}
    return step(
        "batch_norm", a.input, weight=a.weight, eps=a.eps if hasattr(a, "eps") else a.epsilon, **params
    )


def _batch_norm_forward(a: Any) -> Step:
    training = getattr(a, "training", False)
    momentum = a.momentum if hasattr(a, "momentum") else a.exponential_average_factor
    found = _batch_norm(a, bias=a.bias, training=training, momentum=momentum)
    if training and "running_mean" in found.params:
        return found.giving(a.result, a.after["running_mean"], a.after["running_var"])
    return found


def _shaped(tensor: Any, *shape: int) -> Any:
    return None if tensor is None else tensor.reshape(shape)


def _backward(a: Any, mean: Any, gain: Any, shape: tuple[int, ...], axis: set[int], shared: set[int]) -> Step:
    """x is read in this shape. Its statistics are taken over `axis`, and `shared` axes share a weight."""

    def without(axes: set[int]) -> list[int]:
        return [1 if each in axes else extent for each, extent in enumerate(shape)]

    g = a.grad_out if hasattr(a, "grad_out") else a.grad_output
    of_x, of_weight, of_bias = (*a.results, None)[:3]
    own = [extent for each, extent in enumerate(shape) if each not in shared]
    return step(
        _BACKWARD,
        *(_shaped(each, *shape) for each in (g, a.input)),
        _shaped(gain, *without(axis)),
        axis=tuple(axis),
        shared=tuple(shared),
        mean=_shaped(mean, *without(axis)),
        weight=_shaped(a.weight, *without(shared)),
    ).giving(_shaped(of_x, *shape), _shaped(of_weight, *own), _shaped(of_bias, *own))


def _rows_backward(a: Any) -> Step:
    shape = a.rstd.numel(), a.input.shape[-len(a.normalized_shape) :].numel()
    return _backward(a, getattr(a, "mean", None), a.rstd, shape, {1}, {0})


def _channels_backward(a: Any) -> Step:
    if not getattr(a, "train", True):
        bias = None if a.results[2] is None else torch.zeros_like(a.results[2])  # no gradient depends on it
        given = (True, a.weight is not None, bias is not None)
        gradients = (each for each, is_given in zip(a.results, given, strict=True) if is_given)
        return _batch_norm(a, bias=bias, training=False).pulling(a.grad_out, *gradients)
    gain = a.save_invstd if hasattr(a, "save_invstd") else a.save_var  # cuDNN's name for the same
    return _backward(a, a.save_mean, gain, (*a.input.shape[:2], a.input.shape[2:].numel()), {0, 2}, {0, 2})


_BATCH_NORMS = (
    "native_batch_norm cudnn_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training"
)

RULES: dict[str, Rule] = {
    "native_layer_norm": lambda a: step(
        "layer_norm", a.input, weight=a.weight, bias=a.bias, axis=_trailing(a), eps=a.eps
    ),
    "_fused_rms_norm": _rms_norm,
    "native_group_norm": lambda a: step(
        "group_norm", a.input, groups=a.group, weight=a.weight, bias=a.bias, eps=a.eps
    ),
    **dict.fromkeys(_BATCH_NORMS.split(), _batch_norm_forward),
    **dict.fromkeys(("native_layer_norm_backward", "_fused_rms_norm_backward"), _rows_backward),
    **dict.fromkeys(("native_batch_norm_backward", "cudnn_batch_norm_backward"), _channels_backward),
    "native_group_norm_backward": lambda a: _backward(
        a, a.mean, a.rstd, (a.N, a.group, a.C // a.group, a.HxW), {2, 3}, {0, 3}
    ),
}
