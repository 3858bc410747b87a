"""Check a report with code that shares nothing with the judge: `python tests/confirm.py FOLDER`.

The oracle must confirm every `wrong`, by a rule that knows nothing of budgets, and every reproducer must
exit 1 in a process of its own. Ctrl-C prints what has been checked so far.
"""

import argparse
import random
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import oracle
from forking import PATIENCE
from second_opinion import why_wrong
from subjects import call_on

from conformance import witnesses
from conformance.calls import leaves
from conformance.interpreters import located
from conformance.reports.model import PASSING, Results
from conformance.running import lanes
from conformance.targets import parse_targets

FORKING = Path(__file__).with_name("forking.py")
_OWN_FAULT = re.compile(r"^(NameError|SyntaxError|IndentationError|ModuleNotFoundError)\b", re.MULTILINE)
_SECONDS_BETWEEN_REPORTS = 10


def _place(where, call):
    """The output and the element that a witness names, as in "result[1][0, 2]" or "dweight[3]"."""
    name, indices = where.partition("[")[0], re.findall(r"\[(.*?)\]", where)
    indices = [tuple(map(int, each.split(","))) for each in indices]
    if not call.gradient:
        return 0, indices
    before = call.wrt[: call.wrt.index(name[1:])] if name else ()
    return sum(len(list(leaves(call.arrays[each]))) for each in before), indices


def is_confirmed(finding, folder, python=sys.executable):
    """The reason why the library's answer to the witness is wrong, or None."""
    sample = witnesses.load(folder / finding.witness.path).sample
    (subject,) = lanes.subjects(parse_targets([finding.target]), python)
    (outcome,), call = subject.outcomes([sample], []), sample.call
    if outcome.status == "raised":
        call_on(oracle, call)  # raises if the input is invalid
        return "an error on valid input"
    if outcome.status != "returned":
        return None
    got, (output, indices) = list(leaves(outcome.output)), _place(finding.witness.where, call)
    if finding.witness.where and len(indices) > bool(got[output].ndim):  # the first counts outputs
        output += indices.pop(0)[0]
    return why_wrong(call, got, output, indices[0] if indices else ())


def _shows(finding, status, printed):
    """A script that breaks also exits 1, so it must have come as far as the library."""
    if status != 1 or _OWN_FAULT.search(printed) or "import conformance" in finding.reproducer:
        return False
    return (
        finding.grade == "error"
        or "is invalid" in finding.evidence
        or bool(re.search("^got ", printed, re.M))
    )


def reproduces(finding, python=sys.executable):
    """In a fresh interpreter."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "reproducer.py")
        script.write_text(finding.reproducer)
        try:
            done = subprocess.run(
                [python, "-I", script], capture_output=True, text=True, cwd=folder, timeout=PATIENCE
            )
        except subprocess.TimeoutExpired:
            return False
    return _shows(finding, done.returncode, done.stdout + done.stderr)


class Forks(ExitStack):
    """Runs reproducers in forks of a parent that has imported their library. Each thread has its own."""

    def __init__(self, python=sys.executable):
        super().__init__()
        self._python = python
        self._own = threading.local()

    def _parent(self, library):
        if getattr(self._own, "library", None) != library:
            if hasattr(self._own, "parent"):
                self._own.parent.communicate()
            command, pipe = [self._python, "-I", FORKING, library], subprocess.PIPE
            self._own.parent = self.enter_context(
                subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
            )
            self._own.library = library
        return self._own.parent

    def reproduces(self, finding):
        if ":cuda" in finding.target:  # a driver does not survive a fork
            return reproduces(finding, self._python)
        parent = self._parent(finding.target.partition(":")[0])
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "reproducer.py")
            script.write_text(finding.reproducer)
            print(script, file=parent.stdin, flush=True)
            status = int(parent.stdout.readline())
            return _shows(finding, status, script.with_suffix(".out").read_text(errors="replace"))


def check(title, test, findings, pool):
    """Prints each failure as it comes, and a count at the end, even if that end is an interruption."""
    futures = {pool.submit(test, finding): finding for finding in findings}
    passed, done, reported = Counter(), 0, time.monotonic()
    try:
        for future in as_completed(futures):
            done += 1
            if future.exception() or not future.result():
                print(f"  FAILED {futures[future].id}", future.exception() or "", flush=True)
            else:
                passed[future.result()] += 1
            if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                reported = time.monotonic()
                print(f"  {done} of {len(findings)} checked", file=sys.stderr, flush=True)
    finally:
        rest = [f"{count} by {reason}" for reason, count in passed.most_common() if reason is not True]
        rest += [f"{len(findings) - done} not checked"] * (done < len(findings))
        print(f"{passed.total()} of {done} {title}", *rest, sep="; ", flush=True)
        pool.shutdown(cancel_futures=True)
    return passed.total() == len(findings)


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--failing", action="store_true", help="leave out the findings that pass, as lossy")
    parser.add_argument("--fresh", type=int, default=20, help="reproducers to run in fresh interpreters too")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--python", type=located, default=sys.executable, help="as in the run")
    options = parser.parse_args(words)
    results = Results.from_json((options.folder / "results.json").read_text())
    findings = [each for each in results.findings if not (options.failing and each.grade in PASSING)]
    # Failing grades first, so that a check that is stopped has seen what matters most.
    findings.sort(key=lambda each: (each.grade in PASSING, each.target.partition(":")[0]))
    wrong = [each for each in findings if each.grade == "wrong"]
    sample = random.Random(results.seed).sample(findings, min(options.fresh, len(findings)))
    confirmed, jobs = partial(is_confirmed, folder=options.folder, python=options.python), options.jobs
    processes = ProcessPoolExecutor(
        jobs, get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_IGN)
    )
    try:
        with Forks(options.python) as forks:
            passed = [
                check("wrong findings confirmed", confirmed, wrong, processes),
                check(
                    "reproducers exit 1 in a fresh interpreter",
                    partial(reproduces, python=options.python),
                    sample,
                    ThreadPoolExecutor(jobs),
                ),
                check("reproducers exit 1 in a fork", forks.reproduces, findings, ThreadPoolExecutor(jobs)),
            ]
    except KeyboardInterrupt:
        return 2
    return int(not all(passed))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
