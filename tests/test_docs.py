"""The docs' operator table is the catalogue's, and the page on adding an operator works as written."""

import re
from pathlib import Path

import pytest
from subjects import subject_of

from conformance import listing
from conformance.adapters import binding
from conformance.catalogue import OPERATORS
from conformance.drawing import draw_cases
from conformance.profiles import PROFILES
from conformance.recipes import RECIPES
from conformance.running.examination import examine

DOCS = Path(__file__).parents[1] / "docs"


def test_the_operator_table_is_current():
    assert (DOCS / "operators.md").read_text() == listing.markdown()
    assert listing.markdown().count("\n| `") == len(OPERATORS) == 132


@pytest.fixture
def page():
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / "adding.md").read_text(), re.DOTALL):
        exec(block, names)
    OPERATORS["softsign"] = names["SOFTSIGN"]
    yield names
    del OPERATORS["softsign"], RECIPES["where_one_vanishes"]


def test_the_added_operator_finds_what_the_page_says(page):
    torch = pytest.importorskip("torch")
    call = binding.Call("softsign", {}, {"x": binding.Operand("float32", (2,))})
    function = eval(f"lambda x: {page['TORCH']['softsign'](call).expression}", {"F": torch.nn.functional})

    class InProcess:
        def forward(operator, arguments):
            return function(torch.tensor(arguments["x"].copy())).numpy()

        def backward(operator, arguments, cotangent):
            x = torch.tensor(arguments["x"].copy(), requires_grad=True)
            function(x).backward(torch.tensor(cotangent))
            return (x.grad.numpy(),)

    cases = [
        case for case in draw_cases(page["SOFTSIGN"], PROFILES["standard"], 0) if case.dtype == "float32"
    ]
    found = {
        finding.cause
        for gradient in (False, True)
        for finding in examine(
            [case for case in cases if case.gradient == gradient], [subject_of("torch", InProcess)]
        ).findings
    }
    assert {"quotient-rule", "infinity-over-infinity"} <= found
    assert "unexplained" not in found
