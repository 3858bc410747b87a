"""Merge the shards of a run into the results that one machine would have given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from conformance import witnesses
from conformance.errors import UsageError
from conformance.provenance import difference, run_facts
from conformance.reports import wording
from conformance.reports.folder import RESULTS, WITNESS_PATH
from conformance.reports.model import Results, Shard
from conformance.reports.stored import Unreadable, read_text
from conformance.running.gathering import gathered


class _Part(NamedTuple):
    name: str  # as it was given, quoted
    folder: Path
    results: Results
    shard: Shard


def merged(paths: Sequence[Path]) -> tuple[Results, dict[str, bytes]]:
    """The whole results and their witness files. Each path is a shard's folder, or the results in it."""
    parts = sorted(map(_read, paths), key=lambda part: part.shard.index)
    _require_one_whole_run(parts)
    every = [part.results for part in parts]
    head = replace(
        every[0],
        created=min(each.created for each in every),
        seconds=round(sum(each.seconds for each in every), 1),
        partial=False,
        shard=None,
    )
    files = {
        finding.witness.path: _witness(part, finding.witness.path)
        for part in parts
        for finding in part.results.findings
    }
    return gathered(head, every), files


def _read(path: Path) -> _Part:
    name, file = repr(str(path)), path / RESULTS if path.is_dir() else path
    try:
        results = Results.from_json(read_text(file))
    except Unreadable as reason:
        raise UsageError(f"Cannot read {str(file)!r}: {reason}.") from None
    if not results.shard:
        raise UsageError(f"{name} is not a shard. Merge only what 'conformance run --shard I/N' wrote.")
    return _Part(name, file.parent, results, results.shard)


def _require_one_whole_run(parts: Sequence[_Part]) -> None:
    first = parts[0]
    facts, count = run_facts(first.results, first.shard.plan), first.shard.count
    seen: dict[int, _Part] = {}
    for part in parts:
        index = part.shard.index
        if part.shard.count != count:
            raise UsageError(
                f"{part.name} is one of {part.shard.count} shards, but {first.name} is one of {count}."
                " Merge the shards of one run."
            )
        if index in seen:
            raise UsageError(
                f"{seen[index].name} and {part.name} are both shard {index}/{count}. Give it once."
            )
        if not part.shard.finished:
            raise UsageError(f"{part.name} did not finish. Repeat its command with --resume.")
        if differs := difference(run_facts(part.results, part.shard.plan), facts):
            raise UsageError(
                f"{part.name} has {differs} as {first.name} has."
                " Run every shard with the same options and versions."
            )
        seen[index] = part
    if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in seen]:
        listed = wording.first_few(missing, 8)
        subject = f"Shards {listed} are" if missing[1:] else f"Shard {listed} is"
        raise UsageError(f"{subject} missing. Give all {count}.")


def _witness(part: _Part, name: str) -> bytes:
    path = part.folder / name
    if not WITNESS_PATH.fullmatch(name) or not path.is_file():
        raise UsageError(f"{part.name} lacks its witness {name!r}. Copy each shard's whole folder.")
    witnesses.load(path)  # which refuses a damaged one
    return path.read_bytes()
