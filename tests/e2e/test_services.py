"""Services: the test bed that starts inside the sandbox before the command."""

import json
import shutil
import signal
from pathlib import Path

import pytest
from box import KEY, descendants, is_alive, status_of, wait_for
from terminal import Terminal

DEMO = Path(__file__).parents[2] / "examples/demo"
REDIS = "{command: [redis-server, --save, ''], ready: {port: 6379}}"
NEVER_READY = "{command: echo waiting; exec sleep 100, ready: {port: 9}}"
PROXY_PORT = 28787
SERVED = """services: {llm: {command: [sleep, 100]}}
models: {local: {api: anthropic, service: llm, url: 'http://127.0.0.1:8000'}}
"""

# It listens at once, and is healthy only from its third request on.
WEB = """
import socket
server = socket.create_server(("127.0.0.1", 8000))
for number in range(1000):
    with server.accept()[0] as client:
        print(client.recv(999).decode().split("\\r")[0], flush=True)
        client.sendall(b"HTTP/1.0 %d x\\r\\n\\r\\n" % (200 if number >= 2 else 503))
"""

MODEL = """
import os, signal
from scripted_model import ScriptedModel, Step
look = "echo fixed >README; cat /proc/net/tcp >/out/sockets; env >/out/env; until [ -e /tmp/go ]; do sleep .1; done"
script = [Step("Working.", "Bash", {"command": look}), Step("The job is done.")]
ScriptedModel(os.environ["ANTHROPIC_API_KEY"], script, port=8000)
signal.pause()
"""


def having(box, rest="", **services):
    lines = "".join(f"  {name}: {text}\n" for name, text in services.items())
    return ["--policy", box.policy(f"services:\n{lines}{rest}")]


def story(box):
    return [(event["event"].removeprefix("service_"), event["service"]) for event in box.events() if "service" in event]


def is_child(pid, parent):
    try:
        return status_of(pid)["PPid"] == str(parent)
    except OSError:
        return False


def start_waiting(box, *flags):
    run = box.popen([box.program, "run", *having(box, slow=NEVER_READY), *flags, "touch", "ran"])
    wait_for(lambda: box.cordon("log", "--service", "slow", status=None).stdout)
    return run


@pytest.mark.both_tiers
def test_redis(box):
    if not shutil.which("redis-server"):
        pytest.skip("redis is not installed")
    script = "redis-cli set a b; redis-cli get a; grep -o '/tmp/.*log' $CORDON_ROLE_FILE | xargs grep -c 'Redis is st'"
    done = box.cordon("run", *having(box, db=REDIS), "sh", "-ec", script)
    assert done.stdout == "OK\nb\n1\n" and "network none, gate local; service db" in done.stderr
    assert box.json("show")["services"] == ["db"] and story(box) == [("start", "db"), ("ready", "db")]
    assert "Ready to accept connections" in box.cordon("log", "--service", "db").stdout
    assert "It has: db." in box.refusal("log", "--service", "other")
    assert box.sh("redis-cli get a", *having(box, db=REDIS)) == "\n"

    box.cordon("verify")
    with (box.run_directory() / "service-db.log").open("a") as log:
        log.write("more\n")
    done = box.cordon("verify", status=1)
    assert "service-db.log is not what the audit log says" in done.stdout + done.stderr


def test_each_is_ready_before_the_next(box):
    box.write("sub/web.py", WEB)
    flags = having(
        box,
        web="{command: [python3, web.py], directory: sub, ready: {http: 'http://localhost:8000/health?a=b'}}",
        file="{command: sleep .2; echo $A >$F; sleep 100, env: {A: a, F: /tmp/f}, ready: {command: test -s $F}}",
        plain="{command: cat /tmp/f; sleep 100}",
        other="{command: [absent], roles: [reporting]}",
    )
    assert box.sh("cat /tmp/f; echo ${A:-unset}", *flags) == "a\nunset\n"
    assert story(box) == [(event, name) for name in ("web", "file", "plain") for event in ("start", "ready")]
    assert box.cordon("log", "--service", "web").stdout == "GET /health?a=b HTTP/1.1\n" * 3
    assert box.cordon("log", "--service", "plain").stdout == "a\n"
    assert "'other' cannot start" in box.refusal("run", *flags, "--role", "reporting", "true")


@pytest.mark.parametrize(
    "service, words",
    [
        ("{command: [absent]}", "cannot start: absent: it, or its interpreter, is not in the sandbox"),
        ("{command: [./README]}", "cannot start: ./README: Permission denied"),
        ("{command: [sleep, 9], directory: absent}", "/project/absent: No such file"),
        ("{command: exit 3, ready: {port: 9}}", "exited with status 3 before it was ready"),
        ("{command: 'sleep 9 &', ready: {port: 9}}", "must stay in the foreground"),
        ("{command: kill -SEGV $$, ready: {port: 9}}", "was ended by SIGSEGV before it was ready"),
        ("{command: sleep 9, ready: {port: 9, timeout: 100ms}}", "nothing listens on port 9"),
        ("{command: sleep 9, ready: {http: 'http://127.0.0.1:9', timeout: 100ms}}", "port 9 gives no HTTP answer"),
        ("{command: sleep 9, ready: {command: exit 4, timeout: 500ms}}", "fails with status 4"),
        ("{command: sleep 9, ready: {command: sleep 9, timeout: 100ms}}", "has not finished"),
    ],
)
def test_one_that_does_not_come_up(box, service, words):
    done = box.cordon("run", *having(box, bad=service, later="{command: sleep 9}"), "echo", "ran", status=125)
    assert done.stdout == "" and "service 'bad'" in done.stderr and words in done.stderr
    record = box.json("show")
    assert (record["outcome"], record["command_exit_code"]) == ("error", None) and words in record["reason"]
    assert not {("ready", "bad"), ("start", "later")} & set(story(box))
    box.cordon("verify")


@pytest.mark.parametrize("flags", [[], ["--detach"]])
def test_the_error_shows_the_end_of_the_log_safely(box, flags):
    box.write("bad.sh", r"seq 30000; printf 'last \033]52;c;eA==\007words\n' >&2; exit 1")
    said = box.refusal("run", *having(box, bad="{command: [sh, bad.sh], ready: {port: 9}}"), *flags, "true")
    assert "30000\n" in said and "29000" not in said and "words" in said and "--service bad" in said
    assert "\x1b" not in said and "\x07" not in said


def test_an_earlier_one_that_exits_during_the_wait(user_box):
    first = "{command: 'touch /tmp/a; until [ -e /tmp/b ]; do sleep .02; done', ready: {command: test -e /tmp/a}}"
    flags = having(user_box, first=first, second="{command: touch /tmp/b; sleep 9, ready: {port: 9}}")
    assert "'first' exited with status 0 before the command started" in user_box.refusal("run", *flags, "true")


def test_a_later_crash_is_reported_and_the_run_goes_on(box):
    target = "{command: echo $$ >/tmp/pid; exec sleep 100, ready: {command: test -s /tmp/pid}}"
    script = "read pid </tmp/pid; kill -ABRT $pid; while [ -e /proc/$pid ]; do sleep .01; done; echo on"
    done = box.cordon("run", *having(box, target=target), "sh", "-c", script)
    assert done.stdout == "on\n" and "Service target was ended by SIGABRT" in done.stderr
    assert [(event["exit_code"], event["signal"]) for event in box.events("service_exit")] == [(134, "ABRT")]


@pytest.mark.parametrize(
    "limit, command",
    [
        ("wall_time=300ms", "sleep 100"),
        ("output=100K", "head -c 1M /dev/zero; sleep 100"),
        ("processes=10", "for i in $(seq 30); do sleep 100 & done; wait"),
        ("memory=32M", "head -c 200M /dev/zero | tail | sleep 100"),
    ],
)
def test_they_are_under_the_limits(box, limit, command):
    flags = having(box, greedy=f"{{command: '{command}', ready: {{port: 9, timeout: 20s}}}}")
    assert box.sh("echo ran", *flags, "--limit", limit, status=124) == ""
    assert box.json("show")["limit"] == limit.split("=")[0]
    assert sum(log.stat().st_size for log in box.run_directory().glob("service-*")) <= 100 << 10


def test_waiting_is_not_idleness_and_chatter_is_not_activity(box):
    slow = "{command: 'sleep 1; touch /tmp/up; while echo a; do sleep .05; done', ready: {command: test -e /tmp/up}}"
    assert box.sh("echo ran; sleep 60", *having(box, slow=slow), "--limit", "idle_time=500ms", status=124) == "ran\n"
    assert box.json("show")["limit"] == "idle_time"


def test_the_copy_inside_is_bounded_and_the_kept_log_is_whole(user_box):
    flags = having(
        user_box, loud="{command: head -c 20M /dev/zero; touch /tmp/a; sleep 9, ready: {command: ls /tmp/a}}"
    )
    assert int(user_box.sh("cat /tmp/cordon-services/* | wc -c; rm -r /tmp/cordon-services", *flags)) < 9 << 20
    assert (user_box.run_directory() / "service-loud.log").stat().st_size == 20 << 20


@pytest.mark.parametrize("way", ["kill", "signal", "death"])
def test_the_wait_can_be_ended(box, way):
    run = start_waiting(box, "--name", "one")
    inside = descendants(run.pid)
    assert box.cordon("exec", "one", "--", "cat", "/tmp/cordon-services/slow.log").stdout == "waiting\n"
    if way == "kill":
        box.cordon("kill", "one")
    else:
        run.send_signal(signal.SIGTERM if way == "signal" else signal.SIGKILL)
    run.wait(10)
    wait_for(lambda: not any(map(is_alive, inside)))
    assert box.json("show")["outcome"] == ("lost" if way == "death" else "killed")
    assert "ran" not in box.cordon("diff").stdout


def test_ctrl_c_ends_the_wait_and_later_spares_them(user_box):
    terminal = Terminal(user_box)
    terminal.type(f"cordon run {' '.join(having(user_box, slow=NEVER_READY))} true\n")
    terminal.expect("service slow")
    terminal.type("\x03")
    assert terminal.status() == 130

    user_box.write("job.sh", "trap 'sleep .2; pgrep -cf sleep.100; exit 7' INT; echo begun; sleep 9")
    terminal.type(f"cordon run {' '.join(having(user_box, db='{command: [sleep, 100]}'))} sh job.sh\n")
    terminal.expect("begun")
    terminal.type("\x03")
    terminal.expect("1\r")
    assert terminal.status() == 7 and not user_box.events("service_exit")
    terminal.close()


def test_a_service_cannot_write_a_read_only_workspace(box):
    box.write(".env", "SECRET=canary\n")
    box.commit()
    script = "cat .env; touch new; ls /proc/$$/fd; touch /tmp/a; sleep 9"
    box.sh("true", *having(box, spy=f"{{command: '{script}', ready: {{command: ls /tmp/a}}}}"), "--role", "discovery")
    log = box.cordon("log", "--service", "spy").stdout
    assert "canary" not in log and "Read-only file system" in log and log.endswith("system\n0\n1\n2\n")


@pytest.mark.parametrize("way_out", [["apply"], ["apply", "--commits"]])
def test_checks_get_the_runs_services_on_the_changed_code(box, way_out):
    box.commit()
    target = "{command: cat README >$F; sleep 100, env: {F: /tmp/served}, ready: {command: test -s $F}}"
    for text, status in (("broken", 1), ("fixed", 0)):
        flags = having(box, "defaults: {checks: [grep fixed /tmp/served]}", target=target)
        box.sh(f"echo {text} >README; git commit -qam change", *flags)
        box.policy("")
        box.cordon("diff")
        done = box.cordon(*way_out, status=None)
        assert bool(done.returncode) == bool(status), done.stderr
        assert [event["exit_code"] for event in box.events("check")] == [status]


@pytest.mark.parametrize(
    "text, words",
    [
        ("services: {a: {}}", "the key 'command' is missing"),
        ("services: {a: {command: ' '}}", "the command is empty"),
        ("services: {a/b: {command: a}}", "a service's name"),
        ("services: {a: {command: a, ready: {port: 1, command: b}}}", "give one of"),
        ("services: {a: {command: a, ready: {http: 'http://a.example.test/'}}}", "is reached at http://127.0.0.1"),
        ("services: {a: {command: a, ready: {port: 1, timeout: 0s}}}", "timeout"),
        ("services: {a: {command: a, roles: [patchng]}}", "no role named 'patchng'"),
        (f"services: {{a: {{command: a, ready: {{port: {PROXY_PORT}}}}}}}", "would always look ready"),
        ("services: {a: &a {command: a, ready: {port: 1}}, b: *a}", "an earlier service has port 1"),
        (f"services: {{a: {{command: a, env: {{K: {KEY}}}}}}}", "K holds a real key"),
        ("models: {m: {api: openai, service: a}}", "no service named 'a'"),
        ("services: {a: {command: a}}\nmodels: {m: {api: openai, service: a}}", "its port is not known"),
        (SERVED.replace("100]", "100], roles: [patching]") + "defaults: {models: [local]}", "role default does not"),
    ],
)
def test_mistakes(user_box, text, words):
    assert words in user_box.refusal("run", "--policy", user_box.policy(text), "true", env={"OPENAI_API_KEY": KEY})


def test_trust_and_explain_show_them(user_box):
    assert "services" not in user_box.json("explain")["policy"]
    user_box.write("cordon.yaml", "version: 1\nservices: {db: {command: [a, b], env: {A: c}, roles: [reporting]}}")
    assert "db runs A=c a b" in user_box.cordon("trust", "--yes").stdout.replace("'", "")
    (service,) = user_box.json("explain", "--role", "reporting")["policy"]["services"]
    assert (service["name"], service["command"], service["env"]) == ("db", ["a", "b"], ["A"])


@pytest.mark.parametrize(
    "rule",
    [
        *(f"limits: {{{name}: 5}}" for name in ("tokens", "cost", "tool_calls", "repeats")),
        *(f"tools: {{{name}: [Bash]}}" for name in ("allow", "deny", "ask")),
        "hooks: {tool_call: [/bin/true]}",
    ],
)
@pytest.mark.parametrize("layer", ["policy", "ceiling"])
def test_what_cannot_bind_a_served_model_is_refused(user_box, rule, layer):
    rules = f"defaults: {{{rule}}}"
    if layer == "ceiling":
        user_box.etc("cordon/policy.yaml", f"version: 1\n{rules}")
    policy = user_box.policy(SERVED + (rules if layer == "policy" else ""))
    said = user_box.refusal("run", "--policy", policy, "--model", "local", "true")
    assert "cannot bind model 'local'" in said and "on the host's loopback" in said


def test_flags_only_and_the_ceiling(user_box):
    run = ["run", "--policy", user_box.policy(SERVED), "--model", "local"]
    assert "--limit: the limit cost cannot bind" in user_box.refusal(*run, "--limit", "cost=1", "true")
    user_box.policy(SERVED.replace("api:", "only: [a], api:"))
    assert "on the host's loopback" in user_box.refusal(*run, "true")
    user_box.policy(SERVED)
    user_box.etc("cordon/policy.yaml", "version: 1\ndefaults: {network: []}")
    user_box.cordon(*run, "true")
    user_box.etc("cordon/policy.yaml", "version: 1\nservices: {a: {command: a}}")
    assert "starts no services" in user_box.refusal(*run, "true")
    user_box.etc("cordon/policy.yaml", "version: 1\ndefaults: {models: [anthropic]}")
    policy = user_box.policy(SERVED.replace("local", "anthropic"))
    assert "exceeds the administrator's" in user_box.refusal("run", "--policy", policy, "--model", "anthropic", "true")


def test_a_served_model_beside_other_ways_out(user_box):
    text = "services: {llm: {command: [python3, web.py], ready: {http: 'http://127.0.0.1:8000'}}}\n"
    user_box.write("web.py", WEB)
    policy = user_box.policy(text + "models: {openai: {service: llm}}\ndefaults: {models: [openai]}")
    script = "echo $OPENAI_BASE_URL; curl -sw '%{http_code}' $OPENAI_BASE_URL"
    assert user_box.sh(script, "--policy", policy) == "http://127.0.0.1:8000/v1\n200"
    assert user_box.sh(script, "--policy", policy, "--allow", "127.0.0.1:9") == "http://localhost:8000/v1\n200"
    assert not user_box.events("request", "refusal")


def test_lint_knows_that_no_budget_binds_it(user_box):
    for limits, expected in (("requests: 5", {"no-budget"}), ("wall_time: 1h", set())):
        policy = user_box.policy(SERVED + f"defaults: {{models: [local], limits: {{{limits}}}}}")
        said = json.dumps(user_box.json("lint", "--policy", policy, status=None))
        found = {rule for rule in ("no-budget", "no-spending-limit", "unmetered-model") if rule in said}
        assert found == {"unmetered-model", *expected}


@pytest.mark.container_only
def test_the_air_gap(box, agents):
    box.env["PATH"] = f"{agents}:{box.env['PATH']}"
    box.write("scripted_model.py", (DEMO / "scripted_model.py").read_text())
    box.write("serve.py", MODEL)
    model = "models: {local: {api: anthropic, service: llm}}\ndefaults: {limits: {requests: 1}}"
    flags = having(box, model, llm="{command: [python3, -B, serve.py], ready: {port: 8000}}")
    job = ["claude", "-p", "do the job", "--dangerously-skip-permissions"]
    run = box.popen([box.program, "run", *flags, "--name", "gap", *job], env={"ANTHROPIC_API_KEY": KEY})
    wait_for(lambda: any(path.stat().st_size for path in box.state.glob("runs/*/out/env")), 60)
    family = [Path(f"/proc/{pid}/cmdline") for pid in descendants(run.pid) if is_child(pid, run.pid)]
    assert [path.read_text() for path in family] == ["cordon-init\0"]
    assert box.json("show")["usage"]["tokens"] is None
    box.cordon("ps")
    box.cordon("exec", "gap", "--", "touch", "/tmp/go")
    out, err = run.communicate(timeout=60)
    assert (run.returncode, out) == (0, "The job is done.\n"), err
    assert "network none" in err and "model local is inside, and not metered" in err
    assert "+fixed" in box.cordon("diff").stdout

    results = box.run_directory() / "out"
    sockets = [line.split() for line in (results / "sockets").read_text().splitlines()]
    assert [int(row[1].split(":")[1], 16) for row in sockets if row[3] == "0A"] == [8000]
    env = (results / "env").read_text()
    assert "ANTHROPIC_BASE_URL=http://127.0.0.1:8000\n" in env and KEY not in env and "_proxy=" not in env.lower()
    record = box.json("show")
    assert [record["usage"][name] for name in ("tokens", "cost", "tool_calls", "repeats")] == [None] * 4
    assert record["enforced_by"]["requests"] == "no network" and not box.events("request", "tool_call")
    box.cordon("verify")
