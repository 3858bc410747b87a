"""Results as one HTML file that needs no network."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from conformance.reports import gate_text, overview, packing, pictures, wording
from conformance.reports.changes import KINDS, Comparison
from conformance.reports.model import PASSING, Results
from conformance.reports.overview import Group, library_of
from conformance.reports.privacy import text_filter

TOPICS = ("ddof", "epsilon", "rounding", "broadcasting")
# Control characters, those that reverse the text around them, and halves of surrogate pairs.
_UNSEEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _text_on_a_page() -> Callable[[str], str]:
    hide = text_filter()
    return lambda text: _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], hide(text))


def _templates() -> Environment:
    shown = _text_on_a_page()
    templates = Environment(
        loader=PackageLoader("conformance.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: shown(value) if type(value) is str else value,  # markup is a subclass
    )
    templates.globals.update(wording=wording, library_of=library_of)
    templates.filters["in_link"] = lambda text: quote(shown(text))
    templates.filters.update(counted=wording.counted, first_few=wording.first_few, number="{:,}".format)
    return templates


def render_page(template: str, **context: Any) -> str:
    """A template that extends page.html, which needs a `command`. Text is escaped and made private."""
    return _templates().get_template(template).render(context)


def _bodies(templates: Environment, groups: Sequence[Group]) -> Iterator[str]:
    block = vars(templates.get_template("finding.html").module)["finding_block"]
    too_long = packing.too_long([finding for group in groups for finding in group.findings])
    for group in groups:
        plotted = set()  # an operator's other dtypes and modes would repeat the picture
        for finding in group.findings:
            plot = None if finding.operator in plotted else pictures.trend(finding)
            plotted |= {finding.operator} if plot else set()
            yield block(finding, plot, finding.id in too_long)


def _choices(results: Results) -> dict[str, list[str]]:
    """Of each filter. A library's name stands for all of its targets."""
    names = ("operator", "target", "dtype", "grade", "cause")
    choices = {name: {getattr(finding, name) for finding in results.findings} for name in names}
    choices["target"] |= set(map(library_of, choices["target"]))
    return {name: sorted(values) for name, values in choices.items()}


def render_html(results: Results) -> str:
    templates, groups = _templates(), overview.group_findings(results.findings)
    bodies = list(_bodies(templates, groups))
    topics = dict.fromkeys([*TOPICS, *(convention.topic for convention in results.conventions)])
    return templates.get_template("report.html").render(
        command="check" if results.is_check else "run",
        results=results,
        groups=groups,
        bodies=bodies,
        packed=packing.pack(groups, bodies, _text_on_a_page()),
        libraries=overview.libraries(results, groups),
        overview=pictures.overview(results),
        matrix=overview.matrix(results),
        topics={topic: [row for row in results.conventions if row.topic == topic] for topic in topics},
        filters=_choices(results),
        passing=PASSING,
    )


def render_comparison(comparison: Comparison) -> str:
    return render_page("gate.html", command="gate", comparison=comparison, text=gate_text, kinds=KINDS)
