"""The pytest plugin: its options, and the report of a session.

Every pytest run in the environment imports this module, so it imports nothing else of ours until needed.
PYTEST_DONT_REWRITE
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

# What a test of `as_test` leaves for the session's report. It is text, so xdist can carry it.
RECORD = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("conformance", "numerical conformance")
    group.addoption(
        "--conformance-report", metavar="DIR", help="write one HTML report of all conformance tests to DIR"
    )
    group.addoption(
        "--conformance-seed", metavar="N", type=int, help="draw the cases of conformance tests from this seed"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "conformance: a test that conformance.as_test made")
    if (seed := config.getoption("conformance_seed")) is not None and seed < 0:
        raise pytest.UsageError(f"--conformance-seed must not be negative, but it is {seed}.")
    if (folder := config.getoption("conformance_report")) is None:
        return
    config.pluginmanager.register(_Carrier())
    if not hasattr(config, "workerinput"):  # under xdist, the controller alone writes
        from conformance.testing.session import SessionReport

        config.pluginmanager.register(SessionReport(config.invocation_params.dir, folder))


class _Carrier:
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        report.is_conformance = item.get_closest_marker("conformance") is not None
        if report.when == "call":
            report.conformance_record = item.stash.get(RECORD, None)
        return report
