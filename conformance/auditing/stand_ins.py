"""Calls that are made in place of those that are slow, stale or impossible in another dtype."""

from __future__ import annotations

from typing import Any

import torch

from conformance.auditing.aten import AtenCall
from conformance.auditing.translation.products import ATTENTIONS

_TILE = 2**19  # elements of a weight


def tiles(call: AtenCall) -> list[AtenCall]:
    """A product with a large weight, by columns. The weight's shadows then stay in the processor's cache."""
    weight = call.named.get("mat2")
    if call.name not in ("mm", "addmm") or call.written or call.args[-1] is not weight or not weight.is_cpu:
        return [call]
    *bias, x, _ = call.args
    width = max(_TILE // max(len(weight), 1), 4 * len(x))
    if weight.shape[1] <= width:
        return [call]
    columns = [each.expand(len(x), weight.shape[1]).split(width, 1) for each in bias]
    return [
        AtenCall(call.operator, (*start, x, tile), call.kwargs)
        for *start, tile in zip(*columns, weight.split(width, 1), strict=True)
    ]


def stand_in(call: AtenCall, result: Any) -> tuple[AtenCall, Any]:
    """The call, and the real results that its own correspond to."""
    named = call.named
    if call.name == "native_dropout" and named["p"] < 1 and named["train"] is not False:
        kept = (named["input"], result[1], 1 / (1 - named["p"]))
        return AtenCall(torch.ops.aten.native_dropout_backward.default, kept, {}), result[0]
    if call.name in ATTENTIONS and named["query"].is_cuda:  # these kernels take no float64
        args = *(named[name] for name in ("query", "key", "value")), named.get("attn_bias")
        kwargs = {name: named[name] for name in ("dropout_p", "is_causal", "scale")} | {"enable_gqa": True}
        return AtenCall(torch.ops.aten.scaled_dot_product_attention.default, args, kwargs), result[0]
    if call.name == "embedding" and isinstance(named["weight"], torch.nn.Parameter):  # widen only its rows
        return AtenCall(torch.ops.aten.clone.default, (call.run(),), {}), result
    if named.get("half_to_float"):
        return AtenCall(call.operator, (named["self"], named["dim"], False), {}), result
    return call, result


def with_fresh_forward(call: AtenCall) -> AtenCall:
    """Attention's backward call reads the forward's results, which hold their first dtype's roundings."""
    name = call.name.removesuffix("_backward")
    if name == call.name or name not in ATTENTIONS:
        return call
    forward, named = getattr(torch.ops.aten, name).default, call.named | {"compute_log_sumexp": True}
    out, logsumexp, *_ = forward(
        **{key: named[key] for key in AtenCall(forward, (), {}).named if key in named}
    )
    return AtenCall(call.operator, (), call.named | {"out": out, "logsumexp": logsumexp})
