"""The main job: draw cases, examine every target on them, and gather the results."""

from __future__ import annotations

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
import traceback
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain

import conformance
from conformance import lanes
from conformance.adapters.serve import one_line
from conformance.calls import dtype_named
from conformance.cases import Case
from conformance.catalogue import OPERATORS, operator_named
from conformance.errors import UsageError
from conformance.examination import Harvest
from conformance.lineup import Lineup, line_up
from conformance.profiles import Profile
from conformance.references.cpu.threads import thread_count
from conformance.reports.model import Environment, Results
from conformance.workers import Target, known_targets, parse_targets

_DRAWN_TOGETHER = 8  # operators, which take about as long as a process does to start


@dataclass(frozen=True)
class Selection:
    """What to run. An empty sequence means everything there is."""

    profile_name: str
    profile: Profile
    operators: Sequence[str] = ()
    targets: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    seed: int = 0
    jobs: int | None = None
    python: str = sys.executable
    reference_device: str = "cpu"


def _drawn_apart(operators: Sequence[str], profile: Profile, seed: int) -> list[Case]:
    request = json.dumps([profile, seed, list(operators)])
    with tempfile.TemporaryDirectory() as folder:  # for whatever Hypothesis stores
        environment = os.environ | {"HYPOTHESIS_STORAGE_DIRECTORY": folder, "PYTHONHASHSEED": "0"}
        command = [sys.executable, "-P", "-m", "conformance.drawing", request]
        drawn = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, text=True, check=True, start_new_session=True
        )
    return [Case.from_json(line) for line in drawn.stdout.splitlines()]


def drawn_cases(operators: Sequence[str], profile: Profile, seed: int, jobs: int = 1) -> list[Case]:
    jobs = min(jobs, 1 + len(operators) // _DRAWN_TOGETHER)
    with ThreadPoolExecutor(jobs) as pool:
        parts = pool.map(lambda turn: _drawn_apart(operators[turn::jobs], profile, seed), range(jobs))
    return sorted(chain.from_iterable(parts), key=lambda case: operators.index(case.operator))


def _in_rotation(operator: str, seed: int) -> tuple[str, str]:
    others = [dtype for dtype in operator_named(operator).dtypes if dtype != "float32"]
    return "float32", others[(zlib.crc32(operator.encode()) + seed) % len(others)]


def _units(
    operators: Sequence[str], dtypes: Sequence[str], selection: Selection, jobs: int
) -> list[lanes.Unit]:
    groups: dict[tuple[str, str, bool], list[Case]] = defaultdict(list)
    for case in drawn_cases(operators, selection.profile, selection.seed, jobs):
        rotated = _in_rotation(case.operator, selection.seed) if selection.profile.rotates else [case.dtype]
        if case.dtype in (dtypes or rotated):
            groups[case.operator, case.dtype, case.gradient].append(case)
    return [*operators, *groups.values()]


def _is_spared(target: Target, selection: Selection) -> bool:
    is_named = any(parse_targets([name]) == [target] for name in selection.targets)
    return target.mode in selection.profile.spared_modes and not is_named


def _left_out(operators: Sequence[str], selection: Selection, spared: Sequence[Target]) -> list[str]:
    """What the profile leaves out of what was selected."""
    notes = [f"{', '.join(target.name for target in spared)}, unless named"] if spared else []
    if selection.profile.rotates and not selection.dtypes:
        by_dtype = defaultdict(list)
        for operator in operators:
            by_dtype[_in_rotation(operator, selection.seed)[1]].append(operator)
        turns = "; ".join(f"{dtype} for {', '.join(names)}" for dtype, names in sorted(by_dtype.items()))
        notes.append(f"every dtype but float32 and one other, which changes with the seed: {turns}")
    return notes


def _why_stopped(error: Exception) -> str:
    if isinstance(error, BrokenExecutor):
        return "A judging process died, perhaps for lack of memory. Try fewer --jobs."
    if isinstance(error, UsageError):
        return str(error)
    traceback.print_exception(error)  # a fault of the suite
    return f"A judging process raised {one_line(error)}"


def run(
    selection: Selection, progress: Callable[[int, int], None] = lambda done, total: None
) -> tuple[Results, dict[str, bytes]]:
    """The results and their witness files. After Ctrl-C or a lane's failure they hold what was finished."""
    started, created = time.monotonic(), datetime.now(UTC).isoformat(timespec="seconds")
    dtypes = [dtype_named(name).name for name in selection.dtypes]
    named = dict.fromkeys(operator_named(name) for name in selection.operators) or OPERATORS.values()
    operators = [each.name for each in named if not dtypes or set(dtypes) & set(each.dtypes)]
    if not operators:
        names = ", ".join(each.name for each in named)
        raise UsageError(f"Nothing is selected: there are no cases of {names} in {', '.join(dtypes)}.")
    selected = parse_targets(selection.targets) or known_targets()
    targets = [target for target in selected if not _is_spared(target, selection)]

    lineup = Lineup(targets, selection.python)
    done: dict[int, Harvest] = {}
    partial, failure = False, ""
    try:
        lineup = line_up(
            targets, selection.python, selection.reference_device, required=bool(selection.targets)
        )
        jobs = selection.jobs or lineup.lanes_for(thread_count())
        units = _units(operators, dtypes, selection, jobs)
        progress(0, len(units))
        with lanes.harvests(units, lineup, jobs) as harvests:
            for position, harvest in harvests:
                done[position] = harvest
                progress(len(done), len(units))
    except KeyboardInterrupt:
        partial = True
    except Exception as error:
        if not done and not isinstance(error, BrokenExecutor):
            raise
        partial, failure = True, _why_stopped(error)

    ordered = [done[position] for position in sorted(done)]
    coverage = [row for harvest in ordered for row in harvest.coverage]
    theirs = [row for row in coverage if row.target in {target.name for target in lineup.targets}]
    if not partial and not any(row.cases for row in theirs):
        reason = next((reason for row in theirs for reason in row.skipped), "there are no cases")
        raise UsageError(f"Nothing ran: {reason}.")
    present = {target.family for target in lineup.targets}
    results = Results(
        created=created,
        seed=selection.seed,
        profile=selection.profile_name,
        seconds=round(time.monotonic() - started, 1),
        partial=partial,
        failure=failure,
        environment=Environment(
            conformance.__version__,
            platform.python_version(),
            platform.system(),
            platform.machine(),
            lineup.versions,
            lineup.gpu,
            lineup.switches,
            lineup.emulated,
        ),
        targets=lineup.columns,
        absent=lineup.absent,
        left_out=_left_out(
            operators,
            selection,
            [each for each in selected if each not in targets and each.family in present],
        ),
        operators=operators,
        coverage=coverage,
        conventions=[row for harvest in ordered for row in harvest.conventions],
        findings=sorted(
            (each for harvest in ordered for each in harvest.findings), key=lambda each: (-each.harm, each.id)
        ),
    )
    return results, {path: file for harvest in ordered for path, file in harvest.witnesses.items()}
