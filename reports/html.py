"""Results as one HTML file that needs no network."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from conformance.reports import gate_text, overview, wording
from conformance.reports.changes import KINDS, Comparison
from conformance.reports.model import PASSING, Results

# Near the top of every page, so that a later run can tell the page from a stranger's.
SIGNATURE = '<meta name="generator" content="numerical-conformance">'
GATE_SIGNATURE = '<meta name="generator" content="numerical-conformance gate">'
FILTERS = ("operator", "target", "dtype", "grade", "cause")
TOPICS = ("ddof", "epsilon", "rounding", "broadcasting")


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("conformance.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(wording=wording, library_of=overview.library_of)
    templates.filters.update(counted=wording.counted, first_few=wording.first_few, number="{:,}".format)
    return templates


def render_html(results: Results) -> str:
    groups = overview.group_findings(results.findings)
    topics = dict.fromkeys([*TOPICS, *(convention.topic for convention in results.conventions)])
    return (
        _templates()
        .get_template("report.html")
        .render(
            signature=SIGNATURE,
            results=results,
            groups=groups,
            causes=overview.count_causes(results, groups),
            conclusive=overview.count_conclusive(results),
            matrix=overview.matrix(results),
            topics={topic: [row for row in results.conventions if row.topic == topic] for topic in topics},
            filters={
                name: sorted({getattr(finding, name) for finding in results.findings}) for name in FILTERS
            },
            worst_first=overview.WORST_FIRST,
            passing=PASSING,
        )
    )


def render_comparison(comparison: Comparison) -> str:
    page = _templates().get_template("gate.html")
    return page.render(signature=GATE_SIGNATURE, comparison=comparison, text=gate_text, kinds=KINDS)
