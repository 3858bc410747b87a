"""An operator that the catalogue lacks: a residual add, then RMS norm, then a gate. It needs PyTorch.

python examples/fused_operator.py
conformance check examples/fused_operator.py:kernel --as gated_add_rms_norm --dtype bfloat16
"""

import torch

import conformance
from conformance import ops


@conformance.operator(x="... n", residual="... n", gate="... n", weight="n")
def gated_add_rms_norm(x, residual, gate, weight, eps=1e-6):
    total = x + residual
    return ops.rms_norm(total, weight, eps=eps) * ops.silu(gate), total


def kernel(x, residual, gate, weight, eps):
    total = x.float() + residual.float()
    normed = total * torch.rsqrt(total.square().mean(-1, keepdim=True) + eps) * weight.float()
    return (normed * torch.nn.functional.silu(gate.float())).to(x.dtype), total.to(x.dtype)


def misplaced_eps(x, residual, gate, weight, eps):
    total = x.float() + residual.float()
    normed = total / (total.square().mean(-1, keepdim=True).sqrt() + eps) * weight.float()
    return (normed * torch.nn.functional.silu(gate.float())).to(x.dtype), total.to(x.dtype)


if __name__ == "__main__":
    for function in (kernel, misplaced_eps):
        print(conformance.check(function, gated_add_rms_norm, dtype="bfloat16"), end="\n\n")
