"""`check`: hold a user's own function against an operator."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from conformance import witnesses
from conformance.catalogue import operator_named
from conformance.checking import bindings, detection
from conformance.checking.conducting import Terms, conduct
from conformance.checking.hosts import TIMEOUT, Host
from conformance.checking.kernels import Kernel
from conformance.checking.libraries import LIBRARIES, Library, library_named
from conformance.checking.limits import Limits
from conformance.checking.outcome import Check
from conformance.checking.replaying import Invocation
from conformance.declarations import Operator
from conformance.errors import UsageError
from conformance.reports.folder import check_writable, write_report


def check(
    function: Callable[..., Any],
    operator: str | Operator,
    /,
    *,
    dtype: Any = "float32",
    library: str | None = None,
    device: str | None = None,
    params: Mapping[str, Any] | None = None,
    backward: Callable[..., Any] | bool | None = None,
    ndim: int | Sequence[int] | None = None,
    shape: Any = None,
    multiple_of: Any = None,
    contiguous: bool | str = False,
    broadcasts: bool = True,
    values: Any = None,
    accumulator: Any = None,
    intermediates: Any = None,
    strict: bool = False,
    seed: int = 0,
    timeout: float = TIMEOUT,
    isolate: bool = True,
    replay: Sequence[str | os.PathLike[str]] = (),
    out: str | os.PathLike[str] | None = None,
) -> Check:
    """Find out whether `function` computes the operator, and if not, why.

    It gets the operator's inputs, and those other arguments that its signature names. Any that `params`
    does not fix are varied. Gradients come from its library's autograd, or from `backward(dy, *inputs)`.
    `dtype` and the options from `ndim` to `values` state its limits: it is never called outside them.
    """
    options = _unusual(locals())
    if isinstance(function, str):
        raise UsageError(f"check takes the function first, as in check(kernel, {function!r}).")
    operator = operator_named(operator)
    if not isinstance(params, Mapping | None):
        raise UsageError(f"params must be a dictionary, such as {{'eps': 1e-5}}, not {params!r}.")
    if out is not None:
        check_writable(Path(out))
    given = [] if backward is None or isinstance(backward, bool) else [backward]
    fixed, own = bindings.split_params(operator, [function, *given], params or {})
    forward = bindings.bind_forward(function, operator, own)
    limits = Limits.of(
        operator,
        dtype=dtype,
        params=fixed,
        named=forward.needs(operator),
        ndim=ndim,
        shape=forward.in_our_words(shape),
        multiple_of=forward.in_our_words(multiple_of),
        contiguous=contiguous,
        broadcasts=broadcasts,
        values=forward.in_our_words(values),
    )
    reverse = bindings.bind_backward(given[0], forward, operator) if given else None
    paths = [replay] if isinstance(replay, str | os.PathLike) else replay
    stored = [witnesses.load(Path(path), operator) for path in paths]

    def with_arrays_of(name: str) -> Check:
        chosen = library_named(name, device)
        place = _usual_device(function, chosen) if device is None else str(device)
        kernel = Kernel(
            forward,
            reverse,
            chosen,
            place,
            limits if chosen.has_strides else replace(limits, contiguous=True),
        )
        terms = Terms(_gradients(kernel, backward), accumulator, intermediates, strict, seed, stored)
        # A library that compiles keeps what it has compiled only in this process.
        with Host(kernel.serve, timeout=timeout, isolate=isolate and not chosen.compiles) as host:
            return conduct(kernel, terms, host, Invocation(function, operator, options))

    names = [library] if library is not None else detection.libraries_for(function)
    fitting = [
        name for name in names if name in LIBRARIES and device in (None, *LIBRARIES[name].devices)
    ] or names
    found = with_arrays_of(fitting[0])
    if _only_raised(found):
        found = next((each for each in map(with_arrays_of, fitting[1:]) if not _only_raised(each)), found)
    if out is not None:
        write_report(found.results, found.witnesses, Path(out))
    return found


def _only_raised(found: Check) -> bool:
    grades = {grade for row in found.results.coverage for grade in row.grades}
    return grades == {"error"} and all(each.cause.startswith("raises-") for each in found.findings)


def _gradients(kernel: Kernel, backward: object) -> bool | None:
    operator, library = kernel.limits.operator, kernel.library
    if backward is None or backward is False:
        return None if backward is None and operator.differentiable and library.has_autograd else False
    if not operator.differentiable:
        raise UsageError(f"{operator.name} has no gradient.")
    if not (kernel.backward or library.has_autograd):
        raise UsageError(
            f"{library.name} has no autograd. Pass a function backward(dy, *inputs), or state library=."
        )
    return True


def _unusual(arguments: Mapping[str, Any]) -> dict[str, Any]:
    defaults = check.__kwdefaults__ or {}
    return {name: arguments[name] for name, usual in defaults.items() if repr(arguments[name]) != repr(usual)}


def _usual_device(function: Any, library: Library) -> str:
    uses_triton = library.name == "torch" and "triton" in detection.packages_used(function)
    return "cuda" if uses_triton else library.devices[0]
