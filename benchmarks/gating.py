"""A gate's time against that of the run which made its baseline, and whether repeated gates all pass.

    python benchmarks/gating.py [--every N] [--target NAMES] [--profile NAME] [--jobs N] [--gates N]

It takes every Nth operator. With several gates, their job counts go round from 1 to 4.
"""

import argparse
import contextlib
import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import table

from conformance.catalogue import OPERATORS

_PR_SET_CHILD_SUBREAPER = 36


def timed(*words: object) -> tuple[int, float, float]:
    """A command's exit status, its seconds by the clock, and those of CPU time in all its processes."""
    # A lane is killed before it has waited for its workers, whose time would be lost with it. Linux only.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    before, started = os.times(), time.monotonic()
    status = subprocess.run(
        [sys.executable, "-m", "conformance", *map(str, words)], stdout=sys.stderr
    ).returncode
    seconds = time.monotonic() - started
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    return status, seconds, sum(os.times()[2:4]) - sum(before[2:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in (("--every", 8), ("--jobs", 2), ("--gates", 1)):
        parser.add_argument(option, type=int, default=default)
    parser.add_argument("--target", default="numpy,torch,jax")
    parser.add_argument("--profile", default="standard")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        report, baseline, out = (Path(name, each) for each in ("report", "baseline.txt", "gate"))
        operators = ",".join(list(OPERATORS)[:: options.every])
        selection = "--op", operators, "--target", options.target, "--profile", options.profile
        run = timed("run", *selection, "--jobs", options.jobs, "--out", report)
        assert run[0] == timed("accept", report, "--baseline", baseline)[0] == 0
        times = [("run", options.jobs, run)]
        for turn in range(options.gates):
            jobs = (options.jobs + turn - 1) % 4 + 1 if turn else options.jobs
            times.append(
                (
                    "gate",
                    jobs,
                    timed("gate", "--baseline", baseline, "--strict", "--jobs", jobs, "--out", out),
                )
            )
        rows = [
            [
                what,
                str(jobs),
                str(status),
                f"{clock:.1f}",
                f"{cpu:.1f}",
                f"{clock / run[1]:.2f}",
                f"{cpu / run[2]:.2f}",
            ]
            for what, jobs, (status, clock, cpu) in times
        ]
        print(table("Command|Jobs|Exit|Seconds|CPU seconds|Of the run's seconds|Of its CPU time", rows))
        print(f"The baseline has {baseline.stat().st_size:,} bytes.")


if __name__ == "__main__":
    main()
