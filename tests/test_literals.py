"""Hypothesis collects literals from local source, such as a checkout's. They must not reach the cases."""

import importlib

from conformance.catalogue import OPERATORS
from conformance.drawing import draw_cases
from conformance.profiles import PROFILES


def cases():
    return [list(draw_cases(OPERATORS[name], PROFILES["standard"], 0)) for name in ("sum", "softmax")]


def test_a_seed_draws_the_same_cases_whatever_source_is_loaded(tmp_path, monkeypatch):
    before = cases()
    (tmp_path / "many_literals.py").write_text(f"NUMBERS = {list(range(500))}")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("many_literals")
    assert cases() == before
