"""The pytest plugin, driven as a user would."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest
from nesting import inner  # noqa: F401

import conformance
from conformance import UsageError, as_test, xfail

pytest_plugins = ["pytester"]
pytestmark = pytest.mark.usefixtures("inner")

KERNELS = """
import numpy as np
import conformance

def sound(x):
    return np.sqrt(x)

def skewed(x):
    return np.sqrt(x) * x.dtype.type(1.001 if x.dtype == np.float32 else 1)

def spoiling(x):
    y = np.sqrt(x)
    x[...] = 1
    return y

def unfit(x, needless):
    return x

SMALL = {"shape": (range(1, 9),)}
BOTH = {"dtype": ["float32", np.float64], **SMALL}
"""
PLUGIN = ("-p", "conformance.plugin")


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(conformance.__file__).parents[1]))

    def run(declarations, *options, name="test_kernels.py", start=pytester.runpytest_inprocess):
        (pytester.path / name).parent.mkdir(exist_ok=True)
        (pytester.path / name).write_text(KERNELS + declarations)
        return start(*PLUGIN, *options)

    return run


@pytest.fixture
def checks(monkeypatch):
    """The options of each call of `check`."""
    calls = []

    def check(*given, **options):
        calls.append(options)
        return conformance.check(*given, **options)

    check.__wrapped__ = conformance.check
    monkeypatch.setattr("conformance.testing.items.check", check)
    return calls


def test_there_is_one_item_for_each_operator_and_dtype(run):
    result = run(
        "class TestRoots:\n"
        "    test_it = conformance.as_test({'sqrt': skewed, 'exp': lambda x: np.exp(x)}, **BOTH)",
        "-v",
        "-m",
        "conformance",
    )
    result.stdout.fnmatch_lines(
        [
            "*::test_it?sqrt-float32? FAILED*",
            "*::test_it?sqrt-float64? PASSED*",
            "*::test_it?exp-float32? PASSED*",
            "*::test_it?exp-float64? PASSED*",
        ]
    )


def test_a_failure_fits_a_screen_and_its_command_works_when_pasted(run, pytester):
    declared = "test_it = conformance.as_test(skewed, 'sqrt', **BOTH)"
    options = ("-p", "no:cacheprovider", "--conformance-seed=7")
    run(declared, "--collect-only", name="it's $HOME/test_kernels.py")
    (failure,) = pytester.inline_run(*PLUGIN, *options).getfailures()
    lines = failure.longreprtext.splitlines()
    assert len(lines) <= 24
    label, command = lines[-1].split(maxsplit=1)
    assert label == "replay" and shlex.split(command)[-1] == "--conformance-seed=7"
    pasted = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=120)
    assert pasted.returncode == 1 and " 1 failed in " in pasted.stdout
    assert "\n".join(lines[:-1]) in pasted.stdout


def test_a_failing_witness_is_tried_first_until_it_passes(run, checks):
    declared = "test_it = conformance.as_test({}, 'sqrt', **SMALL)"
    run(declared.format("skewed"), "--conformance-seed=3").assert_outcomes(failed=1)
    again = run(declared.format("skewed"))
    again.stdout.fnmatch_lines(["*replay*--conformance-seed=3"])
    assert [bool(each.get("replay")) for each in checks] == [False, True]
    run(declared.format("sound")).assert_outcomes(passed=1)
    checks.clear()
    run(declared.format("sound")).assert_outcomes(passed=1)
    assert [each.get("replay") for each in checks] == [[]]


@pytest.mark.parametrize("content", ["{", '{"unexplained": [0, "AAAA"]}', '{"unexplained": [null, 7]}', None])
def test_a_broken_or_stale_witness_changes_nothing(run, pytester, content):
    run("test_it = conformance.as_test(skewed, 'sqrt', shape=(None, 3))").assert_outcomes(failed=1)
    (entry,) = (pytester.path / ".pytest_cache/v/conformance").iterdir()
    if content:
        entry.write_text(content)
    narrowed = "def narrow(x):\n    assert x.ndim == 1\n    return sound(x)\n"
    run(narrowed + "test_it = conformance.as_test(narrow, 'sqrt', **SMALL)").assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("kernel", "expected", "options", "outcomes", "said"),
    [
        ("skewed", "'Known.'", (), {"xfailed": 1, "failed": 1}, "?XPASS(strict)? Known."),
        ("skewed", "X('Known.', dtype='float32')", ("-rx",), {"xfailed": 1, "passed": 1}, "XFAIL*Known."),
        ("skewed", "X('Known.', dtype='float32')", ("--runxfail",), {"failed": 1, "passed": 1}, "WRONG*"),
        ("spoiling", "X('Known.', cause='input-changed')", (), {"xfailed": 2}, "*"),
        ("spoiling", "X('Known.', cause='unexplained')", (), {"failed": 2}, "*overwrites an array*"),
        ("unfit", "'Known.'", (), {"failed": 2}, "*needless*"),
    ],
)
def test_expected_failures_are_strict_and_narrow(run, kernel, expected, options, outcomes, said):
    result = run(
        f"X = conformance.xfail\ntest_it = conformance.as_test({kernel}, 'sqrt', xfail={expected}, **BOTH)",
        *options,
    )
    result.assert_outcomes(**outcomes)
    result.stdout.fnmatch_lines([said])


def test_a_remembered_failure_that_is_now_expected_hides_no_other(run):
    declared = (
        "def kernel(x):\n    return spoiling(x) * x.dtype.type({})\n"
        "test_it = conformance.as_test(kernel, 'sqrt', xfail={}, **SMALL)"
    )
    run(declared.format(1, "()")).assert_outcomes(failed=1)
    expected = "conformance.xfail('Known.', cause='input-changed')"
    result = run(declared.format("1.001 if len(x) > 4 else 1", expected))
    result.assert_outcomes(failed=1)
    result.stdout.no_fnmatch_line("*overwrites an array*")


def test_workers_give_one_report(run, pytester):
    pytest.importorskip("xdist")
    result = run(
        "test_bad = conformance.as_test(skewed, 'sqrt', **BOTH)\n"
        "test_good = conformance.as_test(sound, 'sqrt', **SMALL)\n"
        "test_unfit = conformance.as_test(unfit, 'sqrt')\n"
        "def test_other(): pass",
        *("-n", "2", "--conformance-report", "out", "--conformance-seed", "5"),
    )
    result.assert_outcomes(failed=2, passed=3)
    result.stdout.fnmatch_lines(["*replay*--conformance-seed=5", "Conformance report: *index.html"])
    out = pytester.path / "out"
    results = json.loads((out / "results.json").read_text())
    assert (results["seed"], results["targets"]) == (5, ["test_bad", "test_good"])
    assert len([row for row in results["coverage"] if row["conclusive"]]) == 3
    assert list(results["absent"]) == ["test_kernels.py::test_unfit[sqrt-float32]"]
    assert {(each["target"], each["dtype"]) for each in results["findings"]} == {("test_bad", "float32")}
    assert all((out / each["witness"]["path"]).is_file() for each in results["findings"])
    assert "test_good" in (out / "index.html").read_text()


def test_a_report_replaces_nothing_of_the_users(run, pytester):
    page = pytester.mkdir("out") / "index.html"
    page.write_text("mine")
    result = run("", "--conformance-report", "out")
    assert result.ret == pytest.ExitCode.USAGE_ERROR and page.read_text() == "mine"


def test_an_unrelated_run_imports_nothing_heavy(run, pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(
        "import sys\n"
        "def test_it():\n"
        "    ours = {m for m in sys.modules if m.startswith(('conformance', 'numpy', 'hypothesis'))}\n"
        "    assert ours == {'conformance', 'conformance.plugin'}"
    )
    pytester.runpytest_subprocess(*PLUGIN).assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("declare", "said"),
    [
        (lambda: as_test(abs), "its operator"),
        (lambda: as_test(abs, "sqr"), "Did you mean 'sqrt'"),
        (lambda: as_test(abs, "sqrt", dtypes="float32"), "Did you mean 'dtype'"),
        (lambda: as_test(abs, "sqrt", dtype=[]), "no dtype"),
        (lambda: as_test(abs, "sqrt", out="report"), "--conformance-report"),
        (lambda: as_test(abs, "sqrt", xfail=True), "needs a reason"),
        (lambda: as_test(abs, "sqrt", xfail=xfail("Slow.", dtype="float16")), "no operator and dtype"),
    ],
)
def test_a_mistake_in_a_declaration_is_explained(declare, said):
    with pytest.raises(UsageError, match=said):
        declare()
