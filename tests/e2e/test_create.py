"""Sandboxes for a harness outside, from the shell: create, exec, close and wait."""

import json
import os
import signal
import subprocess

import pytest
from box import KEY, wait_for

both_tiers = pytest.mark.both_tiers


def create(box, *flags, **options):
    return box.cordon("create", *flags, **options).stdout.strip()


def call(box, run, script, *flags, **options):
    return json.loads(box.cordon("exec", "--json", *flags, run, "--", "sh", "-c", script, **options).stdout)


def sleepers(box, run):
    return call(box, run, "pgrep -cx sleep")["stdout"].strip()


@both_tiers
def test_a_sandbox_lives_from_create_to_close(box):
    made = box.json("create", "--name", "work")
    assert (made["name"], made["isolation"]) == ("work", box.tier)
    assert box.cordon("exec", "work", "pwd").stdout.strip() == made["directory"]
    done = call(box, "work", "echo new >file; echo out; echo err >&2; exit 125")
    assert (done["exit_code"], done["stdout"], done["stderr"]) == (125, "out\n", "err\n")
    assert (done["timed_out"], done["truncated"], done["error"]) == (False, False, None)
    assert call(box, "work", "cat", input="piped\n")["stdout"] == "piped\n"
    waiter = box.popen([box.program, "wait", "work"])
    record = box.json("close", "work")
    assert (record["outcome"], record["exit_code"], record["command"]) == ("completed", 0, [])
    assert (record["usage"]["tool_calls"], record["limits"]["idle_time"]) == (3, 3600)
    assert waiter.wait(20) == 0
    box.cordon("close", "work")
    box.cordon("verify", "work")
    assert "+new" in box.cordon("diff", "work").stdout
    box.cordon("apply")
    assert (box.project / "file").read_text() == "new\n"
    gone = call(box, "work", "true", status=125)
    assert gone["exit_code"] is None and "not running" in gone["error"]


def test_options_of_exec(box):
    box.write("sub/inner", "")
    run = create(box)
    flags = ["--cwd", "sub", "--env", "A=b c", "--env", "PASSED"]
    done = box.cordon("exec", run, *flags, "--", "sh", "-c", 'ls; echo "$A $PASSED"', env={"PASSED": "canary-value"})
    assert done.stdout == "inner\nb c canary-value\n"
    assert "canary-value" not in json.dumps(box.events("tool_call", "exec"))
    assert "/nowhere: No such file" in box.refusal("exec", "--cwd", "/nowhere", run, "true")
    assert "principal" in box.refusal("exec", "--env", "CORDON_ROLE=other", run, "true")
    assert "--timeout" in box.refusal("exec", "--timeout", "soon", run, "true")
    binary = call(box, run, r"printf 'a\0\377'")
    assert (binary["stdout"], binary["stdout_hex"]) == ("a\0\ufffd", "6100ff")
    long = call(box, run, "head -c 11000000 /dev/zero | tr '\\0' x; echo end")
    assert long["truncated"] and len(long["stdout"]) == 10 << 20 and long["stdout"].endswith("xend\n")


def test_the_ceiling_and_the_keys_bind_a_call(box, model):
    box.etc("cordon/policy.yaml", "version: 1\ndefaults: {env: {FIXED: one}}\n")
    run = create(box, "--model", "anthropic")
    assert "ceiling" in box.refusal("exec", "--env", "FIXED=two", run, "true")
    assert "real key" in box.refusal("exec", "--env", f"OTHER={KEY}", run, "true")


@both_tiers
def test_a_timeout_kills_all_that_the_command_started_and_nothing_else(box):
    run = create(box)
    number = box.cordon("exec", "--background", run, "sh", "-c", "echo kept; exec sleep 300").stdout.strip()
    script = "(setsid sleep 300 &); nohup sleep 300 & echo begun; sleep 300"
    done = call(box, run, script, "--timeout", f"{box.slowness * 0.5}s")
    assert (done["timed_out"], done["exit_code"], done["stdout"]) == (True, 137, "begun\n")
    assert sleepers(box, run) == "1"
    assert "timeout" in box.cordon("exec", "--timeout", "100ms", run, "sleep", "300", status=124).stderr
    assert call(box, run, "exit 124", "--timeout", "1m")["timed_out"] is False
    assert box.cordon("log", "--exec", number).stdout == "kept\n"
    assert "No such file" in box.refusal("exec", "--background", run, "no-such-program")
    assert box.json("close", run)["outcome"] == "completed"


@pytest.mark.parametrize("signal_name, timed_out", [("STOP", True), ("KILL", False)])
@pytest.mark.user_only
def test_a_command_that_attacks_its_watcher_still_gets_an_answer(box, signal_name, timed_out):
    run = create(box)
    done = call(box, run, f"kill -{signal_name} $PPID; sleep 300", "--timeout", "300ms", status=0 if timed_out else 125)
    assert done["timed_out"] == timed_out and done["exit_code"] != 0
    assert call(box, run, "echo alive")["stdout"] == "alive\n"


@pytest.mark.parametrize(
    "limit, script",
    [
        ("memory=64M", "python3 -c 'import time; x = b\"x\" * 200_000_000; time.sleep(5)'"),
        ("disk=1M", "head -c 3000000 /dev/zero >large"),
        ("output=1K", "head -c 2000 /dev/zero"),
        ("tool_calls=0", "true"),
        ("wall_time=1s", "sleep 30"),
    ],
)
@pytest.mark.both_tiers("disk=1M-head -c 3000000 /dev/zero >large")
def test_a_limit_is_never_a_result(box, limit, script):
    run = create(box, "--limit", limit)
    done = call(box, run, script, status=124)
    assert (done["exit_code"], done["limit"]) == (None, limit.partition("=")[0])
    assert "not complete" in box.cordon("close", run, status=124).stderr


def test_each_call_passes_the_rules_the_hooks_and_the_human(box):
    hook = box.write(
        box.root / "hook", f"#!/bin/sh\ntee -a {box.root}/seen | grep -q forbidden && exit 2; exit 0", 0o755
    )
    policy = box.policy(f"defaults: {{tools: {{deny: [write_file], ask: [exec]}}, hooks: {{tool_call: [{hook}]}}}}")
    run = create(box, "--policy", policy)
    assert "denies" in box.refusal("cp", "README", f"{run}:copy")
    assert call(box, run, "touch forbidden", status=125)["refused"]
    seen = json.loads((box.root / "seen").read_text())
    assert (seen["tool_name"], seen["tool_input"]["command"]) == ("exec", "touch forbidden")

    for verb, status in (("deny", 125), ("approve", 0)):
        waiting = box.popen([box.program, "exec", run, "touch", verb])
        action = box.waiting()
        assert verb in json.dumps(action["input"])
        box.cordon(verb, action["id"])
        assert waiting.wait(20) == status
    leaving = box.popen([box.program, "exec", run, "touch", "left"])
    box.waiting()
    leaving.kill()
    wait_for(lambda: not box.json("approvals"))
    box.cordon("close", run)
    assert [change["path"] for change in box.json("diff")["changes"]] == ["approve"]
    assert [event["allowed"] for event in box.events("verdict")] == [False, False, False, True, False]


def test_exec_in_an_agents_run_is_the_humans_own(box):
    policy = box.policy("defaults: {tools: {deny: ['*']}, limits: {tool_calls: 0}}")
    run = box.cordon("run", "--detach", "--policy", policy, "sh", "-c", "until [ -e go ]; do sleep .01; done; exit 7")
    run = run.stdout.strip()
    assert "only a sandbox from 'cordon create'" in box.refusal("close", run)
    box.cordon("exec", "--background", run, "touch", "go")
    assert box.json("wait", run, status=7)["outcome"] == "failed"


@pytest.mark.parametrize("line", ["$0 create", "echo $($0 create | cat)", "timeout 60 $0 create"])
@pytest.mark.parametrize("shell", ["bash", "dash"])
@pytest.mark.user_only
def test_it_ends_with_its_owner(box, shell, line):
    owner = box.popen([shell, "-c", f"{line}; read end", box.program], stdin=subprocess.PIPE)
    run = owner.stdout.readline().strip()
    call(box, run, "touch kept; sleep 300 >/dev/null 2>&1 &")
    owner.kill()
    record = box.json("wait", run, status=128 + signal.SIGHUP)
    assert (record["outcome"], record["changeset"]["files"]) == ("killed", 1) and "owner" in record["reason"]


def test_it_ends_when_idle_whatever_runs_in_the_background(box):
    run = create(box, "--owner", "none", "--limit", f"idle_time={box.slowness}s")
    call(box, run, f"sleep {box.slowness * 1.2}")
    box.cordon("exec", "--background", run, "sh", "-c", "while sleep 0.1; do echo busy; done")
    assert box.json("wait", run, status=124)["limit"] == "idle_time"
    assert "process id" in box.refusal("create", "--owner", "me")
    assert "No such process" in box.refusal("create", "--owner", "4194304")


def test_wait_sees_a_killed_run_and_a_lost_one(box):
    run = create(box)
    waiter = box.popen([box.program, "wait", run])
    box.cordon("kill", run)
    assert waiter.wait(20) == 137
    process = box.start("echo up; sleep 300")
    waiter = box.popen([box.program, "wait", "--json"])
    os.kill(process.pid, signal.SIGKILL)
    assert json.loads(waiter.communicate(timeout=30)[0])["outcome"] == "lost" and waiter.returncode


@both_tiers
def test_a_fork_has_the_files_and_goes_its_own_way(box):
    first = create(box)
    call(box, first, "echo one >file; echo home >~/note")
    second = create(box, "--from", first)
    assert call(box, second, "cat file ~/note; echo two >file")["stdout"] == "one\nhome\n"
    assert call(box, first, "cat file")["stdout"] == "one\n"


def test_a_peek_is_no_review(box):
    run = create(box)
    call(box, run, "echo new >file")
    assert "+new" in box.cordon("diff", "--peek", run).stdout
    box.cordon("close", run)
    assert "+new" in box.cordon("diff", "--peek", run).stdout
    assert "no changes have been shown" in box.refusal("apply")


@pytest.mark.parametrize("noise", ["while sleep 0.05; do echo tick; done", "yes"])
@pytest.mark.user_only
def test_what_a_command_leaves_printing_does_not_hold_its_answer(box, noise):
    done = call(box, create(box), f"({noise}) >&2 & echo started")
    assert (done["exit_code"], done["stdout"]) == (0, "started\n")


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_repeat_is_a_call_whose_stdin_brought_nothing(box, flags):
    run = create(box, "--limit", "repeats=2")
    for text in "abcd":
        box.cordon("exec", *flags, run, "cat", input=text)
    for _ in range(3):
        box.cordon("exec", *flags, run, "cat", input="", status=None)
    assert box.json("wait", run, status=124)["limit"] == "repeats"


def test_exec_takes_no_input_that_the_command_does_not_read(box):
    loop = 'seq 3 | while read n; do "$0" exec --json "$1" echo $n; done'
    assert box.call(["sh", "-c", loop, box.program, create(box)]).stdout.count("exit_code") == 3
    assert "nowhere" in json.loads(box.cordon("exec", "--json", "nowhere", "true", status=125).stdout)["error"]


def test_closing_in_the_middle_of_a_call_is_no_completion(box):
    run = create(box)
    calling = box.popen([box.program, "exec", run, "sh", "-c", "echo up; sleep 300"])
    calling.stdout.readline()
    assert box.json("close", run, status=137)["outcome"] == "killed"
