"""Expected failures. Each has a reason, and fails its test once it no longer holds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from conformance.calls import dtype_named
from conformance.catalogue import operator_named
from conformance.errors import UsageError
from conformance.reports.model import Finding


class Expectation(NamedTuple):
    """An empty field stands for any."""

    reason: str
    operators: tuple[str, ...]
    dtypes: tuple[str, ...]
    causes: tuple[str, ...]

    def applies_to(self, operator: str, dtype: str) -> bool:
        return operator in (self.operators or [operator]) and dtype in (self.dtypes or [dtype])

    def covers(self, failure: Finding) -> bool:
        return not self.causes or failure.cause in self.causes


def listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if type(given) in (list, tuple) else [given]


def xfail(reason: str, *, cause: Any = None, dtype: Any = None, operator: Any = None) -> Expectation:
    """A failure that `as_test` is to expect. `cause`, `dtype` and `operator` narrow it, to one or several."""
    if not isinstance(reason, str) or not reason.strip():
        raise UsageError(f"An expected failure needs a reason in words, not {reason!r}.")
    return Expectation(
        reason,
        tuple(operator_named(each).name for each in listed(operator)),
        tuple(dtype_named(each).name for each in listed(dtype)),
        tuple(map(str, listed(cause))),
    )


def expectations_of(given: Any) -> list[Expectation]:
    return [each if isinstance(each, Expectation) else xfail(each) for each in listed(given)]


def unexpected(failures: Iterable[Finding], expectations: Sequence[Expectation]) -> list[Finding]:
    return [failure for failure in failures if not any(each.covers(failure) for each in expectations)]


def unmet(failures: Sequence[Finding], expectations: Iterable[Expectation]) -> list[Expectation]:
    return [each for each in expectations if not any(map(each.covers, failures))]
