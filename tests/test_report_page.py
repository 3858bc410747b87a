"""The HTML report, opened from a file in Chromium."""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright
from sample_results import HOSTILE, OPERATORS, REPRODUCER, TARGETS, finding, hostile, sample

from conformance.reports.html import render_html
from conformance.reports.model import Results

Show = Callable[[Results], Page]


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = shutil.which("chromium")
    if not chromium:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser: Browser, tmp_path: Path) -> Iterator[Show]:
    """Opens results. The test then fails on any console message or any request but the page's own."""
    path = tmp_path / "index.html"
    noise: list[str] = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("console", lambda message: noise.append(message.text))
        page.on("pageerror", lambda error: noise.append(error.message))
        page.on("request", lambda request: noise.append(request.url))

        def open_results(results: Results) -> Page:
            path.write_text(render_html(results), encoding="utf-8")
            page.goto(path.as_uri())
            return page

        yield open_results
    assert set(noise) == {path.as_uri()}


def cell(page: Page, operator: str, target: str) -> Locator:
    return (
        page.locator("#matrix tbody tr")
        .nth(OPERATORS.index(operator))
        .locator("td")
        .nth(TARGETS.index(target))
    )


def copied(page: Page, label: str) -> str:
    button = page.get_by_role("button", name=label).element_handle()
    button.click()
    button.wait_for_selector("text=Copied")
    return str(page.evaluate("navigator.clipboard.readText()"))


def test_first_screen_says_what_where_and_what_to_do(show: Show) -> None:
    page = show(sample(6))
    first = page.locator(".group > summary").first
    expect(first).to_be_in_viewport()
    for text in ("wrong", "jax", "E[x²] − E[x]²", "Subtract the mean", "24 findings"):
        expect(first).to_contain_text(text)
    expect(page.locator("header")).to_contain_text("cupy did not run: it is not installed")
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.locator(".group:visible")).to_have_count(20)
    page.get_by_role("button", name="Show all 55 causes").click()
    expect(page.locator(".group:visible")).to_have_count(55)


def test_partial_and_empty(show: Show) -> None:
    page = show(sample(0, partial=True, coverage=[], conventions=[]))
    expect(page.get_by_role("alert")).to_contain_text("interrupted")
    assert set(page.locator("#matrix .badge").all_inner_texts()) == {"skipped"}


def test_filters_combine_and_survive_a_reload(show: Show) -> None:
    page = show(sample())
    status = page.get_by_role("status")
    for name, value, count in [
        ("grade", "wrong", 30),
        ("cause", "one-pass-variance", 24),
        ("target", "jax:jit", 12),
        ("operator", "var", 6),
        ("dtype", "float64", 2),
    ]:
        page.get_by_label(name, exact=True).select_option(value)
        expect(status).to_have_text(f"{count} findings match.")
    page.reload()
    expect(page.locator(".finding:visible")).to_have_count(2)
    expect(page.locator(".group:visible > summary")).to_contain_text("2 of 24 findings")
    page.get_by_role("button", name="Clear").click()
    expect(page.locator(".group:visible")).to_have_count(10)


def test_search_and_open_by_keyboard(show: Show) -> None:
    page = show(sample())
    page.keyboard.press("/")
    page.keyboard.type("CORRECTION std")
    expect(page.get_by_role("status")).to_have_text("4 findings match.")
    for key in ["Tab"] * 7 + ["Enter", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator(".body:visible")).to_contain_text("Pass correction=0.")


def test_matrix(show: Show) -> None:
    page = show(sample())
    expect(cell(page, "var", "conformance:cpu")).to_have_text("exact 113 conclusive")
    expect(cell(page, "slice", "torch")).to_have_text("skipped torch has no padded slice")
    expect(cell(page, "normalize", "numpy")).to_contain_text("inconclusive composed 0 conclusive")
    expect(cell(page, "round", "numpy")).to_contain_text("60 skipped numpy has no gradients")
    cell(page, "var", "jax:jit").get_by_role("link", name="6 findings").click()
    expect(page.locator(".finding:visible")).to_have_count(6)
    expect(page.locator(".finding:visible").first).to_be_in_viewport()


def test_conventions(show: Show) -> None:
    table = show(sample()).locator("#conventions")
    expect(table.locator(".topic")).to_have_text(["ddof", "epsilon", "rounding"])
    expect(table.locator(".differs")).to_have_text(["≠ 1", "≠ added to the product of the norms composed"])
    expect(table.locator(".unknown")).to_have_text("? no case tells")


def test_a_link_finds_its_finding_among_thousands(show: Show) -> None:
    results = sample(62)
    page = show(results)
    page.locator("[name=grade]").select_option("error")
    expect(page.locator("#status")).to_have_text("124 findings match.")
    anchor = f"#finding-{results.findings[-1].id}"
    page.goto(page.url.partition("#")[0] + anchor)
    expect(page.locator(f"{anchor} .body")).to_be_in_viewport()
    expect(page.locator(f"{anchor} a")).to_have_attribute("href", anchor)


@pytest.mark.parametrize("clipboard_api", [True, False])
def test_copy(show: Show, clipboard_api: bool) -> None:
    page = show(sample(findings=[finding(id="a")]))
    page.evaluate("navigator.clipboard.writeText('')")
    if not clipboard_api:
        page.evaluate("navigator.clipboard.writeText = undefined")
    page.locator(".group > summary").click()
    assert copied(page, "Copy script") == REPRODUCER
    assert copied(page, "Copy command") == "conformance replay witnesses/a.npz"
    report = copied(page, "Copy bug report")
    for text in (f"```python\n{REPRODUCER}```", "jax:jit", "true        0.6666667", "jax         0.5.0"):
        assert text in report


def test_a_composed_finding_offers_no_bug_report(show: Show) -> None:
    page = show(sample(findings=[finding(composed=True)]))
    page.locator(".group > summary").click()
    expect(page.locator(".body")).to_contain_text("not the library's fault")
    expect(page.locator(".body button")).to_have_text(["Copy script", "Copy command"])


def test_strings_stay_text(show: Show) -> None:
    own = finding(replay="conformance check k.py:f")
    plain = sample(findings=[replace(own, witness=replace(own.witness, trace="k.py:1 in f"))])
    elements = show(plain).locator("*").count()
    page = show(hostile(plain))
    assert page.locator("img").count() == 0
    assert page.locator("*").count() == elements
    cell(page, "var", "jax:jit").get_by_role("link").click()
    expect(page.get_by_role("status")).to_have_text("1 finding matches.")
    assert copied(page, "Copy script") == REPRODUCER + HOSTILE
    assert "````python\n" in copied(page, "Copy bug report")
    page.get_by_role("link", name="Link to this finding").click()
    page.reload()
    expect(page.locator(".body")).to_be_visible()


def test_narrow_dark_and_print(show: Show) -> None:
    page = show(sample(6))
    page.set_viewport_size({"width": 360, "height": 700})
    page.locator(".group > summary").first.click()
    page.locator(".finding > summary").first.click()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(21, 23, 26)")
    page.emulate_media(media="print")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(page.locator(".group:visible")).to_have_count(55)
