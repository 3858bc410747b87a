"""The examples, and the pages on pytest and on users' own operators, work as written."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
from nesting import inner, own_operators  # noqa: F401

import conformance
from conformance import ops

pytest_plugins = ["pytester"]
pytest.importorskip("torch")

ROOT = Path(__file__).parents[1]


def snippets(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))


@pytest.mark.parametrize(
    ("script", "cause"), [("layer_norm.py", "one-pass-variance"), ("fused_operator.py", "eps-outside-root")]
)
def test_a_script_fails_one_kernel_and_passes_the_other(script, cause, monkeypatch):
    results, check = [], conformance.check
    monkeypatch.setattr(
        conformance,
        "check",
        lambda *given, **options: results.append(check(*given, **options)) or results[-1],
    )
    runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
    assert sorted(each.passed for each in results) == [False, True]
    assert [each.failures[0].cause for each in results if not each.passed] == [cause]


@pytest.mark.usefixtures("inner")
def test_the_pytest_example_passes(pytester):
    shutil.copytree(ROOT / "examples", pytester.path / "examples")
    result = pytester.runpytest_inprocess(
        "-p", "conformance.plugin", "examples", "--conformance-report", "out"
    )
    result.assert_outcomes(passed=3, xfailed=1)


@pytest.mark.usefixtures("inner")
def test_the_page_on_pytest_passes(pytester):
    pytester.makepyfile(snippets("pytest.md"))
    pytester.runpytest_inprocess("-p", "conformance.plugin").assert_outcomes(passed=3, xfailed=1)


def test_the_page_on_own_operators_passes_and_lists_every_function():
    exec(snippets("own-operators.md"), {"__name__": "page"})
    table = (
        (ROOT / "docs/own-operators.md")
        .read_text()
        .partition("`conformance.ops` has")[2]
        .partition("\n\n")[0]
    )
    assert set(" ".join(re.findall("`(.*?)`", table)).split()) == set(ops.__all__) - {"Value"}
