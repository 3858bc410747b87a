"""The phrases that the page and the terminal have in common."""

import shlex
from collections import Counter
from pathlib import Path

from conformance.reports.model import Finding, Results
from conformance.reports.overview import WORST_FIRST, Group, summarize

PARTIAL = "The run was interrupted: cases that did not run may hide more findings."
EMULATED = "No GPU ran conformance:cuda: its CUDA source was built for the host and ran on the CPU."
_LONGEST_CALL = 60  # characters
_VERBS = {
    "wrong": "is wrong",
    "error": "fails",
    "convention": "follows another convention",
    "lossy": "loses accuracy",
    "undecided": "cannot be judged",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: list[str], limit: int, between: str = ", ") -> str:
    rest = f" +{len(names) - limit}" if len(names) > limit else ""
    return between.join(names[:limit]) + rest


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


def by_grade(findings: list[Finding]) -> str:
    grades = Counter(finding.grade for finding in findings)
    return ", ".join(f"{grades[grade]:,} {grade}" for grade in WORST_FIRST if grades[grade])


def title(results: Results, causes: int) -> str:
    text = headline(len(results.findings), causes)
    if results.is_check:
        checked = f"{first_few(results.targets, 2)} as {first_few(results.operators, 2)}"
        text = f"{checked}: {by_grade(results.findings) or 'no findings'}"
    return text + " (partial)" * results.partial


def left_out(results: Results) -> list[str]:
    """Without their details."""
    return [note.partition(": ")[0] for note in results.left_out]


def place(finding: Finding) -> str:
    return finding.operator + " gradient" * finding.gradient


def also(group: Group) -> str:
    """What follows the dtype of a line's first finding."""
    operators, dtypes = group.operators[1:], group.dtypes[1:]
    return f" +{len(dtypes)}" * bool(dtypes) + f"; also {first_few(operators, 1)}" * bool(operators)


def example(finding: Finding) -> str:
    witness = finding.witness
    is_brief = 0 < len(finding.expression) <= _LONGEST_CALL
    call = "gradient of " * finding.gradient + finding.expression if is_brief else witness.call
    if finding.grade == "error" or witness.true in ("", witness.got):  # the explanation says it
        return call
    return f"{call} gives {witness.got}, not {witness.true}"


def bug_title(finding: Finding) -> str:
    return f"{finding.target}: {place(finding)} {_VERBS[finding.grade]} in {finding.dtype}"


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


def extraction(finding: Finding) -> str:
    """A command that copies the reproducer from results.json to a file."""
    code = (
        'import json, sys; findings = json.load(open("results.json"))["findings"];'
        ' print(next(each["reproducer"] for each in findings if each["id"] == sys.argv[1]))'
    )
    return (
        f"{shlex.join(['python', '-X', 'utf8', '-c', code, finding.id])} > {shlex.quote(f'{finding.id}.py')}"
    )


def _filled(*facts: tuple[str, str]) -> list[tuple[str, str]]:
    return [(label, text) for label, text in facts if text]
