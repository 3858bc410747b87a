"""The main job: draw cases, examine every target on them, and gather the results."""

from __future__ import annotations

import sys
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from conformance.calls import dtype_named
from conformance.cases import Case
from conformance.catalogue import OPERATORS, operator_named
from conformance.errors import UsageError
from conformance.lineup import Lineup, line_up
from conformance.profiles import Profile
from conformance.provenance import run_facts, suite_facts
from conformance.reports.model import Results, Shard
from conformance.running import units
from conformance.running.crews import Crew, crew_for, why_stopped
from conformance.running.examination import Harvest
from conformance.running.gathering import gathered
from conformance.running.journal import Journal
from conformance.targets import Target, known_targets, parse_targets
from conformance.trials import Subject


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
    shard: tuple[int, int] | None = None  # which, from 1, and of how many
    scheduler: str | None = None  # a Dask cluster's address


def _drawn_in_lane(profile: Profile, seed: int, operator: str, _: Sequence[Subject]) -> list[Case]:
    from conformance.drawing import drawn_cases  # Hypothesis is slow to import, and only lanes need it

    return drawn_cases([operator], profile, seed)


def _cases(crew: Crew, operators: Sequence[str], selection: Selection) -> list[Case]:
    draw = partial(_drawn_in_lane, selection.profile, selection.seed)
    parts = dict(crew.map(draw, operators, "drawing the cases of {}".format))
    return [case for position in sorted(parts) for case in parts[position]]


def _in_rotation(operator: str, seed: int) -> tuple[str, str]:
    others = [dtype for dtype in operator_named(operator).dtypes if dtype != "float32"]
    return "float32", others[(zlib.crc32(operator.encode()) + seed) % len(others)]


def usual_dtypes(operator: str, profile: Profile, seed: int) -> Sequence[str]:
    """Those that run when none is named."""
    return _in_rotation(operator, seed) if profile.rotates else operator_named(operator).dtypes


def _operators(selection: Selection, dtypes: Sequence[str]) -> list[str]:
    named = dict.fromkeys(operator_named(name) for name in selection.operators) or OPERATORS.values()
    operators = [each.name for each in named if not dtypes or set(dtypes) & set(each.dtypes)]
    if not operators:
        names = ", ".join(each.name for each in named)
        raise UsageError(f"Nothing is selected: there are no cases of {names} in {', '.join(dtypes)}.")
    return operators


def _units(
    operators: Sequence[str], cases: Sequence[Case], dtypes: Sequence[str], selection: Selection
) -> list[units.Unit]:
    groups: dict[tuple[str, str, bool], list[Case]] = defaultdict(list)
    for case in cases:
        if case.dtype in (dtypes or usual_dtypes(case.operator, selection.profile, selection.seed)):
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


def _empty_results(
    selection: Selection, operators: list[str], selected: Sequence[Target], lineup: Lineup
) -> Results:
    present = {target.family for target in lineup.targets}
    spared = [each for each in selected if _is_spared(each, selection) and each.family in present]
    return Results(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=selection.seed,
        profile=selection.profile_name,
        seconds=0.0,
        partial=True,
        environment=lineup.environment,
        targets=lineup.columns,
        absent=lineup.absent,
        left_out=_left_out(operators, selection, spared),
        operators=operators,
        coverage=[],
        conventions=[],
        findings=[],
    )


def run(
    selection: Selection,
    progress: Callable[[int, int], None] = lambda done, total: None,
    journal: Journal | None = None,
) -> tuple[Results, dict[str, bytes]]:
    """The results and their witness files. After Ctrl-C or a lane's failure they hold what was finished."""
    started = time.monotonic()
    dtypes = [dtype_named(name).name for name in selection.dtypes]
    operators = _operators(selection, dtypes)
    selected = parse_targets(selection.targets) or known_targets()
    targets = [target for target in selected if not _is_spared(target, selection)]
    head = _empty_results(selection, operators, selected, Lineup(targets, selection.python))
    index, count = selection.shard or (1, 1)
    plan = {
        "dtypes": ",".join(sorted(set(dtypes))) or "all",
        "reference device": selection.reference_device,
        **suite_facts(),
    }

    done: dict[int, Harvest] = {}
    finished, failure = False, ""
    try:
        lineup = line_up(
            targets, selection.python, selection.reference_device, required=bool(selection.targets)
        )
        head = _empty_results(selection, operators, selected, lineup)
        with crew_for(lineup, selection.jobs, selection.scheduler) as crew:
            cases = _cases(crew, operators, selection)
            every = _units(operators, cases, dtypes, selection)
            plan["cases"] = units.digest_of(every)
            share = units.dealt(every, index, count)
            if journal:
                done, earlier_seconds = journal.start({"shard": f"{index}/{count}"} | run_facts(head, plan))
                started -= earlier_seconds
            left = [position for position in range(len(share)) if position not in done]
            progress(len(done), len(share))
            for turn, harvest in crew.map(units.harvest, [share[position] for position in left], units.name):
                done[left[turn]] = harvest
                if journal:
                    journal.add(left[turn], harvest, time.monotonic() - started)
                progress(len(done), len(share))
        finished = True
    except KeyboardInterrupt:
        pass
    except Exception as error:
        if not done:
            raise
        failure = why_stopped(error)

    head = replace(
        head,
        seconds=round(time.monotonic() - started, 1),
        partial=not finished or selection.shard is not None,
        failure=failure,
        shard=Shard(index, count, finished, plan) if selection.shard else None,
    )
    files = {path: file for harvest in done.values() for path, file in harvest.witnesses.items()}
    return gathered(head, list(done.values())), files
