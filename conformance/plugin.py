"""The pytest plugin: its options, and the report of a session.

Every pytest run in the environment imports this module, so it holds only what any pytest can load at once.
PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import pytest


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
    from conformance.testing.session import Carrier, SessionReport

    config.pluginmanager.register(Carrier())
    if not hasattr(config, "workerinput"):  # under xdist, the controller alone writes
        config.pluginmanager.register(SessionReport(config.invocation_params.dir, folder))
