"""One report for all the checks of a pytest session."""

from __future__ import annotations

import base64
import json
from collections import Counter
from collections.abc import Generator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from conformance.reports.folder import check_writable, write_report
from conformance.reports.model import Results

RECORD = pytest.StashKey[str]()  # what a test leaves for the report


def record_of(results: Results, witnesses: Mapping[str, bytes]) -> str:
    files = {path: base64.b64encode(content).decode() for path, content in witnesses.items()}
    return json.dumps({"results": results.to_json(), "witnesses": files})


def _columns(nodeids: list[str]) -> dict[str, str]:
    """Each declaration is a column, named after its test. Two may check one function, under other limits."""
    declared = {nodeid: nodeid.rpartition("[")[0] for nodeid in nodeids}
    names: dict[str, str] = {}
    seen = Counter[str]()
    for path in dict.fromkeys(declared.values()):
        name = path.rpartition("::")[2]
        seen[name] += 1
        names[path] = name if seen[name] == 1 else f"{name}-{seen[name]}"
    return {nodeid: names[path] for nodeid, path in declared.items()}


def merged(by_item: Mapping[str, Results], unchecked: Mapping[str, str], *, partial: bool) -> Results:
    """In the order of the items' names, whichever worker ended first."""
    columns = _columns(sorted(by_item))
    parts = [(column, by_item[nodeid]) for nodeid, column in columns.items()]
    first = parts[0][1]
    libraries = {name: version for _, each in parts for name, version in each.environment.libraries.items()}
    environment = next((each.environment for _, each in parts if each.environment.gpu), first.environment)
    findings = [
        replace(finding, target=column, id=f"{column}-{finding.id}")
        for column, each in parts
        for finding in each.findings
    ]
    return replace(
        first,
        seconds=sum(each.seconds for _, each in parts),
        partial=partial,
        environment=replace(environment, libraries=libraries),
        targets=list(dict.fromkeys(columns.values())),
        absent=dict(sorted(unchecked.items())),
        left_out=list(dict.fromkeys(f"{column}, {note}" for column, each in parts for note in each.left_out)),
        operators=list(dict.fromkeys(name for _, each in parts for name in each.operators)),
        coverage=[replace(row, target=column) for column, each in parts for row in each.coverage],
        findings=sorted(findings, key=lambda finding: -finding.harm),
    )


class Carrier:
    """Puts what a test leaves onto its report, which xdist takes to the controller."""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        report.is_conformance = item.get_closest_marker("conformance") is not None
        if report.when == "call":
            report.conformance_record = item.stash.get(RECORD, None)
        return report


class SessionReport:
    """The hooks behind --conformance-report."""

    def __init__(self, start: Path, folder: str) -> None:
        self.out = start / Path(folder).expanduser()
        self.results: dict[str, Results] = {}
        self.witnesses: dict[str, bytes] = {}
        self.unchecked: dict[str, str] = {}  # item -> why
        self.summary = "No conformance test got as far as a check, so no report is written."
        try:
            check_writable(self.out)
        except OSError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if text := getattr(report, "conformance_record", None):
            record = json.loads(text)
            self.results[report.nodeid] = Results.from_json(record["results"])
            self.witnesses |= {path: base64.b64decode(each) for path, each in record["witnesses"].items()}
        elif getattr(report, "is_conformance", False) and not report.passed and report.when != "teardown":
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
            self.unchecked[report.nodeid] = reason.strip().rpartition("\n")[2]

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if not self.results:
            return
        is_cut_short = exitstatus == pytest.ExitCode.INTERRUPTED or session.shouldfail or session.shouldstop
        try:
            page = write_report(
                merged(self.results, self.unchecked, partial=bool(is_cut_short)), self.witnesses, self.out
            )
            self.summary = f"Conformance report: {page}"
        except OSError as error:
            self.summary = f"The conformance report was not written: {error}"
            session.exitstatus = exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.write_line(self.summary)
