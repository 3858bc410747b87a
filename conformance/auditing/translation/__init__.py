"""Say which of the suite's operators an ATen call is."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch

from conformance.auditing.aten import AtenCall, floats_in, is_dense
from conformance.auditing.translation import elementwise, images, norms, products, reductions
from conformance.auditing.translation.steps import OTHER_ARGUMENTS, Rule, Step, Untranslated, refuse

__all__ = ["Step", "Untranslated", "computes", "translate"]

RULES: dict[str, Rule] = elementwise.RULES | reductions.RULES | norms.RULES | products.RULES | images.RULES

ALLOCATIONS = frozenset(["empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"])
# These only move or repeat values that exist already.
_COPIED = """as_strided_scatter cat clone constant_pad_nd copy diag_embed diagonal_backward eye
fill flip full full_like gather im2col index index_copy index_fill index_select lift_fresh_copy masked_fill
masked_scatter masked_select new_full new_ones new_zeros ones ones_like pixel_shuffle pixel_unshuffle
reflection_pad1d reflection_pad2d repeat repeat_interleave replication_pad1d replication_pad2d roll
scalar_tensor select_backward select_scatter slice_backward slice_scatter stack tril triu where
zero zeros zeros_like"""
_COPIES = frozenset(_COPIED.split())


def _rounds(source: Any, target: Any) -> bool:
    if not source.is_floating_point():
        return False
    old, new = torch.finfo(source.dtype), torch.finfo(target.dtype)
    return bool(new.eps > old.eps or new.max < old.max)


def computes(call: AtenCall, result: Any) -> bool:
    """Whether it works out floating-point values: it is no view, copy or allocation."""
    if (
        call.is_view
        or call.name in ALLOCATIONS | _COPIES
        or not any(True for _ in floats_in([result, call.written]))
    ):
        return False
    if call.name in ("index_put", "scatter"):
        return bool(call.named.get("accumulate") or call.named.get("reduce"))
    return call.name != "_to_copy" or _rounds(call.named["self"], result)


def translate(call: AtenCall, result: Any, before: AtenCall | None = None) -> Step:
    """`before` is `call.preserved()`, if the call overwrites an input. Raises `Untranslated`."""
    if call.name not in RULES:
        refuse("it draws random numbers" if call.is_random else "the suite has no definition of it")
    results = list(result) if isinstance(result, tuple | list) else [result]
    if not any(each.numel() for each in floats_in(results)):
        refuse("its result is empty")
    if not all(is_dense(each) and not each.is_complex() for each in call.tensors):
        refuse("it has a sparse, nested, quantised or complex tensor")
    arguments = SimpleNamespace(
        **(before or call).named, result=results[0], results=results, after=call.named
    )
    try:
        found = RULES[call.name](arguments)
    except (AttributeError, IndexError):  # another overload, or a scalar where there are usually axes
        refuse(OTHER_ARGUMENTS)
    return found if found.outputs else found.giving(results[0])
