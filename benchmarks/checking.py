"""`check` and three usual tests, on sound and faulty kernels. A trial is one kernel, dtype and seed."""

import argparse
import multiprocessing
import os
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from corpus import KERNELS
from corpus.causes import RIGHT_CAUSES
from corpus.entries import BOTH, LONG_ROW_RANKS
from corpus.rivals import RIVALS
from timing import table

import conformance

METHODS = ["check", *RIVALS]
WARMING_SEED = 1000
HEADER = "Method|Rows|Faults caught|Sound kernels failed|Right causes|Seconds|CPU seconds"


class Trial(NamedTuple):
    method: str
    name: str
    dtype: str
    seed: int
    length: int | None


class Result(NamedTuple):
    passed: bool | None  # None if the method refused the kernel, which counts against it either way
    cause: str
    seconds: float
    cpu_seconds: float


def verdict(trial: Trial) -> tuple[bool | None, str]:
    kernel = KERNELS[trial.name]
    if trial.method in RIVALS:
        return RIVALS[trial.method](kernel, trial.dtype, trial.seed, trial.length), ""
    options = dict(kernel.options)
    if trial.length:
        options["shape"] = (*[None] * (LONG_ROW_RANKS[kernel.operator] - 1), trial.length)
    try:
        check = conformance.check(
            kernel.function, kernel.operator, dtype=trial.dtype, seed=trial.seed, **options
        )
    except conformance.UsageError as error:
        return None, f"refused: {error}"
    return check.passed, check.failures[0].cause if check.failures else ""


_warm: set[tuple[str, str]] = set()


def measure(trial: Trial) -> Result:
    kernel = KERNELS[trial.name]
    if (code := (kernel.operator, kernel.options["library"])) not in _warm:
        _warm.add(code)
        verdict(trial._replace(seed=WARMING_SEED))
    start, cpu_start = time.perf_counter(), _cpu_seconds()
    passed, cause = verdict(trial)
    return Result(passed, cause, time.perf_counter() - start, _cpu_seconds() - cpu_start)


def _cpu_seconds() -> float:
    """Of this process, and of its children that have ended."""
    return sum(os.times()[:4])


def _quieten() -> None:
    warnings.simplefilter("ignore", RuntimeWarning)  # a GPU does not warn of NaN


def mistake(trial: Trial, result: Result) -> str | None:
    kind = KERNELS[trial.name].kind
    if kind is None:
        return None if result.passed else "false alarm"
    if result.passed is not False:
        return "miss"
    if trial.method == "check" and result.cause not in RIGHT_CAUSES.get(kind, ()):
        return "wrong cause"
    return None


def run(trials: list[Trial], jobs: int) -> list[str]:
    """Prints each mistake, and returns the table's row. Fresh processes keep the methods apart."""
    faulty, sound, results = [], [], []
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _quieten) as pool:
        for trial, result in zip(trials, pool.map(measure, trials), strict=True):
            kind, wrong = KERNELS[trial.name].kind, mistake(trial, result)
            (faulty if kind else sound).append(wrong)
            results.append(result)
            if wrong:
                where = f"{trial.name} {trial.dtype} seed={trial.seed} rows={trial.length or 'any'}"
                print(f"{wrong:11}  {trial.method}  {where}  [{kind or 'sound'}] {result.cause}", flush=True)
    method, length = trials[0].method, trials[0].length
    return [
        method,
        str(length or "any"),
        _share(len(faulty) - faulty.count("miss"), len(faulty)),
        _share(sound.count("false alarm"), len(sound)),
        _share(faulty.count(None), len(faulty)) if method == "check" else "",
        _spread([result.seconds for result in results]),
        _spread([result.cpu_seconds for result in results]),
    ]


def _share(count: int, total: int) -> str:
    return f"{count} of {total} ({count / total:.1%})" if total else ""


def _spread(seconds: list[float]) -> str:
    return " / ".join(f"{value:.2f}" for value in np.percentile(seconds, [50, 95, 100]))


def row_length(text: str) -> int | None:
    return None if text == "any" else int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5), help="default: 0 to 4")
    parser.add_argument("--name", default="", help="a regular expression, such as ^softmax/online")
    parser.add_argument("--only", choices=["sound", "faulty"])
    parser.add_argument("--dtype", nargs="+", choices=BOTH, default=BOTH)
    parser.add_argument(
        "--rows",
        nargs="+",
        type=row_length,
        choices=[None, 4096, 8192],
        default=[None],
        metavar="any|4096|8192",
        help="a fixed length runs the norms and softmaxes, less the faults that it hides",
    )
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()

    chosen = [
        kernel
        for kernel in KERNELS.values()
        if re.search(args.name, kernel.name) and args.only in (None, "faulty" if kernel.kind else "sound")
    ]
    runs = [
        [
            Trial(method, kernel.name, dtype, seed, length)
            for kernel in chosen
            if length is None or kernel.has_long_rows
            for dtype in kernel.dtypes
            if dtype in args.dtype
            for seed in args.seeds
        ]
        for length in args.rows
        for method in args.methods
    ]
    if not any(runs):
        parser.error("no kernel fits these options")
    rows = [run(trials, args.jobs) for trials in runs if trials]
    names = {trial.name for trials in runs for trial in trials}
    faults = sum(KERNELS[name].kind is not None for name in names)
    print(f"\n{faults} faulty and {len(names) - faults} sound kernels. Counts are of trials.")
    print("Times are for one trial, once warm: median / 95th percentile / largest.\n")
    print(table(HEADER, rows))


if __name__ == "__main__":
    main()
