"""A run that was cut short leaves only when someone says so, and --from starts from what it says it does."""

import subprocess

import pytest
from box import wait_for
from pinning import prepare
from terminal import Terminal


def cut_short(box, *flags):
    box.commit()
    process = box.start("echo half >README; git commit -qam half; echo up; sleep 600", "--name", "r", *flags)
    box.cordon("kill", "r")
    process.wait()


def readme(box):
    return (box.project / "README").read_text()


@pytest.mark.parametrize("options", ["", "--yes", "--commits", "--path README", "--override why", "--json"])
def test_apply_refuses_it(box, options):
    cut_short(box)
    refusal = box.refusal("apply", "r", *options.split(), input="y\n")
    assert "cut short" in refusal and "--unfinished" in refusal and readme(box) == "hello\n"
    assert "cordon/" not in box.host("git branch") and box.events("not_applied")
    box.cordon("apply", "r", "--unfinished", *options.split())
    assert [event["unfinished"] for event in box.events("apply", "branch")] == [True]
    if options != "--commits":
        box.cordon("apply", "r", "--undo")


@pytest.mark.container_only
def test_publish_refuses_it(box):
    cut_short(box, "--policy", box.policy("defaults: {gate: propose, publish: {url: 'http://127.0.0.1:9/x.git'}}"))
    assert "--unfinished" in box.refusal("publish", "r", "--yes") and not box.events("publish")
    box.refusal("publish", "r", "--unfinished")  # nothing listens there
    assert [event["unfinished"] for event in box.events("publish")] == [True]


def test_a_limit_cuts_a_run_short_and_a_failure_does_not(box):
    box.sh("echo half >README; sleep 600", "--name", "r", "--limit", "wall_time=1s", status=124)
    assert "'limit'" in box.refusal("apply", "r")
    box.sh("echo whole >README; exit 3", "--from", "r", "--name", "next", status=3)
    box.cordon("apply", "next")
    assert readme(box) == "whole\n" and not box.events("apply")[0]["unfinished"]


def test_a_terminal_is_asked(user_box):
    box = user_box
    cut_short(box)
    terminal = Terminal(box)
    for options, answer, status, text in [("--interactive", "", 125, "hello\n"), ("", "y", 0, "half\n")]:
        terminal.type(f"cordon apply r {options}\n")
        terminal.expect("Apply it as it is? [y/N] ")
        terminal.type(answer + "\n")
        assert terminal.status() == status and readme(box) == text
    terminal.close()


def waits_for_a_lock(process):
    with open("/proc/locks") as locks:
        return any("->" in line and str(process.pid) in line.split() for line in locks)


@pytest.mark.parametrize("flags", [[], ["--current-files"]])
@pytest.mark.container_only
def test_going_on_during_an_apply(box, flags):
    box.commit()
    prepare(box, "defaults: {checks: ['until test -e /out/go; do :; done']}")
    box.sh("echo fixed >README", "--name", "fix")
    applying = box.popen([box.program, "apply", "fix"])
    check = wait_for(lambda: [run for run in box.json("ps") if run["role"] == "checks"])[0]
    out = box.state / "runs" / check["id"] / "out"
    following = box.popen([box.program, "run", "--from", "fix", *flags, "--", "cat", "README"])
    wait_for(lambda: waits_for_a_lock(following) and out.exists())
    (out / "go").touch()
    seen, complaint = following.communicate(timeout=60)
    assert applying.wait() == 0
    # It is as if the apply had come first: the project is then no longer what the lock pins.
    assert seen == "fixed\n" if flags else (following.returncode == 125 and "--current-files" in complaint)


@pytest.mark.parametrize("act", ["apply fix", "apply fix --undo", "discard fix"])
def test_going_on_after_waiting_for_a_hook(box, act):
    box.commit()
    script = f"#!/bin/sh\ncd {box.home}; if test -p fifo; then read line <fifo; fi\n"
    hook = box.write(box.root / "hook", script, 0o755)
    prepare(box, f"defaults: {{hooks: {{before_run: [{hook}]}}}}")
    box.sh("echo fixed >README", "--name", "fix")
    if "--undo" in act:
        box.cordon("apply", "fix")
    box.host("mkfifo ~/fifo")
    following = box.popen([box.program, "run", "--from", "fix", "--current-files", "--", "cat", "README"])
    releasing = box.popen(["sh", "-c", "exec 3>~/fifo; echo open; read line; echo >&3"], stdin=subprocess.PIPE)
    releasing.stdout.readline()
    box.cordon(*act.split())
    releasing.communicate("\n")
    seen, complaint = following.communicate(timeout=60)
    assert (following.returncode, seen) == (125, "") and "cannot go on from run" in complaint


def test_no_results_are_promised_when_the_changes_cannot_be_collected(user_box):
    box = user_box
    process = box.start("echo new >README; echo up; read line", stdin=subprocess.PIPE)
    (box.run_directory() / "changeset.data").mkdir()
    summary = process.communicate("\n")[1]
    assert "cannot collect" in summary and "It left results" not in summary
