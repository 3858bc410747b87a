"""JAX's own functions, and ports to it. JAX computes in the dtype that it is given, so each widens first."""

import jax
import jax.numpy as jnp
from jax import Array

from .entries import functions_of


@jax.jit
def own_log_softmax(x: Array) -> Array:
    return jax.nn.log_softmax(x.astype(jnp.float32)).astype(x.dtype)


@jax.jit
def own_mean(x: Array) -> Array:
    return x.astype(jnp.float32).mean(-1).astype(x.dtype)


@jax.jit
def fast_variance(x: Array, weight: Array, bias: Array) -> Array:
    v = x.astype(jnp.float32)
    mean = v.mean(-1, keepdims=True)
    variance = jnp.maximum(jnp.square(v).mean(-1, keepdims=True) - jnp.square(mean), 0)
    return ((v - mean) * jax.lax.rsqrt(variance + 1e-5) * weight + bias).astype(x.dtype)


_entry = functions_of("jax")

KERNELS = [
    _entry("log_softmax", own_log_softmax),
    _entry("mean", own_mean, params={"axis": -1}),
    _entry("layer_norm", fast_variance, "one-pass"),
]
