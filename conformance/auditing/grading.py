"""Grade one call. What a lone verdict must leave open, a rerun of the call settles."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import torch

from conformance import causes
from conformance.adapters.for_torch import SWITCHES
from conformance.adapters.switches import flipped
from conformance.auditing.answers import answer_to
from conformance.auditing.aten import AtenCall, Tensor, floats_in
from conformance.auditing.stand_ins import with_fresh_forward
from conformance.auditing.translation import Step, translate
from conformance.auditing.translation.steps import refuse
from conformance.causes import Cause
from conformance.diagnosis import Diagnosis, Explanation, applicable
from conformance.fits import Answer
from conformance.reports.model import PASSING
from conformance.truths import Place, declared_arithmetic
from conformance.verdicts import verdict_on

NOT_THE_KERNEL = Cause(
    "result-altered",
    "wrong",
    "The result is outside the budget, and is not what PyTorch's kernel gives for these inputs.",
    "Look for a dispatch mode, a patched function or a race that changes it.",
)
_LEAST_TRUNCATED = 32  # results; fewer may all lie on the side of zero by chance
_BY_INTEGERS = ("matmul", "affine", "conv2d", "conv_transpose2d", "sum", "cumsum")


class Graded(NamedTuple):
    cause: Cause  # with no name if there is nothing to explain
    conclusive: bool
    ulps: float
    evidence: str = ""
    answer: Answer | None = None
    place: Place | None = None
    is_guess: bool = False  # the cause fits, but so would much else

    @property
    def passed(self) -> bool:
        return self.cause.grade in PASSING

    @property
    def names_a_fault(self) -> bool:
        return not (self.passed or self.is_guess or self.cause.name == causes.UNEXPLAINED.name)


def graded(answer: Answer) -> Graded:
    verdict = verdict_on(answer)
    cause = Cause(verdict.cause or "", verdict.grade, verdict.explanation, verdict.remedy)
    return Graded(cause, verdict.conclusive, verdict.ulps, "", answer, verdict.place, verdict.likely)


def have_equal_bits(first: Any, second: Any) -> bool:
    return all(
        a.shape == b.shape
        and a.dtype == b.dtype
        and (a.equal(b) or a.allclose(b, rtol=0, atol=0, equal_nan=True))
        for a, b in zip(floats_in(first), floats_in(second), strict=True)
    )


def _rerun(call: AtenCall) -> Step:
    scratch = call.preserved()
    return translate(scratch, scratch.run(), call)


def _in_float32(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor) and argument.is_floating_point():
        return argument.float()
    return torch.float32 if argument in (torch.float16, torch.bfloat16) else argument


def _whole_numbers(call: AtenCall) -> AtenCall:
    """-1, 0 and 1 in the same layout, whose sums are exact in any order."""
    generator = torch.Generator().manual_seed(0)

    def filled(argument: Any) -> Tensor:
        if not (isinstance(argument, torch.Tensor) and argument.is_floating_point()):
            return argument
        count = argument.untyped_storage().nbytes() // argument.itemsize
        values = torch.randint(-1, 2, (count,), generator=generator, dtype=torch.int8).to(argument)
        return values.as_strided(argument.shape, argument.stride(), argument.storage_offset())

    return call.with_arguments(filled)


class _Inquiry:
    """Into a call whose result is outside the tight budget. `call` has its inputs as they were."""

    def __init__(self, call: AtenCall, step: Step, found: Graded) -> None:
        self.call, self.step, self.found = call, step, found

    def blaming(self, cause: Cause, evidence: str) -> Graded:
        return self.found._replace(cause=cause, evidence=evidence)

    @cached_property
    def _again(self) -> Step:
        return _rerun(self.call)

    @property
    def _count(self) -> int:
        return sum(each.numel() for each in floats_in(self.step.outputs))

    def findings(self) -> Iterator[Graded | None]:
        yield self._altered()
        yield self._switched()
        yield self._narrow_steps()
        yield self._not_the_order()

    def _altered(self) -> Graded | None:
        """A GPU's kernels vary in their order of summation, and so may show either side of a budget."""
        is_order = self.found.passed and self.call.tensors[0].is_cuda
        if is_order or have_equal_bits(self.step.outputs, self._again.outputs):
            return None
        if not have_equal_bits(self._again.outputs, _rerun(self.call).outputs):
            return None
        plain = graded(answer_to(self._again))
        if not plain.passed and plain.ulps * 2 > self.found.ulps:
            return None
        cause = self.found.cause if self.found.names_a_fault else NOT_THE_KERNEL
        return self.blaming(
            cause, "Two more calls on the same inputs agree with each other, and not with it."
        )

    def _switched(self) -> Graded | None:
        """`lossy` if the result is all that the switch promises, and else `wrong`."""
        answer, first = self.found.answer, next(floats_in(self.call.tensors))
        assert answer is not None
        dtype, namespace = str(first.dtype).removeprefix("torch."), {"torch": torch}
        for switch in SWITCHES if first.is_cuda else ():
            if dtype not in switch.dtypes or (value := eval(switch.read, namespace)) == switch.careful:
                continue
            with flipped(switch, namespace):
                careful = _rerun(self.call)
            if have_equal_bits(careful.outputs, self.step.outputs):
                continue
            if graded(answer_to(careful)).passed:
                promised = (None, "tf32") if dtype == "float32" else (dtype, None)
                arithmetic = replace(declared_arithmetic(*promised)(answer.tight), any_order=True)
                grade = "lossy" if answer.compare((), arithmetic).passed else "wrong"
                evidence = f"The call passes with {switch.name} at {switch.careful!r}."
                return self.blaming(causes.switched(switch, value, grade), evidence)
        return None

    def _narrow_steps(self) -> Graded | None:
        answer, name = self.found.answer, self.found.cause.name
        assert answer is not None
        if name == causes.TRUNCATING_STORE.name and self._count < _LEAST_TRUNCATED:
            name = causes.NARROW_INTERMEDIATES.name if Diagnosis(answer).narrow_intermediates() else name
        if name != causes.NARROW_INTERMEDIATES.name:
            return None
        try:
            wide = _rerun(with_fresh_forward(self.call.with_arguments(_in_float32)))
        except RuntimeError:
            refuse("it fits 16-bit steps, but its kernel takes no float32 to confirm that")
        if graded(answer_to(wide)).passed:
            return self.blaming(causes.NARROW_INTERMEDIATES, "The same values pass in float32.")
        return None

    def _not_the_order(self) -> Graded | None:
        if (
            self.found.cause.name != causes.SUMMATION_ORDER.name
            or self.step.operator.name not in _BY_INTEGERS
        ):
            return None
        exact = graded(answer_to(_rerun(_whole_numbers(self.call))))
        if exact.passed and exact.cause.name != causes.SUMMATION_ORDER.name:
            return self.blaming(
                self.found.cause, "It is within the tight budget where all partial sums are exact."
            )
        cause = causes.UNEXPLAINED if exact.passed else exact.cause
        return self.blaming(cause, "It also fails on whole numbers, whose sums are exact in any order.")


class Grader:
    """A model calls one kernel many times, so the customary formula that it has shown is tried first."""

    def __init__(self) -> None:
        self._customary: dict[int, Explanation] = {}

    def _first_look(self, answer: Answer) -> Graded:
        known = self._customary.get(kernel := answer.call.operator.serial)
        if known and not answer.fit.passed and set(known.variants) <= set(applicable(answer.call)):
            fit = answer.compare(known.variants, answer.tight)
            if fit.passed and fit.conclusive:
                return Graded(known.cause, True, answer.fit.ulps, "", answer)
        found = graded(answer)
        excuse = found.passed and not answer.fit.passed and Diagnosis(answer).excuse()
        if excuse and not excuse.from_arithmetic and excuse.cause == found.cause:
            self._customary[kernel] = excuse
        return found

    def grade(self, call: AtenCall, result: Any, before: AtenCall) -> Graded:
        """Raises `Untranslated`."""
        step = translate(call, result, before)
        answer = answer_to(step)
        found = self._first_look(answer)
        if answer.fit.passed or found.cause.grade == "undecided":
            return found
        return next(filter(None, _Inquiry(before, step, found).findings()), found)
