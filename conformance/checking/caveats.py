"""What a pass does not promise: the losses that it let through, and what it did not try."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from conformance.reports.model import Finding
from conformance.reports.terminal import COLUMNS


def _wrapped(label: str, text: str) -> list[str]:
    return textwrap.wrap(
        text, COLUMNS, initial_indent=f"  {label:10}", subsequent_indent=" " * 12, break_on_hyphens=False
    )


def _loss(findings: Sequence[Finding]) -> Iterator[str]:
    """Of one cause, in any dtypes and directions."""
    worst = max(findings, key=lambda each: each.harm)
    where = ", ".join(
        f"{each.count:,} of {each.cases:,} {each.dtype}{' gradient' * each.gradient} cases"
        for each in findings
    )
    yield from _wrapped("lossy:", f"{worst.cause}, in {where}")
    error = f"In one case the error is {worst.witness.error}." if worst.witness.error else ""
    yield from _wrapped("", " ".join(filter(None, [worst.explanation, error, worst.remedy])))


def caveats(lossy: Sequence[Finding], untested: Sequence[str]) -> list[str]:
    """Lines for the terminal. The most harmful loss comes first."""
    ranked = sorted(lossy, key=lambda each: -each.harm)
    causes = dict.fromkeys(each.cause for each in ranked)
    lines = [line for cause in causes for line in _loss([each for each in lossy if each.cause == cause])]
    if lossy:
        lines += _wrapped("", "Lossy results pass, unless strict=True (--strict).")
    return lines + [
        line for n, note in enumerate(untested) for line in _wrapped("" if n else "untested:", note)
    ]
