"""In every kind of report, users' text stays text, and the home directory and the environment stay out."""

import base64
import gzip
import json
import os
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from sample_results import HOSTILE, finding, sample

from conformance.reports import gate_text
from conformance.reports.changes import Change, Checked, Comparison, Gap
from conformance.reports.folder import check_folder, write_folder, write_report
from conformance.reports.gate_folder import write_comparison
from conformance.reports.html import render_page
from conformance.reports.privacy import private
from conformance.reproducers import comment

AWKWARD = [
    HOSTILE,
    "a|b\\|c `d` ``",
    "one\ntwo\r\n# three",
    "\0\udcff\ufffe]]>",
    "*[x](y)* <b>",
    "encoding: no",
]
SECRET = "hunter2hunter2"


def saying(text):
    plain = finding(explanation=text, expression=text, replay=text, reproducer=text)
    return replace(plain, witness=replace(plain.witness, got=text, trace=text, peers={"numpy": text}))


def comparison(text):
    change = Change(
        "new", text, text, "float32", False, "passes", "error", text, 1, 2, text, text, saying(text)
    )
    checked, gaps = [Checked(text, text, 2)], [Gap(text, text, 1, text)]
    return Comparison({"a": "1"}, {"a": text}, False, checked, [change], gaps, [text])


@pytest.mark.parametrize("text", AWKWARD, ids=range(len(AWKWARD)))
def test_markdown_junit_and_scripts_keep_their_structure(text):
    def structure(text):
        tokens = MarkdownIt().enable("table").parse(gate_text.markdown(comparison(text)))
        inline = [child.type for token in tokens for child in token.children or () if child.type != "text"]
        elements = ElementTree.fromstring(gate_text.junit(comparison(text))).iter()
        return [token.type for token in tokens], inline, [each.tag for each in elements]

    assert structure(text) == structure("plain")
    assert not compile(comment(text).encode(), "script", "exec").co_names


def readable(path):
    """With a page's packed data unpacked."""
    text = path.read_text(encoding="utf-8")
    packed = re.findall(r'"(H4sI[^"]+)"', text)
    return "".join([text, *(gzip.decompress(base64.b64decode(each)).decode() for each in packed)])


def test_no_report_shows_the_home_directory_or_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/o'neil_x")
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)
    monkeypatch.setenv("SHORT_SETTING", "on")
    text = f"OSError: /home/o'neil_x/bin/python refused {SECRET} in {os.environ!r}"
    results = sample(findings=[saying(text)], absent={"cupy": text}, partial=True, failure=text)
    write_report(results, {}, tmp_path / "run")
    write_comparison(comparison(text), {}, tmp_path / "gate")
    write_folder(tmp_path / "other", "sweep", "", {"rows": [{text: text}]})
    files = [path for path in tmp_path.glob("*/*") if path.stat().st_size]
    assert len(files) == 7
    for path in files:
        content = readable(path)
        assert "/bin/python refused" in content, path
        assert not re.search(f"neil|{SECRET}|SHORT.{{1,6}}SETTING", content), path


@pytest.mark.parametrize(
    ("home", "text", "shown"),
    [
        ("/root", "'/root/a.py', /root.", "'~/a.py', ~."),
        ("/root/", "/rooted /root-2 /root.txt /a/root/b", "/rooted /root-2 /root.txt /a/root/b"),
        ("/", "a / b in /tmp", "a / b in /tmp"),
    ],
)
def test_only_the_home_directory_itself_is_hidden(monkeypatch, home, text, shown):
    monkeypatch.setenv("HOME", home)
    assert private(text) == shown


@pytest.mark.parametrize(
    "value", ["one-pass-variance", "jax:eager,jax:jit", "2.8.0a0+5228986", "float32,bfloat16"]
)
def test_a_variable_that_happens_to_say_what_a_report_says_hides_nothing(monkeypatch, value):
    monkeypatch.setenv("CI_CHOICE", value)
    assert private(f"It is {value}.") == f"It is {value}."


def test_a_command_replaces_only_its_own_folder(tmp_path):
    page = render_page(
        "gate.html", command="sweep", comparison=comparison("a"), text=gate_text, kinds={"new": ""}
    )
    for count in (1, 2):
        found = finding(id=f"n{count}")
        write_folder(
            tmp_path, "sweep", page, {"count": count, "findings": [found]}, {found.witness.path: b""}
        )
    assert os.listdir(tmp_path / "witnesses") == ["n2.npz"]
    assert json.loads((tmp_path / "results.json").read_text())["count"] == 2
    with pytest.raises(FileExistsError, match="a report of 'conformance sweep'"):
        check_folder(tmp_path, "audit")
    with pytest.raises(FileExistsError, match="a report of 'conformance sweep'"):
        write_report(sample(0), {}, tmp_path)
