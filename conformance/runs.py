"""The main job: draw cases, examine every target on them, and gather the results."""

from __future__ import annotations

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version

from conformance import lanes
from conformance.calls import dtype_named
from conformance.cases import Case
from conformance.catalogue import OPERATORS, operator_named
from conformance.errors import UsageError
from conformance.examination import Harvest
from conformance.profiles import Profile
from conformance.references.cpu.threads import thread_count
from conformance.reports.model import Environment, Results
from conformance.trials import OUR_CPU
from conformance.workers import Target, Worker, known_targets, parse_targets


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


def drawn_cases(operators: Sequence[str], profile: Profile, seed: int) -> list[Case]:
    request = json.dumps([profile, seed, list(operators)])
    with tempfile.TemporaryDirectory() as folder:  # for whatever Hypothesis stores
        environment = os.environ | {"HYPOTHESIS_STORAGE_DIRECTORY": folder, "PYTHONHASHSEED": "0"}
        command = [sys.executable, "-P", "-m", "conformance.drawing", request]
        drawn = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, text=True, check=True, start_new_session=True
        )
    return [Case.from_json(line) for line in drawn.stdout.splitlines()]


def _units(operators: Sequence[str], dtypes: Sequence[str], selection: Selection) -> list[lanes.Unit]:
    groups: dict[tuple[str, str, bool], list[Case]] = defaultdict(list)
    for case in drawn_cases(operators, selection.profile, selection.seed):
        if not dtypes or case.dtype in dtypes:
            groups[case.operator, case.dtype, case.gradient].append(case)
    return [*operators, *groups.values()]


def available(
    targets: Sequence[Target], python: str, *, required: bool
) -> tuple[dict[str, str], dict[str, str]]:
    """Package versions, and the libraries that cannot be imported, with the reason."""

    def describe(library: str) -> dict[str, str] | UsageError:
        with Worker(library, python=python) as worker:
            try:
                return worker.describe()
            except UsageError as error:
                return error

    libraries = list(dict.fromkeys(target.library for target in targets))
    with ThreadPoolExecutor() as pool:
        answers = dict(zip(libraries, pool.map(describe, libraries), strict=True))
    errors = {library: answer for library, answer in answers.items() if isinstance(answer, UsageError)}
    if errors and (required or len(errors) == len(libraries)):
        raise next(iter(errors.values()))
    versions = {
        name: each for answer in answers.values() if isinstance(answer, dict) for name, each in answer.items()
    }
    return versions, {library: str(error) for library, error in errors.items()}


def run(
    selection: Selection, progress: Callable[[int, int], None] = lambda done, total: None
) -> tuple[Results, dict[str, bytes]]:
    """The results and their witness files. After Ctrl-C they hold what was finished, marked as partial."""
    started, created = time.monotonic(), datetime.now(UTC).isoformat(timespec="seconds")
    dtypes = [dtype_named(name).name for name in selection.dtypes]
    named = dict.fromkeys(operator_named(name) for name in selection.operators) or OPERATORS.values()
    operators = [each.name for each in named if not dtypes or set(dtypes) & set(each.dtypes)]
    if not operators:
        names = ", ".join(each.name for each in named)
        raise UsageError(f"Nothing is selected: there are no cases of {names} in {', '.join(dtypes)}.")
    targets = parse_targets(selection.targets) or known_targets()

    versions: dict[str, str] = {}
    absent: dict[str, str] = {}
    done: dict[int, Harvest] = {}
    partial = False
    try:
        versions, absent = available(targets, selection.python, required=bool(selection.targets))
        targets = [target for target in targets if target.library not in absent]
        units = _units(operators, dtypes, selection)
        progress(0, len(units))
        with lanes.harvests(units, targets, selection.python, selection.jobs or thread_count()) as harvests:
            for position, harvest in harvests:
                done[position] = harvest
                progress(len(done), len(units))
    except KeyboardInterrupt:
        partial = True

    ordered = [done[position] for position in sorted(done)]
    coverage = [row for harvest in ordered for row in harvest.coverage]
    if not partial and not any(row.cases for row in coverage if row.target != OUR_CPU.name):
        reason = next((reason for row in coverage for reason in row.skipped), "there are no cases")
        raise UsageError(f"Nothing ran: {reason}.")
    results = Results(
        created=created,
        seed=selection.seed,
        profile=selection.profile_name,
        seconds=round(time.monotonic() - started, 1),
        partial=partial,
        environment=Environment(
            version("numerical-conformance"),
            platform.python_version(),
            platform.system(),
            platform.machine(),
            versions,
        ),
        targets=[OUR_CPU.name, *(target.name for target in targets)],
        absent=absent,
        operators=operators,
        coverage=coverage,
        conventions=[row for harvest in ordered for row in harvest.conventions],
        findings=sorted(
            (each for harvest in ordered for each in harvest.findings), key=lambda each: (-each.harm, each.id)
        ),
    )
    return results, {path: file for harvest in ordered for path, file in harvest.witnesses.items()}
