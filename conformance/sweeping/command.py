"""`conformance sweep`."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from conformance.calls import dtype_named
from conformance.catalogue import operator_named
from conformance.checking.spelling import params_in
from conformance.commands import progress_bar
from conformance.declarations import Operator
from conformance.errors import UsageError
from conformance.lineup import Lineup, line_up
from conformance.references.formats import FORMATS, DType
from conformance.reports import sweeps
from conformance.reports.folder import check_folder, write_folder
from conformance.reports.model import Results
from conformance.sweeping import elementwise, reductions
from conformance.sweeping.elementwise import ALWAYS_ENUMERATED, Plan
from conformance.sweeping.functions import Function, function_of
from conformance.sweeping.points import total_bits
from conformance.sweeping.reductions import Reduction, reduction_of
from conformance.sweeping.surveys import Survey
from conformance.targets import known_targets, parse_targets
from conformance.trials import subject_for
from conformance.workers import Worker

_JOBS = 2


def _dtype(name: str) -> DType:
    if (dtype := dtype_named(name)) not in FORMATS:
        raise UsageError(f"A sweep takes floats, not {dtype}: {', '.join(each.name for each in FORMATS)}.")
    return dtype


def _swept(operator: Operator, dtype: DType, params: Mapping[str, Any], plan: Plan) -> Function | Reduction:
    swept = (function_of if operator.elementwise else reduction_of)(operator, dtype, params)
    is_countable = isinstance(swept, Function) and (
        total_bits(swept) <= ALWAYS_ENUMERATED or (dtype == np.float32 and len(swept.swept) == 1)
    )
    if plan.exhaustive and not is_countable:
        can_fix = isinstance(swept, Function) and len(swept.swept) > 1 and dtype.itemsize < 8
        raise UsageError(
            f"{operator.name} in {dtype} has too many inputs for --exhaustive. "
            + ("Fix all but one with --param, or leave it out." if can_fix else "Leave it out for a sample.")
        )
    return swept


def _signature(swept: Function | Reduction) -> str:
    if isinstance(swept, Reduction):
        return str(swept.sample(reductions.LENGTH, 5, np.random.default_rng(0)).call)
    fixed = [
        f"{name} = {np.asarray(x).item():g}"
        for name, x in swept.template.arrays.items()
        if name not in swept.swept
    ]
    return " at ".join([str(swept.template), *[", ".join(fixed)] * bool(fixed)])


def survey_of(every: Sequence[Function | Reduction], lineup: Lineup, plan: Plan, jobs: int = 1) -> Survey:
    survey = Survey()
    for family in dict.fromkeys(target.family for target in lineup.targets):
        targets = [target for target in lineup.targets if target.family == family]
        with ExitStack() as stack, np.errstate(all="ignore"):
            workers = [
                stack.enter_context(Worker(targets[0].library, targets[0].device, python=lineup.python))
                for _ in range(jobs)
            ]
            for target in targets:
                # One call for each input, on a GPU too: a sweep measures, and leaves races to a run.
                subject = replace(subject_for(target, workers[0]), calls=1)
                for swept in every:
                    if isinstance(swept, Function):
                        elementwise.sweep(swept, subject, target, workers, plan, survey)
                    else:
                        reductions.sweep(swept, subject, plan.seed, plan.progress, survey)
    return survey


def main(arguments: Namespace) -> int:
    started, out = time.monotonic(), Path(arguments.out)
    operator, params = operator_named(arguments.operator), params_in(arguments.param)
    plan = Plan(arguments.samples, arguments.seed, arguments.exhaustive)
    dtypes = dict.fromkeys(map(_dtype, arguments.dtype or ["float32"]))
    every = [_swept(operator, dtype, params, plan) for dtype in dtypes]
    if arguments.gradient:
        if not operator.differentiable:
            raise UsageError(f"{operator.name} has no gradient. Leave out --gradient.")
        every += [replace(swept, gradient=True) for swept in every]
    targets = parse_targets(arguments.target) or known_targets()
    check_folder(out, "sweep")
    lineup = line_up(targets, arguments.python, "cpu", required=bool(arguments.target))
    with progress_bar() as progress:
        survey = survey_of(every, lineup, replace(plan, progress=progress), arguments.jobs or _JOBS)
    if not (survey.sweeps or survey.findings):
        reasons = dict.fromkeys(reason for row in survey.coverage for reason in row.skipped)
        raise UsageError(f"Nothing ran: {'; '.join(reasons)}. Choose another --target or --dtype.")

    results = Results(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=plan.seed,
        profile="sweep",
        seconds=round(time.monotonic() - started, 1),
        partial=False,
        environment=lineup.environment,
        targets=[target.name for target in lineup.targets],
        absent=lineup.absent,
        operators=[operator.name],
        coverage=survey.coverage,
        conventions=[],
        findings=sorted(survey.findings, key=lambda finding: -finding.harm),
    )
    call = _signature(every[0])
    data = vars(results) | {"call": call, "sweeps": survey.sweeps}
    page = write_folder(out, "sweep", sweeps.render(call, results, survey.sweeps), data, survey.witnesses)
    print(sweeps.summary(call, results, survey.sweeps, page))
    return 0
