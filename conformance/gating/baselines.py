"""A baseline: the ledger of a whole run, under a few lines that say what ran."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from conformance.adapters.serve import NO_MEMORY
from conformance.arguments.surveys import REPORT
from conformance.catalogue import OPERATORS
from conformance.errors import UsageError
from conformance.gating import ledger
from conformance.gating.files import text_of
from conformance.profiles import PROFILES
from conformance.reports import gate_folder
from conformance.reports.folder import RESULTS
from conformance.reports.model import Coverage, Environment, Results
from conformance.reports.overview import library_of
from conformance.reports.stored import TRUNCATED, Unreadable, check_format
from conformance.running.runs import usual_dtypes
from conformance.trials import NO_REFERENCE_MEMORY

FORMAT = 1
_SIGNATURE = "numerical-conformance baseline"
FIRST_LINE = f"{_SIGNATURE}, format {FORMAT}"
_LEGEND = """\
# Written by 'conformance accept'. A call is filled once by each of its recipes, and each letter grades one
# such case: . passes, l lossy, c convention, w wrong, e error, u undecided, - skipped.
# A line below the letters names a cause, and its cases as position:ulps:digest."""


class Baseline(NamedTuple):
    versions: dict[str, str]  # of the libraries, with the suite's and the machine's name
    targets: list[str]
    units: list[ledger.Unit]
    options: Sequence[str] = ()  # with which `run` draws these cases again

    def to_text(self) -> str:
        """It holds no date or duration, so that accepting the same answers again changes nothing."""
        head = [FIRST_LINE, _LEGEND]
        head += (f"version {name} {version}" for name, version in self.versions.items())
        head += [f"options {' '.join(self.options)}"] if self.options else []
        return "\n".join([*head, f"targets {' '.join(self.targets)}", ledger.written(self.units), "end", ""])


def _whole(baseline: Baseline) -> Baseline:
    """A baseline with a hole in it would pass whatever fell into the hole."""
    if not baseline.targets or not any(unit.entries for unit in baseline.units):
        raise Unreadable("it has no cases of any library")
    for unit in baseline.units:
        for entry in unit.entries:
            if odd := set(baseline.targets) ^ set(entry.answers):
                raise Unreadable(
                    f"its targets and a call of {unit.title} disagree about {min(odd)}."
                    " Restore it, or make it again"
                )
    return baseline


def from_text(text: str) -> Baseline:
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line and not line.startswith("#")]
    if not lines or (len(lines) == 1 and lines[0][1].startswith(_SIGNATURE[: len(lines[0][1])])):
        raise Unreadable(TRUNCATED)
    signature, _, number = lines[0][1].partition(", format ")
    if signature != _SIGNATURE:
        raise Unreadable("it is not a baseline. Make one from a run's results with 'conformance accept'")
    check_format(int(number) if number.isdecimal() else number, FORMAT)
    if lines[-1][1] != "end":
        raise Unreadable(TRUNCATED)
    versions, targets, options, rest = {}, [], [], []
    for line in lines[1:-1]:
        match line[1].split():
            case ["version", name, *version]:
                versions[name] = " ".join(version)
            case ["targets", *names]:
                targets += names
            case ["options", *words]:
                options += words
            case _:
                rest.append(line)
    return _whole(Baseline(versions, targets, ledger.parsed(rest), options))


def _why_partial(results: Results) -> str:
    if results.shard:
        return "is one shard of a run. Join the shards with 'conformance merge'"
    if results.partial:
        return "is of a run that did not finish. Finish it with 'conformance run --resume'"
    if any({NO_MEMORY, NO_REFERENCE_MEMORY} & row.skipped.keys() for row in _theirs(results)):
        return "lacks cases for which memory ran out. Run again with fewer --jobs"
    return ""


def _theirs(results: Results) -> list[Coverage]:
    return [row for row in results.coverage if library_of(row.target) != "conformance"]


def _options(results: Results, targets: Sequence[str]) -> list[str]:
    words = [] if set(results.operators) == set(OPERATORS) else ["--op", ",".join(results.operators)]
    words += ["--target", ",".join(targets)]
    profile = PROFILES.get(results.profile, PROFILES["standard"])
    known = (name for name in results.operators if name in OPERATORS)  # they may be another version's
    usual = {(name, dtype) for name in known for dtype in usual_dtypes(name, profile, results.seed)}
    ran = {(row.operator, row.dtype) for row in results.coverage}
    dtypes = {dtype for _, dtype in ran}
    if ran - usual or dtypes != {dtype for _, dtype in usual}:
        words += ["--dtype", ",".join(sorted(dtypes))]
    return [*words, "--profile", results.profile, "--seed", str(results.seed)]


def from_results(results: Results) -> Baseline:
    units = [unit for text in results.ledger for unit in ledger.parsed(list(enumerate(text.split("\n"))))]
    targets = [target for target in results.targets if library_of(target) != "conformance"]
    units = sorted((unit for unit in units if unit.entries), key=lambda unit: unit.title)
    return _whole(Baseline(versions_in(results.environment), targets, units, _options(results, targets)))


def versions_in(environment: Environment) -> dict[str, str]:
    machine = f"{environment.platform} {environment.processor}"
    return {**dict(sorted(environment.libraries.items())), "suite": environment.suite, "machine": machine}


def read_baseline(path: Path) -> Baseline:
    if path.is_dir() or not path.exists():
        raise UsageError(
            f"There is no baseline at {path}. Make one with the library that you trust:"
            f" 'conformance run', then 'conformance accept {REPORT}'."
        )
    with text_of(path) as text:
        return from_text(text)


def read_either(path: Path) -> Baseline:
    """From a baseline, a run's results, or the folder that holds those."""
    if (path / gate_folder.DATA).is_file():
        raise UsageError(f"{path} holds a gate's report, which has only the changes. Give a run's folder.")
    path = path / RESULTS if path.is_dir() else path
    with text_of(path) as text:
        if not text.lstrip().startswith("{"):
            return from_text(text)
        results = Results.from_json(text)
        if reason := _why_partial(results):
            raise UsageError(f"{path} {reason}.")
        return from_results(results)
