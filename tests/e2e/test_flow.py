"""Flows: stages, fan-out, the shared limits, the kill switch and resuming."""

import json
import os
import re
import shutil
import signal
import threading
import time
from pathlib import Path

import pages
import pytest
from box import descendants, descendants_named, is_alive, signal_all, wait_for
from providers import Turn
from terminal import Terminal

pytestmark = pytest.mark.container_only

THREE = "for name in a b c; do echo $name >/out/$name; done"


def stage(command, role="reporting", **more):
    return {"role": role, "command": command, **more}


def policy(box, limits=None, top="", **stages):
    return box.policy(top + "\nflows: " + json.dumps({"job": {"limits": limits or {}, "stages": stages}}))


def flow(box, path, *flags, status=0):
    box.last = box.cordon("flow", *(["--policy", path] if path else []), "--json", *flags, status=status)
    return json.loads(box.last.stdout)


def runs(record, name):
    return next(one["runs"] for one in record["stages"] if one["name"] == name)


def output(box, run):
    return box.cordon("log", "--output", run["id"]).stdout


def gaps(record):
    return [(gap["stage"], gap["item"]) for gap in record["not_examined"]]


def every_run(box):
    return box.json("ps", "--all")


def start(box, path, going):
    """Returns the flow's process and id once that many commands have begun to sleep."""
    process = box.popen([box.program, "flow", "--policy", path])
    wait_for(lambda: sum(b"asleep" in kept.read_bytes() for kept in box.state.glob("runs/*/stdout")) == going)
    return process, box.json("flow", "--list")[0]["id"]


def test_each_run_is_a_principal_that_sees_only_its_inputs(box):
    look = "cd /in; find . -type f | sort; cat $CORDON_ITEM; echo $CORDON_STAGE; ls -A ~ /tmp /out | wc -l"
    path = policy(
        box,
        scan=stage(THREE + "; mkdir /out/sub; echo d >/out/sub/d; touch ~/mine /tmp/mine", "discovery"),
        aside=stage("echo canary >/out/canary"),
        fix=stage(look + "; cp $CORDON_ITEM /out/done; cp $CORDON_ITEM /workspace/", "default", each="scan"),
        report=stage("cat /in/fix/*/done | sort; ls /in; echo all >/out/report", inputs=["fix"]),
    )
    record = flow(box, path)
    assert (record["outcome"], record["exit_code"], record["not_examined"]) == ("completed", 0, [])
    fixes = runs(record, "fix")
    assert [run["item"] for run in fixes] == ["a", "b", "c", "sub/d"]
    for run in fixes:
        assert output(box, run) == f"./scan/{run['item']}\n{run['item'][-1]}\nfix\n6\n"
        assert box.json("show", run["id"])["flow"] == {"id": record["id"], "stage": "fix", "item": run["item"]}
        box.cordon("verify", run["id"])
    assert output(box, runs(record, "report")[0]) == "a\nb\nc\nd\nfix\n"
    assert len({run["principal"] for run in every_run(box)}) == 7

    assert record["pending"] == [run["id"] for run in fixes] and os.listdir(box.project) == ["README"]
    assert f"cordon diff {fixes[0]['id']}" in box.last.stderr
    assert box.json("show", record["id"]) == box.json("show", "job") == record
    assert "is a flow" in box.refusal("apply", record["id"])
    box.cordon("apply", fixes[0]["id"])
    assert box.json("show", record["id"][:8])["pending"] == record["pending"][1:]


@pytest.mark.user_only
def test_a_pattern_picks_files_or_directories(box):
    path = policy(
        box,
        scan=stage("cd /out; mkdir -p x/1 y; touch a.md b.txt x/1/c.md y/d; chmod 0 x/1 x"),
        files=stage("true", each="scan/**/*.md"),
        directories=stage("find /in -type f", each="scan/*/"),
        none=stage("false", each="scan/*.c"),
        last=stage("ls -A /in/none", inputs=["none"]),
    )
    record = flow(box, path)
    assert [run["item"] for run in runs(record, "files")] == ["a.md", "x/1/c.md"]
    assert [output(box, run) for run in runs(record, "directories")] == ["/in/scan/x/1/c.md\n", "/in/scan/y/d\n"]
    assert "none: 0 runs; its pattern passed over 4 files of scan" in box.last.stderr
    assert runs(record, "none") == [] and output(box, runs(record, "last")[0]) == ""


@pytest.mark.user_only
def test_an_items_name_is_only_data_and_a_link_is_not_followed(box):
    secret = box.write(box.home / "secret", "canary")
    name = "$(touch pwned)\n\033]0;title\a; cordon: flow completed"
    plant = f"import os; os.chdir('/out'); open({name!r}, 'w').write('x'); open(b'\\xff', 'w'); os.symlink({str(secret)!r}, 'link')"  # noqa: E501
    path = policy(box, scan=stage(["python3", "-c", plant]), look=stage('cat "$CORDON_ITEM"', each="scan"))
    record = flow(box, path, status=1)
    assert [output(box, run) for run in runs(record, "look")] == ["x", ""]
    assert gaps(record) == [("look", "link")]
    assert "\033" not in box.last.stderr and "\n\033" not in box.last.stderr
    assert all(line.startswith(("cordon: ", "        ")) for line in box.last.stderr.splitlines())


def test_a_run_that_was_cut_short_makes_the_flow_incomplete(box):
    stages = {
        "scan": stage(THREE),
        "prove": stage("cp $CORDON_ITEM /out/; if grep -q b $CORDON_ITEM; then seq 1000; fi", "brief", each="scan"),
        "fix": stage("true", each="prove"),
        "strict": stage("true", inputs=["prove"]),
        "lenient": stage(
            "cp /in/.flow.json /out/seen; cat /in/prove/*/* | sort; grep -c incomplete $CORDON_ROLE_FILE || :",
            inputs=["prove"],
            partial=True,
        ),
    }
    record = flow(box, policy(box, top="roles: {brief: {limits: {output: 1K}}}", **stages), status=124)
    assert (record["outcome"], record["limit"]) == ("incomplete", None)
    assert gaps(record) == [("prove", "b"), ("fix", None), ("strict", None)]
    assert sorted(run["item"] for run in runs(record, "fix")) == ["a", "c"] and runs(record, "strict") == []
    assert output(box, runs(record, "lenient")[0]) == "a\nc\n1\n"
    overview = json.loads((box.state / "runs" / runs(record, "lenient")[0]["id"] / "out/seen").read_text())
    assert sorted(run["item"] for run in overview["runs"]) == ["a", "c"] and gaps(overview) == [("prove", "b")]
    assert "is incomplete" in box.last.stderr and "prove b: it reached its output limit" in box.last.stderr

    box.cordon("out", runs(record, "scan")[0]["id"], box.home / "copied")
    assert box.json("gc", "--older-than", "0s")["removed"] == []
    policy(box, top="roles: {brief: {}}", **stages)
    again = flow(box, None, "--resume")
    assert (again["id"], again["outcome"], again["not_examined"]) == (record["id"], "completed", [])
    before, after = runs(record, "prove"), runs(again, "prove")
    assert [one["id"] == other["id"] for one, other in zip(before, after)] == [True, False, True]
    assert after[1]["earlier"] == [before[1]["id"]]
    assert output(box, runs(again, "lenient")[0]) == "a\nb\nc\n0\n"
    assert len(every_run(box)) == 7 + 4


@pytest.mark.user_only
def test_parallel_runs_and_queued_runs(box):
    path = policy(
        box,
        {"parallel_runs": 2, "queued_runs": 3},
        scan=stage("cd /out; touch 1 2 3 4 5 6 7"),
        work=stage("date +%s.%N; sleep 0.3; date +%s.%N", each="scan"),
    )
    record = flow(box, path, status=1)
    spans = [tuple(map(float, output(box, run).split())) for run in runs(record, "work")]
    assert len(spans) == 5 and max(sum(a <= begin < b for a, b in spans) for begin, _ in spans) == 2
    assert gaps(record) == [("work", "6"), ("work", "7")] and "queued_runs is 3" in box.last.stderr
    assert len(runs(flow(box, None, "--resume", "job"), "work")) == 7 and len(every_run(box)) == 8


@pytest.mark.user_only
def test_a_flow_examines_all_its_items_by_default(box):
    stages = {
        "scan": stage("cd /out; touch $(seq 150)"),
        "work": stage("cp $CORDON_ITEM /out/", each="scan"),
        "sum": stage("ls /in/work/*/* | wc -l", inputs=["work"]),
    }
    record = flow(box, policy(box, **stages))
    assert (record["limits"]["queued_runs"], record["not_examined_count"]) == (None, 0)
    assert output(box, runs(record, "sum")[0]) == "150\n" and box.json("show", "job") == record


@pytest.mark.user_only
def test_what_was_missed_is_counted(box):
    stages = {
        "scan": stage("cd /out; touch $(seq 900)"),
        "work": stage("true", each="scan"),
        "sum": stage("true", inputs=["work"]),
    }
    record = flow(box, policy(box, {"queued_runs": 0}, **stages), status=1)
    assert record["not_examined_count"] == sum(gap["count"] for gap in record["not_examined"]) == 896
    for summary in (box.last.stderr, box.cordon("show", "job").stdout):
        assert summary.count("queued_runs is 0") == 20 and "and 876 more, of 896 in all" in summary
        assert "sum: whatever is still to come from stage work" in summary
    assert box.cordon("flow", "--list").stdout.split()[-2] == "896"
    box.cordon("report", "job", "--output", box.root / "page.html")
    assert "896 in all" in pages.parse(box.root / "page.html").section("gaps").text


@pytest.mark.user_only
def test_a_wide_flow_that_dies_forgets_no_run(box):
    """Its record is too large to be saved at each start."""
    work = stage("test ${CORDON_ITEM##*/} -lt 10004 || { echo asleep; sleep 60; }", each="scan")
    path = policy(box, {"parallel_runs": 1}, scan=stage("cd /out; seq 10001 30100 | xargs touch"), work=work)
    process, name = start(box, path, 1)
    process.kill()
    process.wait()
    before = box.json("show", name)
    assert [bool(run["id"]) for run in runs(before, "work")] == [True] * 4 + [False] * 20096
    assert before["not_examined_count"] == 20097
    after = flow(box, None, "--resume", "--limit", "wall_time=1ms", status=124)
    assert runs(after, "work")[:3] == runs(before, "work")[:3] and after["superseded"] == []
    assert runs(after, "work")[3]["earlier"] == [runs(before, "work")[3]["id"]]


@pytest.mark.user_only
def test_a_flow_takes_no_place_in_the_queue_of_runs(box):
    flow(box, policy(box, top="defaults: {limits: {parallel_runs: 1, queued_runs: 0}}", one=stage("true")))


def spending(box, limits, program, items="1 2 3 4 5 6"):
    command = ["python3", "-Buc", "from asker import *\n" + program]
    top = "roles: {reporting: {models: [anthropic]}}"
    return policy(box, limits, top, scan=stage(f"cd /out; touch {items}"), work=stage(command, each="scan"))


@pytest.mark.user_only
@pytest.mark.parametrize("limit, amount", [("tokens", 10000), ("cost", 0.15)])
def test_one_budget_holds_across_parallel_runs_and_resumptions(box, provider, limit, amount):
    provider.script, provider.pace = [Turn(input=50, output=1000)], lambda events: time.sleep(0.1) or events
    program = "for _ in range(3):\n assert show('messages', body('messages', cap=1000), stream=True) == 200"
    path = spending(box, {"parallel_runs": 4}, program)

    def billed():
        cost = sum(50 * 3 + (tokens - 50) * 15 for tokens in provider.billed) / 1e6
        return sum(provider.billed) if limit == "tokens" else cost

    record = flow(box, path, "--limit", f"{limit}={amount}", status=124)
    assert (record["outcome"], record["limit"]) == ("incomplete", limit)
    assert 0.9 * amount < billed() <= amount and record["usage"][limit] == pytest.approx(billed())
    assert f"its flow reached its {limit} limit" in box.last.stderr
    assert flow(box, None, "--resume", status=124)["limit"] == limit and billed() <= amount
    record = flow(box, None, "--resume", record["id"], "--limit", f"{limit}={4 * amount}")
    assert record["usage"][limit] == pytest.approx(billed())


@pytest.mark.user_only
def test_a_run_waits_for_the_reservations_of_others(box, provider):
    provider.pace = lambda events: time.sleep(0.1) or events
    flow(box, spending(box, {"tokens": 5000}, "show('messages', body('messages', cap=4000), stream=True)"))
    assert [asked["max_tokens"] for asked in provider.bodies] == [4000] * 6


@pytest.mark.user_only
def test_what_was_reserved_when_everything_died_stays_spent(box, provider):
    release = threading.Event()
    provider.pace = lambda events: release.wait(20) and events
    path = spending(box, {"tokens": 5000}, "show('messages', body('messages', cap=4000), stream=True)", "1")
    process = box.popen([box.program, "flow", "--policy", path])
    wait_for(lambda: provider.billed)
    signal_all([process.pid, *descendants(process.pid)], signal.SIGKILL)
    process.wait()
    release.set()
    assert box.json("flow", "--list")[0]["usage"]["tokens"] > 4000
    flow(box, None, "--resume")
    assert provider.bodies[1]["max_tokens"] < 1000


@pytest.mark.user_only
def test_one_wall_time_holds_without_the_flows_process(box):
    path = policy(box, {"wall_time": "3s"}, a=stage("sleep 1"), b=stage("echo asleep; sleep 60", inputs=["a"]))
    process, name = start(box, path, 1)
    process.send_signal(signal.SIGSTOP)
    last = wait_for(lambda: (record := box.json("show"))["ended"] and record)
    assert (last["outcome"], last["limit"]) == ("limit", "wall_time") and last["limits"]["wall_time"] < 2
    process.send_signal(signal.SIGCONT)
    assert process.wait() == 124 and box.json("show", name)["limit"] == "wall_time"
    assert flow(box, None, "--resume", status=124)["limit"] == "wall_time" and len(every_run(box)) == 2


@pytest.mark.user_only
def test_time_in_the_queue_counts(box):
    top = "defaults: {limits: {parallel_runs: 1}}"
    stages = {name: stage("echo asleep; sleep 1.6") for name in "abc"}
    process, name = start(box, policy(box, {"wall_time": "2s"}, top, **stages), 1)
    process.send_signal(signal.SIGSTOP)
    wait_for(lambda: all(run["ended"] for run in every_run(box)))
    assert [run["limit"] for run in every_run(box)].count("wall_time") >= 2


@pytest.mark.user_only
def test_the_kill_switch_finds_a_flow_that_is_only_starting(box):
    fetch = f"touch {box.root}/fetching; while ! test -e {box.root}/go; do sleep 0.01; done; echo made-up"
    top = f"models: {{anthropic: {{key: {{command: [sh, -c, '{fetch}']}}}}}}\ndefaults: {{models: [anthropic]}}"
    process = box.popen([box.program, "flow", "--policy", policy(box, top=top, a=stage("true"))])
    wait_for((box.root / "fetching").exists)
    box.cordon("kill", "--all")
    box.write(box.root / "go", "")
    assert process.wait() == 137 and every_run(box) == []


@pytest.mark.user_only
@pytest.mark.parametrize("limits, status", [({"wall_time": "1s"}, 124), ({}, 137)])
def test_a_run_whose_key_never_comes_does_not_hold_the_flow(box, limits, status):
    fetch = f"cd {box.root}; test -e checked && touch stuck && exec sleep 60; touch checked; echo made-up"
    top = f"models: {{anthropic: {{key: {{command: [sh, -c, '{fetch}']}}}}}}\ndefaults: {{models: [anthropic]}}"
    process = box.popen([box.program, "flow", "--policy", policy(box, limits, top, a=stage("true"))])
    wait_for((box.root / "stuck").exists)
    parts = descendants(process.pid)
    if not limits:
        box.cordon("kill", "job")
    assert process.wait(30) == status and gaps(box.json("show", "job")) == [("a", None)]
    wait_for(lambda: not any(map(is_alive, parts)))


@pytest.mark.user_only
def test_a_name_means_the_flow_that_is_going(box):
    path = policy(box, a=stage("echo asleep; sleep 60"))
    older, older_id = start(box, path, 1)
    newer, newer_id = start(box, path, 2)
    refusal = box.refusal("kill", "job")
    assert older_id in refusal and newer_id in refusal
    box.cordon("kill", newer_id)
    assert newer.wait() == 137 and older.poll() is None
    box.cordon("kill", "job")
    assert older.wait(30) == 137


@pytest.mark.user_only
def test_an_agent_cannot_swamp_the_flow_with_results(box):
    plant = "cd /out; ln -s . via; mkdir -p many deep/$(printf '%0250d/' 1 2 3 4 5); cd many; seq 20001 | xargs touch"
    stages = {"scan": stage(plant), "a": stage("true", each="scan/many/*"), "b": stage("true", each="scan/via/*")}
    record = flow(box, policy(box, {"parallel_runs": 1, "queued_runs": 0}, **stages), status=1)
    whys = [gap["why"] for gap in record["not_examined"]]
    assert len(whys) < 510 and "too many" in whys[0] and "and 19501 more" in whys
    assert ("b", "via") in gaps(record) and max(len(item or "") for _, item in gaps(record)) in range(1025, 1300)


@pytest.mark.user_only
def test_a_runs_inputs_share_its_disk_limit(box):
    fill = stage("head -c 3M /dev/urandom >/out/big")
    stages = {"a": fill, "b": fill, "both": stage("true", inputs=["a", "b"])}
    record = flow(box, policy(box, top="defaults: {limits: {disk: 5M}}", **stages), status=125)
    assert "larger than the disk limit" in record["not_examined"][0]["why"]


@pytest.mark.user_only
def test_a_collector_that_fails_is_reported(box):
    record = flow(box, policy(box, top="audit: {command: [sh, -c, 'cat >/dev/null; exit 3']}", a=stage("true")))
    assert "missed events" in runs(record, "a")[0]["warning"] and "missed events" in box.last.stderr
    assert "stage a: role reporting, isolation container, network none, gate none" in box.last.stderr


@pytest.mark.user_only
def test_a_warning_outlives_a_resumption(box):
    top = "audit: {command: [sh, -c, 'cat >/dev/null; exit 3']}"
    flow(box, policy(box, top=top, a=stage("true"), b=stage("false")), status=1)
    assert "missed events" in runs(flow(box, None, "--resume", status=1), "a")[0]["warning"]


@pytest.mark.user_only
def test_a_reply_cut_at_the_usual_cap_ends_only_its_run(box, provider):
    provider.script = [Turn(output=40000)]
    program = "show('messages', body('messages', model='unheard-of'))"
    record = flow(box, spending(box, {"tokens": "1M", "parallel_runs": 1}, program, "1 2"), status=124)
    assert record["limit"] is None and len(provider.billed) == 2


def sleepers(box):
    work = stage("grep -q a $CORDON_ITEM || test -e /workspace/.git/go || { echo asleep; sleep 60; }", each="scan")
    box.commit()
    return policy(box, {"parallel_runs": 2}, scan=stage(THREE + "; echo d >/out/d"), work=work)


@pytest.mark.parametrize("how", ["flow", "run", "all", "halt"])
def test_the_kill_switch_stops_a_flow_without_its_help(box, how):
    if how == "halt":
        box.mounts += ["mount -t tmpfs none /var/lib", "mount -t tmpfs none /run"]
        box.etc("unused", "")
    process, name = start(box, sleepers(box), 2)
    supervised = descendants(process.pid)
    sleeping = [pid for pid in supervised if open(f"/proc/{pid}/comm").read() == "sleep\n"]
    process.send_signal(signal.SIGSTOP)
    one = runs(box.json("show", name), "work")[1]["id"]
    box.cordon(*{"flow": ["kill", name], "run": ["kill", one], "all": ["kill", "--all"], "halt": ["halt"]}[how])
    assert not any(map(is_alive, sleeping))
    assert box.json("show", name)["outcome"] == "incomplete"
    process.send_signal(signal.SIGCONT)
    assert process.wait() == 137
    assert gaps(box.json("show", name)) == [("work", "b"), ("work", "c"), ("work", "d")]
    assert sorted(run["outcome"] for run in every_run(box)) == ["completed"] * 2 + ["killed"] * 2


@pytest.mark.user_only
def test_a_run_heeds_the_kill_of_its_flow_by_itself(box):
    """As one does that starts just after the killer has looked for runs."""
    process, name = start(box, sleepers(box), 2)
    process.send_signal(signal.SIGSTOP)
    with open(box.state / "live" / name, "r+b") as note:
        os.pwrite(note.fileno(), b"\1", 8)
    wait_for(lambda: [run["outcome"] for run in every_run(box)].count("killed") == 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_flow_resumes_without_repeating_finished_runs(box, number):
    process, name = start(box, sleepers(box), 2)
    assert "still going" in box.refusal("flow", "--resume")
    parts = descendants(process.pid)
    process.send_signal(number)
    assert process.wait() in (128 + number, -number)
    wait_for(lambda: not any(map(is_alive, parts)))
    before = box.json("show", name)
    assert before["outcome"] == "incomplete" and len(gaps(before)) == 3
    box.write(".git/go", "")
    after = flow(box, None, "--resume")
    assert runs(after, "scan") == runs(before, "scan") and runs(after, "work")[0] == runs(before, "work")[0]
    assert [run["outcome"] for run in every_run(box)].count("completed") == 5


@pytest.mark.user_only
def test_resuming_notices_other_code_and_another_command(box):
    first = flow(box, policy(box, a=stage("true"), b=stage("false", inputs=["a"])), status=1)
    assert first["not_examined"][0]["why"] == "it exited with status 1"
    box.write("README", "changed")
    assert "saw other files: changed README" in box.refusal("flow", "--resume")
    policy(box, a=stage("echo new"), b=stage("true", inputs=["a"]))
    second = flow(box, None, "--resume", "--current-files")
    assert second["superseded"] == [runs(first, name)[0]["id"] for name in "ab"]
    assert second["code_changed"] and output(box, runs(second, "a")[0]) == "new\n"


@pytest.mark.user_only
def test_an_edit_to_the_policy_does_not_reach_a_flow_that_has_begun(box):
    stages = {"a": stage("echo asleep; sleep 60 || true"), "b": stage("echo $WORD", inputs=["a"])}
    process, name = start(box, policy(box, top="defaults: {env: {WORD: old}}", **stages), 1)
    policy(box, top="defaults: {env: {WORD: new}}", **stages)
    os.kill(*wait_for(lambda: descendants_named(process.pid, "sleep")), signal.SIGKILL)
    assert process.wait() == 0 and output(box, runs(box.json("show", name), "b")[0]) == "old\n"


@pytest.mark.user_only
@pytest.mark.parametrize(
    "top, limits, late, words",
    [
        ("", {}, stage(["claude"]), "stage late: .*ANTHROPIC_API_KEY is not set"),
        ("defaults: {provider_features: [web_search]}", {"cost": 1}, stage("true"), "cannot be combined"),
        ("audit: {signing_key: missing.pem}", {}, stage("true"), "missing.pem"),
        ("", {}, stage("claude -p hello"), "(?s)through a shell.*as a list"),
        ("", {}, stage("true", "nobody"), "no role named 'nobody'"),
        ("", {}, stage("true", each="erly"), "(?s)no stage named 'erly'.*Did you mean 'early'"),
        ("", {}, stage("true", inputs=["late"]), "no stage named 'late' above"),
        ("", {}, stage("true", each="early", inputs=["early"]), "named twice"),
        ("", {}, stage("true", each="early/../x"), "not a stage, or a stage and a pattern"),
        ("", {}, stage("true", partial=True), "'partial' is for"),
        ("", {"memory": "1G"}, stage("true"), "bounds one run"),
        ("", {"parallel_runs": "none"}, stage("true"), "at most 256"),
    ],
)
def test_a_mistake_in_any_stage_is_refused_before_anything_runs(box, top, limits, late, words):
    path = policy(box, limits, top, early=stage("true"), late=late)
    assert re.search(words, box.refusal("flow", "--policy", path))
    assert every_run(box) == [] and box.json("flow", "--list") == []


@pytest.mark.user_only
def test_a_projects_flow_needs_trust(box):
    assert "no flows" in box.refusal("flow")
    box.write("cordon.yaml", open(policy(box, a=stage("true"))).read())
    assert "cordon trust" in box.refusal("flow")
    box.cordon("trust", "--yes")
    assert "no flow named 'other'" in box.refusal("flow", "other")
    assert "no flow in" in box.refusal("flow", "--resume")
    assert box.cordon("flow", "--quiet").stderr == ""


@pytest.mark.user_only
def test_progress_is_live_and_an_approval_is_announced(box, provider):
    provider.script = [Turn(calls=[("deploy", {})])]
    ask = stage(["python3", "-Bc", "from asker import *; show('messages')"])
    path = policy(box, {"cost": 1}, "defaults: {models: [anthropic], tools: {ask: [deploy]}}", ask=ask)
    terminal = Terminal(box)
    terminal.type(f"cordon flow --policy {path}\n")
    terminal.until(lambda: re.search(r"(?s)waits for your approval.*ask +1 running\n.*of \$1", terminal.text()))
    box.cordon("approve", box.waiting()["id"], "--yes")
    assert terminal.status() == 0 and "1 running" not in terminal.text()
    terminal.close()


@pytest.mark.user_only
def test_gc_keeps_a_flow_as_long_as_one_of_its_runs(box):
    record = flow(box, policy(box, a=stage("touch new", "default")))
    box.cordon("gc", "--older-than", "0s")
    assert box.json("flow", "--list") == [record]
    box.cordon("gc", "--older-than", "0s", "--unapplied", "--yes")
    assert box.json("flow", "--list") == []


@pytest.mark.vm
@pytest.mark.parametrize("agent", ["tiny", pytest.param("claude", marks=pytest.mark.thorough)])
def test_the_example_finds_proves_and_fixes_its_bugs(make_box, request, agent):
    box = make_box("user", "vm")
    examples = shutil.copytree(Path(__file__).parents[2] / "examples", box.root / "examples")
    command = ["python3", "-B", examples / "find-and-fix/run.py", box.programs / "cordon"]
    command += ["--report", box.root / "page.html"]
    if agent == "claude":
        box.env["PATH"] = f"{request.getfixturevalue('agents')}:{box.env['PATH']}"
        command.append("--claude")
    done = box.call(command, timeout=1500)
    assert "confirm: 4 replays, 2 new findings, 1 clean" in done.stderr and "patch: 2 runs" in done.stderr
    assert done.stderr.count("failed its checks") == done.stderr.count("passed its checks") == 1
    assert "+    if (size == 0 || data[0] > size - 1)" in done.stdout and "&& text[1])" in done.stdout
    states = re.findall("^[0-9a-f]{16}  ([a-z]+)", done.stdout, re.M)
    assert sorted(states[:2]) == ["open", "patched"] and states[2:] == ["fixed", "fixed"]
    page = (box.root / "page.html").read_text()
    wanted = [
        "Findings",
        "wire_field at field.c:11",
        "verified by cordon",
        "Claimed, but not",
        "checksum.bin",
        "Stages",
    ]
    places = [page.index(words) for words in wanted]
    assert places == sorted(places) and "rejected by cordon" in page and "Bounds are checked now" in page[: places[3]]
