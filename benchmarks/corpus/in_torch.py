"""PyTorch's own functions, and ports whose gradients come from autograd."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .entries import FLOAT32, functions_of


def own_sum(x: Tensor) -> Tensor:
    return x.sum(-1)


def own_var(x: Tensor) -> Tensor:
    return x.float().var(-1, correction=0).to(x.dtype)


def own_softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def own_rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], weight, 1e-6)


def own_matmul(x: Tensor, y: Tensor) -> Tensor:
    return x @ y


def own_attention(query: Tensor, key: Tensor, value: Tensor, causal: bool) -> Tensor:
    return F.scaled_dot_product_attention(query, key, value, is_causal=causal)


def llama(x: Tensor, weight: Tensor) -> Tensor:
    v = x.float()
    return weight * (v * torch.rsqrt(v.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def detached_rstd(x: Tensor, weight: Tensor) -> Tensor:
    v = x.float()
    return (weight * v * torch.rsqrt(v.square().mean(-1, keepdim=True) + 1e-6).detach()).to(x.dtype)


def default_correction(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    v = x.float()
    unit = (v - v.mean(-1, keepdim=True)) / torch.sqrt(v.var(-1, keepdim=True) + 1e-5)
    return (unit * weight + bias).to(x.dtype)


def clamped_logits(x: Tensor) -> Tensor:
    terms = x.float().clamp(-50, 50).exp()
    return (terms / terms.sum(-1, keepdim=True)).to(x.dtype)


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, saved_as: torch.dtype) -> Tensor:
        centred = x.float() - x.float().mean(-1, keepdim=True)
        rstd = torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5)
        unit = centred * rstd
        ctx.save_for_backward(unit.to(saved_as), rstd, weight)
        return (unit * weight + bias).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        unit, rstd, weight = (saved.float() for saved in ctx.saved_tensors)
        g = dy.float()
        scaled = g * weight
        dx = (scaled - scaled.mean(-1, keepdim=True) - unit * (scaled * unit).mean(-1, keepdim=True)) * rstd
        return dx, (g * unit).sum_to_size(weight.shape), g.sum_to_size(weight.shape), None


def custom_function(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _LayerNorm.apply(x, weight, bias, torch.float32)


def activations_saved_in_float16(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _LayerNorm.apply(x, weight, bias, torch.float16)


_entry = functions_of("torch")

KERNELS = [
    _entry("sum", own_sum, params={"axis": -1}),
    _entry("var", own_var, params={"axis": -1}),
    _entry("softmax", own_softmax),
    _entry("rms_norm", own_rms_norm),
    _entry("matmul", own_matmul),
    _entry("attention", own_attention, values=(-(2**31), 2**31)),  # on the CPU it gives 0 for a NaN query
    _entry("rms_norm", llama),
    _entry("layer_norm", custom_function),
    _entry("rms_norm", detached_rstd, "gradient-term"),
    _entry("layer_norm", default_correction, "ddof"),
    _entry("layer_norm", activations_saved_in_float16, "precision", FLOAT32),
    _entry("softmax", clamped_logits, "overflow"),
]
