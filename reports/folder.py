"""Put a report on disk without harming an earlier report, or any file that the suite did not write."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conformance.reports.html import render_html
from conformance.reports.model import Results
from conformance.reports.stored import json_text, write_together

PAGE = "index.html"
RESULTS = "results.json"
WITNESSES = "witnesses"
PARTIAL = "partial"
WITNESS_PATH = re.compile(rf"{WITNESSES}/[^/\\\0]+\.npz")
# Near the top of each file, so that a later command can tell it from a stranger's.
_MAKERS = {
    PAGE: re.compile(rb'<meta name="generator" content="numerical-conformance (\w+)">'),
    RESULTS: re.compile(rb'\A{\s*"generator": "numerical-conformance (\w+)"'),
}


@dataclass(frozen=True)
class _Earlier:
    """The report that a folder already holds."""

    finished: bool
    witnesses: frozenset[str]


def check_access(out: Path) -> None:
    try:
        nearest = next(path for path in (out, *out.parents) if os.path.lexists(path))
        tempfile.TemporaryDirectory(dir=nearest).cleanup()
        if (out / WITNESSES).is_dir():
            tempfile.TemporaryDirectory(dir=out / WITNESSES).cleanup()
    except OSError as error:
        raise type(error)(f"Cannot write a report to {str(out)!r}: {error.strerror}.") from error
    witnesses = out / WITNESSES
    if witnesses.is_symlink() or (witnesses.exists() and not witnesses.is_dir()):
        raise _not_ours(witnesses)


def check_ours(path: Path, signature: bytes = b"") -> None:
    """Raise FileExistsError if something is there that is not a plain file with this near its top."""
    if os.path.lexists(path):
        if not _is_plain_file(path):
            raise _not_ours(path)
        with path.open("rb") as file:
            if signature not in file.read(1024):
                raise _not_ours(path)


def check_folder(out: Path, command: str) -> None:
    """Raise now, with a one-line OSError, what `write_folder` would raise after the work. Creates nothing."""
    check_access(out)
    for name in _MAKERS:
        _check_maker(out / name, command)


def _check_maker(path: Path, *commands: str) -> None:
    check_ours(path)
    if path.exists():
        with path.open("rb") as file:
            found = _MAKERS[path.name].search(file.read(1024))
        if not found:
            raise _not_ours(path)
        if (maker := found[1].decode()) not in commands:
            raise FileExistsError(
                f"{str(path.parent)!r} holds a report of 'conformance {maker}'. Choose another --out."
            )


def write_folder(out: Path, command: str, page: str, data: Mapping[str, Any]) -> Path:
    """Write a command's page and results, in place of its earlier ones. Returns the page's path.

    `page` is from `render_page` with the same `command`. `data` must be strict JSON: no NaN, no infinity.
    """
    check_folder(out, command)
    text = json_text({"generator": f"numerical-conformance {command}", **data})
    write_together({RESULTS: text.encode(), PAGE: page.encode(errors="backslashreplace")}, out)
    return out / PAGE


def check_writable(out: Path) -> None:
    """Raise now, with a one-line OSError, what `write_report` would raise after the run. Creates nothing."""
    check_access(out)
    _earlier_report(out)


def write_report(results: Results, witnesses: dict[str, bytes], out: Path) -> Path:
    """Write the page, the results and the witnesses (by `Witness.path`), and return the page's path."""
    for name in witnesses:
        if not WITNESS_PATH.fullmatch(name):
            raise ValueError(f"A witness is stored as '{WITNESSES}/NAME.npz', not as {name!r}.")
    check_writable(out)
    earlier = _earlier_report(out)
    if not results.finished and earlier and earlier.finished:
        return write_report(results, witnesses, out / PARTIAL)

    # A witness's name holds a hash of its content, so one that is already there stays.
    files = {name: data for name, data in witnesses.items() if not os.path.lexists(out / name)}
    files[RESULTS] = results.to_json().encode()
    files[PAGE] = render_html(results).encode()
    write_together(files, out)

    # The new report is whole by now. Leftovers that will not go are no reason to fail.
    with contextlib.suppress(OSError):
        if earlier:
            in_use = {finding.witness.path for finding in results.findings}.union(witnesses)
            remove(out, earlier.witnesses - in_use)
        if results.finished:
            _clear_partial(out / PARTIAL)
    return out / PAGE


def _earlier_report(folder: Path) -> _Earlier | None:
    """Raises FileExistsError if a name that a report needs is taken by something else."""
    page, results = folder / PAGE, folder / RESULTS
    _check_maker(page, "run", "check")
    check_ours(results)
    if not results.exists():
        return _Earlier(finished=True, witnesses=frozenset()) if page.exists() else None
    # Read only what every format has, so that one version of the suite can replace another's report.
    try:
        data = json.loads(results.read_bytes())
        if "format" in data and "suite" in data["environment"]:
            listed = (finding["witness"]["path"] for finding in data["findings"])
            finished = data["shard"]["finished"] if data.get("shard") else not data["partial"]
            return _Earlier(finished, frozenset(filter(WITNESS_PATH.fullmatch, listed)))
    except (KeyError, TypeError, ValueError):
        pass
    raise _not_ours(results)


def _not_ours(path: Path) -> FileExistsError:
    return FileExistsError(f"The suite did not write {str(path)!r}. Move it, or choose another folder.")


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def remove(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        if _is_plain_file(folder / name):
            (folder / name).unlink()


def _clear_partial(folder: Path) -> None:
    check_access(folder)
    earlier = _earlier_report(folder)
    if earlier and not earlier.finished:
        remove(folder, [*earlier.witnesses, PAGE, RESULTS])
        for empty in (folder / WITNESSES, folder):
            with contextlib.suppress(OSError):  # it holds someone else's files
                empty.rmdir()
