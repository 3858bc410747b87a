"""Hypothesis strategies for users' own tests: calls of an operator, within a kernel's limits."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from conformance import api
from conformance.calls import Nested, mapped
from conformance.cases import Sample
from conformance.catalogue import operator_named
from conformance.checking.filling import other_layouts, recipe_names, sample_of
from conformance.checking.forms import signature_within
from conformance.checking.libraries import Library, library_named
from conformance.checking.limits import Limits
from conformance.declarations import FLOATS, Operator
from conformance.descriptions import array_text
from conformance.errors import UsageError, unknown_name
from conformance.references.ball import Refused
from conformance.signatures import Layout, Signature
from conformance.truths import Reference
from conformance.verdicts import Verdict

_SIZES = ("tiny", "medium", "long")
_ATTEMPTS = 2000


@dataclass(frozen=True, repr=False)
class Example:
    """One call: `kernel(*example.inputs, **example.keywords)`."""

    inputs: tuple[Any, ...]
    keywords: dict[str, Any]  # optional arrays and parameters
    cotangent: Any  # None unless gradients were asked for
    _sample: Sample  # the kernel gets copies, so it cannot change what it is judged by

    def _on_own_arrays(self, function: Callable[..., Any], **options: Any) -> Any:
        __tracebackhide__ = True  # for pytest
        call = self._sample.call
        keywords = dict(call.arguments)
        inputs = [keywords.pop(name) for name in call.operator.inputs]
        return function(call.operator, *inputs, cotangent=call.cotangent, **keywords, **options)

    def reference(self) -> Nested:
        return self._on_own_arrays(api.reference)

    def judge(self, output: Any, **options: Any) -> Verdict:
        return self._on_own_arrays(api.judge, output=output, **options)

    def assert_conforms(self, output: Any, **options: Any) -> Verdict:
        __tracebackhide__ = True
        return self._on_own_arrays(api.assert_conforms, output=output, **options)

    def __repr__(self) -> str:
        arrays = (f"{name}: {mapped(array_text, value)}" for name, value in self._sample.values.items())
        return f"<{'; '.join([str(self._sample.call), *arrays])}>"


def _signature(limits: Limits, dtype: str, size: str, gradient: bool, seed: int) -> Signature | None:
    """Under narrow limits most draws do not fit, which is too many for Hypothesis to filter."""
    index_below = random.Random(seed).randrange
    draws = (signature_within(limits, index_below, size, gradient, dtype=dtype) for _ in range(_ATTEMPTS))
    return next(filter(None, draws), None)


def calls(
    operator: str | Operator,
    /,
    *,
    vary: Sequence[str] | None = None,
    gradient: bool = False,
    sizes: Sequence[str] = ("tiny", "medium"),
    library: str = "numpy",
    device: str = "cpu",
    **stated: Any,
) -> st.SearchStrategy[Example]:
    """Calls of an operator, with ordinary and hard values. They shrink toward small, ordinary and contiguous.

    `vary` names the optional arrays and parameters to draw: by default all. `sizes` holds "tiny" (axes of up
    to 7), "medium" (one of up to 129) or "long" (80,000). `stated` takes the limits of `check`: dtype,
    params, ndim, shape, multiple_of, contiguous, broadcasts and values.
    """
    operator = operator_named(operator)
    vary, sizes = ([each] if isinstance(each, str) else each for each in (vary, sizes))  # type: ignore[assignment]
    known: list[tuple[str, Any, Any]] = [
        (f"parameter of {operator.name}", vary or (), operator.parameters),
        ("size", sizes or [""], _SIZES),
        ("limit", stated, Limits.of.__kwdefaults__.keys() - {"named"}),  # type: ignore[union-attr]
    ]
    for kind, names, options in known:
        for name in (each for each in names if each not in options):
            raise unknown_name(kind, name, options)
    chosen = library_named(library, device)
    limits = Limits.of(operator, named=None if vary is None else dict.fromkeys(vary, "optional"), **stated)
    if gradient and not (operator.differentiable and set(limits.dtypes) <= set(FLOATS)):
        raise UsageError(f"{operator.name} has no gradient in {', '.join(limits.dtypes)}.")
    kinds = [
        (dtype, size)
        for size in sizes
        for dtype in limits.dtypes
        if _signature(limits, dtype, size, gradient, 0)
    ]
    if {dtype for dtype, _ in kinds} != set(limits.dtypes):
        raise UsageError(f"No call of {operator.name} fits these limits. Widen them.")

    @st.composite
    def example(draw: st.DrawFn) -> Example:
        dtype, size = draw(st.sampled_from(kinds))
        signature = signature_within(
            limits, lambda count: draw(st.integers(0, count - 1)), size, gradient, dtype=dtype
        ) or _signature(limits, dtype, size, gradient, draw(st.integers(0, 2**32)))
        recipe = draw(st.sampled_from(recipe_names(limits, dtype, gradient)))
        try:
            sample = sample_of(
                limits, signature or reject(), dtype, recipe, draw(st.integers(0, 2**32)), gradient
            )
            Reference(sample.call).truth()
        except Refused:
            reject()
        if chosen.has_strides:
            layouts = {
                name: draw(st.sampled_from([Layout(), *other_layouts(np.ndim(each))]))
                for name, each in sample.call.arrays.items()
            }
            sample = laid if limits.admits(laid := sample.relaid(layouts)) else sample
        return _example(sample, chosen, device)

    return example()


def _example(sample: Sample, library: Library, device: str) -> Example:
    call = sample.call
    with library.holding(call.inputs):
        arguments = {
            name: mapped(lambda each: library.load(each, device), value)
            for name, value in sample.values.items()
        }
    arguments |= call.params
    inputs = tuple(arguments.pop(name) for name in call.operator.inputs)
    cotangent = arguments.pop("cotangent", None)
    return Example(inputs, arguments, cotangent, sample)
