"""Take a kernel through every dtype and direction, and gather the results."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from conformance.checking.battery import Batch, Battery
from conformance.checking.blaming import findings_of
from conformance.checking.hosts import Host
from conformance.checking.kernels import NO_GRADIENT, Kernel
from conformance.checking.outcome import Check
from conformance.checking.replaying import Invocation
from conformance.checking.sittings import Sitting
from conformance.checking.subjects import Subjects
from conformance.checking.untested import untested
from conformance.declarations import FLOATS
from conformance.errors import UsageError
from conformance.graphs import forget_graphs
from conformance.lineup import Lineup
from conformance.reports.model import PASSING, Coverage, Finding, Results
from conformance.trials import Trial
from conformance.truths import declared_arithmetic
from conformance.witnesses import Stored

_REPEATS = {"cpu": 2, "cuda": 64}  # of each signature's cases. Threads race on a GPU


@dataclass(frozen=True)
class Terms:
    gradients: bool | None  # None: if the library can take them
    accumulator: object
    intermediates: object
    strict: bool
    seed: int
    witnesses: Sequence[Stored]


def _batches(kernel: Kernel, terms: Terms, dtype: str, gradient: bool) -> list[Batch]:
    limits, on_gpu = kernel.limits_for(gradient), kernel.device != "cpu"
    battery = Battery(
        limits, dtype, gradient, terms.seed, on_gpu=on_gpu, exact_sums=terms.accumulator is None
    )
    if not (batches := list(battery.batches())):
        why = battery.planner.objection or "See that they agree with one another."
        raise UsageError(
            f"These limits leave no {'gradient ' * gradient}case of {limits.operator.name}. {why}"
        )
    return [
        Batch(0, order_proof=[each.sample]) if each.order_proof else Batch(0, hard=[each.sample])
        for each in terms.witnesses
        if (each.sample.call.dtype.name, each.sample.call.gradient) == (dtype, gradient)
    ] + batches


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """A check holds thousands of graphs, and the usual collections would walk them again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        forget_graphs()


def _require_evidence(rows: Sequence[Coverage], terms: Terms) -> None:
    for row in rows:
        lacks_autograd = not row.cases and any(each.startswith(NO_GRADIENT) for each in row.skipped)
        if row.conclusive or (lacks_autograd and not terms.gradients):
            continue
        what = f"{row.dtype}{' gradient' * row.gradient}"
        if not row.cases:
            raise UsageError(f"No {what} case ran: {max(row.skipped, key=row.skipped.__getitem__)}.")
        raise UsageError(
            f"None of the {row.cases} {what} cases within these limits is conclusive, so a pass would prove "
            "nothing. Widen values= or shape=, or declare a wider accumulator."
        )


def conduct(kernel: Kernel, terms: Terms, host: Host, invocation: Invocation) -> Check:
    started, operator, library = time.monotonic(), kernel.limits.operator, kernel.library
    subjects = Subjects(kernel, host, declared_arithmetic(terms.accumulator, terms.intermediates))
    rows, found, trials = list[Coverage](), list[tuple[Finding, bytes]](), list[Trial]()
    with _collecting_rarely():
        for dtype in kernel.limits.dtypes:
            for gradient in (False, True) if terms.gradients is not False and dtype in FLOATS else (False,):
                sitting = Sitting(
                    subjects,
                    _batches(kernel, terms, dtype, gradient),
                    may_round=terms.intermediates is None,
                    repeats=_REPEATS[kernel.device],
                    has_failed=any(each.dtype == dtype and each.grade not in PASSING for each, _ in found),
                )
                empty = Coverage(operator.name, kernel.name, dtype, gradient, 0, 0, {}, {}, 0)
                row, shown = findings_of(sitting, empty)
                rows.append(row)
                found += [(invocation.presented(each, trial), file) for each, file, trial in shown]
                trials += sitting.working
    findings = sorted((each for each, _ in found), key=lambda each: (each.grade in PASSING, each.gradient))
    if all(each.grade in PASSING for each in findings):
        _require_evidence(rows, terms)
    results = Results(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=terms.seed,
        profile="check",
        seconds=round(time.monotonic() - started, 1),
        partial=False,
        environment=Lineup(
            [], sys.executable, versions={library.name: library.module.__version__}
        ).environment,
        targets=[kernel.name],
        absent={},
        left_out=untested(kernel, rows, trials),
        operators=[operator.name],
        coverage=rows,
        conventions=[],
        findings=findings,
    )
    files = {each.witness.path: file for each, file in found}
    return Check(findings, results, files, results.left_out, terms.strict)
