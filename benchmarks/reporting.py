"""The size of a run's page, and how long Chromium takes over it, as it is and with ten times the findings.

python benchmarks/reporting.py RESULTS.json [--picture docs/report.png]      (a minute for a standard run)
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright
from timing import table

from conformance.reports.html import render_html
from conformance.reports.model import Results

ROUNDS = 3
SCREEN = {"width": 1280, "height": 800}
# Until the page's own queue of work is empty, and the result is on the screen.
SETTLED = "turn.then(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))))"


def tenfold(results: Results, *, new_causes: bool) -> Results:
    """The copies differ in their texts, so that the page cannot store them once."""
    copies = [
        replace(
            each,
            id=f"{each.id}-{n}",
            cause=f"{each.cause}-{n}" if new_causes else each.cause,
            evidence=f"{each.evidence} {n}",
            witness=replace(each.witness, got=f"{each.witness.got}{n}", call=f"{each.witness.call} {n}"),
        )
        for n in range(10)
        for each in results.findings
    ]
    return replace(results, findings=copies)


def visit(browser: Browser, path: Path) -> list[float]:
    """Seconds for each step, in a page with nothing cached."""
    with browser.new_page(viewport=SCREEN) as page:  # type: ignore[arg-type]

        def timed(step: Callable[[], object]) -> float:
            start = time.perf_counter()
            step()
            page.evaluate(SETTLED)
            return time.perf_counter() - start

        def choose(name: str, value: str) -> None:
            script = "([name, value]) => { form.elements[name].value = value; filtersChanged(); }"
            page.evaluate(script, [name, value])

        def open_the_largest() -> None:
            page.evaluate("""() => new Promise((done) => {
                const line = [...list.children].slice(0, lineLimit).map((each) => lineOf.get(each))
                    .reduce((a, b) => (a.matches.length > b.matches.length ? a : b));
                line.element.addEventListener("toggle", () => done());
                line.element.open = true;
            })""")

        return [
            timed(lambda: page.goto(path.as_uri())),
            timed(lambda: choose("search", "sum float")),
            timed(lambda: choose("dtype", "float32")),
            timed(open_the_largest),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--picture", type=Path, help="only save the first screen there")
    arguments = parser.parse_args()
    results = Results.from_json(arguments.results.read_text())
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        if arguments.picture:
            page = browser.new_page(viewport=SCREEN)  # type: ignore[arg-type]
            page.set_content(render_html(results))
            page.screenshot(path=arguments.picture)
            return
        path, rows = Path(folder, "index.html"), []
        for name, each in {
            "as it is": results,
            "ten times the causes": tenfold(results, new_causes=True),
            "ten times as many for each cause": tenfold(results, new_causes=False),
        }.items():
            start = time.process_time()
            size = path.write_bytes(render_html(each).encode())
            making = time.process_time() - start
            best = map(min, zip(*(visit(browser, path) for _ in range(ROUNDS)), strict=True))
            figures = [f"{len(each.findings):,}", f"{size / 1e6:.1f} MB", f"{making:.1f} s"]
            rows.append([name, *figures, *(f"{seconds * 1e3:,.0f} ms" for seconds in best)])
    print(table("Report|Findings|Page|To write (CPU)|To open|To search|To filter|To open a line", rows))


if __name__ == "__main__":
    main()
