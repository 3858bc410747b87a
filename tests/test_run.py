"""The command line, end to end, on the real libraries."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import confirm
import psutil
import pytest

from conformance.cases import Case
from conformance.cli import main
from conformance.reports.model import Results
from conformance.running.examination import examine
from conformance.signatures import Operand
from conformance.targets import Target
from conformance.trials import subject_for
from conformance.workers import Worker

COMMAND = [sys.executable, "-m", "conformance"]


def run(folder, *words):
    done = subprocess.run([*COMMAND, "run", "--out", folder, *words], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(done.stdout.splitlines()) <= 24
    assert done.stdout.endswith(f"{folder}/index.html\n")
    return Results.from_json((folder / "results.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("report")


@pytest.fixture(scope="module")
def results(folder):
    return run(folder, "--op", "mean,var,std", "--target", "numpy,torch", "--dtype", "float32,float16")


def one(results, **wanted):
    matches = [
        each for each in results.findings if all(getattr(each, key) == value for key, value in wanted.items())
    ]
    assert matches, wanted
    return matches[0]


KNOWN = [
    {"target": "torch", "operator": "var", "grade": "convention", "cause": "default-ddof-1"},
    {"target": "torch", "grade": "convention", "cause": "empty-axis-reduces-all"},
    {"target": "torch", "operator": "std", "gradient": True, "cause": "zero-subgradient"},
    {
        "target": "numpy",
        "operator": "var",
        "dtype": "float16",
        "grade": "wrong",
        "cause": "narrow-intermediate-range",
    },
    {
        "target": "numpy",
        "operator": "mean",
        "dtype": "float32",
        "grade": "lossy",
        "cause": "strided-summation",
    },
]


@pytest.mark.parametrize("wanted", KNOWN, ids=lambda wanted: wanted["cause"])
def test_known_divergences_come_out_unaided(results, folder, wanted, capsys):
    finding = one(results, **wanted)
    assert confirm.reproduces(finding)
    assert main(["replay", str(folder / finding.witness.path)]) == 1
    assert capsys.readouterr().out.startswith(finding.grade.upper())
    assert main(["replay", str(folder / finding.witness.path), "--target", "conformance:cpu"]) == 0


def test_jax_standardize_cancels_and_the_stable_algorithm_does_not(tmp_path):
    results = run(
        tmp_path, "--op", "normalize", "--target", "jax:jit", "--dtype", "float32", "--profile", "quick"
    )
    finding = one(results, cause="one-pass-variance", grade="wrong", gradient=False, composed=False)
    assert confirm.is_confirmed(finding, tmp_path)
    assert confirm.reproduces(finding)
    (tmp_path / "fixed.py").write_text(
        finding.reproducer.replace("standardize(x, ", "standardize(x, algorithm='stable', ")
    )
    assert subprocess.run([sys.executable, tmp_path / "fixed.py"], capture_output=True).returncode == 0


def test_every_wrong_is_confirmed_by_the_oracle(results, folder):
    wrong = [each for each in results.findings if each.grade == "wrong"]
    assert wrong
    assert [each.id for each in wrong if not confirm.is_confirmed(each, folder)] == []


def test_our_own_column_is_exact(results):
    ours = [row for row in results.coverage if row.target == "conformance:cpu"]
    assert sum(row.grades["exact"] for row in ours) > 0.99 * sum(row.cases for row in ours)
    assert not any(each.target == "conformance:cpu" for each in results.findings)


def test_what_did_not_run_is_skipped(results):
    (row,) = (
        row
        for row in results.coverage
        if (row.operator, row.target, row.dtype, row.gradient) == ("var", "numpy", "float32", True)
    )
    assert (row.cases, row.grades) == (0, {})
    assert sum(row.skipped.values()) > 100


def test_conventions_are_filled_in_from_the_run(results):
    answers = {
        (row.operator, row.question): {name: each.text for name, each in row.answers.items()}
        for row in results.conventions
    }
    assert answers["var", "What is the default?"] == {"conformance:cpu": "0", "numpy": "0", "torch": "1"}
    assert answers["std", "What is the gradient at zero variance?"]["torch"] == "0"


def test_the_number_of_jobs_changes_nothing(tmp_path):
    words = [
        "--op",
        "var,round",
        "--target",
        "numpy",
        "--dtype",
        "float16",
        "--profile",
        "quick",
        "--seed",
        "3",
    ]
    first, second = (run(tmp_path / jobs, *words, "--jobs", jobs) for jobs in ("1", "2"))
    assert first.findings
    assert (first.findings, first.coverage) == (second.findings, second.coverage)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "--op", "vra"], "Did you mean 'var'?"),
        (["run", "--target", "troch"], "Did you mean 'torch'?"),
        (["run", "--dtype", "flaot32"], "Did you mean 'float32'?"),
        (["run", "--profile", "quik"], "Did you mean 'quick'?"),
        (["run", "--traget", "torch"], "Did you mean '--target'?"),
        (["rnu"], "Did you mean 'run'?"),
        (["run", "--op", ""], "selects nothing"),
        (["run", "--jobs", "0"], "not a positive integer"),
        (["run", "--op", "cosine_similarity", "--dtype", "int8"], "Nothing is selected"),
        (
            ["run", "--op", "round", "--target", "numpy", "--dtype", "bfloat16", "--profile", "quick"],
            "Nothing ran",
        ),
        (["run", "--python", "no-such-python"], "Cannot run the interpreter"),
        (["replay", "missing.npz"], "Cannot read missing.npz"),
    ],
)
def test_bad_requests_exit_2_with_one_line(words, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert list(tmp_path.iterdir()) == []


def test_absent_libraries_are_named_and_refused_if_asked_for(tmp_path, monkeypatch, capsys):
    for library in ("torch", "jax"):
        (tmp_path / f"{library}.py").write_text(f"raise ModuleNotFoundError('No module named {library}')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    results = run(tmp_path / "out", "--op", "sort", "--dtype", "int8", "--profile", "quick")
    assert results.targets == ["conformance:cpu", "numpy"]
    assert set(results.absent) == {"torch", "jax", "torch:cuda", "jax:cuda", "cupy"}
    before = (tmp_path / "out" / "index.html").read_bytes()
    assert main(["run", "--target", "numpy,torch", "--out", str(tmp_path / "out")]) == 2
    assert "torch cannot be imported" in capsys.readouterr().err
    assert (tmp_path / "out" / "index.html").read_bytes() == before


def test_list(capsys):
    assert main(["list", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert {"var", "normalize", "slice", "matmul"} <= {each["name"] for each in listed["operators"]}
    assert "jax:jit" in listed["targets"]


def test_ctrl_c_stops_every_worker_and_leaves_a_partial_report(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    process = subprocess.Popen(
        [*COMMAND, "run", "--target", "numpy", "--out", tmp_path],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    family, deadline = [], time.monotonic() + 120
    while (
        not any(each.ppid() != process.pid for each in family) and time.monotonic() < deadline
    ):  # a lane's worker
        time.sleep(0.5)
        family = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    out, err = process.communicate(timeout=30)
    assert (process.returncode, err, "PARTIAL" in out) == (130, "", True)
    assert Results.from_json((tmp_path / "results.json").read_text()).partial
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert [
        each for each in psutil.wait_procs(family, timeout=5)[1] if each.status() != psutil.STATUS_ZOMBIE
    ] == []


FRAGILE = """
from conformance.adapters.binding import Binding
from conformance.adapters.for_numpy import NumPy

class Fragile(NumPy):
    bindings = {"sum": lambda call: Binding(
        "os.abort() if np.isnan(x).any() else time.sleep(99) if np.isinf(x).any() else x.sum()",
        imports="import os, time"
    )}

ADAPTER = Fragile()
"""


def test_a_crash_and_a_hang_are_findings_and_the_run_goes_on(tmp_path):
    (tmp_path / "fragile.py").write_text(FRAGILE)
    cases = [
        Case("sum", "float32", False, {"x": Operand((5,))}, {}, ("pixels", bad, "ramp"), 0)
        for bad in ("one_nan", "infinite")
    ]
    with Worker("fragile", adapter_path=tmp_path / "fragile.py", timeout=1) as worker:
        harvest = examine(cases, [subject_for(Target("fragile"), worker)])
    crash, hang = harvest.findings
    assert [(each.grade, each.cause) for each in (crash, hang)] == [("error", "crashed"), ("error", "hung")]
    assert crash.witness.inputs["x"].startswith("[nan")
    assert confirm.reproduces(crash)
    assert (harvest.coverage[0].cases, harvest.coverage[0].grades["error"]) == (6, 2)


def test_the_wheel_holds_every_module_and_template(tmp_path):
    root = Path(__file__).parents[1]
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", tmp_path, root], check=True, capture_output=True
    )
    held = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    sources = [path for name in ("adapters", "references", "reports") for path in (root / name).rglob("*")]
    wanted = {
        f"conformance/{path.relative_to(root)}"
        for path in sources
        if path.suffix == ".py" or path.parent.name == "templates"
    }
    wanted |= {str(path.relative_to(root)) for path in (root / "conformance").rglob("*.py")}
    assert wanted <= held
    assert {name.split("/")[0] for name in held if "dist-info" not in name} == {"conformance"}
