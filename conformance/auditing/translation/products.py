"""Matrix products, embeddings and attention."""

from __future__ import annotations

from typing import Any

import torch

from conformance.auditing.translation.steps import Rule, Step, refuse, step
from conformance.references.operators import kernel_steps


def _product(second: str) -> Rule:
    return lambda a: step("matmul", a.self, getattr(a, second))


def _affine(first: str, second: str) -> Rule:
    return lambda a: step(
        kernel_steps.affine, getattr(a, first), getattr(a, second), a.self, alpha=a.alpha, beta=a.beta
    )


def _embedding(a: Any) -> Step:
    return step(kernel_steps.embedding, a.weight, a.indices.flatten()).giving(
        torch.atleast_2d(a.result).flatten(0, -2)
    )


def _embedding_backward(a: Any) -> Step:
    """A product with a matrix of ones and zeros. One row stands for all that no index names."""
    indices, pulls = a.indices.flatten(), torch.atleast_2d(a.grad_output).flatten(0, -2)
    if a.scale_grad_by_freq or not pulls.isfinite().all():
        refuse("it scales by frequency, or its gradient is not finite")
    rows = indices[indices != a.padding_idx].unique()
    picks = torch.cat([rows[:, None] == indices, torch.zeros_like(indices, dtype=torch.bool)[None]])
    sizes = torch.maximum(a.result.amax(1), -a.result.amin(1)).index_fill(0, rows.long(), 0)
    got = torch.cat([a.result[rows], a.result[sizes.argmax()][None] * (sizes.max() != 0)])
    return step("matmul", picks.to(pulls.dtype), pulls).giving(got)


def _attention(a: Any) -> Step:
    """Queries that share their keys get an axis of their own."""
    groups = a.key.shape[-3] if a.key.ndim > 2 and a.key.shape[-3] != a.query.shape[-3] else None

    def grouped(x: Any) -> Any:
        if groups is None or x is None or x.ndim < 3:
            return x
        return x.unflatten(-3, (min(groups, x.shape[-3]), -1))

    if a.dropout_p:
        refuse("it draws random numbers")
    mask = grouped(getattr(a, "attn_mask", getattr(a, "attn_bias", None)))
    arrays = map(grouped, (a.query, a.key, a.value))
    found = step("attention", *arrays, mask=mask, causal=a.is_causal, scale=a.scale)
    cotangent = getattr(a, "grad_out", getattr(a, "grad_out_", None))
    if cotangent is None:
        return found.giving(grouped(a.result))
    return found.pulling(grouped(cotangent), *map(grouped, a.results[:3]))


ATTENTIONS = [
    f"_scaled_dot_product_{kind}"
    for kind in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
]

RULES: dict[str, Rule] = {
    "mm": _product("mat2"),
    "bmm": _product("mat2"),
    "mv": _product("vec"),
    "dot": _product("tensor"),
    "addmm": _affine("mat1", "mat2"),
    "addmv": _affine("mat", "vec"),
    "baddbmm": _affine("batch1", "batch2"),
    "embedding": _embedding,
    "embedding_dense_backward": _embedding_backward,
    **{f"{name}{way}": _attention for name in ATTENTIONS for way in ("", "_backward")},
}
