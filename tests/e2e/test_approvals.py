"""Actions that wait for a human."""

import json
import shutil

import pytest
from asker import APIS
from box import wait_for
from providers import Turn

ASK = "tools: {ask: [Bash]}"


@pytest.fixture(autouse=True)
def call(provider):
    provider.script = [Turn(calls=[("Bash", {"command": "canary \x1b[2J"})])]


def next_reply(run):
    return json.loads(run.stdout.readline())[1]


@pytest.mark.parametrize("api", APIS)
def test_an_approval_works_once(box, api):
    run = box.popen(box.asking(f"show({api!r}, stream=True); show({api!r})", ASK))
    first = box.waiting()
    assert "waits for your approval: Bash" in run.stderr.readline() + run.stderr.readline()
    assert "cordon approvals" in box.cordon("ps").stderr
    listed = box.cordon("approvals").stdout
    assert first["id"] in listed and "canary" in listed and "\x1b" not in listed
    assert "another digest" in box.refusal("approve", first["id"], "--digest", "blake2b:" + "0" * 64)
    box.cordon("approve", first["id"], "--digest", first["digest"])
    assert "canary" in next_reply(run)

    second = box.waiting()
    assert second["digest"] == first["digest"] and "no action" in box.refusal("approve", first["id"])
    box.cordon("deny", second["id"], "--reason", "not twice")
    text = next_reply(run)
    assert "canary" not in text and "not twice" in text and run.wait() == 0
    assert [event["user"] for event in box.events("approve", "deny")] == [box.uid] * 2
    assert box.json("approvals") == []


def test_an_approval_is_for_what_was_shown(box):
    run = box.popen(box.asking("show('messages')", ASK))
    waiting = box.waiting()
    file = box.run_directory() / f"approval-{waiting['id']}"
    file.write_text(file.read_text().replace("canary", "benign"))
    assert "not what was shown" in box.refusal("approve", waiting["id"])
    box.cordon("kill", "--all")
    assert run.wait() == 137 and not run.stdout.read() and box.json("approvals") == []


@pytest.mark.container_only
def test_a_timeout_denies_and_waiting_is_not_idleness(box):
    [(_, text)] = box.ask("show('chat')", ASK + ", limits: {approval_timeout: 2s, idle_time: 1500ms}")
    assert "canary" not in text and "none came in time" in text


def test_the_queue_is_bounded(box):
    program = "from threading import Thread\nfor _ in range(3): Thread(target=show, args=['messages']).start()"
    run = box.popen(box.asking(program, ASK + ", limits: {pending_approvals: 2}"))
    assert "too many others" in next_reply(run)
    for waiting in box.json("approvals"):
        box.cordon("approve", waiting["id"])
    assert run.stdout.read().count("canary") == 2


def test_a_client_that_leaves_takes_its_question_along(box):
    program = "r = send('messages', stream=True); input(); r.close(); input()"
    run = box.popen(box.asking(program, ASK), stdin=-1, bufsize=1)
    box.waiting()
    run.stdin.write("\n")
    wait_for(lambda: box.json("approvals") == [])
    assert run.poll() is None


@pytest.mark.container_only
def test_nothing_in_a_sandbox_can_approve(box):
    run = box.popen(box.asking("show('messages')", ASK))
    waiting = box.waiting()
    shutil.copy(box.program, box.project / "cordon")
    script = f"CORDON_STATE_DIR={box.state} ./cordon approve {waiting['id']}"
    assert box.cordon("run", "sh", "-c", script, status=125)
    assert "state" in box.refusal("run", "--read", box.state, "sh", "-c", script)
    assert box.waiting() == waiting and run.poll() is None


@pytest.mark.parametrize("tunnel", ["", "-p"])
def test_a_host_can_need_approval(box, web, tunnel):
    rule = f"{{host: site.example.test, port: {web.port}, address: 127.0.0.1, ask: true}}"
    policy = box.policy(f"defaults: {{network: [{rule}]}}")
    run = box.start(f"echo; for n in 1 2; do curl -sf {tunnel} -d body-$n {web.url}/x; done", "--policy", policy)
    waiting = box.waiting()
    assert not web.requests and waiting["input"].get("body_start") == (None if tunnel else "body-1")
    box.cordon("approve", waiting["id"])
    box.cordon("deny", box.waiting()["id"])
    assert run.wait() != 0 and [request.body for request in web.requests] == [b"body-1"]


@pytest.mark.parametrize("how", ["hook", "narrow rule"])
def test_an_approval_covers_a_requests_body(box, web, how):
    wide = f"{{host: site.example.test, port: {web.port}, address: 127.0.0.1}}"
    narrow = f"{{host: site.example.test, port: {web.port}, methods: [POST], ask: true}}"
    role = f"network: [{wide}], hooks: {{request: [[echo, ask]]}}" if how == "hook" else f"network: [{wide}, {narrow}]"
    box.start(f"echo; curl -sd body-1 {web.url}/x", "--policy", box.policy(f"defaults: {{{role}}}"))
    assert box.waiting()["input"]["body_start"] == "body-1" and not web.requests


@pytest.mark.container_only
def test_a_flood_of_withdrawn_questions_blocks_nothing(box):
    program = """
import socket
for _ in range(3):
    for one in [socket.create_connection(("localhost", 28787)) for _ in range(800)]:
        one.sendall(b"CONNECT site.example.test:443 HTTP/1.0\\r\\n\\r\\n")
        one.close()
show("chat")"""
    provider_replies = box.ask(program, "network: [{host: site.example.test, ask: true}]", timeout=60)
    assert provider_replies[0][0] == 200


def test_a_ceilings_asking_cannot_be_dropped_and_grants_nothing(box):
    rules = "'*.example.test', {host: s.example.test, ask: true}"
    box.etc("cordon/policy.yaml", f"version: 1\ndefaults: {{network: [{rules}], tools: {{ask: ['*']}}}}")
    for rule in ("s.example.test", "'*.example.test'"):
        assert "without approval" in box.refusal("explain", "--policy", box.policy(f"defaults: {{network: [{rule}]}}"))
    policy = box.policy(f"defaults: {{network: [{rules}], tools: {{allow: [Read]}}}}")
    assert "with approval" in box.cordon("explain", "--policy", policy, "--host", "s.example.test").stdout
    box.cordon("explain", "--policy", policy, "--tool", "Bash", status=1)


def test_a_hook_can_ask_before_a_detached_run(box):
    policy = box.policy("defaults: {hooks: {before_run: [[echo, ask]]}}")
    box.cordon("run", "--detach", "--policy", policy, "true")
    box.cordon("approve", box.waiting()["id"])
    wait_for(lambda: box.json("show")["outcome"] == "completed")
