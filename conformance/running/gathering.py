"""Put parts of a run together. The outcome does not depend on their order, or on how they were divided."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from conformance.errors import UsageError
from conformance.references.formats import DTYPES
from conformance.reports.model import Coverage, Results
from conformance.running.examination import Harvest


class NothingRan(UsageError):
    """Every case was skipped on every library."""


def gathered(head: Results, parts: Sequence[Harvest | Results]) -> Results:
    """`head` with the rows of all the parts."""
    operators, dtypes = head.operators, list(DTYPES)

    def place(row: Coverage) -> tuple[int, bool, int]:
        return operators.index(row.operator), row.gradient, dtypes.index(row.dtype)

    results = replace(
        head,
        coverage=sorted((row for part in parts for row in part.coverage), key=place),
        conventions=sorted(
            (row for part in parts for row in part.conventions), key=lambda row: operators.index(row.operator)
        ),
        findings=sorted(
            (each for part in parts for each in part.findings), key=lambda each: (-each.harm, each.id)
        ),
        ledger=sorted(text for part in parts for text in part.ledger),
    )
    theirs = [row for row in results.coverage if not row.target.startswith("conformance:")]
    if not results.partial and not any(row.cases for row in theirs):
        reason = next((reason for row in theirs for reason in row.skipped), "there are no cases")
        raise NothingRan(f"Nothing ran: {reason}.")
    return results
