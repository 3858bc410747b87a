"""Run, accept and gate from the command line, on NumPy and on a NumPy with something planted in it."""

import json
import shlex
import shutil
import sys
from xml.etree import ElementTree

import confirm
import msgspec
import pytest

from conformance import commands
from conformance.cli import main
from conformance.gating.baselines import read_baseline
from conformance.reports.model import Finding

PLANTS = """
import numpy as np
mean = np.mean
np.mean = lambda x, **options: mean(x, **options) * np.float32(1.001)
del np.sum
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "pyproject.toml").write_text('[tool.conformance]\nbaseline = "baseline.txt"\njobs = 1\n')
    selection = ["--op", "sum,mean", "--target", "numpy", "--dtype", "float32", "--profile", "quick"]
    assert main(["run", *selection, "--jobs", "1", "--out", str(folder / "report")]) == 0
    assert main(["accept", str(folder / "report"), "--config", str(folder / "pyproject.toml")]) == 0
    return folder


@pytest.fixture(autouse=True)
def below_the_project(project, monkeypatch):
    (project / "below").mkdir(exist_ok=True)
    monkeypatch.chdir(project / "below")


def interpreter(folder, **modules):
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(source)
    path = folder / "python"
    path.write_text(
        f'#!/bin/sh\nPYTHONPATH={shlex.quote(str(folder))} exec {shlex.quote(sys.executable)} "$@"\n'
    )
    path.chmod(0o755)
    return str(path)


def junit(out):
    root = ElementTree.parse(out / "junit.xml").getroot()
    return [int(root.get(name)) for name in ("tests", "failures", "errors")]


def test_an_unchanged_library_passes(tmp_path):
    assert main(["gate", "--strict", "--jobs", "2", "--out", str(tmp_path)]) == 0
    assert json.loads((tmp_path / "gate.json").read_text())["changes"] == []
    assert junit(tmp_path) == [2, 0, 0]


def test_a_regression_and_a_lost_operator_block(tmp_path, capsys):
    python, out = interpreter(tmp_path, sitecustomize=PLANTS), tmp_path / "out"
    assert main(["gate", "--python", python, "--out", str(out)]) == 1
    printed = capsys.readouterr().out
    assert "new failure: numpy mean float32" in printed
    assert "lost coverage: numpy sum float32" in printed
    assert junit(out) == [2, 2, 0]
    assert "np.sum does not exist" in (out / "summary.md").read_text()
    shown = json.loads((out / "gate.json").read_text())["changes"][0]["finding"]
    finding = msgspec.convert(shown, Finding)
    assert not confirm.reproduces(finding)  # on the NumPy that was accepted
    assert main(["replay", str(out / finding.witness.path), "--python", python]) == 1


def test_an_absent_target_is_2_and_the_reports_say_so(tmp_path, capsys):
    python, out = interpreter(tmp_path, numpy="raise ImportError('gone')"), tmp_path / "out"
    assert main(["gate", "--python", python, "--out", str(out)]) == 2
    assert "numpy cannot be imported" in capsys.readouterr().err
    assert junit(out) == [2, 0, 2]


def test_an_interrupted_gate_does_not_pass(tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("conformance.running.crews.Crew.map", interrupted)
    assert main(["gate", "--out", str(tmp_path)]) == 130
    assert "Incomplete" in (tmp_path / "index.html").read_text()


def test_a_run_s_report_is_not_replaced(project, capsys):
    assert main(["gate", "--out", str(project / "report")]) == 2
    assert "holds a run's report" in capsys.readouterr().err


def test_a_blocked_gate_prints_the_commands_that_accept_its_changes(project, tmp_path, monkeypatch, capsys):
    python = interpreter(tmp_path, sitecustomize=PLANTS)
    shutil.copy(project / "baseline.txt", tmp_path / "numerics.baseline")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONFORMANCE_THREADS", "1")
    assert main(["gate", "--python", python]) == 1
    for line in capsys.readouterr().out.splitlines()[-2:]:
        assert main(shlex.split(line)[1:]) == 0
    assert "Not compared" not in capsys.readouterr().out
    old, new = (read_baseline(path) for path in (project / "baseline.txt", tmp_path / "numerics.baseline"))
    assert [unit.title for unit in new.units] == [unit.title for unit in old.units]
    assert main(["accept", "conformance-gate"]) == 2
    assert "holds a gate's report" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["absent.baseline", "."])
def test_a_missing_baseline_says_how_to_make_one(name, capsys):
    assert main(["gate", "--baseline", name]) == 2
    assert "then 'conformance accept" in capsys.readouterr().err


def test_a_long_gate_shows_progress_in_a_log(monkeypatch, capsys):
    with commands.progress_bar() as progress:
        progress(1, 9)
        monkeypatch.setattr(commands, "_QUIET_SECONDS", 0)
        progress(2, 9)
    assert capsys.readouterr().err == "Judged 2 of 9 in 0 min.\n"
