"""Calls that the shadows make in place of those that cannot be repeated in another dtype."""

from __future__ import annotations

from typing import Any

import torch

from conformance.auditing.aten import AtenCall
from conformance.auditing.translation.products import ATTENTIONS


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
    if named.get("half_to_float"):
        return AtenCall(call.operator, (named["self"], named["dim"], False), {}), result
    return call, result
