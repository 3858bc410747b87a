"""Run the code on one page of the docs, in order, in the current folder: python tests/pages.py PAGE

docs/install.md has the conventions.
"""

import contextlib
import doctest
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import tomllib
import traceback
from pathlib import Path
from typing import NamedTuple

import yaml
from markdown_it import MarkdownIt

from conformance import cli

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/**/*.md"))]
DATA = {"json": json.loads, "toml": tomllib.loads, "yaml": yaml.safe_load}
LANGUAGES = {"console", "python", "sh", "text", *DATA}

_NOT_RUN = re.compile(r"<!-- not run: (.+) -->")
_FILE_NAME = re.compile(r"# ([\w.-]+\.(?:py|toml))\n")
_EXITS = re.compile(r"^(\S.*?) +# .*\bexits (\d+)(?:[:;,.].*)?$", re.MULTILINE)
_EXCEPTION = re.compile(r"[\w.]+Error: ")


class Block(NamedTuple):
    line: int
    language: str
    text: str
    why_not_run: str


def blocks_in(markdown):
    tokens = MarkdownIt().parse(markdown)
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type in ("fence", "code_block"):
            marker = before and _NOT_RUN.match(before.content)
            yield Block(token.map[0] + 1, token.info, token.content, marker[1] if marker else "")


def inline_code_in(markdown):
    parts = (child for token in MarkdownIt().parse(markdown) for child in token.children or ())
    return [part.content for part in parts if part.type == "code_inline"]


def parse_command(line):
    """Raises unless the suite or make would take it, and pip would find its extras."""
    match shlex.split(line.partition(" > ")[0], comments=True):
        case ["conformance", *words] | ["python", "-m", "conformance", *words]:
            with contextlib.suppress(SystemExit):  # as --help ends
                cli.parse(words)
        case ["make", *words]:
            alone = {"PATH": os.environ["PATH"]}  # without the ARGS of a make that started this
            recipe = subprocess.check_output(["make", "--dry-run", *words], cwd=ROOT, env=alone, text=True)
            for command in re.findall(r"/bin/(conformance .*)", recipe):
                parse_command(command)
        case ["pip", "install", *_]:
            known = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            for extras in re.findall(r"\[(.*?)\]", line):
                assert set(extras.split(",")) <= set(known), f"an unknown extra in {line!r}"


def parse(block):
    """All that can be checked without running it."""
    assert block.language in LANGUAGES, f"line {block.line}: a block must be one of {sorted(LANGUAGES)}"
    if block.language in DATA:
        DATA[block.language](block.text)
    elif block.language == "python":
        compile(block.text, f"line {block.line}", "exec")
    elif block.language == "sh":
        subprocess.run(["bash", "-n", "-c", block.text], check=True)
        for line in block.text.replace("\\\n", " ").splitlines() if block.why_not_run else ():
            parse_command(line)


def _shell(script):
    script = _EXITS.sub(r'{ \1; } && status=0 || status=$?; test "$status" = \2', script.replace("\\\n", " "))
    with tempfile.TemporaryFile("w+") as output:  # a pipe would stay open while a server runs
        shell = subprocess.Popen(["bash", "-euxo", "pipefail", "-c", script], stdout=output, process_group=0)
        try:
            shell.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        print(printed := output.read(), flush=True)
    assert shell.returncode == 0, "a command did not exit as the page says"
    return printed


def _require_same(shown, got):
    if not doctest.OutputChecker().check_output(shown, got, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE):
        raise AssertionError(f"The page shows:\n{shown}\nBut it gives:\n{got}")


def _console(text):
    for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
        _require_same(shown, _shell(command))


def _python(path, following, names):
    """A text block that follows, and starts with an exception, is what it must raise."""
    must_raise = following and following.language == "text" and _EXCEPTION.match(following.text)
    try:
        exec(compile(path.read_text(), path, "exec"), names)
    except Exception as error:
        if not must_raise:
            raise
        _require_same(following.text, "".join(traceback.format_exception_only(error)))
    else:
        assert not must_raise, "it raised nothing"


def run(markdown, sources):
    """`sources` is a folder for the Python blocks, so that tracebacks and `inspect` find them."""
    blocks, names = list(blocks_in(markdown)), {"__name__": "__main__"}
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        print(f"--- line {block.line}: {block.why_not_run or block.language}", file=sys.stderr, flush=True)
        parse(block)
        if block.why_not_run:
            continue
        path = sources / f"line_{block.line}.py"
        if named := _FILE_NAME.match(block.text):
            path = Path(named[1]).absolute()
        if named or block.language == "python":
            path.write_text(block.text)
        if block.language == "python":
            _python(path, following, names)
        elif block.language == "sh":
            _shell(block.text)
        elif block.language == "console":
            _console(block.text)


if __name__ == "__main__":
    sys.path[0] = os.getcwd()  # as at a prompt
    with tempfile.TemporaryDirectory() as folder:
        run(Path(sys.argv[1]).read_text(), Path(folder))
