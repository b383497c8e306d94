"""`apply` never writes half of a move, and `gc` never removes the only copy of what was moved."""

import json
import os

import pytest
from box import tree
from terminal import Terminal

TEXT = "".join(f"note {number}: remember item{number * 7}\n" for number in range(20))
DEEP = "/".join("d" * 260)


def start(box, tracked=False):
    box.write(".gitignore", "data/\n*.bak\n*.gz\n")
    box.write("old.c", "int unused(void) { return 0; }\n")
    box.write("second", "some other words\n")
    if tracked:
        box.write("notes", TEXT)
    box.commit()
    box.write(".env", "SECRET=canary\n")
    box.write("notes", TEXT)
    box.write("short", "buy more milk\n")
    box.write("folder/inner/file", "inside a folder\n")
    box.write("empty", "")
    box.host("mkdir hollow folder/hollow; ln -s README link; mkfifo pipe")


def contents(box):
    return {path: held for path, (_, held) in tree(box.project).items()}


def collected(box):
    return box.json("gc", "--older-than", "0s")["removed"]


MOVES = {
    "ignored": "mv notes data/",
    "flagged": "mv notes AGENTS.md",
    "hidden": "mv notes .env",
    "git": "mv notes .git/info/saved",
    "stashed": "git stash -qu -- notes",
    "deep": f"mkdir -p {DEEP}; mv notes {DEEP}/other",
    "sparse": "mv notes huge; truncate -s 2G huge",
    "appended": "mv notes data/other; seq 5000 >>data/other",
    "truncated": "head -n 4 notes >data/other; rm notes",
    "edited": "mv notes data/other; sed -i s/remember/forget/ data/other",
    "short": "mv short data/other; sed -i s/milk/tea/ data/other",
    "same name": "echo rewritten >data/notes; rm notes",
    "rewritten": "mv notes data/other; echo rewritten >data/other",
    "compressed": "gzip notes",
    "joined": "cat notes short >CLAUDE.md; rm notes short",
    "overwritten": "mv notes data/; echo >notes",
    "overwritten and edited": "mv notes data/other; echo more >>data/other; echo fresh >notes",
    "chain": "mv notes data/; mv short notes; mv second short",
    "link in its place": "mv notes data/; ln -s data/notes notes",
    "directory in its place": "mv notes data/; mkdir notes; echo x >notes/new",
    "directory": "mv folder data/other",
    "link in a directory's place": "mv folder .git/other; ln -s .git/other folder",
    "empty file": "mv empty data/other",
    "empty directory": "mv hollow data/other",
    "link": "mv link data/other",
}


def check_move(box, script, *flags):
    before = contents(box)
    box.sh(f"mkdir data; {script}; rmdir data || :; rm old.c; echo more >>README", "--name", "r", *flags)
    shown = box.cordon("diff").stdout
    report = box.cordon("apply", "--json")
    kept = {entry["path"] for entry in json.loads(report.stdout)["kept"]}
    after = {path: held for path, held in contents(box).items() if not path.startswith("d/") and path != "d"}
    assert kept and "is kept as it was" in report.stderr and all(f"# {path}: stays" in shown for path in kept)
    if "old.c" not in kept:
        del before["old.c"]
    assert after == {**before, "README": b"hello\nmore\n"}
    return kept


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.container_only
def test_the_old_place_stays(box, move):
    start(box)
    kept = check_move(box, MOVES[move])
    # What went to these places cannot be told, so every deletion waits.
    assert ("old.c" in kept) == (move in ("deep", "sparse", "rewritten"))
    assert move == "empty directory" or collected(box) == []


@pytest.mark.parametrize("move", ["ignored", "edited", "rewritten", "overwritten", "directory"])
def test_in_a_copy(box, move):
    start(box)
    check_move(box, MOVES[move], "--policy", box.policy("defaults: {workspace: copy}"))


@pytest.mark.both_tiers
def test_in_either_tier(box):
    start(box)
    assert {"notes", "short"} <= check_move(box, MOVES["rewritten"] + "; mv short AGENTS.md")


def test_a_fifo(box):
    start(box)
    assert check_move(box, "mv pipe other") == {"pipe"}


def test_a_long_chain(user_box):
    box = user_box
    for number in range(30):
        box.write(f"log{number}", f"entry{number}\n")
    start(box)
    check_move(box, "mv log29 data/; for n in $(seq 28 -1 0); do mv log$n log$((n + 1)); done")


@pytest.mark.parametrize(
    "script",
    [
        "rm notes; echo object >data/notes.o; touch data/stamp",
        "rm notes; echo advice >AGENTS.md",
        "git add notes; git commit -qm add; git rm -q notes; git commit -qm 'remember item7 note'",
        "mv notes moved; cp moved data/",
        "mv notes moved; echo more >>moved; cp moved data/",
        "sed -i.bak s/item7/thing/ notes; rm short",
    ],
)
@pytest.mark.container_only
def test_what_is_no_half_of_a_move_is_applied(box, script):
    start(box)
    box.sh("mkdir data; " + script, "--name", "r")
    assert box.json("apply", "r")["kept"] == [] and contents(box).get("notes") != TEXT.encode()


def test_the_patch_is_what_apply_writes(box):
    start(box)
    box.host("cp -a . ../patched")
    box.sh("mkdir data; mv notes folder data; echo >notes; rm old.c; mv short renamed")
    box.call(["git", "apply"], input=box.cordon("diff").stdout, cwd=box.home / "patched")
    box.cordon("apply")
    assert tree(box.project) == tree(box.home / "patched")


@pytest.mark.parametrize("place, option", [("data/notes", "--ignored"), ("AGENTS.md", "--path AGENTS.md")])
def test_taking_the_new_place_completes_the_move(box, place, option):
    start(box)
    box.host("mkdir data")
    before = tree(box.project)
    box.sh(f"mv notes {place}; mv folder .claude", "--name", "r")
    assert option in box.cordon("apply", "r").stderr
    box.cordon("apply", "r", *option.split(), "--path", place)
    assert contents(box)[place] == TEXT.encode() and "notes" not in contents(box) and "folder" in contents(box)
    assert box.json("apply", "r", "--path", ".claude")["changeset"]["state"] == "applied"
    assert "folder" not in contents(box)
    box.cordon("apply", "r", "--undo")
    assert tree(box.project) == before
    box.cordon("apply", "r", "--path", place)
    assert "notes" in contents(box)
    box.cordon("apply", "r", "--path", "notes", "--path", "folder", "--path", ".claude")
    assert "notes" not in contents(box) and len(collected(box)) == 1


def test_a_new_place_that_was_not_chosen(box):
    start(box)
    box.sh("mv notes other", "--name", "r")
    assert box.json("apply", "r", "--path", "notes")["kept"] == [{"path": "notes", "moved_to": "other"}]
    terminal = Terminal(box)
    terminal.type("cordon apply r --interactive\n")
    for answer in "yn":
        terminal.expect("[y/N/q] ")
        terminal.type(answer + "\n")
    terminal.expect("notes is kept")
    terminal.close()
    assert "notes" in contents(box)


def test_a_new_place_that_the_user_removed_again(box):
    start(box)
    box.sh("mv notes AGENTS.md", "--name", "r")
    box.cordon("apply", "r", "--path", "AGENTS.md")
    box.host("rm AGENTS.md")
    assert box.json("apply", "r")["kept"] and "notes" in contents(box)


def test_naming_a_deletion_outweighs_a_guess(box):
    start(box)
    box.sh("rm notes; mkdir data; echo unrelated >data/notes", "--name", "r")
    assert box.json("apply", "r", "--path", "notes")["kept"] == [] and "notes" not in contents(box)
    assert collected(box) == []


@pytest.mark.parametrize("move", ["ignored", "sparse", "deep", "git"])
def test_going_on_keeps_the_file(box, move):
    start(box)
    box.sh("mkdir data; " + MOVES[move], "--name", "first")
    box.cordon("apply", "first")
    found = box.sh("cat notes data/notes .git/info/saved 2>/dev/null || :", "--from", "first", "--name", "second")
    box.cordon("apply", "second")
    assert found == TEXT and contents(box)["notes"] == TEXT.encode()


def test_checks_see_the_old_place(box):
    start(box)
    policy = box.policy("defaults: {checks: ['test -f notes && ! test -e data && ! test -e old.c']}")
    box.sh("mkdir data; mv notes data; rm old.c", "--name", "r", "--policy", policy)
    box.cordon("apply", "r")


@pytest.mark.parametrize(
    "script, kept",
    [
        ("git mv notes AGENTS.md", "notes"),
        ("mkdir data; mv notes data", "notes"),
        ("mv notes AGENTS.md; git commit -qam one; git add AGENTS.md", "notes"),
        ("mv notes AGENTS.md; echo >notes; git add AGENTS.md", "notes"),
        ("seq 99 >made; git add made; git commit -qm one; git mv made AGENTS.md", "made"),
    ],
)
def test_a_branch_has_no_half_of_a_move(box, script, kept):
    start(box, tracked=True)
    box.sh(script + "; git rm -q old.c; git commit -qam move", "--name", "r")
    report = box.json("apply", "r", "--commits")
    assert report["kept_paths"] == [kept] and box.host(f"git show {report['branch']}:notes") == TEXT
    names = box.host(f"git ls-tree --name-only {report['branch']}").split()
    assert kept in names and "old.c" not in names and "AGENTS.md" not in names


@pytest.mark.parametrize(
    "script, stays",
    [
        ("tar cf - notes | gzip >data/saved; rm notes", True),
        ("cp notes data/saved; echo more >>notes", True),
        ("mv notes ~", True),
        ("rm old.c; echo object >data/built", False),
        ("mv notes renamed; echo object >data/built", False),
    ],
)
@pytest.mark.container_only
def test_gc_keeps_what_may_be_the_only_copy(box, script, stays):
    start(box)
    box.sh("mkdir data; " + script, "--name", "r")
    assert box.json("apply", "r")["changeset"]["state"] == "applied"
    assert len(collected(box)) == (not stays)
    assert len(box.json("gc", "--older-than", "0s", "--unapplied", "--yes")["removed"]) == stays


@pytest.mark.parametrize(
    "script, stays",
    [
        ("git stash -q", True),
        ("git checkout -qb side; git commit -qm work old.c; git checkout -q main", True),
        ("tar czf data/all.tgz old.c notes; rm old.c notes", True),
        ("mv notes data; gzip data/notes; echo fresh >notes", True),
        ("mv old.c ~", False),
        ("mv notes ~; echo fresh >notes", False),
        ("cat notes >>big.bak; : >notes", False),
    ],
)
def test_uncommitted_work_survives_apply_and_gc(box, script, stays):
    start(box)
    box.host("echo 'int mine;' >>old.c; seq 20000 >big.bak")
    before = contents(box)
    box.sh("mkdir data; " + script, "--name", "r")
    box.cordon("apply", "r", status=None)
    assert (contents(box) == before) == stays
    assert collected(box) == []


def test_gc_keeps_a_move_that_an_earlier_release_applied_half_of(box):
    start(box, tracked=True)
    box.sh("mkdir data; mv notes data", "--name", "r")
    run, record = box.run_directory(), box.json("show")
    record["changeset"]["state"] = "applied"
    with open(run / "record.jsonl", "a") as file:
        file.write(json.dumps(record) + "\n")
    box.write(run / "applied", "1\0notes\0")
    os.unlink(box.project / "notes")
    assert collected(box) == []


@pytest.mark.parametrize("age", ["7", "0", "1.5", " 30 "])
def test_a_bare_number_is_no_age(box, age):
    box.sh("true")
    assert "has no unit" in box.refusal("gc", "--older-than", age) and box.json("show")


def test_the_summary_names_all_that_is_left_out(box):
    start(box)
    script = "mkdir data; touch data/built .env AGENTS.md .git/saved plain; mkfifo fifo; truncate -s 2G huge"
    summary = box.cordon("run", "sh", "-c", script + "; git commit -qm x --allow-empty").stderr
    lines = [line for line in summary.splitlines() if "left out" in line]
    named = {line.rpartition(": ")[2] for line in lines}
    assert named == {"data/built", ".env", "AGENTS.md", ".git/saved", "fifo", "huge"} and "--commits" in summary
