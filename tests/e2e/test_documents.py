"""What the documents name is there."""

import ast
import functools
import re
from pathlib import Path

TOP = Path(__file__).parents[2]


@functools.cache
def defined_in(name):
    functions = [
        node for node in ast.parse((TOP / "tests/e2e" / name).read_text()).body if type(node) is ast.FunctionDef
    ]
    return {node.name: [ast.unparse(mark) for mark in node.decorator_list] for node in functions}


def test_each_promise_names_tests_that_run():
    section = (TOP / "docs/security.md").read_text().split("## Promises\n")[1].split("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| ")][1:]
    assert sum(promise.startswith("**") for promise, _, _ in rows) == 9
    for promise, _, tests in rows:
        for test in tests.split("<br>"):
            named = re.fullmatch(r"`(test_\w+\.py)::(test_\w+)`", test)
            assert named, f"{promise}: write each test as `FILE::NAME`, and not as {test}"
            marks = defined_in(named[1]).get(named[2])
            assert marks is not None and not re.search("thorough|skip|xfail", str(marks)), f"{promise}: {test}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    pages = [*TOP.glob("*.md"), *TOP.glob("docs/*.md")]
    links = [
        (page, *link) for page in pages for link in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text())
    ]
    assert len(links) > 100
    for page, path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"
