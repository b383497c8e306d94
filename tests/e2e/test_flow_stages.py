"""Stages that replay, go on from changes, ask a human or must leave something; and commands that take a flow."""

import json
import struct

import pytest
from providers import Turn
from test_flow import flow, gaps, output, policy, runs, stage

pytestmark = pytest.mark.container_only


@pytest.mark.parametrize("script", ["true", "touch /out/notes.md", "ln -s /etc/hosts /out/notes.md"])
def test_a_stage_that_leaves_nothing_has_failed(box, script):
    record = flow(box, policy(box, scan=stage(script, outputs=["*.md"])), status=1)
    (run,) = runs(record, "scan")
    assert run["outcome"] == "failed" and "left no /out/*.md" in run["reason"]
    flow(box, policy(box, scan=stage("echo none >/out/notes.md", outputs=["*.md"])))


def test_a_stage_starts_from_anothers_changes_and_is_checked_at_once(box):
    path = policy(
        box,
        top="""roles: {default: {checks: ['cmp made "$CORDON_ITEM"']}, second: {}}""",
        scan=stage("echo a >/out/a; echo b >/out/b"),
        edit=stage("echo a >made", "default", each="scan"),
        more=stage("cat made; echo more >more", "second", **{"from": "edit"}),
    )
    record = flow(box, path)
    assert {run["item"]: run["checks"] for run in runs(record, "edit")} == {"a": "passed", "b": "failed"}
    assert "These failed their checks" in box.last.stderr and "; its checks passed" in box.last.stderr
    assert [output(box, run) for run in runs(record, "more")] == ["a\n", "a\n"]
    assert {run["source"] for run in runs(record, "more")} == {run["id"] for run in runs(record, "edit")}


@pytest.mark.parametrize("answer, status", [("approve", 0), ("deny", 125)])
def test_a_stage_waits_for_a_human(box, answer, status):
    path = policy(box, scan=stage("true"), costly=stage("echo began", inputs=["scan"], ask="Is it worth it?"))
    process = box.popen([box.program, "flow", "--policy", path])
    waiting = box.waiting()
    assert (waiting["stage"], waiting["reason"]) == ("costly", "Is it worth it?")
    box.cordon(answer, waiting["id"])
    assert process.wait(30) == status
    assert ("began" in box.cordon("log", "--output", waiting["run"]).stdout) == (answer == "approve")


def test_what_a_run_left_before_it_was_cut_short_is_examined_on_request(box):
    top = "roles: {reporting: {limits: {output: 1k}}}"
    path = policy(box, top=top, scan=stage("echo a >/out/a; yes"), read=stage('cat "$CORDON_ITEM"', each="scan"))
    first = flow(box, path, status=124)
    assert runs(first, "read") == []
    second = flow(box, None, "--resume", "--unfinished", status=1)
    assert runs(second, "scan")[0]["id"] == runs(first, "scan")[0]["id"]
    assert output(box, runs(second, "read")[0]) == "a\n"
    assert second["outcome"] == "incomplete" and ("scan", None) in gaps(second)


@pytest.mark.parametrize("limit", ["requests", "tool_calls"])
def test_a_count_bounds_the_whole_flow(box, provider, limit):
    provider.script = [Turn(calls=[("Read", {})])]
    ask = ["python3", "-Bc", "from asker import *\nfor _ in range(2): show('messages')"]
    path = policy(box, {limit: 3}, "defaults: {models: [anthropic]}", one=stage(ask), two=stage(ask, inputs=["one"]))
    record = flow(box, path, status=124)
    assert (record["limit"], record["usage"][limit]) == (limit, 3) and "its flow" in runs(record, "two")[0]["reason"]
    assert len(provider.requests) == (3 if limit == "requests" else 4)
    assert flow(box, None, "--resume", "--limit", f"{limit}=5")["usage"][limit] == 5


def test_a_budget_of_the_first_format_opens_and_is_resumed(box):
    record = flow(box, policy(box, one=stage("test -e ready")), status=1)
    purse = box.state / "flows" / record["id"] / "purse"
    purse.write_bytes((struct.pack("<7Q", 1, 0, 0, 42, 0, 42, 0) + bytes(10264))[:10264])
    assert box.json("show", record["id"])["usage"]["tokens"] == 42 and purse.stat().st_size == 10264
    box.write("ready", "")
    assert flow(box, None, "--resume", "--current-files")["usage"]["tokens"] == 42


def test_commands_take_a_flow(box):
    edit = stage('cp "$CORDON_ITEM" .; cp "$CORDON_ITEM" /out', "default", each="scan")
    record = flow(box, policy(box, scan=stage("echo a >/out/a; echo b >/out/b"), edit=edit))
    edits = {run["item"]: run["id"] for run in runs(record, "edit")}
    events = map(json.loads, box.cordon("log", "job", "--json").stdout.splitlines())
    assert [event["event"] for event in events].count("start") == 3
    assert [one["intact"] for one in box.json("verify", "job")] == [True] * 3
    shown = box.cordon("diff", record["id"]).stdout
    assert "+a" in shown and "+b" in shown and "no changes have been shown" in box.refusal("apply")
    box.cordon("out", "job", box.root / "results")
    assert (box.root / "results/scan/a").exists() and (box.root / "results/edit" / edits["b"] / "b").exists()
    assert "not an empty directory" in box.refusal("out", "job", box.root / "results")
    assert {one["run"] for one in box.json("discard", "job")} == set(edits.values())
    assert box.json("show", "job")["pending"] == []
    (box.state / "runs" / edits["a"] / "audit.jsonl").write_text("")
    box.cordon("verify", "job", status=1)


@pytest.mark.parametrize(
    "keys, words",
    [
        ({"reproduce": "t"}, "'each' must say"),
        ({"reproduce": "other", "each": "scan"}, "no target named"),
        ({"reproduce": "t", "each": "scan", "command": "true"}, "takes no 'command'"),
        (stage("true", each="scan", **{"from": "scan"}), "takes no 'each'"),
        (stage("true", outputs=["../x"]), "not a pattern below /out"),
        ({"role": "reporting"}, "'command' is missing"),
    ],
)
def test_a_faulty_stage_is_named(user_box, keys, words):
    path = policy(user_box, top="targets: {t: {run: x}}", scan=stage("true"), second=keys)
    assert words in user_box.refusal("flow", "--policy", path)


@pytest.mark.vm
@pytest.mark.thorough
def test_only_new_findings_are_handed_on(project):
    stages = {
        "scan": stage("cd /out; echo boom >a; echo boom2 >b; echo calm >c"),
        "confirm": {"reproduce": True, "each": "scan"},
        "use": stage('cat "$CORDON_ITEM"/inputs/*', each="confirm"),
    }
    flows = "flows: " + json.dumps({"job": {"stages": stages}})
    project.define(flows, t={"run": '! grep -q boom "$CORDON_INPUT" || kill -ABRT $$'})
    first = project.json("flow")
    (use,) = runs(first, "use")
    assert sorted(output(project.box, use).split()) == ["boom", "boom2"]
    assert project.json("findings", use["item"])["runs"][0]["id"] == runs(first, "scan")[0]["id"]
    assert runs(project.json("flow"), "use") == [] and "1 known and not handed on, 1 clean" in project.last.stderr

    project.define(flows, t={"run": "./missing"})
    assert ("confirm", "a") in gaps(project.json("flow", status=1))
    project.define(flows, t={"build": "false", "run": "true"})
    assert project.json("flow", status=125)["outcome"] == "incomplete" and "the build failed" in project.last.stderr
