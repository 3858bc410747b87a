"""The terminal's text. After an intended change, run with UPDATE_SNAPSHOTS=1 and read the diff."""

import os
import shlex
from pathlib import Path

import pytest
from rich.cells import cell_len
from sample_results import finding, hostile, sample

from conformance.reports.terminal import describe_finding, summary

FOLDER = Path("conformance-report")
PAGE = FOLDER / "index.html"
TEXTS = {
    "summary": summary(sample(), PAGE),
    "summary-partial-empty": summary(sample(0, partial=True), PAGE),
    "finding": describe_finding(finding(), FOLDER),
    "finding-composed": describe_finding(
        finding(composed=True, gradient=True, remedy="", evidence="", explanation="Raised:\ntwo lines"),
        FOLDER,
    ),
}


@pytest.mark.parametrize("name", TEXTS)
def test_snapshot(name: str) -> None:
    snapshot = Path(__file__).parent / "snapshots" / f"{name}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(TEXTS[name] + "\n", encoding="utf-8")
    assert TEXTS[name] + "\n" == snapshot.read_text(encoding="utf-8")


@pytest.mark.parametrize("absent", [0, 1, 2, 3, 40])
@pytest.mark.parametrize("partial", [False, True])
def test_summary_fits_one_screen(absent: int, partial: bool) -> None:
    results = sample(
        findings=[
            finding(cause=f"cause-{n}", operator="字" * 90, explanation="so\n" * 90) for n in range(99)
        ],
        absent={f"library{n}": "no\nsuch module " * 30 for n in range(absent)},
        partial=partial,
    )
    path = Path("deep/" * 40, "index.html")
    *lines, last = summary(results, path).splitlines()
    assert 21 < len(lines) < 24
    assert max(map(cell_len, lines)) == 100
    assert last == f"Report: {path}"


def test_control_characters_are_spelt_out() -> None:
    results = hostile(sample())
    for text in (summary(results, Path("a\x1b[2J")), describe_finding(results.findings[0], Path("a\rb"))):
        assert text.replace("\n", "").isprintable()
        assert r"\x1b[2J" in text


def test_replay_command_survives_a_shell() -> None:
    last = describe_finding(finding(id="a"), Path("my $report")).splitlines()[-1]
    assert shlex.split(last) == ["replay", "conformance", "replay", "my $report/witnesses/a.npz"]
