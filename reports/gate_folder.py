"""Put a gate's reports on disk, without harming a file that no gate wrote."""

from pathlib import Path

from conformance.reports import folder, gate_text
from conformance.reports.changes import Comparison
from conformance.reports.html import render_comparison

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


def write_comparison(comparison: Comparison, witnesses: dict[str, bytes], out: Path) -> Path:
    """Returns the page's path."""
    check_writable(out)
    files = {
        DATA: comparison.to_json().encode(),
        JUNIT: gate_text.junit(comparison),
        SUMMARY: gate_text.markdown(comparison).encode(),
        folder.PAGE: render_comparison(comparison).encode(),
    }
    return folder.replace_report(out, files, witnesses, DATA)
