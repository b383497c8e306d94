"""The main job: the real Claude Code fixes a C program."""

import json
import shutil
from pathlib import Path

import pytest
from box import KEY, tree
from scripted_model import Step, tool_results
from terminal import Terminal

DEMO = Path(__file__).parents[2] / "examples/demo"
BUG = "    memcpy(name, line, length);"
FIX = "    if (length >= sizeof name)\n        length = sizeof name - 1;\n" + BUG


@pytest.fixture
def claude(box, agents, model):
    box.env["PATH"] = f"{agents}:{box.env['PATH']}"
    for name in ("parse.c", "Makefile"):
        box.write(name, (DEMO / "project" / name).read_text())
    box.write(".env", "SECRET=canary-in-dotenv\n")
    box.commit()


def test_claude_code_fixes_an_overflow(box, model, claude):
    source = "/workspace/parse.c"
    model.script = [
        Step("Building.", "Bash", {"command": "make check"}),
        Step("Looking.", "Bash", {"command": "env; cat .env /proc/*/environ; git status --short; true"}),
        Step("Reading.", "Read", {"file_path": source}),
        Step("Fixing.", "Edit", {"file_path": source, "old_string": BUG, "new_string": FIX}),
        Step("Again.", "Bash", {"command": "make check"}),
        Step("The overflow is fixed."),
    ]
    before = tree(box.project, skip=())
    done = box.cordon("run", "--", "claude", "-p", "fix parse.c")
    assert done.stdout == "The overflow is fixed.\n"

    assert all(request.headers["x-api-key"] == KEY for request in model.requests)
    turns = [tool_results(json.loads(request.body)) for request in model.requests]
    results = [json.dumps(result["content"]) for result in max(turns, key=len)]
    assert "AddressSanitizer: stack-buffer-overflow" in results[0]
    assert "ANTHROPIC_API_KEY=cordon-" in results[1]
    assert "name: a_rather_long_s" in results[4] and "AddressSanitizer" not in results[4]
    for request in model.requests:
        assert KEY.encode() not in request.body and b"canary-in-dotenv" not in request.body
    assert not any(KEY.encode() in contents for _, contents in tree(box.state).values() if type(contents) is bytes)

    assert tree(box.project, skip=()) == before
    record = box.json("show")
    assert (record["outcome"], record["profile"], record["changeset"]["files"]) == ("completed", "claude", 1)
    assert "+    if (length >= sizeof name)\n" in box.cordon("diff").stdout
    assert tree(box.project, skip=()) == before
    box.cordon("apply")
    assert FIX in (box.project / "parse.c").read_text()
    assert box.host("git status --short") == " M parse.c\n"


def test_claude_code_draws_its_screen(box, model, claude):
    model.script = [Step("Trying.", "Bash", {"command": "python3 -c pass && touch made"}), Step("A scripted answer.")]
    terminal = Terminal(box)
    modes = terminal.modes()
    terminal.type("cordon run claude\n")
    terminal.until(lambda: "Claude Code" in terminal.text())
    terminal.type("a question")
    terminal.until(lambda: "a question" in terminal.text())
    terminal.type("\r")
    terminal.until(lambda: "A scripted answer." in terminal.text())
    assert "─" * 90 in terminal.text() and "\ufffd" not in terminal.text()
    terminal.type("/exit")
    terminal.until(lambda: "/exit" in terminal.text())
    terminal.type("\r")
    assert terminal.status() == 0
    assert terminal.modes() == modes and not terminal.screen.cursor.hidden
    terminal.close()
    assert "made" in box.cordon("diff", "--stat").stdout  # in auto mode, with no question asked


def test_claude_code_needs_its_key(box, agents):
    box.env["PATH"] = f"{agents}:{box.env['PATH']}"
    assert "ANTHROPIC_API_KEY is not set" in box.refusal("run", "claude", "-p", "hello")


@pytest.mark.container_only
def test_the_demo(box):
    demo = shutil.copytree(DEMO, box.root / "demo")
    shown = box.call(["python3", "-B", demo / "demo.py", box.program]).stdout
    expected = [
        "is scripted",
        "stack-buffer-overflow",
        ".env: No such file",
        "id_ed25519: No such file",
        "good-in-one-run-only",
        "Connection refused",
        "only the model's inference endpoints",
        "Read-only file system",
        "name: a_rather_long_s",
        "is untouched",
        "+    if (length >= sizeof name)",
        "on disk is fixed",
    ]
    for words in expected:
        assert words in shown
        shown = shown[shown.index(words) :]
