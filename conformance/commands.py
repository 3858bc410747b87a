"""What each command does. Each returns its exit status."""

from __future__ import annotations

import json
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from conformance import listing, witnesses
from conformance.arguments.surveys import REPORT
from conformance.catalogue import OPERATORS
from conformance.errors import UsageError, unknown_name
from conformance.findings import finding
from conformance.inquiry import Inquiry
from conformance.lineup import our_gpu, require_card, why_no_card
from conformance.profiles import PROFILES
from conformance.ranking import harm
from conformance.reports import wording
from conformance.reports.folder import check_writable, write_report
from conformance.reports.model import PASSING, Coverage, Results
from conformance.reports.terminal import describe_finding, summary
from conformance.running import lanes, runs, shards
from conformance.running.gathering import NothingRan
from conformance.running.journal import Journal
from conformance.targets import (
    ADAPTERS,
    STRICT,
    Target,
    installed,
    known_targets,
    named_targets,
    parse_targets,
)
from conformance.trials import OUR_CPU, OUR_CUDA, PATIENT_CALLS, Subject

INTERRUPTED = 130
_QUIET_SECONDS = 120  # some CI services end a job that prints nothing for ten minutes


def _in_a_log() -> Callable[[int, int], None]:
    started = last = time.monotonic()

    def progress(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _QUIET_SECONDS:
            last = time.monotonic()
            print(f"Judged {done:,} of {total:,} in {(last - started) / 60:.0f} min.", file=sys.stderr)

    return progress


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Gives `progress(done, total)`. Away from a terminal, it writes a line now and then."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _in_a_log()
        return
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("Judging", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _publish(results: Results, files: dict[str, bytes], out: Path) -> None:
    # What was found must reach the disk, however often Ctrl-C is pressed.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        page = write_report(results, files, out)
    finally:
        signal.signal(signal.SIGINT, handler)
    print(summary(results, page))


def run(arguments: Namespace) -> int:
    if arguments.profile not in PROFILES:
        raise unknown_name("profile", arguments.profile, PROFILES)
    # Shards that run on one machine must not replace each other.
    usual = "conformance-shard-{}-of-{}".format(*arguments.shard) if arguments.shard else REPORT
    out = Path(usual if arguments.out is None else arguments.out)
    check_writable(out)
    selection = runs.Selection(
        arguments.profile,
        PROFILES[arguments.profile],
        arguments.op,
        arguments.target,
        arguments.dtype,
        arguments.seed,
        arguments.jobs,
        arguments.python,
        arguments.reference_device,
        arguments.shard,
        arguments.scheduler,
    )
    with closing(Journal(out, resume=arguments.resume)) as journal:
        try:
            with progress_bar() as progress:
                results, files = runs.run(selection, progress, journal)
        except NothingRan:
            journal.remove()
            raise
        _publish(results, files, out)
        if results.finished:
            journal.remove()
        elif journal.units:
            kept = wording.counted(journal.units, "finished unit")
            print(f"Repeat the command with --resume to keep its {kept}.")
    if results.failure:
        print(results.failure, file=sys.stderr)
        return 2
    return 0 if results.finished else INTERRUPTED


def merge(arguments: Namespace) -> int:
    out = Path(arguments.out)
    check_writable(out)
    _publish(*shards.merged(list(map(Path, arguments.shards))), out)
    return 0


def _lack(target: Target) -> str:
    if not installed(target):
        return "not installed"
    return "no GPU" if target.on_gpu and why_no_card() else ""


def list_(arguments: Namespace) -> int:
    if arguments.markdown:
        print(listing.markdown(), end="")
        return 0
    if arguments.json:
        operators = list(map(listing.record, OPERATORS.values()))
        targets = {target.name: _lack(target) for target in (*known_targets(), *named_targets())}
        present = [name for name, lack in targets.items() if not lack]
        print(json.dumps({"operators": operators, "targets": list(targets), "installed": present}, indent=1))
        return 0
    print("Operators")
    for each in OPERATORS.values():
        print(f"  {each.name}({', '.join([*each.inputs, *each.parameters])})")
    print("Targets")
    for target in known_targets():
        print(f"  {target.name}" + (f"  ({lack})" if (lack := _lack(target)) else ""))
    for target in named_targets():
        print(f"  {target.name}  ({_lack(target) or 'only when named'})")
    print("  any Array API namespace, by the name of its module")
    return 0


def _replayers(name: str, python: str) -> list[Subject]:
    if name == OUR_CPU.name:
        return [OUR_CPU]
    if name == OUR_CUDA.name:
        _, emulated = our_gpu()
        if emulated:
            print(wording.EMULATED, file=sys.stderr)
        return [OUR_CUDA]
    targets = parse_targets([name])
    require_card(targets)
    subjects = lanes.subjects(targets, python)
    return [replace(each, calls=PATIENT_CALLS) if each.calls > 1 else each for each in subjects]


def replay(arguments: Namespace) -> int:
    stored = witnesses.load(Path(arguments.witness))
    name = arguments.target or stored.target
    # A target may be any module, and a file from elsewhere must not choose what is imported.
    if not arguments.target and name.partition(":")[0] not in (*ADAPTERS, "conformance", STRICT):
        raise UsageError(
            f"This witness would import {name!r}. Name it with --target if you trust it, "
            "or pass it to 'conformance check --replay' if it came from there."
        )
    status = 0
    for subject in _replayers(name, arguments.python):
        trial = subject.trial(stored.sample)
        trial.order_proof = stored.order_proof
        if trial.outcome.status == "skipped":
            raise UsageError(f"{subject.name} cannot run this witness: {trial.outcome.message}.")
        found = Inquiry(subject, [trial], established=[stored.cause]).assess(trial)
        if found.cause:
            call = stored.sample.call
            row = Coverage(call.operator.name, subject.name, call.dtype.name, call.gradient, 1, 0, {}, {}, 0)
            shown, _ = finding(subject, [], found, row, count=1, worst=harm(found))
            print(describe_finding(shown))
        else:
            print(f"{found.grade.upper()}  {stored.sample.call}  {subject.name}")
        # A lossy witness counts as reproduced too, although its grade passes.
        status |= found.grade not in PASSING or found.grade == stored.grade
    return status
