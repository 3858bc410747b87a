"""The real DALI, Paddle and MXNet, in the environments that `make environments` builds.

An ordinary run on each seed must find each known fault with its cause, and its reproducer must exit 1 there.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from conformance.profiles import PROFILES
from conformance.running import runs

ENVIRONMENTS = Path(__file__).parents[1] / ".environments"


class Fault(NamedTuple):
    operator: str
    grade: str
    cause: str
    gradient: bool = False
    contradicted_by: str = ""  # a target that must give the true answer to the witness

    def is_shown_by(self, finding):
        witness = finding.witness
        is_contradicted = not self.contradicted_by or witness.peers.get(self.contradicted_by) == witness.true
        return (finding.operator, finding.grade, finding.cause, finding.gradient) == self[
            :4
        ] and is_contradicted


FAULTS = {
    "dali": [
        Fault("normalize", "lossy", "constant-becomes-one"),
        Fault("slice", "convention", "anchor-rounded-twice", contradicted_by="dali:positional"),
    ],
    "paddle": [Fault("cosine_similarity", "wrong", "norm-product-clipped")],
    "mxnet": [Fault("var", "wrong", "zero-gradient", gradient=True), Fault("average", "error", "crashed")],
}


def reproduces(finding, python):
    """A script that breaks also exits 1, so it must have come as far as its verdict."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "reproducer.py")
        script.write_text(finding.reproducer)
        done = subprocess.run([python, "-I", script], capture_output=True, text=True, cwd=folder)
    return done.returncode == 1 and done.stdout.startswith("got ")


def check(library, seed, jobs):
    python, faults = str(ENVIRONMENTS / library / "bin" / "python"), FAULTS[library]
    operators = [fault.operator for fault in faults]
    results, _ = runs.run(
        runs.Selection(
            "standard", PROFILES["standard"], operators, [library], seed=seed, jobs=jobs, python=python
        )
    )
    if results.partial:
        sys.exit(results.failure or 130)
    for fault in faults:
        finding = next(filter(fault.is_shown_by, results.findings), None)
        passed = bool(finding) and reproduces(finding, python)
        shown = (
            f"{finding.dtype}: {finding.witness.got}, true {finding.witness.true}" if finding else "not found"
        )
        print(
            "ok    " if passed else "FAILED",
            f"seed {seed}",
            library,
            fault.operator,
            fault.cause,
            shown,
            flush=True,
        )
        yield passed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--library", choices=FAULTS, action="append")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    passed = [
        each
        for library in options.library or FAULTS
        for seed in options.seeds
        for each in check(library, seed, options.jobs)
    ]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
