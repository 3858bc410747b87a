"""Check a report with code that shares nothing with the judge: `python tests/confirm.py FOLDER`.

Every `wrong` must be farther from the oracle's value than the sound implementations are, and every
reproducer must exit 1 in a clean process.
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oracle
from sound import SOUND
from subjects import call_on

from conformance import lanes, witnesses
from conformance.calls import leaves
from conformance.reports.model import Results
from conformance.workers import parse_targets


def _flat(result):
    return np.concatenate([np.ravel(each).astype(np.longdouble) for each in leaves(result)])


def _errors(result, true):
    got, true = _flat(result), _flat(true)
    with np.errstate(all="ignore"):
        errors = np.where(got == true, 0, np.abs(got - true))
    return np.where(
        np.isnan(true), np.where(np.isnan(got), 0, np.inf), np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
    )


def is_confirmed(finding, folder):
    sample = witnesses.load(folder / finding.witness.path).sample
    (subject,) = lanes.subjects(parse_targets([finding.target]), sys.executable)
    got, true = subject.trial(sample).outcome.output, call_on(oracle, sample.call)
    if [(each.shape, each.dtype) for each in leaves(got)] != [
        (each.shape, each.dtype) for each in leaves(true)
    ]:
        return True
    honest = [
        _errors(call_on(SOUND[name], sample.call), true) for name in ("pairwise", "blocked", "float64-inside")
    ]
    return bool(np.any(_errors(got, true) > np.max(honest, axis=0)))


def reproduces(finding):
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "reproducer.py")
        script.write_text(finding.reproducer)
        done = subprocess.run([sys.executable, "-I", script], capture_output=True, text=True, cwd=folder)
    shows = finding.grade == "error" or "got" in done.stdout or "is invalid" in finding.evidence
    return done.returncode == 1 and shows and "import conformance" not in finding.reproducer


def main(folder):
    findings = Results.from_json((folder / "results.json").read_text()).findings
    wrong = [each for each in findings if each.grade == "wrong"]
    doubted = [each.id for each in wrong if not is_confirmed(each, folder)]
    print(
        f"{len(wrong) - len(doubted)} of {len(wrong)} wrong findings confirmed by the oracle",
        *doubted,
        sep="\n  ",
        flush=True,
    )
    with ThreadPoolExecutor(2) as pool:
        broken = [
            each.id for each, works in zip(findings, pool.map(reproduces, findings), strict=True) if not works
        ]
    print(f"{len(findings) - len(broken)} of {len(findings)} reproducers exit 1", *broken, sep="\n  ")
    return int(bool(doubted or broken))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
