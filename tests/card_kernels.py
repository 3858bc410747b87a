"""Real Triton and CUDA kernels, sound and faulty, for `check_on_card.py`."""

import cupy
import numpy as np
import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["length", "stride"])
def _softmax(source, target, length, stride, PADDING: tl.constexpr, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    source, target = source + row * stride, target + row * length
    peaks = tl.full([BLOCK], float("-inf"), tl.float32)
    for start in range(0, length, BLOCK):
        values = tl.load(source + start + lanes, start + lanes < length, PADDING).to(tl.float32)
        peaks = tl.maximum(peaks, values)
    peak, totals = tl.max(peaks, 0), tl.zeros([BLOCK], tl.float32)
    for start in range(0, length, BLOCK):
        values = tl.load(source + start + lanes, start + lanes < length, PADDING).to(tl.float32)
        totals += tl.exp(values - peak)
    total = tl.sum(totals, 0)
    for start in range(0, length, BLOCK):
        values = tl.load(source + start + lanes, start + lanes < length, PADDING).to(tl.float32)
        tl.store(target + start + lanes, tl.exp(values - peak) / total, start + lanes < length)


def _launch(x, padding=float("-inf"), rows=None):
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    _softmax[(rows or len(x),)](x, out, x.shape[1], x.stride(0), PADDING=padding, BLOCK=64)
    return out


def softmax(x):
    return _launch(x.contiguous())


def softmax_padded_with_zero(x):
    return _launch(x.contiguous(), padding=0.0)


def softmax_of_dense_rows(x):
    return _launch(x)


def softmax_on_a_capped_grid(x):
    return _launch(x.contiguous(), rows=min(len(x), 65535))


_SUM = cupy.RawKernel(
    """
    extern "C" __global__ void add_up(const float* x, float* out, long long length, long long reach) {
        float total = 0;
        for (long long i = threadIdx.x; i < reach; i += blockDim.x) total += x[blockIdx.x * length + i];
        atomicAdd(out + blockIdx.x, total);
    }
    """,
    "add_up",
)


def _add_up(x, allocate, multiple=1):
    x, out = cupy.ascontiguousarray(x), allocate(len(x), cupy.float32)
    length = x.shape[1]
    _SUM((len(x),), (128,), (x, out, np.int64(length), np.int64(length // multiple * multiple)))
    return out


def atomic_sum(x):
    return _add_up(x, cupy.zeros)


def sum_without_tail(x):
    return _add_up(x, cupy.zeros, multiple=4)


def sum_into_fresh_memory(x):
    return _add_up(x, cupy.empty)
