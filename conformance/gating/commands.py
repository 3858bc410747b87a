"""`accept`, `gate` and `diff`. Each returns its exit status."""

from __future__ import annotations

import shlex
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from operator import attrgetter
from pathlib import Path

from conformance.arguments.surveys import REPORT
from conformance.commands import INTERRUPTED, progress_bar
from conformance.errors import UsageError
from conformance.gating import baselines
from conformance.gating.baselines import Baseline
from conformance.gating.comparing import compared
from conformance.gating.ledger import SKIPPED
from conformance.gating.rerunning import Rerun, rerun, rerun_with_versions
from conformance.gating.settings import Settings, settings_for
from conformance.gating.waivers import waived
from conformance.lineup import Lineup, line_up
from conformance.reports import gate_folder, gate_text
from conformance.reports.changes import Change, Checked, Comparison, Gap, ranked
from conformance.reports.stored import write_atomically
from conformance.reports.terminal import printable
from conformance.reports.wording import counted
from conformance.running.crews import crew_for, why_stopped
from conformance.targets import parse_targets

_INTERRUPTED = "the gate was interrupted"


def _checked(baseline: Baseline) -> list[Checked]:
    cases = Counter[tuple[str, str]]()
    for unit in baseline.units:
        for entry in unit.entries:
            for target, answers in entry.answers.items():
                cases[target, unit.operator] += sum(mark.grade != SKIPPED for mark in answers.marks)
    return [Checked(operator, target, count) for (target, operator), count in sorted(cases.items())]


def _comparison(
    old: Baseline,
    versions: dict[str, str],
    changes: Sequence[Change],
    gaps: Sequence[Gap],
    settings: Settings,
) -> Comparison:
    plain = Comparison(old.versions, versions, settings.strict, _checked(old), ranked(changes), sorted(gaps))
    return waived(plain, settings.waivers, datetime.now(UTC).date())


def _replaced(path: Path) -> Baseline | None:
    """The baseline that is there now. A damaged one may be replaced, but no other file."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give --baseline a file.")
    try:
        return baselines.read_baseline(path) if path.exists() else None
    except UsageError:
        text = path.read_text("utf-8-sig", "replace")
        if text.strip() and baselines.FIRST_LINE not in text.split("\n"):
            raise UsageError(
                f"{path} is not a baseline that this version wrote. Move it, or choose another --baseline."
            ) from None
        return None


def accept(arguments: Namespace) -> int:
    path = Path(settings_for(arguments).baseline)
    new, old = baselines.read_either(Path(arguments.results)), _replaced(path)
    try:
        write_atomically(path, new.to_text().encode())
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    if old:
        lines = gate_text.accepted(_comparison(old, new.versions, *compared(old, new), Settings()))
        print(*lines, sep="\n")
    answers = [each for unit in new.units for entry in unit.entries for each in entry.answers.values()]
    marks = [mark for each in answers for mark in each.marks if mark.grade != SKIPPED]
    failing, lossy = sum(mark.fails for mark in marks), sum(mark.grade == "lossy" for mark in marks)
    operators = counted(len({unit.operator for unit in new.units}), "operator")
    print(f"Accepted {counted(len(marks), 'case')} of {operators} on {', '.join(new.targets)}.")
    print(f"Known failures: {failing:,}. Lossy: {lossy:,}.")
    print(f"Baseline: {path}")
    return 0


def _lineup(baseline: Baseline, python: str, scheduler: str | None) -> Lineup:
    """It has no versions if the lanes can report them, which spares an import of each library."""
    targets = [each for each in parse_targets(baseline.targets) if each.name in baseline.targets]
    if unknown := set(baseline.targets) - {each.name for each in targets}:
        raise UsageError(f"this version has no target {min(unknown)}")
    is_plain = scheduler is None and not any(target.on_gpu for target in targets)
    lineup = Lineup(targets, python) if is_plain else line_up(targets, python, "cpu", required=True)
    return replace(lineup, our_devices=[])


def _rerun_all(
    baseline: Baseline, settings: Settings, scheduler: str | None, progress: Callable[[int, int], None]
) -> tuple[dict[str, str], list[Rerun]]:
    """The versions that ran, and each unit's result. What did not run is a gap."""
    versions: dict[str, str] = {}
    done: dict[int, Rerun] = {}
    units, reason = baseline.units, ""
    try:
        lineup = _lineup(baseline, settings.python, scheduler)
        work = rerun if lineup.versions else partial(rerun_with_versions, lineup)
        progress(0, len(units))
        with crew_for(lineup, settings.jobs, scheduler) as crew:
            for position, result in crew.map(work, units, attrgetter("title")):
                done[position] = result
                versions = versions or baselines.versions_in(
                    replace(lineup.environment, libraries=lineup.versions or result.versions)
                )
                progress(len(done), len(units))
    except KeyboardInterrupt:
        reason = _INTERRUPTED
    except Exception as error:
        reason = why_stopped(error).rstrip(".")
    for position, unit in enumerate(units):
        cases = sum(len(entry.recipes) for entry in unit.entries)
        gaps = [Gap(unit.operator, target, cases, reason) for target in baseline.targets]
        done.setdefault(position, Rerun(gaps=gaps))
    return versions, [done[position] for position in sorted(done)]


def _accepting(baseline: Baseline, settings: Settings) -> list[str]:
    """The commands that make this baseline again, on the library that was just gated."""
    python = ["--python", settings.python] if settings.python != sys.executable else []
    commands = ["run", *baseline.options, *python], ["accept", REPORT, "--baseline", settings.baseline]
    return [printable(shlex.join(["conformance", *words])) for words in commands]


def gate(arguments: Namespace) -> int:
    settings = settings_for(arguments)
    baseline, out = baselines.read_baseline(Path(settings.baseline)), Path(settings.out)
    gate_folder.check_writable(out)
    with progress_bar() as progress:
        versions, reruns = _rerun_all(baseline, settings, arguments.scheduler, progress)
    changes = [change for each in reruns for change in each.changes]
    comparison = _comparison(
        baseline, versions, changes, [gap for each in reruns for gap in each.gaps], settings
    )
    witnesses = {path: file for each in reruns for path, file in each.witnesses.items()}
    status = _concluded(comparison, witnesses, out)
    if comparison.blocking and not comparison.gaps and baseline.options:
        print("\nIf the changes are meant, accept them:", *_accepting(baseline, settings), sep="\n  ")
    return INTERRUPTED if any(gap.reason == _INTERRUPTED for gap in comparison.gaps) else status


def diff(arguments: Namespace) -> int:
    settings = settings_for(arguments)
    old, new = (baselines.read_either(Path(each)) for each in (arguments.old, arguments.new))
    comparison = _comparison(old, new.versions, *compared(old, new), settings)
    return _concluded(comparison, {}, Path(arguments.out) if arguments.out else None)


def _concluded(comparison: Comparison, witnesses: dict[str, bytes], out: Path | None) -> int:
    # A terminal that lacks a character must not turn a verdict into a crash.
    encoding = sys.stdout.encoding or "utf-8"
    print("\n".join(gate_text.summary(comparison)).encode(encoding, "replace").decode(encoding), flush=True)
    for line in gate_text.gap_lines(comparison):
        print(line, file=sys.stderr)
    if out:
        print(f"Report: {gate_folder.write_comparison(comparison, witnesses, out)}")
    return comparison.status
