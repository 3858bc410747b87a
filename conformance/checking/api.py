"""`check`: hold a user's own function against an operator."""

from __future__ import annotations

import gc
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from conformance import witnesses
from conformance.calls import Call
from conformance.catalogue import operator_named
from conformance.checking import bindings
from conformance.checking.battery import Batch, Battery
from conformance.checking.blaming import findings_of
from conformance.checking.hosts import TIMEOUT, Host
from conformance.checking.kernels import NO_GRADIENT, Kernel, Subjects
from conformance.checking.libraries import LIBRARIES, Library
from conformance.checking.limits import Limits
from conformance.checking.outcome import Check
from conformance.checking.replaying import Invocation
from conformance.checking.sittings import Sitting
from conformance.checking.untested import untested
from conformance.declarations import FLOATS, Operator
from conformance.errors import UsageError, unknown_name
from conformance.graphs import forget_graphs
from conformance.lineup import Lineup
from conformance.reports.folder import check_writable, write_report
from conformance.reports.model import PASSING, Coverage, Results
from conformance.trials import Trial
from conformance.truths import declared_arithmetic

_REPEATS = {"cpu": 2, "cuda": 64}  # of each signature's cases. Threads race on a GPU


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
    started, operator = time.monotonic(), operator_named(operator)
    if not isinstance(timeout, int | float) or not 0 < timeout < 1e6:
        raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    if out is not None:
        check_writable(Path(out))
    given = None if backward is None or isinstance(backward, bool) else backward
    fixed, own = bindings.split_params(operator, list(filter(None, (function, given))), params or {})
    forward = bindings.bind_forward(function, operator, own)
    chosen, device = _library(function, library, device)
    limits = Limits.of(
        operator,
        dtype=dtype,
        params=fixed,
        named=forward.needs(operator),
        ndim=ndim,
        shape=shape,
        multiple_of=multiple_of,
        contiguous=contiguous if chosen.has_strides else True,
        broadcasts=broadcasts,
        values=values,
    )
    kernel = Kernel(
        forward, given and bindings.bind_backward(given, forward, operator), chosen, device, limits
    )
    if backward and not (operator.differentiable and (given or chosen.has_autograd)):
        lack = (
            f"{chosen.name} has no autograd. Pass backward(dy, *inputs)"
            if operator.differentiable
            else f"{operator.name} has no gradient"
        )
        raise UsageError(f"{lack}.")
    has_gradient = operator.differentiable and backward is not False and (given or chosen.has_autograd)
    declared = declared_arithmetic(accumulator, intermediates)
    stored = [
        witnesses.load(Path(path), operator)
        for path in ([replay] if isinstance(replay, str | os.PathLike) else replay)
    ]
    invocation = Invocation(function, operator, options)

    rows, found, trials = [], [], list[Trial]()
    # A library that compiles keeps what it has compiled only in this process.
    with (
        Host(kernel.serve, timeout=timeout, isolate=isolate and not chosen.compiles) as host,
        _collecting_rarely(),
    ):
        subjects = Subjects(kernel, host, declared)
        for name in limits.dtypes:
            for gradient in (False, True)[: 1 + bool(has_gradient and name in FLOATS)]:
                battery = Battery(
                    limits, name, gradient, seed, on_gpu=device != "cpu", exact_sums=accumulator is None
                )
                if not (batches := list(battery.batches())):
                    raise UsageError(
                        f"These limits leave no {'gradient ' * gradient}case of {operator.name}. See that they agree with one another."
                    )
                first = [_replayed(each) for each in stored if _kind(each.sample.call) == (name, gradient)]
                sitting = Sitting(
                    subjects, first + batches, may_round=intermediates is None, repeats=_REPEATS[device]
                )
                row, shown = findings_of(
                    sitting, Coverage(operator.name, kernel.name, name, gradient, 0, 0, {}, {}, 0)
                )
                rows.append(row)
                found += [(invocation.presented(each, trial), file) for each, file, trial in shown]
                trials += sitting.trials
        notes = untested(kernel, rows, trials)
    forget_graphs()

    findings = sorted((each for each, _ in found), key=lambda each: (each.grade in PASSING, each.gradient))
    if all(each.grade in PASSING for each in findings):
        _require_evidence(rows, demands_gradient=bool(backward))
    results = Results(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=seed,
        profile="check",
        seconds=round(time.monotonic() - started, 1),
        partial=False,
        environment=Lineup([], sys.executable, versions={chosen.name: chosen.module.__version__}).environment,
        targets=[kernel.name],
        absent={},
        left_out=notes,
        operators=[operator.name],
        coverage=rows,
        conventions=[],
        findings=findings,
    )
    result = Check(findings, results, {each.witness.path: file for each, file in found}, notes, strict)
    if out is not None:
        write_report(results, result.witnesses, Path(out))
    return result


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """A check holds thousands of graphs, and the usual collections would walk them again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _kind(call: Call) -> tuple[str, bool]:
    return call.dtype.name, call.gradient


def _replayed(stored: witnesses.Stored) -> Batch:
    return Batch(0, order_proof=[stored.sample]) if stored.order_proof else Batch(0, hard=[stored.sample])


def _unusual(arguments: Mapping[str, Any]) -> dict[str, Any]:
    defaults = check.__kwdefaults__ or {}
    return {name: arguments[name] for name, usual in defaults.items() if repr(arguments[name]) != repr(usual)}


def _library(function: Any, name: str | None, device: str | None) -> tuple[Library, str]:
    name = bindings.library_of(function) if name is None else name
    if name not in LIBRARIES:
        raise unknown_name("library", str(name), LIBRARIES)
    if not find_spec(name):
        raise UsageError(f"{name} is not installed.")
    library = LIBRARIES[name]
    library.module  # noqa: B018  so that each fork need not import it
    if device is None:
        device = (
            "cuda" if name == "torch" and "triton" in bindings.packages_used(function) else library.devices[0]
        )
    if str(device) not in library.devices:
        raise UsageError(f"{name} has no device {device!r}. It has {' and '.join(library.devices)}.")
    return library, str(device)


def _require_evidence(rows: Sequence[Coverage], *, demands_gradient: bool) -> None:
    for row in rows:
        has_no_autograd = (
            row.gradient and not row.cases and all(each.startswith(NO_GRADIENT) for each in row.skipped)
        )
        if row.conclusive or (has_no_autograd and not demands_gradient):
            continue
        what = f"{row.dtype}{' gradient' * row.gradient}"
        if not row.cases:
            raise UsageError(f"No {what} case ran: {max(row.skipped, key=row.skipped.__getitem__)}.")
        raise UsageError(
            f"None of the {row.cases} {what} cases within these limits is conclusive, so a pass would prove "
            "nothing. Widen values= or shape=, or declare a wider accumulator."
        )
