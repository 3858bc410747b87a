"""Put a report on disk without harming an earlier report, or any file that the suite did not write."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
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


def write_folder(
    out: Path, command: str, page: str, data: Mapping[str, Any], witnesses: Mapping[str, bytes] | None = None
) -> Path:
    """Write a command's page and results, in place of its earlier ones. Returns the page's path.

    `page` is from `render_page` with the same `command`. `data` must be strict JSON: no NaN, no infinity.
    """
    check_folder(out, command)
    text = json_text({"generator": f"numerical-conformance {command}", **data})
    return replace_report(out, {RESULTS: text.encode(), PAGE: page.encode()}, witnesses or {}, RESULTS)


def replace_report(out: Path, files: dict[str, bytes], witnesses: Mapping[str, bytes], listing: str) -> Path:
    """`witnesses` is by `Witness.path`, and `listing` is the JSON file that names them."""
    for name in witnesses:
        if not WITNESS_PATH.fullmatch(name):
            raise ValueError(f"A witness is stored as '{WITNESSES}/NAME.npz', not as {name!r}.")
    earlier = _listed_witnesses(out / listing)
    # A witness's name holds a hash of its content, so one that is already there stays.
    write_together({k: data for k, data in witnesses.items() if not os.path.lexists(out / k)} | files, out)
    with contextlib.suppress(OSError):  # the new report is whole, so leftovers are no reason to fail
        if unused := earlier - witnesses.keys():
            _remove(out, unused - _listed_witnesses(out / listing))
    return out / PAGE


def _listed_witnesses(listing: Path) -> set[str]:
    paths = set()

    def note(row: dict[str, Any]) -> dict[str, Any]:
        if isinstance(witness := row.get("witness"), dict):
            paths.add(str(witness.get("path")))
        return row

    with contextlib.suppress(OSError, ValueError):
        json.loads(listing.read_bytes(), object_hook=note)
    return set(filter(WITNESS_PATH.fullmatch, paths))


def check_writable(out: Path) -> None:
    """Raise now, with a one-line OSError, what `write_report` would raise after the run. Creates nothing."""
    check_access(out)
    _holds_finished_run(out)


def write_report(results: Results, witnesses: dict[str, bytes], out: Path) -> Path:
    """Write the folder of a run or a check, and return the page's path."""
    check_access(out)
    if _holds_finished_run(out) and not results.finished:
        return write_report(results, witnesses, out / PARTIAL)
    files = {RESULTS: results.to_json().encode(), PAGE: render_html(results).encode()}
    page = replace_report(out, files, witnesses, RESULTS)
    if results.finished:
        with contextlib.suppress(OSError):
            _clear_partial(out / PARTIAL)
    return page


def _holds_finished_run(folder: Path) -> bool:
    """Raises FileExistsError if a name that a report needs is taken by something else."""
    page, results = folder / PAGE, folder / RESULTS
    _check_maker(page, "run", "check")
    check_ours(results)
    if not results.exists():
        return page.exists()
    # Read only what every format has, so that one version of the suite can replace another's report.
    with contextlib.suppress(KeyError, TypeError, ValueError):
        data = json.loads(results.read_bytes())
        if "generator" in data:
            _check_maker(results, "run")
        if "format" in data and "suite" in data["environment"]:
            return bool(data["shard"]["finished"] if data.get("shard") else not data["partial"])
    raise _not_ours(results)


def _not_ours(path: Path) -> FileExistsError:
    return FileExistsError(f"The suite did not write {str(path)!r}. Move it, or choose another folder.")


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _remove(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        if _is_plain_file(folder / name):
            (folder / name).unlink()


def _clear_partial(folder: Path) -> None:
    check_access(folder)
    if (folder / RESULTS).exists() and not _holds_finished_run(folder):
        _remove(folder, [*_listed_witnesses(folder / RESULTS), PAGE, RESULTS])
        for empty in (folder / WITNESSES, folder):
            with contextlib.suppress(OSError):  # it holds someone else's files
                empty.rmdir()
