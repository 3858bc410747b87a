"""Results as one HTML file that needs no network."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from conformance.reports import gate_text, overview, wording
from conformance.reports.changes import KINDS, Comparison
from conformance.reports.model import PASSING, Results
from conformance.reports.privacy import text_filter

FILTERS = ("operator", "target", "dtype", "grade", "cause")
TOPICS = ("ddof", "epsilon", "rounding", "broadcasting")


def render_page(template: str, **context: Any) -> str:
    """A template that extends page.html, which needs a `command`. Text is escaped and made private."""
    hide = text_filter()
    templates = Environment(
        loader=PackageLoader("conformance.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if hasattr(value, "__html__") else hide(str(value)),
    )
    templates.globals.update(wording=wording, library_of=overview.library_of)
    templates.filters.update(counted=wording.counted, first_few=wording.first_few, number="{:,}".format)
    return templates.get_template(template).render(context)


def render_html(results: Results) -> str:
    groups = overview.group_findings(results.findings)
    topics = dict.fromkeys([*TOPICS, *(convention.topic for convention in results.conventions)])
    return render_page(
        "report.html",
        command="run",
        results=results,
        groups=groups,
        causes=overview.count_causes(results, groups),
        conclusive=overview.count_conclusive(results),
        matrix=overview.matrix(results),
        topics={topic: [row for row in results.conventions if row.topic == topic] for topic in topics},
        filters={name: sorted({getattr(finding, name) for finding in results.findings}) for name in FILTERS},
        worst_first=overview.WORST_FIRST,
        passing=PASSING,
    )


def render_comparison(comparison: Comparison) -> str:
    return render_page("gate.html", command="gate", comparison=comparison, text=gate_text, kinds=KINDS)
