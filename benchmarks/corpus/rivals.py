"""Three usual ways to test a kernel against PyTorch in float64, gradients included.

Each keeps to the kernel's limits, tries the usual values of the parameters that the kernel names, and returns
whether the kernel passed.
"""

import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import hypothesis
import jax
import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch import Tensor

from .device import Array
from .entries import Kernel

REFERENCES: dict[str, Callable[..., Tensor]] = {
    "sum": lambda x: x.sum(-1),
    "mean": lambda x: x.mean(-1),
    "var": lambda x, ddof=0: x.var(-1, correction=ddof),
    "std": lambda x: x.std(-1, correction=0),
    "max": lambda x: x.amax(-1),
    "logsumexp": lambda x: x.logsumexp(-1),
    "vector_norm": lambda x: torch.linalg.vector_norm(x, dim=-1),
    "cumsum": lambda x: x.cumsum(-1),
    "layer_norm": lambda x, weight, bias, eps=1e-5: F.layer_norm(x, x.shape[-1:], weight, bias, eps),
    "rms_norm": lambda x, weight, eps=1e-6: F.rms_norm(x, x.shape[-1:], weight, eps),
    "group_norm": lambda x, weight, bias, groups, eps: F.group_norm(x, groups, weight, bias, eps),
    "l2_normalize": lambda x, eps: F.normalize(x, dim=-1, eps=eps),
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "cross_entropy": F.cross_entropy,
    "matmul": torch.matmul,
    "attention": lambda query, key, value, mask=None, causal=False, scale=None: (
        F.scaled_dot_product_attention(query, key, value, mask, is_causal=causal, scale=scale)
    ),
}
USUAL_EPS = {"layer_norm": 1e-5, "group_norm": 1e-5, "rms_norm": 1e-6, "l2_normalize": 1e-12}
USUAL_VALUES = {
    "ddof": [0, 1],
    "groups": [2],
    "label_smoothing": [0.0, 0.1],
    "causal": [False, True],
    "scale": [None, 0.5],
}
# Rows, the length that is reduced, and a third size for the operators that have one.
USUAL_SIZES = [(8, 128, 64), (32, 1024, 32), (23, 781, 40)]


class Case(NamedTuple):
    inputs: list[Array]
    params: dict[str, Any]
    dy: Array


def _settings(kernel: Kernel) -> list[dict[str, Any]]:
    usual = {**USUAL_VALUES, "eps": [USUAL_EPS.get(kernel.operator)]}
    names = [name for name in inspect.signature(kernel.function).parameters if name in usual]
    return [dict(zip(names, values, strict=True)) for values in itertools.product(*map(usual.get, names))]


def _shapes(operator: str, rows: int, n: int, width: int) -> tuple[list[tuple[int, ...]], tuple[int, ...]]:
    """Those of the inputs that have gradients, and that of the result."""
    x = (rows, n)
    match operator:
        case "layer_norm":
            return [x, (n,), (n,)], x
        case "rms_norm":
            return [x, (n,)], x
        case "group_norm":
            return [(rows, 4, n), (4,), (4,)], (rows, 4, n)
        case "cumsum" | "l2_normalize" | "softmax" | "log_softmax":
            return [x], x
        case "cross_entropy":
            return [x], ()
        case "matmul":
            return [x, (n, width)], (rows, width)
        case "attention":
            sequences = (1, 2, max(n // 4, 1), width)
            return [sequences] * 3, sequences
    return [x], (rows,)


def case_of(
    kernel: Kernel,
    dtype: str,
    sizes: tuple[int, int, int],
    params: dict[str, Any],
    fill: Callable[[tuple[int, ...]], Array],
    random: np.random.Generator,
) -> Case:
    shapes, result = _shapes(kernel.operator, *sizes)
    inputs = [np.asarray(fill(shape)).astype(dtype) for shape in shapes]
    if kernel.operator == "cross_entropy":
        target = random.integers(sizes[1], size=sizes[0])
        target[1::4] = -100
        inputs.append(target)
    if "mask" in inspect.signature(kernel.function).parameters:
        length = shapes[0][-2]
        inputs.append((random.random((length, length)) < 0.8) | np.eye(length, dtype=bool))
    return Case(inputs, params, np.asarray(fill(result)).astype(dtype))


def _tensor(array: Array, dtype: str) -> Tensor:
    if array.dtype.kind in "bi":
        return torch.tensor(array)
    return torch.tensor(np.array(array, np.float64, order="C")).to(getattr(torch, dtype))


def in_torch(function: Callable[..., Tensor], case: Case, dtype: str) -> list[Tensor]:
    """The result, and then the gradients."""
    inputs = [_tensor(array, dtype) for array in case.inputs]
    floats = [tensor.requires_grad_() for tensor in inputs if tensor.is_floating_point()]
    result = function(*inputs, **case.params)
    return [result.detach(), *torch.autograd.grad(result, floats, _tensor(case.dy, dtype))]


def answers(kernel: Kernel, case: Case, dtype: str) -> list[Tensor]:
    match kernel.options["library"]:
        case "torch":
            return in_torch(kernel.function, case, dtype)
        case "jax":
            result, pull_back = jax.vjp(kernel.function, *case.inputs)
            found = [result, *pull_back(case.dy)]
        case _:
            found = [kernel.function(*case.inputs, **case.params)]
            if backward := kernel.options["backward"]:
                gradients = backward(case.dy, *case.inputs, **case.params)
                found += gradients if isinstance(gradients, tuple) else [gradients]
    return [_tensor(np.asarray(array), dtype) for array in found if array is not None]


def _is_close(kernel: Kernel, case: Case, dtype: str) -> bool:
    truths = in_torch(REFERENCES[kernel.operator], case, "float64")
    try:
        for found, truth in zip(answers(kernel, case, dtype), truths, strict=False):  # some are forward only
            torch.testing.assert_close(found, truth.to(found.dtype), equal_nan=True)
    except AssertionError:
        return False
    return True


def _is_within_twice(kernel: Kernel, case: Case, dtype: str) -> bool:
    truths, theirs = (in_torch(REFERENCES[kernel.operator], case, each) for each in ("float64", dtype))
    return all(
        (found - truth).abs().max() <= 2 * (their - truth).abs().max()
        for found, their, truth in zip(answers(kernel, case, dtype), theirs, truths, strict=False)
    )


def _on_randn(kernel: Kernel, dtype: str, seed: int, length: int | None) -> Iterator[Case]:
    random = np.random.default_rng(seed)
    for (rows, n, width), params in itertools.product(USUAL_SIZES, _settings(kernel)):
        yield case_of(kernel, dtype, (rows, length or n, width), params, random.standard_normal, random)


def assert_close(kernel: Kernel, dtype: str, seed: int, length: int | None) -> bool:
    return all(_is_close(kernel, case, dtype) for case in _on_randn(kernel, dtype, seed, length))


def twice_pytorch(kernel: Kernel, dtype: str, seed: int, length: int | None) -> bool:
    return all(_is_within_twice(kernel, case, dtype) for case in _on_randn(kernel, dtype, seed, length))


def plain_hypothesis(kernel: Kernel, dtype: str, seed: int, length: int | None) -> bool:
    """It does not shrink, which changes its time and not its verdict."""
    lengths = st.just(length) if length else st.integers(2, 300)
    sizes = st.tuples(st.integers(1, 8), lengths, st.integers(1, 32))
    elements = st.floats(-10, 10, width=32)
    passed = True

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=100,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(sizes, st.sampled_from(_settings(kernel)), st.integers(0, 2**32), st.data())
    def test(sizes: tuple[int, int, int], params: dict[str, Any], entropy: int, data: st.DataObject) -> None:
        nonlocal passed

        def fill(shape: tuple[int, ...]) -> Array:
            return data.draw(arrays(np.float32, shape, elements=elements))

        case = case_of(kernel, dtype, sizes, params, fill, np.random.default_rng(entropy))
        # A failure stands, or Hypothesis would call a kernel that keeps state flaky.
        passed = passed and _is_close(kernel, case, dtype)
        assert passed

    try:
        test()
    except AssertionError:
        return False
    return True


RIVALS = {"assert-close": assert_close, "hypothesis": plain_hypothesis, "twice-pytorch": twice_pytorch}
