"""Put a gate's reports on disk, without harming a file that no gate wrote."""

import contextlib
import json
import os
from pathlib import Path

from conformance.reports import folder, gate_text
from conformance.reports.changes import Comparison
from conformance.reports.html import render_comparison
from conformance.reports.stored import write_together

DATA, JUNIT, SUMMARY = "gate.json", "junit.xml", "summary.md"
# Each is near the top of its file.
_SIGNATURES = {
    folder.PAGE: b'content="numerical-conformance gate"',
    DATA: b'"verdict": ',
    JUNIT: b'name="conformance gate"',
    SUMMARY: b"## Numerical gate",
}


def check_writable(out: Path) -> None:
    """Raise now, with a one-line OSError, what `write_comparison` would raise later. Creates nothing."""
    folder.check_access(out)
    if (out / folder.RESULTS).exists():
        raise FileExistsError(f"{str(out)!r} holds a run's report. Choose another --out.")
    for name, signature in _SIGNATURES.items():
        folder.check_ours(out / name, signature)


def _earlier_witnesses(out: Path) -> set[str]:
    with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
        findings = (change["finding"] for change in json.loads((out / DATA).read_bytes())["changes"])
        return set(
            filter(folder.WITNESS_PATH.fullmatch, (each["witness"]["path"] for each in findings if each))
        )
    return set()


def write_comparison(comparison: Comparison, witnesses: dict[str, bytes], out: Path) -> Path:
    """Returns the page's path."""
    check_writable(out)
    earlier = _earlier_witnesses(out)
    files = {name: data for name, data in witnesses.items() if not os.path.lexists(out / name)}
    files[DATA] = comparison.to_json().encode()
    files[JUNIT] = gate_text.junit(comparison)
    files[SUMMARY] = gate_text.markdown(comparison).encode()
    files[folder.PAGE] = render_comparison(comparison).encode()
    write_together(files, out)
    with contextlib.suppress(OSError):
        folder.remove(out, earlier - witnesses.keys())
    return out / folder.PAGE
