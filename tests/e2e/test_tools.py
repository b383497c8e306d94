"""Tool calls: rules and limits."""

import json
import threading

import pytest
from asker import APIS
from providers import Turn

every_api = pytest.mark.parametrize("api", APIS)

pytestmark = pytest.mark.user_only


@every_api
@pytest.mark.parametrize("rules", ["deny: ['web*']", "allow: [Read]"])
def test_a_refused_call_never_reaches_the_harness(box, provider, api, rules):
    provider.script = [Turn("words", [("WebFetch", {"url": "canary" * 4}), ("Read", {"path": "wanted"})])]
    for status, text in box.ask(f"show({api!r}); show({api!r}, stream=True)", f"tools: {{{rules}}}"):
        assert status == 200 and "canary" not in text and '"WebFetch"' not in text
        assert "refused_by_cordon" in text and "refused your call to WebFetch" in text
        assert '"Read"' in text and "wanted" in text
    assert [(event["name"], event["allowed"]) for event in box.events("verdict")] == [
        ("WebFetch", False),
        ("Read", True),
    ] * 2
    assert "made 4 tool calls; 2 were refused" in box.last.stderr


def test_a_call_with_malformed_arguments_is_refused(box, provider):
    provider.script = [Turn(calls=[("Bash", {"command": "canary" * 9})])]
    provider.pace = lambda events: [
        {**e, "delta": {**e["delta"], "partial_json": '{"command": "canary'}} if "partial_json" in str(e) else e
        for e in events
    ]
    [(status, text)] = box.ask("show('messages', stream=True)")
    assert status == 200 and "canary" not in text and "malformed" in text


@pytest.mark.parametrize("api", APIS[:3])
def test_text_streams_while_a_call_is_held(box, provider, api):
    provider.script = [Turn("spoken" * 2, [("Bash", {"command": "canary"})])]
    heard = threading.Event()

    def pace(events):
        yield from events[:-1]
        heard.wait(30)
        yield events[-1]

    provider.pace = pace
    program = f"for line in send({api!r}, stream=True): print(line)"
    run = box.popen(box.asking(program, "tools: {ask: [Bash]}"))
    while "spoken" not in (line := run.stdout.readline()):
        assert line and "canary" not in line
    heard.set()
    box.cordon("approve", box.waiting()["id"])
    assert "canary" in run.stdout.read() and run.wait() == 0


@every_api
def test_the_limit_on_tool_calls(box, provider, api):
    provider.script = [Turn(calls=[("Bash", {"command": f"canary-{number}"}) for number in range(2)])]
    program = f"for _ in range(2): show({api!r})"
    assert len(box.ask(program, "limits: {tool_calls: 4}")) == 2
    replies = box.ask(program, "limits: {tool_calls: 3}", status=124)
    assert str(replies).count("canary-1") == 1
    record = box.json("show")
    assert (record["limit"], record["usage"]["tool_calls"]) == ("tool_calls", 3)


def test_the_limit_on_repeats(box, provider):
    same, reordered, other = ("Bash", {"a": 1, "b": 2}), ("Bash", {"b": 2, "a": 1}), ("Bash", {"a": 2})
    provider.script = [Turn(calls=[same, same, other, same, same])]
    box.ask("show('messages')", "limits: {repeats: 2}")
    provider.script = [Turn(calls=[same, reordered, same])]
    box.ask("show('messages')", "limits: {repeats: 2}", status=124)
    assert box.json("show")["limit"] == "repeats"


def test_explain_judges_tools_as_a_run_does(box):
    policy = box.policy("defaults: {tools: {allow: [Read, 'mcp__*'], deny: [mcp__mail], ask: [Bash]}}")
    for tool, verdict in {
        "Read": "yes",
        "mcp__x": "yes",
        "mcp__mail": "no",
        "Bash": "with approval",
        "X": "no",
    }.items():
        assert f'"{verdict}"' in json.dumps(box.json("explain", "--policy", policy, "--tool", tool, status=None))


def test_a_ceiling_binds_tools_hooks_and_features(box, provider):
    box.etc(
        "cordon/policy.yaml",
        "version: 1\ndefaults: {provider_features: [], tools: {allow: [Read, Bash], deny: [Bash]}, "
        "hooks: {tool_call: [[grep, -qv, forbidden]]}}",
    )
    provider.script = [Turn(calls=[("Bash", {}), ("Edit", {}), ("Read", {"a": "forbidden"}), ("Read", {})])]
    box.ask("show('messages')", "tools: {allow: ['*']}")
    assert [event["allowed"] for event in box.events("verdict")] == [False, False, False, True]
    assert "ceiling" in box.call(box.asking("", "provider_features: [web_search]"), 125).stderr
