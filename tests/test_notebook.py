"""Results show in a notebook as HTML, in which users' text stays text, and at a prompt as short text."""

from dataclasses import replace
from html import unescape
from pathlib import Path

import numpy as np

import conformance
from conformance.identifying.facts import Fact
from conformance.reports.model import Results

MARKUP = "<script>alert(1)</script>"
X = np.float32([3000, 3001, 3002])
RESULTS = Results.from_json((Path(__file__).parent / "samples/results.json").read_text())


def test_a_verdict_says_its_grade_cause_and_remedy():
    verdict = conformance.judge("var", X, output=(X * X).mean() - X.mean() ** 2)
    assert repr(verdict) == "<Verdict failed: wrong, likely one-pass-variance, 1.12e+07 ulp>"
    shown = unescape(verdict._repr_html_())
    assert all(text in shown for text in (">failed<", verdict.explanation, verdict.remedy))


def test_a_verdict_that_proves_little_does_not_show_as_a_pass():
    verdict = conformance.judge("sum", X, output=X.sum())
    assert repr(verdict) == "<Verdict passed: exact, 0 ulp>"
    assert ">passed<" in verdict._repr_html_()
    assert ">passed<" not in replace(verdict, conclusive=False)._repr_html_()
    assert "inconclusive" in repr(replace(verdict, conclusive=False))


def test_a_check_shows_its_first_findings_and_what_it_left_out():
    finding = replace(RESULTS.findings[0], grade="wrong", explanation=MARKUP)
    results = replace(RESULTS, targets=[MARKUP], operators=["var"])
    shown = conformance.Check([finding] * 25, results, {}, [MARKUP])._repr_html_()
    assert ">failed<" in shown
    assert "And 15 more" in shown
    assert "<script" not in shown
    assert unescape(shown).count(MARKUP) == 12


def test_an_identity_shows_every_fact():
    facts = [Fact("ddof", "What is the default?", MARKUP), Fact("axes", "Which?", None, "no keyword")]
    identity = conformance.Identity("var", True, "numpy", "f(x)", "It computes var.", facts)
    assert "<script" not in identity._repr_html_()
    for text in ("It computes var.", "f(x)", MARKUP, "cannot tell: no keyword"):
        assert text in repr(identity)
        assert text in unescape(identity._repr_html_())


def test_results_show_what_did_not_run():
    shown = replace(RESULTS, absent={"jax": "not installed"}, partial=True)._repr_html_()
    assert "Not run: jax (not installed)" in shown
    assert "interrupted" in shown
