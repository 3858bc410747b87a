"""A blocked layer norm with a bug that `assert_close` on `randn` misses, and its fix.

python examples/layer_norm.py
conformance check examples/layer_norm.py:buggy --as layer_norm
"""

import numpy as np

import conformance

BLOCK = 64


def blocked_sum(x):
    return sum(x[..., start : start + BLOCK].sum(-1, keepdims=True) for start in range(0, x.shape[-1], BLOCK))


def buggy(x, weight, bias, eps):
    """One sweep gives both moments. But E[x²] - E[x]² cancels once the mean is large."""
    count = x.shape[-1]
    mean = blocked_sum(x) / count
    variance = np.maximum(blocked_sum(x * x) / count - mean * mean, 0)
    return (x - mean) / np.sqrt(variance + eps) * weight + bias


def fixed(x, weight, bias, eps):
    count = x.shape[-1]
    centred = x - blocked_sum(x) / count
    variance = blocked_sum(centred * centred) / count
    return centred / np.sqrt(variance + eps) * weight + bias


if __name__ == "__main__":
    x, (weight, bias, *_) = np.random.default_rng(0).standard_normal((2, 8, 1000), np.float32)
    true = conformance.reference("layer_norm", x, weight=weight, bias=bias, eps=1e-5)
    np.testing.assert_allclose(buggy(x, weight, bias, 1e-5), true, rtol=1.3e-6, atol=1e-5)
    print("On randn, with the tolerances of assert_close, the buggy kernel passes.")

    for kernel in (buggy, fixed):
        print(f"\n{conformance.check(kernel, 'layer_norm')}")
