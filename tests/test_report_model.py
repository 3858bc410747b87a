"""The JSON form of results, and how they are grouped and summed."""

import json
import math
from dataclasses import replace

import pytest
from sample_results import finding, hostile, sample

from conformance.reports.model import Coverage, Results, Trend
from conformance.reports.overview import group_findings, libraries, summarize

PLOTTED = finding(trend=Trend("elements", [[3.0, None]], [[2.0, 0.5]]))


@pytest.mark.parametrize(
    "results", [sample(), hostile(sample()), sample(0, partial=True), sample(findings=[PLOTTED])]
)
def test_json_round_trip(results: Results) -> None:
    text = results.to_json()
    assert Results.from_json(text) == results
    assert next(iter(json.loads(text).items())) == ("format", 1)


@pytest.mark.parametrize("number", [math.nan, math.inf])
def test_json_is_strict(number: float) -> None:
    with pytest.raises(ValueError, match="JSON"):
        sample(findings=[finding(harm=number)]).to_json()


@pytest.mark.parametrize("text", ["[]", "{}", '{"format": 1, "environment": 3}'])
def test_other_text_is_refused(text: str) -> None:
    with pytest.raises(ValueError, match="not the results of a run"):
        Results.from_json(text)


def test_a_field_of_the_wrong_type_is_named() -> None:
    with pytest.raises(ValueError, match=r"findings\[0\].harm"):
        Results.from_json(sample(findings=[finding(harm="high")]).to_json())


def test_another_format_is_named() -> None:
    with pytest.raises(ValueError, match="format 2"):
        Results.from_json(sample(format=2).to_json())


def test_one_cause_in_one_library_is_one_group() -> None:
    mild = finding(operator="std", target="jax:eager", dtype="float16", gradient=True, harm=0.1)
    severe = finding(harm=0.9, grade="lossy")
    other_library = finding(target="torch", harm=0.5)
    groups = group_findings([mild, other_library, severe])
    assert [group.findings for group in groups] == [[severe, mild], [other_library]]
    assert groups[0].grade == "wrong"


def test_unexplained_operators_stay_apart() -> None:
    groups = group_findings(finding(cause="unexplained", operator=name) for name in ("var", "sum"))
    assert [group.operators for group in groups] == [["sum"], ["var"]]


def test_a_composed_finding_does_not_count_against_the_library() -> None:
    groups = group_findings([finding(), finding(operator="normalize", composed=True)])
    jax = libraries(sample(), groups)[0]
    assert (jax.name, jax.causes, jax.composed, jax.operators) == ("jax", {"wrong": 1}, 1, ["var"])


def test_order_does_not_depend_on_arrival() -> None:
    found = sample().findings
    assert group_findings(found) == group_findings(reversed(found))


@pytest.mark.parametrize(
    ("cases", "conclusive", "grades", "state"),
    [
        (9, 9, {"exact": 8, "accurate": 1, "wrong": 0}, "accurate"),
        (9, 9, {"undecided": 8, "wrong": 1}, "wrong"),
        (9, 0, {"exact": 8, "lossy": 1}, "inconclusive"),
        (9, 0, {"error": 9}, "error"),
        (0, 0, {}, "skipped"),
    ],
)
def test_cell_state(cases: int, conclusive: int, grades: dict[str, int], state: str) -> None:
    row = Coverage("var", "numpy", "float32", False, cases, conclusive, grades, {"no such dtype": 2}, 0)
    cell = summarize([row, replace(row, gradient=True)], [])
    assert (cell.state, cell.conclusive, cell.skipped) == (state, 2 * conclusive, {"no such dtype": 4})
