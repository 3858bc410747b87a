"""The docs name only what exists, and their runner can fail. `make docs-check` runs their code."""

import re
from pathlib import Path

import pages
import pytest
from subjects import subject_of

from conformance import cli, listing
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


@pytest.mark.parametrize("path", pages.PAGES, ids=lambda path: path.stem)
def test_a_page_parses_and_names_only_commands_and_files_that_exist(path):
    markdown, (_, commands) = path.read_text(), cli.parsers()
    blocks = list(pages.blocks_in(markdown))
    for block in blocks:
        pages.parse(block)
    synopses = (block.text.replace("\n ", " ") for block in blocks if block.language == "text")
    for line in [*pages.inline_code_in(markdown), *"".join(synopses).splitlines()]:
        if found := re.match(r"conformance ([a-z]+)( .*)?$", line):
            assert found[1] in commands, line
            options = set(re.findall(r"--[a-z-]+", line))
            assert options <= set(re.findall(r"--[a-z-]+", commands[found[1]].format_usage())) | {"--help"}
        elif line.startswith("make "):
            pages.parse_command(line)
        elif found := re.match(r"(?:python|pytest) ((?:benchmarks|examples|tests)/\S+\.py)", line):
            assert (pages.ROOT / found[1]).exists(), line
    for link in re.findall(r"\]\((?!https?:)([^)#\s]+\.(?:md|png|py))[)#]", markdown):
        assert (path.parent / link).exists()


def fenced(language, text):
    return f"```{language}\n{text}\n```\n\n"


NOT_RUN = "<!-- not run: it needs a GPU -->\n"


def test_blocks_run_in_order_and_share_their_folder_and_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    markdown = [
        fenced("python", "# half.py\nx = 21"),
        fenced("python", "raise ValueError(2 * x)"),
        fenced("text", "ValueError: 42"),
        fenced("sh", "sleep 600 &\ncp half.py \\\n  copy.py\ngrep 42 half.py  # it exits 1"),
        fenced("console", "$ cat copy.py\n# ...\nx = 21"),
        NOT_RUN + fenced("sh", "rm copy.py"),
    ]
    pages.run("".join(markdown), tmp_path)
    assert (tmp_path / "copy.py").exists()


@pytest.mark.parametrize(
    ("markdown", "message"),
    [
        (fenced("sh", "false\ntrue"), "did not exit"),
        (fenced("sh", "false | true"), "did not exit"),
        (fenced("sh", "true  # exits 1\ntrue"), "did not exit"),
        (fenced("bash", "true"), "must be one of"),
        (fenced("python", "missing"), "not defined"),
        (fenced("python", "pass") + fenced("text", "ValueError: 1"), "raised nothing"),
        (fenced("python", "raise ValueError(2)") + fenced("text", "ValueError: 1"), "The page shows"),
        (fenced("console", "$ echo 2\n1"), "The page shows"),
        (fenced("toml", "strict = no"), "Invalid value"),
        (NOT_RUN + fenced("sh", "conformance run --opp var"), "No option"),
        (NOT_RUN + fenced("sh", "make nothing"), "non-zero"),
        (NOT_RUN + fenced("sh", "pip install '.[cuda9]'"), "unknown extra"),
    ],
)
def test_a_faulty_page_fails(markdown, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Exception, match=message):
        pages.run(markdown, tmp_path)
