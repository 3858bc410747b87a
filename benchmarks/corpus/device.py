"""The steps of a GPU kernel, in NumPy: loads, blocks, narrow formats, pointers and stores."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

Array = np.ndarray
BF16 = ml_dtypes.bfloat16
BLOCK = 64
LOG2_E = np.float32(np.log2(np.e))

_freed = np.zeros(4096, np.float32)


def load(x: Array, dtype: Any = np.float32) -> Array:
    return np.array(x, dtype, order="C")


def store(y: Array, like: Array, truncate: bool = False) -> Array:
    y = np.asarray(y)
    _freed[: y.size] = y.ravel()[: _freed.size]
    return (keep_bits(y, 8) if truncate else y).astype(like.dtype)


def empty(shape: tuple[int, ...]) -> Array:
    """As from a caching allocator: zeros at first, and then what earlier kernels left."""
    return np.resize(_freed, shape)


def through(x: Array, dtype: Any) -> Array:
    return np.asarray(x).astype(dtype).astype(np.float32)


def keep_bits(x: Array, bits: int) -> Array:
    """Truncate to so many significant bits: 8 for bfloat16, 11 for TF32."""
    return (load(x).view(np.uint32) & np.uint32(2**32 - 2 ** (24 - bits))).view(np.float32)


def padded(x: Array, size: int = BLOCK, other: float = 0.0) -> Array:
    """A masked load: the last axis is filled up to a multiple of `size`."""
    filling = np.full((*x.shape[:-1], -x.shape[-1] % size), other, x.dtype)
    return np.concatenate([x, filling], -1)


def blocks(x: Array, size: int = BLOCK, other: float = 0.0) -> Array:
    return padded(x, size, other).reshape(*x.shape[:-1], -1, size)


def spans(length: int, size: int = BLOCK) -> Iterator[slice]:
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def whole(x: Array, size: int) -> Array:
    """What a loop over `n // size` blocks sees."""
    return x[..., : x.shape[-1] // size * size]


def row_sum(x: Array) -> Array:
    """One accumulator for each lane of a block, and a reduction of the lanes. Keeps the axis."""
    lanes = blocks(x).sum(-2) if x.shape[-1] > BLOCK else x
    return lanes.sum(-1, keepdims=True)


def row_mean(x: Array) -> Array:
    return row_sum(x) / x.shape[-1]


def running_sum(x: Array, dtype: Any) -> Array:
    """One element after another, into an accumulator of `dtype`. Keeps the axis."""
    return load(np.add.accumulate(x.astype(dtype), -1, dtype=dtype)[..., -1:])


def as_rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def unbroadcast(gradient: Array, shape: tuple[int, ...]) -> Array:
    gradient = gradient.sum(tuple(range(gradient.ndim - len(shape))))
    return gradient.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


def assume_unit_stride(x: Array) -> Array:
    """`pointer + row * row_stride + column`."""
    return _read(x, [*(stride // x.itemsize for stride in x.strides[:-1]), 1])


def assume_dense_rows(x: Array) -> Array:
    """`pointer + row * n + column`."""
    return _read(x, [int(np.prod(x.shape[axis + 1 :])) for axis in range(x.ndim)])


def _read(x: Array, assumed: list[int]) -> Array:
    """Addresses wrap within the memory that x spans, so that the fault cannot crash the benchmark."""
    reach = [(size - 1) * stride // x.itemsize for size, stride in zip(x.shape, x.strides, strict=True)]
    ascending = np.flip(x, [axis for axis, extent in enumerate(reach) if extent < 0])
    memory = as_strided(ascending.view(f"u{x.itemsize}"), (sum(map(abs, reach)) + 1,), (x.itemsize,))
    first = -sum(extent for extent in reach if extent < 0)
    offsets = sum(index * step for index, step in zip(np.indices(x.shape, sparse=True), assumed, strict=True))
    return memory[(first + offsets) % memory.size].view(x.dtype)
