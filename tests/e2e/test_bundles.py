"""Runs that were made elsewhere: `export`, `import`, and what a pod may send."""

import hashlib
import json
import os
import shutil
import struct

import pytest
from box import tree

pytestmark = pytest.mark.container_only
NO_CHANGESET = shutil.ignore_patterns("[!c]*")


@pytest.fixture
def reviewer(make_box, box):
    """Another user's machine, with the same project."""
    return make_box("user" if box.uid == 0 else "root" if os.geteuid() == 0 else "user")


def carry(box, reviewer, script, *flags, status=0):
    box.sh(script, *flags, status=status)
    box.cordon("export", box.json("show")["id"], box.root / "run.cordon")
    return reviewer.write(reviewer.root / "run.cordon", (box.root / "run.cordon").read_bytes())


def repack(reviewer, file, change):
    reviewer.host(f"mkdir ../../open; tar -xf {file} -C ../../open")
    (run,) = (reviewer.root / "open/runs").iterdir()
    change(run)
    reviewer.host(f"tar -cf {file} -C ../../open .")


def digest(data):
    return "blake2b:" + hashlib.blake2b(data, digest_size=32).hexdigest()


def digest_of_contents(run):
    def line(path):
        kind, hexes = ("d", "") if path.is_dir() else ("f", digest(path.read_bytes())[8:])
        return f"{kind} {hexes:64} {path.relative_to(run)}\0"

    paths = sorted(path for path in run.rglob("*") if path.name not in ("record.jsonl", "audit.jsonl"))
    return digest("".join(map(line, paths)).encode())


def forge(edit):
    """Rewrites the changeset, and then the log and the record to match, as anyone can where nothing is signed."""

    def change(run):
        head, *changes = map(json.loads, (run / "changeset.jsonl").read_text().splitlines())
        edit(changes)
        text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in [head, *changes]).encode()
        record = json.loads((run / "record.jsonl").read_text().splitlines()[-1])
        record["changeset"]["digest"], lines = digest(text), []
        replace("changeset.jsonl", lambda path: path.write_bytes(text))(run)
        for event in map(json.loads, (run / "audit.jsonl").read_text().splitlines()):
            event.update({"digest": digest(text)} if event["event"] == "changeset" else {})
            event.update({"contents": digest_of_contents(run)} if event["event"] == "export" else {})
            lines.append(json.dumps({**event, "previous": digest(lines[-1]) if lines else None}).encode() + b"\n")
        record["audit"].update(head=digest(lines[-1]), bytes=sum(map(len, lines)))
        written = {
            "audit.jsonl": b"".join(lines),
            "record.jsonl": json.dumps(record).encode() + b"\n",
        }
        for name, data in written.items():
            (run / name).unlink()
            (run / name).write_bytes(data)

    return change


def test_a_run_travels_to_a_reviewer_whose_gate_binds_it(box, reviewer):
    file = carry(
        box,
        reviewer,
        "echo more >>README; mkdir -p a/b; ln -s README link; echo said; echo found >/out/x; echo private >~/x",
    )
    assert "home" not in reviewer.host(f"tar -tf {file}")
    failing = reviewer.policy("defaults: {checks: [grep -q nothing README], override: false}")
    run = reviewer.json("import", file, "--policy", failing)
    assert run["origin"]["kind"] == "import" and run["origin"]["digest"] == digest(file.read_bytes())
    assert run["origin"]["run"] == box.json("show")["id"] != run["id"] and run["layers"] == []
    assert "grep -q nothing" in reviewer.cordon("apply", run["id"], "--yes", status=None).stderr
    assert (reviewer.project / "README").read_text() == "hello\n"

    run = reviewer.cordon(
        "import", file, "--policy", reviewer.policy("defaults: {checks: [grep -q more README]}")
    ).stdout.strip()
    assert "+more" in reviewer.cordon("diff", run).stdout and reviewer.cordon("log", "--output", run).stdout == "said\n"
    assert "import, file" in reviewer.cordon("show", run).stdout
    reviewer.cordon("out", run, reviewer.root / "results")
    assert reviewer.sh("cat /out/x README", "--from", run) == "found\nhello\nmore\n"
    reviewer.cordon("apply", run, "--yes")
    box.cordon("apply", box.json("show")["id"], "--yes")
    assert tree(reviewer.project) == tree(box.project)
    for who in (box, reviewer):
        who.cordon("verify")
    reviewer.cordon("verify", run)
    reviewer.cordon("report", run, "--output", reviewer.root / "page.html")


def test_commits_travel_too(box, reviewer):
    dated = {"GIT_AUTHOR_DATE": "1700000000 +0000", "GIT_COMMITTER_DATE": "1700000000 +0000"}
    for who in (box, reviewer):
        who.host("git init -q -b main; git add -A; git commit -qm start", env=dated)
    run = reviewer.json("import", carry(box, reviewer, "echo more >>README; git commit -qam mended"))["id"]
    reviewer.cordon("apply", run, "--commits", "--yes")
    assert "mended" in reviewer.host("git log --all --format=%s")


@pytest.mark.parametrize(
    "theirs, ours",
    [("lax", "defaults: {gate: none}\nroles: {lax: {gate: local}}"), ("strict", "roles: {strict: {gate: none}}")],
)
def test_the_role_that_a_bundle_names_only_tightens(box, reviewer, theirs, ours):
    file = carry(box, reviewer, "touch new", "--policy", box.policy(f"roles: {{{theirs}: {{}}}}"), "--role", theirs)
    run = reviewer.json("import", file, "--policy", reviewer.policy(ours))
    assert run["gate"] == "none" and "gate" in reviewer.refusal("apply", run["id"], "--yes")


def test_a_run_that_was_cut_short_stays_so(box, reviewer):
    file = carry(box, reviewer, "touch new; yes", "--limit", "output=1K", status=124)
    run = reviewer.json("import", file)
    assert run["outcome"] == "limit" and "--unfinished" in reviewer.refusal("apply", run["id"], "--yes")


def test_a_signature_says_who_made_it(box, reviewer):
    for who in (box, reviewer):
        who.host("openssl genpkey -algorithm ed25519 -out ../key; openssl pkey -in ../key -pubout -out ../public")
    file = carry(box, reviewer, "touch new", "--audit-key", box.home / "key")
    assert "signed with another key" in reviewer.refusal("import", file, "--key", "../public")
    public = reviewer.write("../theirs", (box.home / "public").read_text())
    assert reviewer.json("import", file, "--key", public)["origin"]["signed_by"]
    assert not reviewer.json("import", file)["origin"]["signed_by"]


def replace(name, make):
    def change(run):
        (run / name).unlink(missing_ok=True)
        make(run / name)

    return change


@pytest.mark.parametrize(
    "change, words",
    [
        (replace("stdout", lambda path: path.symlink_to("/etc/passwd")), "no run has: stdout"),
        (replace("terms.json", lambda path: path.write_text("{}")), "no run has: terms.json"),
        (replace("stdout", lambda path: path.write_text("other")), "not what the audit log says"),
        (replace("changeset.data", lambda path: path.write_text("x" * 100)), "altered or damaged"),
        (replace("out/result", lambda path: path.write_text("forged")), "not those that its log says"),
        (
            lambda run: shutil.copytree(run, run / "git-state", False, NO_CHANGESET, shutil.copyfile),
            "git's state is malformed",
        ),
        (replace("../../bundle.json", lambda path: path.write_text('{"format": 9}')), "does not know"),
        (forge(lambda changes: changes[1].update(path="../outside")), "malformed"),
        (forge(lambda changes: changes[1].update(path=".git/hooks/pre-commit")), "malformed"),
        (forge(lambda changes: changes[1].update(path="link/passwd")), "malformed"),
        (forge(lambda changes: changes.append(changes[1])), "malformed"),
    ],
)
def test_a_bundle_that_was_tampered_with_is_refused_and_leaves_nothing(box, reviewer, change, words):
    file = carry(box, reviewer, "ln -s /etc link; echo new >new; echo said; echo true >/out/result")
    repack(reviewer, file, change)
    assert words in reviewer.refusal("import", file)
    assert not os.listdir(reviewer.state / "runs") and not os.listdir(reviewer.state / "live")


def test_a_forged_changeset_hides_nothing_and_replaces_no_secret(box, reviewer):
    reviewer.write(".env", "TOKEN=canary\n")
    file = carry(box, reviewer, "echo one >a; echo two >b")
    repack(reviewer, file, forge(lambda changes: (changes[0].update(path=".env"), changes[1].update(ignored=True))))
    run = reviewer.json("import", file)
    assert (run["changeset"]["files"], run["changeset"]["withheld"], run["changeset"]["ignored"]) == (1, 1, 0)
    assert "canary" not in reviewer.cordon("diff", run["id"]).stdout


def test_an_import_replaces_nothing_that_a_run_here_would_not_see(box, reviewer):
    names = ["data/c.csv", "data/c.csv.bak", "target", ".npmrc", "private/old"]
    for one in (box, reviewer):
        for name in names:
            one.write(name, "fund=false\n")
    reviewer.write(".npmrc", "fund=false\n//registry.test/:_authToken=canary-value\n")
    (reviewer.project / ".env").symlink_to("target")
    reviewer.write("holder/.env", "KEY=canary-value\n")
    before = tree(reviewer.project)
    file = carry(box, reviewer, f"echo theirs | tee {' '.join(names)} private/new holder seen")
    run = reviewer.json("import", file, "--policy", reviewer.policy("defaults: {hide: ['data/*.csv', private/]}"))
    assert (run["changeset"]["files"], run["changeset"]["withheld"]) == (1, 7)
    reviewer.cordon("diff", run["id"])
    reviewer.cordon("apply", "--yes", run["id"])
    (reviewer.project / "seen").unlink()
    assert tree(reviewer.project) == before
    reviewer.cordon("verify", run["id"])


def test_what_no_archive_could_hold_is_named_and_costs_nothing_else(box, reviewer):
    box.sh("touch new; cd /out; truncate -s 100G sparse; echo kept >kept; mkdir -p $(yes d/ | head -252 | tr -d '\\n')")
    exported = box.json("export", box.json("show")["id"], box.root / "run.cordon")
    assert sorted(path[:7] for path in exported["left_out"]) == ["out/d/d", "out/spa"]
    run = reviewer.json("import", reviewer.write("../file", (box.root / "run.cordon").read_bytes()))
    assert reviewer.sh("cat new /out/kept", "--from", run["id"]) == "kept\n"
    assert run["origin"]["left_out"] == exported["left_out"]
    assert "sparse" in reviewer.json("out", run["id"], "results")["left_out"]


def test_results_that_stayed_behind_are_never_taken_for_none(box, reviewer):
    script = "cd /out; head -c 3M /dev/zero >file; for n in $(seq 10); do ln file $n; done"
    imported = reviewer.cordon("import", carry(box, reviewer, script, "--limit", "disk=20M"))
    assert "/out is left out: with its hard links" in imported.stderr
    assert [event["path"] for event in reviewer.events("not_copied")] == ["out"]
    assert reviewer.json("out", imported.stdout.strip(), "results")["left_out"] == ["."]


def test_what_a_harness_ran_travels(box, reviewer):
    run = box.cordon("create", "--owner", os.getpid()).stdout.strip()
    box.cordon("exec", "--cwd", "/tmp", run, "--", "echo", "first")
    box.cordon("exec", run, "--", "sh", "-c", "echo second >&2; exit 3", status=3)
    box.cordon("close", run)
    box.cordon("export", run, "../file")
    new = reviewer.json("import", reviewer.write("../file", (box.home / "file").read_bytes()))["id"]
    assert reviewer.cordon("log", "--exec", "1", new).stdout == "first\n"
    assert "second" in reviewer.cordon("log", "--exec", "2", new).stderr
    assert [event["exit_code"] for event in reviewer.events("exec_exit")] == [0, 3]
    assert [event.get("cwd") for event in reviewer.events("exec")] == ["/tmp", None]
    reviewer.cordon("report", new, "--output", "page.html")
    reviewer.cordon("verify", new)
    (reviewer.run_directory([new]) / "exec-1.stdout").write_text("other\n")
    assert "exec-1.stdout" in reviewer.cordon("verify", new, status=1).stderr


def test_what_is_no_bundle_and_what_cannot_be_exported(box):
    assert "cannot import" in box.refusal("import", "README") and "not a file" in box.refusal("import", ".")
    box.sh("touch new")
    run = box.json("show")["id"]
    assert "exists already" in box.refusal("export", run, "README") and "cannot write" in box.refusal(
        "export", run, "no/such"
    )
    dashes = [["export", run], ["import"], ["out", run], ["report", "--output"], ["cp", f"{run}:new"]]
    assert all("./-" in box.refusal(*words, "-") for words in dashes) and not (box.project / "-").exists()
    box.cordon("discard", run)
    assert "discarded" in box.refusal("export", run, "../file")


KUBECTL = """#!/bin/sh
case " $* " in
*" config "*) printf 'scripted\\nspace' ;;
*" create "*) sed -n 's/.*"name":"\\(cordon-[0-9a-f]*\\)".*/\\1/p' >"$HOME/job" ;;
*" --watch "*) printf '%s-pod|node|Running||||||\\n' "$(cat "$HOME/job")"; exec sleep 60 ;;
*" exec "*) cat "$HOME/frames"; exec cat >/dev/null ;;
*" delete job "*) touch "$HOME/deleted" ;;
esac
"""
HELLO, PULSE, ORDER, FILE, TAIL = range(5)


def frame(kind, body=b"", value=0):
    return struct.pack("<IiI", kind, value, len(body)) + body


@pytest.mark.parametrize(
    "frames, outcome, words",
    [
        ([b"Error: no such program\n"], "crashed", "not cordon's protocol"),
        ([frame(HELLO, b"cordon 0.0.1")], "crashed", "the image has cordon 0.0.1"),
        (["hello", frame(ORDER, b"{}")], "crashed", "no right to"),
        (["hello", frame(PULSE, b"short")], "crashed", "no right to"),
        (["hello", frame(TAIL, b"x", 7)], "crashed", "malformed"),
        (["hello", frame(TAIL, b'{"sequence":1,"event":"approve"}\nnot JSON\n')], "crashed", "malformed"),
        (["hello", frame(FILE, b"not an archive"), frame(FILE)], "error", "the bundle from its pod"),
        (["hello", "bundle"], "error", "not of the run that was ordered"),
    ],
)
def test_a_pod_that_misbehaves_completes_nothing(box, frames, outcome, words):
    box.sh("touch planted")
    box.cordon("export", box.json("show")["id"], "../other")
    known = {
        "hello": frame(HELLO, f"{box.cordon('--version').stdout.strip()}, protocol 1".encode()),
        "bundle": frame(FILE, (box.home / "other").read_bytes()) + frame(FILE),
    }
    box.write("../frames", b"".join(known.get(one, one) for one in frames))
    box.env["PATH"] = f"{box.write(box.root / 'bin/kubectl', KUBECTL, 0o755).parent}:{box.env['PATH']}"
    policy = box.policy("flows: {job: {stages: {one: {role: default, command: 'true'}}}}")
    (run,) = box.json("flow", "--policy", policy, "--on", "kubernetes", status=125)["stages"][0]["runs"]
    assert (run["outcome"], run["pending_files"]) == (outcome, 0) and words in run["reason"]
    assert not box.events("approve") and box.cordon("verify", run["id"])


@pytest.mark.parametrize(
    "text, words",
    [
        ("defaults: {read: [/usr/share]}", "files of this machine's"),
        ("defaults: {models: [anthropic]}\nmodels: {anthropic: {key: {file: key}}}", "stays on this machine"),
        ("defaults: {models: [anthropic]}\nmodels: {anthropic: {url: 'http://localhost:1'}}", "loopback"),
        ("cluster: none", "lets no run leave"),
        ("cluster: {imgae: x}", "image"),
    ],
)
def test_what_cannot_go_to_a_cluster_is_refused_at_once(box, text, words):
    box.env["PATH"] = f"{box.write(box.root / 'bin/kubectl', KUBECTL, 0o755).parent}:{box.env['PATH']}"
    policy = box.policy(text + "\nflows: {job: {stages: {one: {role: default, command: 'true'}}}}")
    assert words in box.refusal("flow", "--policy", policy, "--on", "kubernetes") and not (box.home / "job").exists()
