"""Results as plain text for a terminal."""

from pathlib import Path

from rich.cells import cell_len, set_cell_size

from conformance.reports import wording
from conformance.reports.model import Finding, Results
from conformance.reports.overview import Group, group_findings
from conformance.reports.privacy import private

ROWS = 24
COLUMNS = 100


def summary(results: Results, report_path: Path) -> str:
    """One screen, whatever the size of the run. Only the last line, the path, is never cut."""
    groups = group_findings(results.findings)
    by_grade = wording.by_grade(results.findings)
    headline = wording.headline(len(results.findings), len(groups))
    head = [wording.extent(results), f"{headline}: {by_grade}." if groups else f"{headline}.", ""]

    foot = _absences(wording.absences(results))
    foot += (f"Left out: {note}" for note in wording.left_out(results))
    if results.environment.emulated:
        foot.append(wording.EMULATED)
    if results.partial:
        foot.append(f"PARTIAL  {wording.why_partial(results)}")

    # A group takes two rows. Three more go to the count of the rest, a blank row and the path.
    shown = (ROWS - len(head) - len(foot) - 3) // 2
    body = [line for group in groups[:shown] for line in _group_lines(group)]
    if len(groups) > shown:
        body.append(f"... and {wording.counted(len(groups) - shown, 'more cause')} in the report.")
    if body:
        body.append("")
    lines = [_clip(printable(line)) for line in head + body + foot]
    return "\n".join([*lines, printable(f"Report: {report_path}")])


def describe_finding(finding: Finding, folder: Path | None = None) -> str:
    """One finding in full. One from the report in `folder` ends with the command that replays it."""
    finding = private(finding)
    title = [finding.grade.upper(), finding.operator, finding.target, finding.dtype]
    if finding.gradient:
        title.append("gradient")
    facts = [*wording.witness_facts(finding), *wording.cause_facts(finding)]
    if folder or finding.replay:
        facts.append(("seen", f"in {finding.count:,} of {wording.counted(finding.cases, 'case')}"))
        facts.append(("replay", wording.replay_command(finding, folder or Path())))
    width = max(len(label) for label, _ in facts)
    lines = ["  ".join(title)]
    for label, text in facts:
        for number, line in enumerate(text.split("\n")):
            lines.append(f"  {'' if number else label:{width}}  {line}")
    return "\n".join(printable(line).rstrip() for line in lines)


def _group_lines(group: Group) -> list[str]:
    title = [
        f"{group.grade.upper():10}",
        f"{group.library} (composed)" if group.lead.composed else group.library,
        ("gradient of " if group.only_gradients else "") + wording.first_few(group.operators, 3),
        wording.first_few(group.dtypes, 2),
        f"({wording.counted(len(group.findings), 'finding')})",
    ]
    return ["  ".join(title), "  " + " ".join(group.lead.explanation.split())]


def _absences(absent: dict[str, str]) -> list[str]:
    if len(absent) > 3:
        return [f"Not run: {', '.join(absent)}"]
    return [f"Not run: {names} ({reason})" for names, reason in absent.items()]


def printable(text: str) -> str:
    """Spell out control characters: a library's message must not move the cursor or set a title."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _clip(line: str) -> str:
    return line if cell_len(line) <= COLUMNS else set_cell_size(line, COLUMNS - 3) + "..."
