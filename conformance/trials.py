"""Run samples on a target, and hold on to what came back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from conformance.cases import Sample
from conformance.fits import Answer, Reference, stack_up
from conformance.references.ball import Refused
from conformance.references.truth import Effort, Undecided
from conformance.workers import Outcome, Target, ValueSet

_EFFORT = Effort(last_digits=2**13)  # a run has many cases, and `exact` and `accurate` both pass


def references_for(samples: Sequence[Sample]) -> list[Reference]:
    return [Reference(sample.call, _EFFORT) for sample in samples]


class Runner(Protocol):
    """A `Worker`, or anything else that can call an implementation."""

    def run(
        self,
        target: Target,
        operator: str,
        params: Mapping[str, Any],
        value_sets: Sequence[ValueSet],
        wrt: tuple[str, ...] = (),
        threads: int = 1,
    ) -> list[Outcome]: ...

    def script(
        self,
        target: Target,
        operator: str,
        params: Mapping[str, Any],
        inputs: ValueSet,
        wrt: tuple[str, ...] = (),
        threads: int = 1,
    ) -> tuple[str, str]: ...


@dataclass(eq=False)
class Trial:
    sample: Sample
    reference: Reference
    outcome: Outcome
    order_proof: bool = False
    in_float32: Trial | None = None  # the same values again, once that has been tried

    @cached_property
    def answer(self) -> Answer:
        return Answer(self.reference, self.outcome.output)


@dataclass(frozen=True, eq=False)
class Subject:
    """An implementation under test."""

    name: str
    outcomes: Callable[[Sequence[Sample], Sequence[Reference]], list[Outcome]]
    script: Callable[[Sample], tuple[str, str]]
    is_reference: bool = False
    other_modes: list[Subject] = field(default_factory=list)

    def trials(self, samples: Sequence[Sample], references: Sequence[Reference] = ()) -> list[Trial]:
        """The samples share a signature. Give their references to share those with other subjects."""
        references = references or references_for(samples)
        trials = list(map(Trial, samples, references, self.outcomes(samples, references)))
        stack_up([trial.answer for trial in trials if trial.outcome.status == "returned"])
        return trials

    def trial(self, sample: Sample) -> Trial:
        return self.trials([sample])[0]


def subject_for(target: Target, runner: Runner) -> Subject:
    def outcomes(samples: Sequence[Sample], references: Sequence[Reference]) -> list[Outcome]:
        call, values = samples[0].call, [sample.values for sample in samples]
        return runner.run(target, call.operator.name, call.params, values, call.wrt, samples[0].threads)

    def script(sample: Sample) -> tuple[str, str]:
        call = sample.call
        return runner.script(target, call.operator.name, call.params, sample.values, call.wrt, sample.threads)

    return Subject(target.name, outcomes, script)


def _our_outcome(reference: Reference) -> Outcome:
    try:
        return Outcome("returned", reference.rounded(), expression=f"conformance.reference: {reference.call}")
    except Refused as refusal:
        return Outcome("raised", message=f"Refused: {refusal}")
    except Undecided:
        return Outcome("skipped", message="its last digits would take too long in Arb")


def _our_script(sample: Sample) -> tuple[str, str]:
    call = sample.call
    words = [name if name in call.operator.inputs else f"{name}={name}" for name in sample.values]
    words += [f"{name}={value!r}" for name, value in call.params.items()]
    result = f"conformance.reference({call.operator.name!r}, {', '.join(words)})"
    return "import conformance", f"got = ({result},)" if len(call.wrt) == 1 else f"got = {result}"


OUR_CPU = Subject(
    "conformance:cpu",
    lambda samples, references: list(map(_our_outcome, references)),
    _our_script,
    is_reference=True,
)
