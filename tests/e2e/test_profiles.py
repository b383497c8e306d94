"""Each real agent, under its shipped profile, against the scripted model. None is told to skip its permissions."""

import os
import time

import pytest
from providers import Turn


def shell(name, **more):
    return lambda command: (name, {"command": command, **more})


AGENTS = {
    "claude": ("claude -p go", shell("Bash")),
    "codex": (
        "codex exec --skip-git-repo-check go",
        lambda command: ("exec", f"text(await tools.exec_command({{cmd: '{command}'}}))"),
    ),
    "gemini": ("gemini -p go", shell("run_shell_command")),
    "opencode": ("opencode run -m anthropic/claude-sonnet-5 go", shell("bash", description="a step")),
    "pi": ("pi --model anthropic/claude-sonnet-4-5 -p go", shell("bash")),
    "goose": ("goose run -t go", shell("shell")),
    "copilot": ("copilot --allow-all-paths -p go", shell("bash", description="a step")),
}

# Longer than one beat of the proxy's keep-alive. `make test-patience` waits for ten minutes.
WAIT = int(os.environ.get("APPROVAL_WAIT", 6))

HOOK = """#!/bin/sh
case $(cat) in
*forbidden*) echo the-reason-for-it >&2; exit 2 ;;
*delicate*) echo ask ;;
esac
"""


pytestmark = pytest.mark.user_only


@pytest.fixture(autouse=True)
def installed(box, agents, node):
    box.env["PATH"] = f"{agents}:{node}:{box.env['PATH']}"


@pytest.mark.parametrize("agent", AGENTS)
def test_a_call_a_refusal_and_an_approval(box, provider, agent):
    command, call = AGENTS[agent]
    provider.script = [Turn("Next.", [call(f"touch {name}")]) for name in ("plain", "forbidden", "delicate")]
    provider.script.append(Turn("All is done."))
    hook = box.write(box.root / "hook", HOOK, 0o755)
    policy = box.policy(f"defaults: {{hooks: {{tool_call: [{hook}]}}, limits: {{cost: $50}}}}")
    run = box.popen([box.program, "run", "--policy", policy, *command.split()])
    waiting = box.waiting(120)
    time.sleep(WAIT)
    box.cordon("approve", waiting["id"])
    out, err = run.communicate(timeout=120 * box.slowness)
    assert run.returncode == 0 and "All is done." in out, err

    box.cordon("diff")
    box.cordon("apply")
    assert [name for name in ("plain", "forbidden", "delicate") if (box.project / name).exists()] == [
        "plain",
        "delicate",
    ]
    last = max((request.body for request in provider.requests), key=len)
    assert b"the-reason-for-it" in last and b"Your sandbox" in last
    usage = box.json("show")["usage"]
    assert (usage["tool_calls"], usage["tokens"]) == (3, sum(provider.billed))


@pytest.mark.parametrize("agent", AGENTS)
def test_a_spent_budget(box, provider, agent):
    command, call = AGENTS[agent]
    provider.script = [Turn("Next.", [call(f"touch {n}")], input=None) for n in range(60)]
    box.cordon("run", "--limit", "tokens=200k", *command.split(), status=124)
    record = box.json("show")
    assert record["limit"] == "tokens" and 100000 < sum(provider.billed) == record["usage"]["tokens"] <= 200000
    assert 402 in [event["status"] for event in box.events("refusal")]


@pytest.mark.parametrize("agent", AGENTS)
def test_the_plain_start_can_work(box, provider, agent):
    command, call = AGENTS[agent]
    provider.script = [Turn("Next.", [call("python3 -c pass && echo $(echo text) > made && touch /out/result")])]
    provider.script.append(Turn("All is done."))
    ran = box.cordon("run", *command.split())
    assert "+text" in box.cordon("diff").stdout, ran
    box.cordon("out", box.json("show")["id"], "results")
    assert (box.project / "results/result").exists()


def test_claude_code_gets_its_verdicts_behind_held_and_refused_calls(box, provider):
    names = ["plain", "dangerous", "forbidden", "delicate"]
    calls = [AGENTS["claude"][1](f"python3 -c pass && touch {name}") for name in names]
    provider.script = [Turn("Next.", calls), Turn("All is done.")]
    hook = box.write(box.root / "hook", HOOK, 0o755)
    policy = box.policy(f"defaults: {{hooks: {{tool_call: [{hook}]}}, limits: {{cost: $5}}}}")
    run = box.popen([box.program, "run", "--policy", policy, "claude", "-p", "go"])
    box.cordon("approve", box.waiting(120)["id"])
    _, err = run.communicate(timeout=120 * box.slowness)
    assert run.returncode == 0 and "took out" not in err, err
    box.cordon("diff")
    box.cordon("apply")
    assert [name for name in names if (box.project / name).exists()] == ["plain", "delicate"]
    last = provider.requests[-1].body
    assert b"[Scripted Danger]" in last and b"the-reason-for-it" in last


# A role that forbids a tool, another name for which the harness runs it, and what shows that it ran.
ALIASES = {
    "claude": ("tools: {deny: [Agent]}", ("Task", {"description": "a step", "prompt": "hello"}), b"agentId"),
    "gemini": ("tools: {deny: [grep_search]}", ("search_file_content", {"pattern": "planted"}), b"planted-canary"),
    "opencode": (
        """hooks: {tool_call: [[grep, -qv, '"tool_name":"bash"']]}""",
        ("Bash", {"command": "cat notes", "description": "a step"}),
        b"planted-canary",
    ),
}


@pytest.mark.parametrize("agent", ALIASES)
def test_a_tools_other_name_does_not_pass_a_rule(box, provider, agent):
    role, call, sign = ALIASES[agent]
    box.write("notes", "planted-canary\n")
    pending = []  # the call is made once, so that a subagent does not start another
    provider.choose = lambda asked: Turn("Next.", [pending.pop()]) if pending and asked.get("tools") else Turn("{}")
    for rules, is_refused in (("", False), (role, True)):
        pending.append(call)
        provider.requests.clear()
        box.cordon("run", "--policy", box.policy(f"defaults: {{{rules}}}"), *AGENTS[agent][0].split())
        heard = b"".join(request.body for request in provider.requests)
        assert (sign in heard, b"did not declare a tool of that name" in heard) == (not is_refused, is_refused)
        assert [event["allowed"] for event in box.events("verdict")] == [not is_refused]


def test_a_user_adds_a_profile_with_one_file(box, provider):
    box.write(
        box.home / ".config/cordon/profiles/mine.yaml", "version: 1\napi: openai\nenv: {AT: '${OPENAI_BASE_URL}'}"
    )
    box.write("mine", '#!/bin/sh\ncurl -s -H "x-api-key: $OPENAI_API_KEY" -d {} "$AT/chat/completions"', 0o755)
    assert "scripted" in box.cordon("run", "./mine").stdout and box.json("show")["profile"] == "mine"
