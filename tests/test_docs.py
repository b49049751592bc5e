"""Runs each page's shell and Python blocks in order, in a scratch folder, against an empty server.

Left out are blocks that need a container engine or a download: those that call such a program, and those under a line
`<!-- not run: REASON -->`. Commands that would start another server only have their options checked.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from serving import PATIENCE, Server, clean_environment, ok

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ADDRESS = "127.0.0.1:8000"
BLOCK = re.compile(r"^(<!-- not run: .+ -->\n)?```(\w*)\n((?:.*\n)*?)```$", re.MULTILINE)
DOWNLOADS_OR_DEPLOYS = re.compile(r"^(\w+=\S* )*(\./run|pip|micromamba|docker|kubectl|ray) ", re.MULTILINE)
SHELL = """set -euo pipefail
curl() { command curl --silent --show-error --fail-with-body --noproxy '*' "$@"; }
nearcube() { case $1 in serve | node) set -- "$@" --help ;; esac; "$PYTHON" -m nearcube "$@"; }
"""
# One process a page, so that its Python blocks share their variables.
RUNNER = """
import json, subprocess, sys
variables = {"__name__": "__main__"}
for language, place, code in json.load(sys.stdin):
    print(place, file=sys.stderr, flush=True)
    if language == "python":
        exec(compile(code, place, "exec"), variables)
    else:
        subprocess.run(["bash", "-c", code], check=True)
"""


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        excuse, language, code = block.groups()
        if not excuse and not DOWNLOADS_OR_DEPLOYS.search(code):
            yield language, f"{page.name}, line {text.count(chr(10), 0, block.start()) + 1}", code


def runnable(page):
    return [block for block in blocks_of(page) if block[0] in ("sh", "bash", "python")]


@pytest.fixture(scope="module")
def scratch():
    with Server("--memory") as server:
        yield server


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)], ids=lambda page: page.name)
def test_every_snippet_runs(page, scratch, tmp_path):
    for collection in ok(scratch.client.get("/v1/collections"))["collections"]:
        ok(scratch.client.delete(f"/v1/collections/{collection['name']}"))
    blocks = []
    for language, place, code in runnable(page):
        assert set(re.findall(r"https?://([\w.:-]+)", code)) <= {ADDRESS}, f"{place} would call another host"
        code = code.replace(ADDRESS, scratch.url.removeprefix("http://"))
        blocks.append((language, place, code if language == "python" else SHELL + code))
    environment = clean_environment({"NEARCUBE_URL": scratch.url, "PYTHON": sys.executable})
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True, "timeout": PATIENCE}
    result = subprocess.run([sys.executable, "-c", RUNNER], input=json.dumps(blocks), **options)
    assert result.returncode == 0, result.stdout[-1000:] + result.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_json_parses_and_links_lead_somewhere(page):
    for language, _, code in blocks_of(page):
        if language == "json":
            json.loads(code)
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), f"{file} is missing"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
