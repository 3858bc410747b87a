"""Distinct conclusive cases per CPU-second, against a plain Hypothesis test of the same operator.

Both sides test float32 `var` on the same classes of shape, and pay for their own drawing, the
library's work and the check. Imports are left out. The plain test is credited with every distinct
input that has a finite result, although its tolerance proves nothing on some of them.
"""

import math
import os
import time
import warnings
from collections.abc import Callable

import hypothesis
import numpy as np
import psutil
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from timing import table

from conformance.cases import Case
from conformance.catalogue import operator_named
from conformance.drawing import draw_cases
from conformance.inquiry import Inquiry
from conformance.profiles import Profile
from conformance.running.examination import prepared
from conformance.running.lanes import collect_rarely
from conformance.targets import parse_targets
from conformance.trials import Subject, subject_for
from conformance.workers import Worker

SIZES = {"tiny": Profile(20, 0, 0, 0), "medium": Profile(0, 20, 0, 0)}


def cpu_seconds() -> float:
    children = (child.cpu_times() for child in psutil.Process().children(recursive=True))
    return time.process_time() + sum(each.user + each.system for each in children)


def suite_rate(subject: Subject, profile: Profile, seed: int) -> tuple[float, list[Case]]:
    start = cpu_seconds()
    drawn = list(draw_cases(operator_named("var"), profile, seed))
    cases = [case for case in drawn if case.dtype == "float32" and not case.gradient]
    drawing = (cpu_seconds() - start) * len(cases) / len(drawn)  # the rest serve other dtypes
    start = cpu_seconds()
    trials = [trial for batch in prepared(cases) for trial in subject.trials(*batch)]
    inquiry = Inquiry(subject, trials)
    calls = [trial.sample.call for trial in trials if inquiry.assess(trial).conclusive]
    seconds = cpu_seconds() - start + drawing
    return len({(call.signature, call.flat[0].tobytes()) for call in calls}) / seconds, cases


def plain_rate(variance: Callable[..., object], cases: list[Case], examples: int) -> float:
    shapes = [shape for case in cases if math.prod(shape := case.operands["x"].shapes) > 1]
    seen = set()

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(
        arrays(np.float32, st.sampled_from(shapes), elements=st.floats(-1e6, 1e6, width=32)), st.data()
    )
    def test(x: np.ndarray, data: st.DataObject) -> None:
        axis, ddof = (
            data.draw(st.none() | st.integers(0, x.ndim - 1)),
            data.draw(st.sampled_from([0, 1, 0.5, 2])),
        )
        expected = np.var(x.astype(np.float64), axis, ddof=ddof)
        np.allclose(np.asarray(variance(x, axis, ddof)), expected, rtol=1e-4, atol=1e-5)
        if np.isfinite(expected).all():
            seen.add((x.tobytes(), x.shape, axis, ddof))

    start = cpu_seconds()
    test()
    return len(seen) / (cpu_seconds() - start)


def main() -> None:
    import jax.numpy as jnp
    import torch

    warnings.simplefilter("ignore")
    os.environ["CONFORMANCE_THREADS"] = "1"
    torch.set_num_threads(1)
    collect_rarely()  # as in a run, and for both sides
    contenders = {
        "torch": (lambda x, axis, ddof: torch.var(torch.from_numpy(x), axis, correction=ddof), 500),
        "jax:jit": (lambda x, axis, ddof: jnp.var(x, axis, ddof=ddof), 100),
    }
    rows = []
    for name, (variance, examples) in contenders.items():
        (target,) = parse_targets([name])
        with Worker(target.library) as worker:
            subject = subject_for(target, worker)
            suite_rate(subject, Profile(12, 4, 0, 0), seed=99)  # loads the compiled kernels
            variance(np.ones(77, np.float32), None, 0)
            for size, profile in SIZES.items():
                ours, cases = suite_rate(subject, profile, seed=0)
                theirs = plain_rate(variance, cases, examples)
                rows.append([name, size, f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.1f}×"])
    print("distinct conclusive cases per CPU-second\n")
    print(table("target|shapes|ours|plain Hypothesis|ratio", rows))


if __name__ == "__main__":
    main()
