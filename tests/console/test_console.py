"""The console in a real Chromium. SCREENSHOT=FILE keeps a picture of it."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import PATIENCE, ok

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
COUNT_PIXELS = """([r, g, b]) => {
  const canvas = document.getElementById("cube");
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((_, i) => i % 4 === 0 && data[i] === r && data[i + 1] === g && data[i + 2] === b).length;
}"""
NEIGHBOUR_ORANGE = [0xF0, 0x8C, 0]


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("the browser tests need Chromium: put it on PATH, or name it in CHROMIUM")
    expect.set_options(timeout=PATIENCE * 300)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a server's page. The test fails if a script does, or if anything is asked of another host."""
    page, faults = browser.new_page(viewport={"width": 1200, "height": 760}), []
    page.set_default_timeout(PATIENCE * 300)
    page.on("pageerror", faults.append)

    def go(server, path="/"):
        def refuse(route):
            faults.append(route.request.url)
            route.abort()

        page.route(lambda url: not url.startswith(f"{server.url}/"), refuse)
        page.goto(server.url + path)
        return page

    yield go
    page.close()
    assert not faults


def test_from_a_locked_empty_server_to_a_search(visit, start_server):
    page = visit(start_server("--memory", key="secret"))
    for key in ("guess", "secret"):
        page.get_by_label("API key").fill(key)
        page.get_by_role("button", name="Unlock").click()
        expect(page.locator("#problem")).to_have_text("That API key is wrong." if key == "guess" else "")
    page.get_by_role("button", name="demonstration").click()
    expect(page.locator("#count")).to_have_text("20,000")
    expect(page.locator("#state")).to_have_text("indexed")
    expect(page.locator("#bars div").nth(5)).to_be_attached()
    assert page.evaluate(COUNT_PIXELS, NEIGHBOUR_ORANGE) == 0

    page.get_by_label("Filter").fill('{"year": {"$gte": 1960}}')
    page.get_by_role("button", name="Search").click()
    expect(page.locator("#verdict")).to_have_text(re.compile(r"Found \d+ of the 10 exact neighbours"))
    expect(page.locator("#cube-caption")).to_contain_text(re.compile(r"probed \d+ buckets"))
    assert page.evaluate(COUNT_PIXELS, NEIGHBOUR_ORANGE) > 40
    assert min(map(int, re.findall(r"year: (\d+)", page.locator("#hits").inner_text()))) >= 1960
    first = page.locator("#hits button").first
    name = first.inner_text()
    first.click()
    expect(page.get_by_label("Query")).to_have_value(name)
    expect(page.locator("#latency")).to_have_text(re.compile(r"[\d.]+ ms"))
    expect(page.locator("#recall")).to_have_text(re.compile(r"[01]\.\d{3}"))
    if screenshot := os.environ.get("SCREENSHOT"):
        page.screenshot(path=screenshot)


def test_a_pasted_vector_and_markup_in_the_data(visit, server, create):
    songs, markup = create(2), "<img src=x onerror=alert(1)>"
    songs.upsert([markup, "far"], [[1, 0], [5, 5]], [{markup: markup, "big": 2**53 + 1}, {"big": 2**53}])
    page = visit(server, f"/#{songs.name}")
    expect(page.locator("#name")).to_have_text(songs.name)
    page.locator("select[name=by]").select_option("vector")
    for vector, conditions, shows in [
        ("1, two", "", "holds “two”"),
        ("1 2 3", "", "has 3 dimensions"),
        ("[1. 0.]", "{big}", "not valid JSON"),
        ("[1. 0.]", f'{{"big": {2**53 + 1}}}', "Found 1 of the 1 exact"),
    ]:
        page.get_by_label("Query").fill(vector)
        page.get_by_label("Filter").fill(conditions)
        page.get_by_role("button", name="Search", exact=True).click()
        expect(page.locator("main")).to_contain_text(shows)
    expect(page.locator("#hits td")).to_have_text(["1", markup, "0.000", f'{markup}: "{markup}", big: {2**53 + 1}'])
    assert page.locator("main img").count() == 0


def test_named_vectors_are_chosen_between(visit, server, create):
    articles = create(
        vectors={"title": {"dim": 2, "metric": "l2"}, "terms": {"sparse": True, "dim": 9, "metric": "dot"}}
    )
    terms = {"indices": [3], "values": [2]}
    vectors = {"a": {"title": [0, 0], "terms": terms}, "b": {"title": [3, 4]}, "c": {"terms": terms}}
    ok(articles.post("points", {"points": [{"id": name, "vectors": vectors[name]} for name in vectors]}))
    page = visit(server, f"/#{articles.name}")
    expect(page.get_by_label("Query")).to_have_value("a")
    for using, settings, hit in [
        ("title", "2 dimensions, l2", ["1", "b", "5.000", ""]),
        ("terms", "9 sparse dimensions, dot", ["1", "c", "-4.000", ""]),
    ]:
        page.locator("#using select").select_option(using)
        expect(page.locator("#settings")).to_have_text(settings)
        page.get_by_role("button", name="Search", exact=True).click()
        expect(page.locator("#hits td")).to_have_text(hit)
    expect(page.locator("#problem")).to_be_hidden()


def test_the_api_reference_needs_no_other_host(visit, server):
    expect(visit(server, "/docs").get_by_text("Search Batch")).to_be_visible()
