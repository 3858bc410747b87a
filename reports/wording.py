"""The phrases that the page and the terminal have in common."""

import shlex
from pathlib import Path

from conformance.reports.model import Finding, Results
from conformance.reports.overview import summarize

PARTIAL = "The run was interrupted: cases that did not run may hide more findings."
EMULATED = "No GPU ran conformance:cuda: its CUDA source was built for the host and ran on the CPU."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: list[str], limit: int) -> str:
    rest = f" +{len(names) - limit}" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def extent(results: Results) -> str:
    """How much was checked, in one sentence."""
    total = summarize(results.coverage, results.findings)
    return (
        f"{counted(len(results.operators), 'operator')} on {counted(len(results.targets), 'target')}"
        f" in {results.seconds:,.0f} s: {counted(total.cases, 'case')},"
        f" {total.conclusive:,} conclusive; {total.skipped.total():,} skipped."
    )


def why_partial(results: Results) -> str:
    if (shard := results.shard) and shard.finished:
        return f"This is shard {shard.index} of {shard.count}. 'conformance merge' joins the shards."
    return PARTIAL


def absences(results: Results) -> dict[str, str]:
    """Targets that did not run, joined where they share the reason."""
    reasons = dict.fromkeys(results.absent.values())
    return {
        ", ".join(name for name, its in results.absent.items() if its == reason): reason for reason in reasons
    }


def headline(findings: int, causes: int) -> str:
    return f"{counted(findings, 'finding')} from {counted(causes, 'cause')}" if findings else "No findings"


def witness_facts(finding: Finding) -> list[tuple[str, str]]:
    """Labelled lines that show what went in and what came out."""
    witness = finding.witness
    return _filled(
        ("call", witness.call),
        ("ran", finding.expression),
        *witness.inputs.items(),
        ("at", witness.where),
        ("got", witness.got),
        ("from", witness.trace),
        ("true", witness.true),
        ("error", witness.error),
        *witness.peers.items(),
    )


def cause_facts(finding: Finding) -> list[tuple[str, str]]:
    """Labelled lines that say why, and what to do."""
    composed = "The library lacks this operator. The suite composed it, so this is not the library's fault."
    return _filled(
        ("cause", f"{finding.cause}: {finding.explanation}" if finding.replay else finding.explanation),
        ("evidence", finding.evidence),
        ("remedy", finding.remedy),
        ("composed", composed if finding.composed else ""),
    )


def replay_command(finding: Finding, folder: Path = Path()) -> str:
    return finding.replay or shlex.join(["conformance", "replay", str(folder / finding.witness.path)])


def _filled(*facts: tuple[str, str]) -> list[tuple[str, str]]:
    return [(label, text) for label, text in facts if text]
