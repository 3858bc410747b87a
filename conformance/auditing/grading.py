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
from conformance.auditing.translation import Step, translate
from conformance.causes import Cause
from conformance.descriptions import Difference, difference
from conformance.fits import Answer
from conformance.reports.model import PASSING
from conformance.truths import declared_arithmetic
from conformance.verdicts import Verdict, verdict_on

NOT_THE_KERNEL = Cause(
    "result-altered",
    "wrong",
    "The result is outside the budget, and is not what PyTorch's kernel gives for these inputs.",
    "Look for a dispatch mode, a patched function or a race that changes it.",
)
_BY_INTEGERS = ("matmul", "affine", "conv2d", "conv_transpose2d", "sum", "cumsum")


class Graded(NamedTuple):
    cause: Cause  # with no name if there is nothing to explain
    conclusive: bool
    ulps: float
    evidence: str = ""
    answer: Answer | None = None
    verdict: Verdict | None = None

    def difference(self) -> Difference:
        assert self.answer and self.verdict
        return difference(self.answer, self.verdict.place)


def graded(answer: Answer) -> Graded:
    verdict = verdict_on(answer)
    cause = Cause(verdict.cause or "", verdict.grade, verdict.explanation, verdict.remedy)
    return Graded(cause, verdict.conclusive, verdict.ulps, "", answer, verdict)


def have_equal_bits(first: Any, second: Any) -> bool:
    return all(
        a.shape == b.shape and a.dtype == b.dtype and torch.allclose(a, b, rtol=0, atol=0, equal_nan=True)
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

    def findings(self) -> Iterator[Graded | None]:
        yield self._altered()
        yield self._switched()
        yield self._narrow_steps()
        yield self._not_the_order()

    def _altered(self) -> Graded | None:
        """A GPU's kernels vary in their order of summation, and so may show either side of a budget."""
        is_order = self.found.cause.grade in PASSING and self.call.tensors[0].is_cuda
        if is_order or have_equal_bits(self.step.outputs, self._again.outputs):
            return None
        if not have_equal_bits(self._again.outputs, _rerun(self.call).outputs):
            return None
        plain = graded(answer_to(self._again))
        if plain.cause.grade not in PASSING and plain.ulps * 2 > self.found.ulps:
            return None
        named = self.found.cause.grade not in PASSING and self.found.cause.name != causes.UNEXPLAINED.name
        cause = self.found.cause if named and not self.found.verdict.likely else NOT_THE_KERNEL  # type: ignore[union-attr]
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
            if graded(answer_to(careful)).cause.grade in PASSING:
                promised = (None, "tf32") if dtype == "float32" else (dtype, None)
                arithmetic = replace(declared_arithmetic(*promised)(answer.tight), any_order=True)
                grade = "lossy" if answer.compare((), arithmetic).passed else "wrong"
                evidence = f"The call passes with {switch.name} at {switch.careful!r}."
                return self.blaming(causes.switched(switch, value, grade), evidence)
        return None

    def _narrow_steps(self) -> Graded | None:
        if self.found.cause.name != causes.NARROW_INTERMEDIATES.name:
            return None
        if graded(answer_to(_rerun_in_float32(self.call))).cause.grade in PASSING:
            return self.blaming(causes.NARROW_INTERMEDIATES, "The same values pass in float32.")
        return None

    def _not_the_order(self) -> Graded | None:
        if (
            self.found.cause.name != causes.SUMMATION_ORDER.name
            or self.step.operator.name not in _BY_INTEGERS
        ):
            return None
        exact = graded(answer_to(_rerun(_whole_numbers(self.call))))
        if exact.cause.grade in PASSING and exact.cause.name != causes.SUMMATION_ORDER.name:
            return self.blaming(
                self.found.cause, "It is within the tight budget where all partial sums are exact."
            )
        cause = causes.UNEXPLAINED if exact.cause.grade in PASSING else exact.cause
        return self.blaming(cause, "It also fails on whole numbers, whose sums are exact in any order.")


def _rerun_in_float32(call: AtenCall) -> Step:
    return _rerun(call.with_arguments(_in_float32))


def grade_call(call: AtenCall, result: Any, before: AtenCall) -> Graded:
    """Raises `Untranslated`."""
    step = translate(call, result, before)
    answer = answer_to(step)
    found = graded(answer)
    if answer.fit.passed or found.cause.grade == "undecided":
        return found
    return next(filter(None, _Inquiry(before, step, found).findings()), found)
