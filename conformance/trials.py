"""Run samples on a target, and hold on to what came back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from conformance.adapters.switches import Switch, Value
from conformance.calls import leaves
from conformance.cases import Sample
from conformance.fits import Answer, stack_up
from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Refused
from conformance.references.formats import FLOAT32
from conformance.references.truth import Effort, Undecided
from conformance.targets import Target
from conformance.truths import Place, Reference
from conformance.workers import Outcome, ValueSet

Declared = Callable[[Arithmetic], Arithmetic]  # from the usual one to the one that its author means

_EFFORT = Effort(last_digits=2**13)  # a run has many cases, and `exact` and `accurate` both pass
GPU_CALLS = 3  # for each case on a GPU target, where threads may race
PATIENT_CALLS = 100  # for one witness, which must show what a run met by chance
_SMALL, _SMALL_FOR_A_PASS = 12, 64
NO_REFERENCE_MEMORY = "the reference ran out of memory"


def references_for(samples: Sequence[Sample], device: str = "cpu") -> list[Reference]:
    return [Reference(sample.call, _EFFORT, device=device) for sample in samples]


class Runner(Protocol):
    """A `Worker`, or anything else that can call an implementation."""

    @property
    def switches(self) -> tuple[Switch, ...]: ...

    def switch_values(self) -> dict[str, Value]: ...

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
    repeats: list[Trial] = field(default_factory=list)  # later calls, where they gave something new
    varies: bool = False  # another call on the same input gave something else
    declared: Declared | None = None

    @cached_property
    def answer(self) -> Answer:
        tight = self.declared(self.reference.tight()) if self.declared else None
        return Answer(self.reference, self.outcome.output, tight)


def is_same(one: Outcome, other: Outcome) -> bool:
    """Bit for bit, where both returned."""
    if one.status != "returned" or other.status != "returned":
        return one.status == other.status
    first, second = (
        [(each.dtype, each.shape, each.tobytes()) for each in leaves(outcome.output) if each is not None]
        for outcome in (one, other)
    )
    return first == second


def first_difference(one: Outcome, other: Outcome) -> Place | None:
    """The first element whose bits differ, among the outputs that have the same shape and dtype in both."""
    if one.status == other.status == "returned":
        for position, (a, b) in enumerate(zip(leaves(one.output), leaves(other.output), strict=False)):
            if a is None or b is None:  # a gradient that is left out
                continue
            bits = f"u{a.itemsize}"
            if (a.shape, a.dtype) == (b.shape, b.dtype) and (differs := a.view(bits) != b.view(bits)).any():
                return Place(position, tuple(map(int, np.unravel_index(differs.argmax(), a.shape))))
    return None


class Flip(NamedTuple):
    switch: Switch
    value: Value  # what it is in the run itself
    subject: Subject  # with the switch at its careful value


@dataclass(frozen=True, eq=False)
class Subject:
    """An implementation under test."""

    name: str
    outcomes: Callable[[Sequence[Sample], Sequence[Reference]], list[Outcome]]
    script: Callable[[Sample], tuple[str, str]]
    is_reference: bool = False
    compiles: bool = False  # for each new signature
    compiles_steps: bool = False  # each apart
    other_modes: list[Subject] = field(default_factory=list)
    flips: Callable[[], list[Flip]] = list
    keeps_subnormals: Callable[[], bool] = bool  # as far as an experiment has shown
    calls: int = 1  # on each sample
    twin: Subject | None = None  # whose bits it must give
    reference_device: str = "cpu"
    declared: Declared | None = None

    def trials(self, samples: Sequence[Sample], references: Sequence[Reference] = ()) -> list[Trial]:
        """The samples share a signature. Give their references to share those with other subjects."""
        references = references or references_for(samples, self.reference_device)
        trial = partial(Trial, declared=self.declared)
        trials = list(map(trial, samples, references, self.outcomes(samples, references)))
        returned = [trial for trial in trials if trial.outcome.status == "returned"]
        stack_up([trial.answer for trial in returned])
        for _ in range(self.calls - 1 if returned else 0):
            self.repeat(returned)
        return trials

    def repeat(self, trials: Sequence[Trial]) -> None:
        outcomes = self.outcomes([each.sample for each in trials], [each.reference for each in trials])
        for trial, outcome in zip(trials, outcomes, strict=True):
            seen = (is_same(outcome, each.outcome) for each in (trial, *trial.repeats))
            if outcome.status != "skipped" and not any(seen):
                trial.varies = True
                trial.repeats.append(
                    Trial(trial.sample, trial.reference, outcome, varies=True, declared=self.declared)
                )

    def small_enough(self, *, passes: bool) -> int:
        """The elements of a witness's inputs, below which other shapes are not worth compiling."""
        if not self.compiles:
            return 0
        return _SMALL_FOR_A_PASS if passes and self.compiles_steps else _SMALL

    def trial(self, sample: Sample) -> Trial:
        return self.trials([sample])[0]


def subject_for(target: Target, runner: Runner, reference_device: str = "cpu") -> Subject:
    def outcomes(samples: Sequence[Sample], references: Sequence[Reference]) -> list[Outcome]:
        call, values = samples[0].call, [sample.values for sample in samples]
        return runner.run(target, call.operator.name, call.params, values, call.wrt, samples[0].threads)

    def script(sample: Sample) -> tuple[str, str]:
        call = sample.call
        return runner.script(target, call.operator.name, call.params, sample.values, call.wrt, sample.threads)

    def flips() -> list[Flip]:
        values = runner.switch_values()
        return [
            Flip(
                each, values[each.name], subject_for(replace(target, flipped=each), runner, reference_device)
            )
            for each in runner.switches
            if values[each.name] != each.careful
        ]

    @cache
    def keeps_subnormals() -> bool:
        factors = {"x": np.full(1, FLOAT32.smallest_normal / 2, np.float32), "y": np.full(1, 0.5, np.float32)}
        (product,) = runner.run(target, "multiply", {}, [factors])
        return product.status == "returned" and bool(np.asarray(product.output).any())

    subject = Subject(
        target.name,
        outcomes,
        script,
        compiles=target.compiles,
        compiles_steps=target.compiles_steps,
        keeps_subnormals=keeps_subnormals,
        reference_device=reference_device,
    )
    return replace(subject, flips=flips, calls=GPU_CALLS) if target.on_gpu else subject


def _our_outcome(reference: Reference) -> Outcome:
    try:
        return Outcome("returned", reference.rounded(), expression=f"conformance.reference: {reference.call}")
    except Refused as refusal:
        return Outcome("raised", message=f"Refused: {refusal}")
    except Undecided:
        return Outcome("skipped", message="its last digits would take too long in Arb")
    except MemoryError:
        return Outcome("skipped", message=NO_REFERENCE_MEMORY)


def _our_script(device: str, sample: Sample) -> tuple[str, str]:
    call = sample.call
    words = [*call.words, *["cotangent=cotangent"] * call.gradient, f"device={device!r}"]
    result = f"conformance.reference({call.operator.name!r}, {', '.join(words)})"
    return "import conformance", f"got = ({result},)" if len(call.wrt) == 1 else f"got = {result}"


def our_subject(device: str, reference_device: str = "cpu") -> Subject:
    """The suite's own implementation on `device`, whichever device judges."""

    def outcomes(samples: Sequence[Sample], references: Sequence[Reference]) -> list[Outcome]:
        own = references if device == reference_device else references_for(samples, device)
        return list(map(_our_outcome, own))

    return Subject(
        f"conformance:{device}",
        outcomes,
        partial(_our_script, device),
        is_reference=True,
        twin=None if device == "cpu" else our_subject("cpu", reference_device),
        reference_device=reference_device,
    )


OUR_CPU, OUR_CUDA = our_subject("cpu"), our_subject("cuda")
