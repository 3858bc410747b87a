"""The HTML report, opened from a file in Chromium."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
from playwright.sync_api import expect, sync_playwright
from sample_results import HOSTILE, OPERATORS, REPRODUCER, TARGETS, finding, hostile, sample

from conformance.reports.html import render_html
from conformance.reports.model import Trend

SPELT_OUT = HOSTILE.replace("\x1b[2J\x07\u202e", r"\x1b[2J\x07\u202e")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens results. The test then fails on any console message or any request but the page's own."""
    path = tmp_path / "index.html"
    noise = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("console", lambda message: noise.append(message.text))
        page.on("pageerror", lambda error: noise.append(error.message))
        page.on("request", lambda request: noise.append(request.url))

        def open_results(results):
            path.write_text(render_html(results), encoding="utf-8")
            page.goto(path.as_uri())
            return page

        yield open_results
    assert set(noise) == {path.as_uri()}


def cell(page, operator, target):
    row = page.locator("#matrix tbody tr").nth(OPERATORS.index(operator))
    return row.locator("td").nth(TARGETS.index(target))


def copied(page, label):
    button = page.get_by_role("button", name=label).element_handle()
    button.click()
    button.wait_for_selector("text=Copied")
    return page.evaluate("navigator.clipboard.readText()")


def test_first_screen_says_what_where_and_what_to_do(show):
    page = show(sample(6))
    first = page.locator(".group > summary").first
    expect(first).to_be_in_viewport()
    for text in (
        "wrong",
        "jax",
        "E[x²] − E[x]²",
        "gives 2.0, not 0.6666667",
        "Subtract the mean",
        "24 findings",
    ):
        expect(first).to_contain_text(text)
    expect(page.locator("header")).to_contain_text("cupy did not run: it is not installed")
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.locator(".finding")).to_have_count(0)
    expect(page.locator(".group:visible")).to_have_count(20)
    page.get_by_role("button", name="Show more of the 55 causes").click()
    expect(page.locator(".group:visible")).to_have_count(55)
    first.click()
    expect(page.locator(".finding")).to_have_count(20)
    page.get_by_role("button", name="Show more of the 24 findings").click()
    expect(page.locator(".finding > summary").nth(20)).to_be_focused()
    page.locator(".cards li").first.get_by_role("link", name="6 error").click()
    expect(page.get_by_role("status")).to_have_text("12 findings match.")


def test_partial_and_empty(show):
    page = show(sample(0, partial=True, coverage=[], conventions=[]))
    expect(page.get_by_role("alert")).to_contain_text("interrupted")
    assert set(page.locator("#matrix .badge").all_text_contents()) == {"skipped"}


def test_filters_combine_and_survive_a_reload(show):
    page = show(sample())
    for name, value, count in [
        ("grade", "wrong", 30),
        ("cause", "one-pass-variance", 24),
        ("target", "jax", 24),
        ("target", "jax:jit", 12),
        ("operator", "var", 6),
        ("dtype", "float64", 2),
    ]:
        page.get_by_label(name, exact=True).select_option(value)
        expect(page.get_by_role("status")).to_have_text(f"{count} findings match.")
    page.reload()
    expect(page.locator(".finding:visible")).to_have_count(2)
    expect(page.locator(".group > summary")).to_contain_text("2 of 24 findings")
    page.get_by_role("button", name="Clear").click()
    expect(page.locator(".group:visible")).to_have_count(10)


def test_filtered_lines_rank_by_what_matches_and_speak_of_it(show):
    found = [
        finding(operator="sum", harm=0.9, remedy="For sum."),
        finding(harm=0.1, remedy="For var."),
        finding(cause="other", harm=0.5, remedy="Other."),
    ]
    page = show(sample(findings=found))
    expect(page.locator(".remedy")).to_have_text(["For sum.", "Other."])
    page.get_by_label("operator", exact=True).select_option("var")
    expect(page.locator(".remedy")).to_have_text(["Other.", "For var."])


def test_search_and_open_by_keyboard(show):
    page = show(sample(2))
    page.keyboard.press("/")
    page.keyboard.type("CORRECTION std")
    expect(page.get_by_role("status")).to_have_text("8 findings match.")
    page.keyboard.press("Enter")
    expect(page.locator(".group > summary").first).to_be_focused()
    for key in ("j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".group").nth(1).locator(".body:visible")).to_contain_text("Pass correction=0.")


def test_matrix_and_conventions(show):
    page = show(sample())
    expect(cell(page, "var", "conformance:cpu")).to_have_text("exact 113 conclusive")
    expect(cell(page, "slice", "torch")).to_have_text("skipped torch has no padded slice")
    expect(cell(page, "normalize", "numpy")).to_contain_text("inconclusive composed 0 conclusive")
    expect(cell(page, "round", "numpy")).to_contain_text("60 skipped numpy has no gradients")
    table = page.locator("#conventions")
    expect(table.locator(".topic")).to_have_text(["ddof", "epsilon", "rounding"])
    expect(table.locator(".differs")).to_have_text(["≠ 1", "≠ added to the product of the norms composed"])
    expect(table.locator(".unknown")).to_have_text("? no case tells")
    cell(page, "var", "jax:jit").get_by_role("link", name="6 findings").click()
    expect(page.locator(".finding:visible")).to_have_count(6)
    expect(page.locator(".finding:visible").first).to_be_in_viewport()


def test_a_link_finds_its_finding_among_thousands(show):
    results = sample(42)
    page = show(results)
    page.locator("[name=grade]").select_option("error")
    expect(page.locator("#status")).to_have_text("84 findings match.")
    anchor = f"#finding-{results.findings[-1].id}"
    page.goto(page.url.partition("#")[0] + anchor)
    expect(page.locator(f"{anchor} .body")).to_be_in_viewport()
    expect(page.locator(f"{anchor} a")).to_have_attribute("href", anchor)


@pytest.mark.parametrize("clipboard_api", [True, False])
def test_copy(show, clipboard_api):
    page = show(sample(findings=[finding(id="a")]))
    page.evaluate("navigator.clipboard.writeText('')")
    if not clipboard_api:
        page.evaluate("navigator.clipboard.writeText = undefined")
    page.locator(".group > summary").click()
    assert copied(page, "Copy script") == REPRODUCER
    assert copied(page, "Copy command") == "conformance replay witnesses/a.npz"
    report = copied(page, "Copy bug report")
    assert report.startswith("## jax:jit: var is wrong in float32\n\nVariance is computed in one pass")
    for text in (f"```python\n{REPRODUCER}```", "true        0.6666667", "jax         0.5.0"):
        assert text in report


def test_a_composed_finding_has_its_plot_and_no_bug_report(show):
    trend = Trend("elements", [[10.0, 5.0], [1e3, 1e300], [1e5, None]], [[2.0, 0.0]])
    page = show(sample(findings=[finding(composed=True, trend=trend)]))
    page.locator(".group > summary").click()
    expect(page.locator(".body")).to_contain_text("not the library's fault")
    expect(page.locator(".body button")).to_have_text(["Copy script", "Copy command"])
    expect(page.locator(".body .frame use")).to_have_count(4)
    expect(page.locator(".body .legend li")).to_have_text(
        ["within the budget", "this finding", "NaN or infinite"]
    )


def test_long_scripts_leave_the_page_small_and_can_be_written_out(show, tmp_path):
    scripts = [f"# {Random(n).randbytes(150_000).hex()}" for n in range(8)]
    found = [finding(id=f"n{n}", harm=1 / (1 + n), reproducer=text) for n, text in enumerate(scripts)]
    results = sample(findings=found)
    page = show(results)
    assert (tmp_path / "index.html").stat().st_size < 800_000
    page.goto(f"{page.url}#finding-n7")
    (tmp_path / "results.json").write_text(results.to_json())
    path = {"PATH": str(Path(sys.executable).parent)}
    subprocess.run(copied(page, "Copy extraction"), shell=True, cwd=tmp_path, env=path, check=True)
    assert (tmp_path / "n7.py").read_text() == f"{scripts[7]}\n"


@pytest.mark.parametrize("others", [0, 2])  # a small report is plain HTML, and a larger one is packed
def test_strings_stay_text(show, others):
    own = finding(operator="round", target="numpy", harm=1.0, replay="conformance check k.py:f")
    own = replace(own, witness=replace(own.witness, trace="k.py:1 in f"))
    page = show(hostile(sample(findings=[own, *sample(others).findings], left_out=["a: b"])))
    cell(page, "round", "numpy").get_by_role("link").click()
    expect(page.get_by_role("status")).to_have_text("1 finding matches.")
    expect(page.locator(".remedy")).to_have_text(own.remedy + SPELT_OUT)
    assert copied(page, "Copy script") == REPRODUCER + SPELT_OUT
    report = copied(page, "Copy bug report")
    assert "````python\n" in report and r"\<img" in report.partition("\n")[0]
    assert page.locator("img").count() == 0


def test_a_check_reads_without_scripts(browser):
    notes = ["dtypes other than float32", "broadcasting"]
    results = sample(profile="check", targets=["f"], operators=["var"], left_out=notes)
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.set_content(render_html(replace(results, coverage=[], findings=[finding(target="f")])))
        assert page.locator("h1").inner_text() == "f as var: 1 wrong"
        assert "Not tested: dtypes other than float32 · broadcasting" in page.locator("header").inner_text()
        page.locator(".finding > summary").click()
        assert REPRODUCER.strip() in page.locator(".body").inner_text()


def test_narrow_dark_and_print(show):
    page = show(sample(6))
    page.set_viewport_size({"width": 360, "height": 700})
    page.locator(".group > summary").first.click()
    expect(page.locator(".body:visible")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(21, 23, 26)")
    page.emulate_media(media="print")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(page.locator(".group:visible")).to_have_count(55)
