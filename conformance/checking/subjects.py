"""A kernel as the subject of trials, held within its limits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

from conformance.cases import Sample
from conformance.checking.hosts import Host
from conformance.checking.kernels import Kernel, Request
from conformance.graphs import graph_of
from conformance.references.truth import Effort
from conformance.trials import Declared, Subject, Trial
from conformance.truths import Reference
from conformance.workers import Outcome

OUTSIDE_LIMITS = "outside the stated limits"
# Only values beyond float64's range need more, in long products and exponentials. Short rows have those too.
_EFFORT = Effort(verdicts=2**14, last_digits=2**13)


class _Subject(Subject):
    def trials(self, samples: Sequence[Sample], references: Sequence[Reference] = ()) -> list[Trial]:
        return super().trials(samples, references or [Reference(each.call, _EFFORT) for each in samples])


@dataclass(frozen=True)
class Subjects:
    """A kernel, under the conditions that experiments need."""

    kernel: Kernel
    host: Host
    declared: Declared

    @cached_property
    def usual(self) -> Subject:
        return self.filled(None)

    @cached_property
    def restarted(self) -> Subject:
        """Each call is the first in its process, unless that is the caller's."""

        def outcomes(samples: Sequence[Sample], references: Sequence[Reference]) -> list[Outcome]:
            self.host.restart()
            return self.usual.outcomes(samples, references)

        return replace(self.usual, outcomes=outcomes)

    def filled(self, fill: float | None) -> Subject:
        """Arrays that it allocates without values hold this one."""

        def outcomes(samples: Sequence[Sample], references: Sequence[Reference]) -> list[Outcome]:
            admitted = list(map(self.kernel.limits_for(samples[0].call.gradient).admits, samples))
            found = iter(self.host.run([_request(each, fill) for each in compress(samples, admitted)]))
            return [next(found) if each else Outcome("skipped", message=OUTSIDE_LIMITS) for each in admitted]

        compiles = self.kernel.library.compiles
        return _Subject(
            self.kernel.name, outcomes, lambda _: ("", ""), compiles=compiles, declared=self.declared
        )


def _request(sample: Sample, fill: float | None) -> Request:
    call = sample.call
    cotangents = call.flat[len(call.inputs) :]
    graph = None if call.gradient else graph_of(call)
    result = (
        (graph.outputs[0].shape, graph.dtypes[0]) if graph else (cotangents[0].shape, cotangents[0].dtype)
    )
    arrays = dict(zip(call.arrays, call.inputs, strict=True))
    return Request(arrays, cotangents, sample.layouts, call.params, call.wrt, result, fill)
