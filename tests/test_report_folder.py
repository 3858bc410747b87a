"""Writing a report never harms an earlier one, or a file that the suite did not write."""

import errno
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import pytest
from sample_results import finding, sample, witnesses

from conformance.reports import folder
from conformance.reports.folder import check_writable, write_report
from conformance.reports.model import Results


def write(out: Path, *ids: str, partial: bool = False) -> Path:
    results = sample(findings=[finding(id=name) for name in ids], partial=partial)
    return write_report(results, witnesses(results), out)


def tree(root: Path) -> dict[str, bytes | None]:
    return {p.relative_to(root).as_posix(): p.read_bytes() if p.is_file() else None for p in root.rglob("*")}


def test_writes_page_results_and_witnesses(tmp_path: Path) -> None:
    out = tmp_path / "new" / "report"
    assert write(out, "a") == out / "index.html"
    assert set(tree(out)) == {"index.html", "results.json", "witnesses", "witnesses/a.npz"}
    assert (out / "witnesses/a.npz").read_bytes() == b"a"
    assert Results.from_json((out / "results.json").read_text()).findings == [finding(id="a")]


def test_removes_only_its_own_stale_witnesses(tmp_path: Path) -> None:
    write(tmp_path, "stale", "kept")
    (tmp_path / "witnesses/mine.npz").write_text("mine")
    write(tmp_path, "kept", "new")
    assert set(tree(tmp_path / "witnesses")) == {"mine.npz", "kept.npz", "new.npz"}


@pytest.mark.parametrize(
    "listed", ["../x.npz", "witnesses/../../x.npz", "{root}/x.npz", "witnesses/link.npz"]
)
def test_a_listed_path_outside_the_witnesses_is_left_alone(tmp_path: Path, listed: str) -> None:
    out, outside = tmp_path / "out", tmp_path / "x.npz"
    outside.write_text("mine")
    write(out, "a")
    (out / "witnesses/link.npz").symlink_to(outside)
    results = out / "results.json"
    results.write_text(results.read_text().replace("witnesses/a.npz", listed.format(root=tmp_path)))
    write(out, "b")
    assert (out / "witnesses/link.npz").read_text() == "mine"


def test_a_witness_cannot_be_written_elsewhere(tmp_path: Path) -> None:
    with pytest.raises(ValueError, match="witnesses/NAME"):
        write_report(sample(), {"witnesses/../../a.npz": b""}, tmp_path / "out")
    assert not tree(tmp_path)


@pytest.mark.parametrize("action", [check_writable, write])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("index.html", b"<h1>My site</h1>"),
        ("index.html/page", b""),
        ("results.json", b'{"format": 1, "findings": []}'),
        ("results.json", b"[1]"),
        ("results.json", b"\xff"),
        ("witnesses", b"a file"),
    ],
)
def test_refuses_a_strangers_file(
    tmp_path: Path, name: str, content: bytes, action: Callable[[Path], object]
) -> None:
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    before = tree(tmp_path)
    with pytest.raises(FileExistsError, match=f"did not write .*{Path(name).parts[0]}"):
        action(tmp_path)
    assert tree(tmp_path) == before


@pytest.mark.parametrize("name", ["index.html", "results.json", "witnesses"])
def test_refuses_a_link(tmp_path: Path, name: str) -> None:
    write(tmp_path / "other", "a")
    (tmp_path / name).symlink_to(tmp_path / "other" / name)
    with pytest.raises(FileExistsError, match=name):
        write(tmp_path, "b")


def test_check_creates_nothing(tmp_path: Path) -> None:
    check_writable(tmp_path / "a" / "b")
    assert not tree(tmp_path)


@pytest.mark.parametrize("out", ["file", "file/below"])
def test_check_names_a_file_in_the_way(tmp_path: Path, out: str) -> None:
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError, match=f"^Cannot write a report to .*{out}': Not a directory.$"):
        check_writable(tmp_path / out)


def test_check_names_a_read_only_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    # A folder's mode would not stop root.
    monkeypatch.setattr(os, "mkdir", Mock(side_effect=OSError(errno.EACCES, "Permission denied")))
    with pytest.raises(PermissionError, match=r"^Cannot write a report to .*: Permission denied.$"):
        check_writable(tmp_path / "out")


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    ("owner", "step", "call"),
    [
        (folder, "render_html", 1),
        *((Path, step, call) for step in ("write_bytes", "replace") for call in (1, 2, 3)),
    ],
)
def test_a_failure_leaves_the_earlier_report_whole(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, owner: object, step: str, call: int, error: BaseException
) -> None:
    write(tmp_path, "old")
    before = tree(tmp_path)
    real, calls = getattr(owner, step), []

    def fail_once(*args: Any) -> Any:
        calls.append(real(*args))
        if len(calls) == call:
            raise error
        return calls[-1]

    monkeypatch.setattr(owner, step, fail_once)
    with pytest.raises(type(error)):
        write(tmp_path, "new")
    assert tree(tmp_path) == before


def test_a_partial_report_stands_beside_a_complete_one_until_the_next(tmp_path: Path) -> None:
    write(tmp_path, "a")
    complete = tree(tmp_path)
    assert write(tmp_path, "b", partial=True) == tmp_path / "partial/index.html"
    assert write(tmp_path, "c", partial=True) == tmp_path / "partial/index.html"
    assert set(tree(tmp_path / "partial/witnesses")) == {"c.npz"}
    assert complete.items() < tree(tmp_path).items()
    write(tmp_path, "a")
    assert tree(tmp_path) == complete


def test_a_partial_report_takes_a_folder_with_no_complete_one(tmp_path: Path) -> None:
    assert write(tmp_path, "a", partial=True) == write(tmp_path, "b", partial=True) == tmp_path / "index.html"


def test_clearing_a_partial_report_spares_other_files(tmp_path: Path) -> None:
    write(tmp_path, "a")
    write(tmp_path, "b", partial=True)
    (tmp_path / "partial/notes.txt").write_text("mine")
    write(tmp_path, "a")
    assert tree(tmp_path / "partial") == {"notes.txt": b"mine"}


def test_a_complete_report_in_a_folder_named_partial_is_kept(tmp_path: Path) -> None:
    write(tmp_path / "partial", "a")
    before = tree(tmp_path / "partial")
    write(tmp_path, "b")
    assert tree(tmp_path / "partial") == before


def test_an_undecodable_message_does_not_lose_the_report(tmp_path: Path) -> None:
    page = write_report(replace(sample(0), absent={"cupy": "bad byte \udcff"}), {}, tmp_path)
    assert r"bad byte \udcff" in page.read_text(encoding="utf-8")
