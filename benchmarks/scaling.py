"""Two workers against one, by the clock, for the whole command. It needs two idle cores.

python benchmarks/scaling.py [EVERY]    # every EVERYth operator, on NumPy, which uses one thread

Each lane pays some seconds to start, so the whole catalogue (EVERY = 1) scales best.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from distributed import LocalCluster
from timing import table

from conformance.catalogue import OPERATORS

GOAL = 1.7


def timed_run(operators: list[str], *words: str) -> tuple[float, dict[str, object]]:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "conformance", "run", "--target", "numpy", "--out", out]
        start = time.perf_counter()
        subprocess.run([*command, "--op", ",".join(operators), *words], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        return seconds, json.loads(Path(out, "results.json").read_text()) | {"created": "", "seconds": 0}


def on_lanes(operators: list[str], workers: int) -> tuple[float, dict[str, object]]:
    return timed_run(operators, "--jobs", str(workers))


def on_dask(operators: list[str], workers: int) -> tuple[float, dict[str, object]]:
    """The cluster is up before the clock starts."""
    with LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        return timed_run(operators, "--scheduler", cluster.scheduler_address)


def main(every: int = 5) -> None:
    operators = list(OPERATORS)[::every]
    timed_run(operators, "--profile", "quick")  # to compile the suite's kernels
    print(f"{len(operators)} operators, standard profile, on NumPy. The goal is {GOAL}×.\n")
    rows, seen = [], []
    for name, run in (("Local lanes", on_lanes), ("Dask", on_dask)):
        # Two go first, so that any kernel which is still to compile counts against the speed-up.
        (two, first), (one, second) = run(operators, 2), run(operators, 1)
        seen += [first, second]
        same = "yes" if all(each == first for each in seen) else "NO"
        rows.append([name, f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}×", same])
    print(table("Workers|One|Two|Speed-up|Same results", rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
