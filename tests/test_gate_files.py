"""Stored files, settings, waivers and the gate's reports. Nothing here calls a library.

The samples are from `run --op var --dtype float16 --target numpy --profile quick`, and `accept`. A change
that fails on them would fail on users' files too, so it needs a new format number and new samples.
"""

import json
import re
from dataclasses import replace
from datetime import date
from pathlib import Path
from xml.etree import ElementTree

import pytest
from sample_results import HOSTILE, finding

from conformance import witnesses
from conformance.cli import main
from conformance.errors import UsageError
from conformance.gating import baselines
from conformance.gating.rerunning import rerun
from conformance.gating.settings import read_settings
from conformance.gating.waivers import waived, waiver_from
from conformance.reports import gate_text
from conformance.reports.changes import Change, Checked, Comparison, Gap
from conformance.reports.gate_folder import write_comparison
from conformance.reports.model import Results, Shard
from conformance.trials import Subject
from conformance.workers import Outcome

SAMPLES = Path(__file__).parent / "samples"
BASELINE, RESULTS = (SAMPLES / "baseline.txt").read_text(), (SAMPLES / "results.json").read_text()
CONFLICT = "<<<<<<< HEAD\n{0}=======\n{0}>>>>>>> other\n"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="file"):
    Path(name).write_bytes(text.encode())
    return name


def as_on_windows(text):
    return "\ufeff" + text.replace("\n", "\r\n")


def refusal(capsys, *words):
    assert main(list(map(str, words))) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize("form", [str, as_on_windows])
@pytest.mark.parametrize("text", [RESULTS, BASELINE], ids=["results", "baseline"])
def test_the_samples_give_the_sample_baseline(text, form, capsys):
    assert main(["accept", saved(form(text)), "--baseline", "new/baseline.txt"]) == 0
    assert Path("new/baseline.txt").read_text() == BASELINE
    assert "226 cases of 1 operator on numpy.\nKnown failures: 5. Lossy: 41." in capsys.readouterr().out


def test_the_sample_baseline_s_inputs_can_still_be_made():
    gone = Subject("numpy", lambda samples, _: [Outcome("skipped")] * len(samples), None)
    reruns = [rerun(unit, [gone]) for unit in baselines.from_text(BASELINE).units]
    assert [gap for each in reruns for gap in each.gaps] == []
    assert sum(change.count for each in reruns for change in each.changes if change.kind == "lost") == 226


def test_the_sample_witness():
    stored = witnesses.load(SAMPLES / "witness.npz")
    assert (stored.target, stored.cause, str(stored.sample.call)) == (
        "numpy",
        "narrow-intermediate-range",
        "var(x, ddof=0)",
    )
    assert stored.sample.call.arrays["x"].tolist() == [0.89990234375, 3.0, 400.0]


@pytest.mark.parametrize("text", [RESULTS, BASELINE], ids=["results", "baseline"])
def test_a_file_cut_anywhere_is_truncated(text):
    for length in [*range(0, len(text) - 2, 37), len(text) - 2]:
        with pytest.raises(UsageError, match="it is truncated"):
            baselines.read_either(Path(saved(text[:length])))


def test_a_witness_that_is_cut_or_newer(monkeypatch):
    whole = (SAMPLES / "witness.npz").read_bytes()
    for length in (0, 2, 100, len(whole) - 30):
        Path("cut.npz").write_bytes(whole[:length])
        with pytest.raises(UsageError, match="it is truncated"):
            witnesses.load(Path("cut.npz"))
    monkeypatch.setattr(witnesses, "FORMAT", 0)
    with pytest.raises(UsageError, match="format 1, which is newer"):
        witnesses.load(SAMPLES / "witness.npz")


def without(pattern):
    return re.sub(rf"(?m)^ *{pattern}.*\n", "", BASELINE, count=1)


DAMAGED = {
    "merge conflict at line 10": BASELINE.replace("targets numpy\n", CONFLICT.format("targets numpy\n")),
    "merge conflict at line 2": as_on_windows(RESULTS.replace(' "format": 1,\n', CONFLICT.format(""))),
    "format 2, which is newer": BASELINE.replace("format 1", "format 2").replace("end\n", ""),
    "format 7, which is newer": RESULTS.replace('"format": 1', '"format": 7'),
    "line 14 is damaged": BASELINE.replace("on numpy ....", "on numpy ...", 1),
    "a line is missing after line 16": without("wrong "),
    "disagree about numpy": without("on numpy"),
    "disagree about torch": BASELINE.replace("targets numpy", "targets numpy torch"),
    "no cases": BASELINE.partition("\nunit")[0] + "end\n",
    "not a baseline": "some\nnotes\n",
    "not JSON, from line 3": RESULTS.replace('"created"', "created"),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_damage_is_named(cause, capsys):
    assert cause in refusal(capsys, "diff", saved(DAMAGED[cause]), SAMPLES / "baseline.txt")


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [({"partial": True}, "--resume"), ({"partial": True, "shard": Shard(1, 2, True, {})}, "merge")],
)
def test_a_partial_run_is_neither_accepted_nor_passed(changes, remedy, capsys):
    saved(replace(Results.from_json(RESULTS), **changes).to_json())
    assert remedy in refusal(capsys, "accept", "file", "--baseline", "baseline.txt")
    assert remedy in refusal(capsys, "diff", SAMPLES / "baseline.txt", "file")
    assert not Path("baseline.txt").exists()


def test_accept_replaces_a_conflicted_baseline_and_no_other_file(capsys):
    conflicted = saved(DAMAGED["merge conflict at line 10"])
    assert main(["accept", str(SAMPLES / "results.json"), "--baseline", conflicted]) == 0
    assert Path(conflicted).read_text() == BASELINE
    for text in ("my notes\n", RESULTS, BASELINE.replace("format 1", "format 12")):
        assert "choose another" in refusal(
            capsys, "accept", SAMPLES / "results.json", "--baseline", saved(text)
        )
        assert Path("file").read_text() == text


def test_a_failed_write_leaves_the_baseline_whole(monkeypatch, capsys):
    def half(path, data):
        with path.open("wb") as file:
            file.write(data[:100])
        raise OSError(28, "No space left on device")

    saved(BASELINE)
    monkeypatch.setattr(Path, "write_bytes", half)
    assert "No space" in refusal(capsys, "accept", SAMPLES / "results.json", "--baseline", "file")
    assert [(each.name, each.read_text()) for each in Path().iterdir()] == [("file", BASELINE)]


def test_diff_tells_what_was_left_out_from_other_cases(capsys):
    fewer = re.sub(r"unit var float16 forward\n.*?\n\n", "", BASELINE, flags=re.DOTALL)
    assert main(["diff", str(SAMPLES / "results.json"), saved(fewer)]) == 1
    assert "lost coverage: numpy var float16" in capsys.readouterr().out
    assert main(["diff", saved(fewer), str(SAMPLES / "results.json")]) == 0
    others = re.sub(r"(?m)^(  call .*)[0-9a-f]{4}$", r"\1zzzz", BASELINE)
    assert "other inputs" in refusal(capsys, "diff", SAMPLES / "results.json", saved(others))
    assert "no numpy" in refusal(
        capsys, "diff", SAMPLES / "baseline.txt", saved(BASELINE.replace("numpy", "jax"))
    )


@pytest.mark.parametrize("form", [str, as_on_windows])
def test_the_documented_settings(form):
    page = (Path(__file__).parents[1] / "docs" / "gate.md").read_text()
    Path("project").mkdir()
    saved(form("".join(re.findall(r"```toml\n(.*?)```", page, re.DOTALL))), "project/pyproject.toml")
    settings = read_settings(Path("project/pyproject.toml"))
    assert (settings.baseline, settings.strict) == ("project/numerics.baseline", False)
    assert [(str(each.versions), each.expires) for each in settings.waivers] == [("<2.4", date(2030, 6, 30))]


WAIVER = '[[tool.conformance.waivers]]\nreason = "known"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.conformance]\nstrikt = true", "Did you mean 'strict'?"),
        ('[tool.conformance]\nstrict = "false"', "'strict' must be true or false"),
        ("[tool.conformance]\njobs = 0", "at least 1"),
        ("[tool.conformance", "it is not TOML"),
        ("[tool.conformance]\n" + CONFLICT.format("strict = true\n"), "merge conflict at line 2"),
        ("[tool.conformance]", "no baseline at numerics.baseline"),
        ('[[tool.conformance.waivers]]\noperator = "var"', "waiver 1: It needs a 'reason'"),
        (WAIVER, "must name an 'operator' or a 'cause'"),
        (WAIVER + 'operator = "varr"', "Did you mean 'var'?"),
        (WAIVER + 'operator = "var"\nexpire = 2030-01-01', "Did you mean 'expires'?"),
        (WAIVER + 'operator = "var"\nexpires = "01/02/2030"', "a date such as"),
        (WAIVER + 'operator = "var"\nversions = "2.3"', "a range such as"),
    ],
)
def test_bad_settings(text, message, capsys):
    saved(text, "pyproject.toml")
    assert message in refusal(capsys, "gate")


CHANGE = Change(
    "new", "var", "jax:jit", "float32", False, "passes", "wrong", "unexplained", 2, 9, "x=[3]", ""
)
BLOCKED = Comparison(
    {"jax": "0.9.2"}, {"jax": "0.10.0rc1"}, False, [Checked("var", "jax:jit", 9)], [CHANGE], []
)


@pytest.mark.parametrize(
    ("fields", "stale"),
    [
        ({}, ""),
        ({"target": "jax", "dtype": ["float16", "float32"], "kind": "new", "gradient": False}, ""),
        ({"versions": ">0.9.2,<0.11", "expires": date(2030, 1, 2)}, ""),
        ({"expires": date(2030, 1, 1)}, "expired on 2030-01-01"),
        ({"versions": "==0.9.*"}, "is for versions ==0.9.*, and this is jax 0.10.0rc1"),
        ({"target": "jax:eager"}, "reaches nothing"),
        ({"target": "jax:cuda"}, "reaches nothing"),
        ({"operator": "std"}, "reaches nothing"),
        *(({key: value}, "matches no change") for key, value in [("dtype", "float16"), ("kind", "lost")]),
        *(({key: value}, "matches no change") for key, value in [("gradient", True), ("cause", "other")]),
    ],
)
def test_a_waiver_holds_or_is_stale(fields, stale):
    found = waived(BLOCKED, [waiver_from({"operator": "var", "reason": "known"} | fields)], date(2030, 1, 2))
    assert (found.status, len(found.stale)) == ((1, 1) if stale else (0, 0))
    assert all(stale in line for line in found.stale)


def test_what_decides_the_status():
    lossy = replace(BLOCKED, changes=[replace(CHANGE, kind="lossy")])
    assert (lossy.status, replace(lossy, strict=True).status) == (0, 1)
    gap = replace(BLOCKED, changes=[], gaps=[Gap("var", "jax:jit", 9, "it was interrupted")])
    assert waived(gap, [waiver_from({"operator": "var", "reason": "known"})], date(2030, 1, 1)).status == 2
    assert ElementTree.fromstring(gate_text.junit(gap)).get("errors") == "1"


def test_a_library_s_words_stay_text():
    words = f"{HOSTILE} | `@team` \x1b[2J\x00\n# <script>alert(1)</script>"
    shown = finding(explanation=words, witness=replace(finding().witness, got=words))
    change = replace(CHANGE, cause=words, detail=words, example=words, finding=shown)
    write_comparison(replace(BLOCKED, changes=[change], stale=[words]), {}, Path("out"))
    assert "<script>alert" not in Path("out/index.html").read_text()
    assert "@team" in ElementTree.parse("out/junit.xml").find(".//failure").text
    (row,) = [line for line in Path("out/summary.md").read_text().splitlines() if "new failure" in line]
    assert len(re.findall(r"(?<!\\)\|", row)) == 7
    assert not re.search("[<@]", re.sub(r"(`+) .* \1", "", row))


def test_reports_replace_only_a_gate_s_own_files():
    out, shown = Path("out"), finding()
    write_comparison(
        replace(BLOCKED, changes=[replace(CHANGE, finding=shown)]), {shown.witness.path: b"1"}, out
    )
    saved("mine", "out/witnesses/mine.npz")
    write_comparison(replace(BLOCKED, changes=[]), {}, out)
    assert json.loads((out / "gate.json").read_text())["verdict"] == "passed"
    assert [each.name for each in (out / "witnesses").iterdir()] == ["mine.npz"]
    saved("<testsuites/>", "out/junit.xml")
    with pytest.raises(FileExistsError, match=r"junit\.xml"):
        write_comparison(BLOCKED, {}, out)
