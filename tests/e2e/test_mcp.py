"""`cordon mcp`: by hand in both eras, with the official SDK's client, and with the real Claude Code."""

import json
import select
import subprocess

import pytest
from box import descendants, status_of, wait_for
from scripted_model import Step, tool_results

META = "io.modelcontextprotocol/"
NEW = {f"{META}protocolVersion": "2026-07-28", f"{META}clientCapabilities": {}}


class Client:
    def __init__(self, box, *flags, meta=NEW):
        self.process = box.popen([box.program, "mcp", *flags], stdin=subprocess.PIPE)
        self.meta, self.count = meta, 0

    def line(self, text):
        self.process.stdin.write(text + "\n")
        self.process.stdin.flush()

    def send(self, method, **params):
        self.count += 1
        params = {"_meta": self.meta, **params} if self.meta else params
        self.line(json.dumps({"jsonrpc": "2.0", "id": self.count, "method": method, "params": params}))

    def read(self):
        return json.loads(self.process.stdout.readline() or pytest.fail(self.process.stderr.read()))

    def ask(self, method, **params):
        self.send(method, **params)
        answer = self.read()
        assert answer["id"] == self.count
        return answer.get("result") or answer.get("error") or {}

    def tool(self, name, **arguments):
        result = self.ask("tools/call", name=name, arguments=arguments)
        return result["isError"], result["content"][0]["text"]

    def leave(self):
        rest = self.process.communicate(timeout=60)[0]
        assert rest == ""
        return self.process.returncode


@pytest.mark.both_tiers
def test_the_tools(box):
    client = Client(box)
    assert client.tool("write_file", path="dir/new.txt", content="é\0\n" * 100_000) == (False, "Written.")
    assert client.tool("read_file", path="dir/new.txt") == (False, "é\0\n" * 100_000)
    assert client.tool("exec", command="rm new.txt; echo more >>../README", cwd="dir") == (False, "[exit code 0]\n")
    assert client.tool("exec", command="printf a; echo b >&2; exit 3") == (True, "a\n[stderr]\nb\n[exit code 3]\n")
    assert "timeout" in client.tool("exec", command="sleep 30", timeout=0.1)[1]
    assert client.tool("exec", command="sleep 300", background=True) == (False, "[started in the background]\n")
    assert "only its end" in client.tool("exec", command="seq 100000")[1]
    assert "not UTF-8" in client.tool("read_file", path="/bin/true")[1]
    assert "No such file" in client.tool("read_file", path=str(box.home / ".gitconfig-none"))[1]
    assert "+more" in client.tool("diff")[1]
    assert client.leave() == 0
    record = box.json("show")
    assert (record["outcome"], record["usage"]["tool_calls"], record["limits"]["idle_time"]) == ("completed", 10, None)
    assert "no changes have been shown" in box.refusal("apply")


def test_the_older_era(box):
    client = Client(box, meta=None)
    assert client.ask("tools/list")["code"] == -32602
    assert client.ask("initialize", protocolVersion="2099-01-01")["protocolVersion"] == "2025-11-25"
    opened = client.ask("initialize", protocolVersion="2025-03-26")
    assert (opened["protocolVersion"], opened["capabilities"]) == ("2025-03-26", {"tools": {}})
    client.line('{"jsonrpc": "2.0", "method": "notifications/initialized"}\r\n')
    assert client.ask("ping") == {}
    listed = client.ask("tools/list")
    assert list(listed) == ["tools"]
    assert [tool["name"] for tool in listed["tools"]] == ["exec", "read_file", "write_file", "diff"]
    assert client.tool("exec", command="echo hi") == (False, "hi\n")


def test_the_newer_era(box):
    client = Client(box)
    found = client.ask("server/discover")
    assert (found["supportedVersions"], found["resultType"], found["cacheScope"]) == (
        ["2026-07-28"],
        "complete",
        "private",
    )
    assert client.ask("tools/list")["ttlMs"] > 0
    assert client.ask("ping")["code"] == -32601
    assert client.ask("tools/list", _meta={f"{META}protocolVersion": "2026-07-28"})["code"] == -32602
    wrong = client.ask("tools/list", _meta={**NEW, f"{META}protocolVersion": "1"})
    assert (wrong["code"], wrong["data"]) == (-32022, {"supported": ["2026-07-28"], "requested": "1"})


def test_bad_input_is_answered_and_the_server_goes_on(box):
    client = Client(box)
    lines = {"{": -32700, "[" * 100_000: -32700, "[]": -32600, '{"id": 1}': -32600, "x" * (33 << 20): -32600}
    for line, code in lines.items():
        client.line(line)
        assert client.read()["error"]["code"] == code
    for name in ("apply", "approve", "close", "exec\0"):
        assert client.ask("tools/call", name=name)["code"] == -32602
    for arguments, words in [
        ({}, "required"),
        ({"command": ["ls"]}, "must be a string"),
        ({"command": "ls", "role": "other"}, "no argument named 'role'"),
        ({"command": "a\0b"}, "NUL"),
        ({"command": "ls", "timeout": -1}, "timeout"),
    ]:
        is_error, text = client.tool("exec", **arguments)
        assert is_error and words in text
    assert client.leave() == 0 and not box.events("exec")


@pytest.mark.container_only
def test_its_json_is_parsed_confined(box):
    client = Client(box)
    client.ask("tools/list")
    seen = []

    def parsers():
        for pid in descendants(client.process.pid):
            try:
                seen.append(status_of(pid)["Seccomp"])
            except OSError:
                pass
        return "2" in seen

    client.send("tools/list", filler=[[0]] * 3_000_000)
    wait_for(parsers)
    assert client.read()["result"] and status_of(client.process.pid)["Seccomp"] == status_of("self")["Seccomp"]


def test_a_cancelled_call_is_killed_and_not_answered(box):
    client = Client(box)
    client.send("tools/call", name="exec", arguments={"command": "sleep 300"})
    client.tool("exec", command="until pgrep -x sleep; do :; done")
    client.line('{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}')
    client.tool("exec", command="while pgrep -x sleep; do :; done >/dev/null")
    assert client.leave() == 0


def test_the_policy_binds_and_a_limit_is_an_error(box):
    client = Client(box, "--policy", box.policy("defaults: {tools: {deny: [diff]}}"), "--limit", "tool_calls=1")
    assert client.tool("diff") == (True, "diff was refused: the role denies the tools named diff")
    for _ in range(2):
        is_error, text = client.tool("exec", command="true")
        assert is_error and "limit" in text
    assert client.leave() == 124
    assert "no role" in box.refusal("mcp", "--role", "nobody")


def test_a_client_that_leaves_in_a_call_leaves_no_finished_run(box):
    client = Client(box)
    client.send("tools/call", name="exec", arguments={"command": "sleep 300"})
    wait_for(lambda: (box.state / "index").exists() and "exec" in box.cordon("log", status=None).stdout)
    client.process.terminate()
    assert client.leave() == 125
    assert box.json("wait", status=129)["outcome"] == "killed"


SDK_CLIENT = """
import asyncio, os, sys
from mcp import Client, StdioServerParameters

async def main():
    server = StdioServerParameters(command=sys.argv[1], args=["mcp"], env=dict(os.environ))
    async with Client(server, mode=sys.argv[2]) as client:
        print(client.protocol_version, *(tool.name for tool in (await client.list_tools()).tools))
        await client.call_tool("write_file", {"path": "new", "content": "text"})
        print((await client.call_tool("exec", {"command": "cat new"})).content[0].text)
        print((await client.call_tool("read_file", {"path": "missing"})).is_error)
asyncio.run(main())
"""


@pytest.mark.parametrize("mode, version", [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
@pytest.mark.user_only
def test_the_official_sdk(box, harness_python, mode, version):
    done = box.call([harness_python, "-c", SDK_CLIENT, box.program, mode])
    assert done.stdout == f"{version} exec read_file write_file diff\ntext\nTrue\n"
    assert box.json("wait")["changeset"]["files"] == 1


@pytest.mark.user_only
def test_claude_code_works_through_it(box, agents, model):
    box.write(".env", "SECRET=canary-in-dotenv\n")
    model.script = [
        Step("Looking.", "mcp__box__exec", {"command": "cat .env; echo $CORDON_ROLE; echo more >>README"}),
        Step("Checking.", "mcp__box__diff", {}),
        Step("It is done."),
    ]
    servers = json.dumps({"mcpServers": {"box": {"command": box.program, "args": ["mcp"]}}})
    flags = ["--mcp-config", servers, "--strict-mcp-config", "--tools", "", "--allowedTools", "mcp__box"]
    quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    assert box.call([agents / "claude", "-p", "go", *flags], env=quiet).stdout == "It is done.\n"
    results = json.dumps(max((tool_results(json.loads(request.body)) for request in model.requests), key=len))
    assert "default" in results and "+more" in results and "canary" not in results
    assert (box.project / "README").read_text() == "hello\n"
    assert box.json("wait")["outcome"] == "completed"


def test_an_error_names_its_request_and_a_signal_is_heard_at_a_full_pipe(box):
    client = Client(box)
    for odd in ("a\ud83d", 10**30):
        assert client.ask("tools/call", name="exec", arguments={"command": odd})["code"] == -32700
    client.send("tools/call", name="exec", arguments={"command": "seq 40000"})
    select.select([client.process.stdout], [], [], 60)
    client.process.terminate()
    client.process.wait(20)
