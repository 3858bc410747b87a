"""Findings as compressed data in the page, so that a browser builds only those that are looked at."""

import base64
import gzip
import json
from collections.abc import Callable, Sequence
from typing import Any

from conformance.reports import wording
from conformance.reports.model import Finding
from conformance.reports.overview import Group

BLOCK = 64  # findings that are unpacked together
_LONG_SCRIPT = 8_000  # characters. Its inputs are most of it, and they do not compress.
_ROOM_FOR_LONG_SCRIPTS = 400_000


def too_long(findings: Sequence[Finding]) -> set[str]:
    """The ids of those whose reproducer stays in results.json. The most harmful get the room."""
    room, left_out = _ROOM_FOR_LONG_SCRIPTS, set()
    for finding in sorted(findings, key=lambda each: -each.harm):
        if (size := len(finding.reproducer)) > max(room, _LONG_SCRIPT):
            left_out.add(finding.id)
        elif size > _LONG_SCRIPT:
            room -= size
    return left_out


def _packed(data: object) -> str:
    return base64.b64encode(gzip.compress(json.dumps(data).encode(), 6, mtime=0)).decode()


def _fields(finding: Finding) -> dict[str, str]:
    """What is filtered and searched, and what a line shows of its first finding that matches."""
    witness = finding.witness
    return {
        "id": finding.id,
        "operator": finding.operator,
        "target": finding.target,
        "dtype": finding.dtype,
        "grade": finding.grade,
        "cause": finding.cause,
        "place": wording.place(finding),
        "explanation": finding.explanation,
        "example": wording.example(finding),
        "remedy": finding.remedy,
        "evidence": finding.evidence,
        "details": " ".join([finding.expression, witness.call, witness.trace]),
    }


def pack(groups: Sequence[Group], bodies: Sequence[str], shown: Callable[[str], str]) -> dict[str, Any]:
    """What report.js reads. `bodies` is each finding's HTML, and `shown` makes text what the page shows."""
    numbers: dict[str, int] = {}  # each text is stored once, and searched once
    columns: dict[str, list[int]] = {}
    findings = [finding for group in groups for finding in group.findings]
    for finding in findings:
        for name, text in _fields(finding).items():
            columns.setdefault(name, []).append(numbers.setdefault(text, len(numbers)))
    index = {
        "texts": list(map(shown, numbers)),
        "columns": columns,
        "harms": [finding.harm for finding in findings],
        "sizes": [len(group.findings) for group in groups],
    }
    blocks = [_packed(bodies[start : start + BLOCK]) for start in range(0, len(bodies), BLOCK)]
    return {"index": _packed(index), "blockSize": BLOCK, "blocks": blocks}
