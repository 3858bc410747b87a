"""Fixtures for tests that run pytest, or users' files, in this process."""

import sys

import pytest

from conformance.catalogue import OWN_OPERATORS


@pytest.fixture(autouse=True)
def own_operators():
    before = dict(OWN_OPERATORS)
    yield
    OWN_OPERATORS.clear()
    OWN_OPERATORS.update(before)


@pytest.fixture
def inner(pytester, monkeypatch):
    """Pytester, but it forgets only the files that it ran. Hypothesis and Numba cannot be imported twice."""

    def forget(snapshot):
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(pytester.path)):
                del sys.modules[name]

    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", forget)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # a file may be rewritten within a second
    return pytester
