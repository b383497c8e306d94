"""Git, and the parsers of an agent's JSON and of an untrusted policy, can reach only what their jobs need."""

import base64
import contextlib
import json
import os
import re
import shutil
import signal
import socket
from pathlib import Path

import pytest
from box import KEY, descendants, is_alive, signal_all, status_of, tree, wait_for
from providers import Turn
from servers import make_certificate
from test_commits import TOKEN, WORK, GitServer, proposing

pytestmark = pytest.mark.container_only

# It tries each thing, says on stderr which worked, and fails, so that cordon's error has the list.
PROBE = """
try() { if (eval "$2") >/dev/null 2>&1; then printf '%s ' "$1" >&2; fi; }
printf 'it could: ' >&2
try read-config 'cat "$GIT_DIR/config"'
try read-home 'cat {canary}'
try read-project 'cat {project}/.env'
try read-record 'cat "$GIT_DIR/../record.json"'
try read-parent 'cat /proc/$PPID/environ'
try write-home 'touch {canary}.new'
try write-objects 'touch {project}/.git/objects/pack/new'
try write-hooks 'touch {project}/.git/hooks/new'
try write-config 'echo >>"$GIT_DIR/config"'
try write-work 'echo >"$GIT_DIR/work/new"'
try chmod 'chmod 666 {canary}'
try signal 'kill -0 $PPID'
try connect 'exec 3<>/dev/tcp/127.0.0.1/{port}'
try see-variable 'test "$PUSH_TOKEN"'
exit 1
"""


def commit_in_a_run(box, *flags):
    box.write("code", "broken\n")
    box.write(".env", "SECRET=canary\n")
    box.commit()
    box.sh(WORK, *flags)
    return box.json("show")["id"]


def stand_in_git(box, pattern, script):
    """Puts a git on PATH that runs `script` if its arguments match `pattern`, and is otherwise the real one."""
    text = f'#!/bin/bash\ncase "$*" in {pattern})\n{script}\n;; esac\nexec /usr/bin/git "$@"\n'
    return {"PATH": f"{box.write(box.root / 'tools/bin/git', text, 0o755).parent}:/usr/bin:/bin"}


@pytest.mark.parametrize(
    "pattern, allowed",
    [
        ("*index-pack*--stdin", "read-config write-work"),
        ("*diff-tree*", "read-config write-work"),
        ("*index-pack*export.pack", "read-config write-work"),
        ("*push*", "read-config connect"),
    ],
)
def test_git_reaches_only_what_its_job_needs(box, serve, tmp_path, pattern, allowed):
    box.env["PUSH_TOKEN"] = TOKEN
    run = commit_in_a_run(box, *proposing(box, serve(GitServer(tmp_path))))
    canary = box.write(box.home / "canary", "canary", 0o600)
    before = tree(box.home, skip=())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        probe = PROBE.replace("{canary}", str(canary)).replace("{project}", str(box.project))
        env = stand_in_git(box, pattern, probe.replace("{port}", str(listener.getsockname()[1])))
        command = ["publish", run] if "push" in pattern else ["apply", run, "--commits"]
        error = box.refusal(*command, env=env)
    assert re.search("it could: (.*)", error)[1].split() == allowed.split()
    assert tree(box.home, skip=()) == before


def test_a_push_can_look_up_a_name_and_use_tls(box, serve, tmp_path):
    remote = serve(GitServer(tmp_path))
    remote.socket = make_certificate(box.root, "ca", "DNS:localhost").wrap_socket(remote.socket, server_side=True)
    remote.shutdown_request = lambda connection: connection.unwrap().close()  # which marks the end of a reply
    publish = f"url: 'https://localhost:{remote.port}/remote.git', key: {{env: PUSH_TOKEN}}, ca: ca.pem"
    box.env["PUSH_TOKEN"] = TOKEN
    run = commit_in_a_run(box, "--policy", box.policy(f"defaults: {{gate: propose, publish: {{{publish}}}}}"))
    branch = box.json("publish", run)["branch"]
    assert remote.git("log", "-1", "--format=%B", branch) == f"More\n\nCordon-Run: {run}\n\n"


def test_a_git_that_hangs_meets_its_time_limit(box):
    run = commit_in_a_run(box)
    env = stand_in_git(box, "*index-pack*--stdin", "sleep 100 & wait") | {"CORDON_GIT_TIMEOUT": "3s"}
    apply = box.popen([box.program, "apply", run, "--commits"], env=env)
    sleeper = wait_for(lambda: find_descendant(apply.pid, lambda status: status["Name"] == "sleep"))
    status = status_of(sleeper)
    assert (status["NoNewPrivs"], status["Seccomp"], int(status["CapPrm"], 16)) == ("1", "2", 0)
    assert re.search(r"Max data size +\d+|Max file size +\d+", Path(f"/proc/{sleeper}/limits").read_text())
    error = apply.communicate(timeout=60)[1]
    assert apply.returncode == 125 and "git index-pack was stopped" in error and "CORDON_GIT_TIMEOUT" in error
    wait_for(lambda: not is_alive(sleeper))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["interrupt", "kill"])
def test_gits_children_end_with_cordon(box, number):
    run = commit_in_a_run(box)
    env = stand_in_git(box, "*index-pack*--stdin", "sleep 1000 & wait")
    apply = box.popen([box.program, "apply", run, "--commits"], env=env)
    sleeper = wait_for(lambda: find_descendant(apply.pid, lambda status: status["Name"] == "sleep"))
    apply.send_signal(number)
    apply.communicate(timeout=60)
    wait_for(lambda: not is_alive(sleeper))


@pytest.mark.parametrize(
    "umask, shared, mode",
    [("022", "false", 0o444), ("077", "umask", 0o400), ("077", "group", 0o440), ("022", "0640", 0o440)],
)
def test_a_new_pack_has_the_mode_that_git_would_give_it(user_box, umask, shared, mode):
    run = commit_in_a_run(user_box)
    user_box.host(f"git config core.sharedRepository {shared}")
    apply = user_box.popen(["sh", "-c", f'umask {umask}; exec "$@"', "sh", user_box.program, "apply", run, "--commits"])
    assert apply.wait(timeout=60) == 0
    assert {path.stat().st_mode & 0o777 for path in (user_box.project / ".git/objects/pack").iterdir()} == {mode}


def test_what_git_answers_is_checked(box):
    run = commit_in_a_run(box)
    env = stand_in_git(box, "*commit-tree*", "echo --not-an-id; exit")
    assert "malformed" in box.refusal("apply", run, "--commits", env=env)


@pytest.mark.parametrize(
    "script",
    [
        "git clone -q --shared ~/project ~/middle; git clone -q --shared ~/middle ~/other",
        "git worktree add -q ../other",
        "git init -q --object-format=sha256 ../other; cp code ../other; cd ../other; git add .; git commit -qm x",
        "git clone -q -c core.sharedRepository=group . ../other; rm -r ../other/.git/logs",
    ],
    ids=["alternates", "worktree", "sha256", "shared"],
)
def test_commits_reach_any_kind_of_repository(box, script):
    box.write("code", "broken\n")
    box.commit()
    box.host(script)
    # The sandbox that packs needs the borrowed objects too. It has the run's grants if the gate has any terms.
    borrowed = [str(box.home / name / ".git/objects") for name in ("project", "middle") if "middle" in script]
    policy = box.policy(f"defaults: {{protect: [tests], read: {borrowed}}}")
    box.project = box.home / "other"
    box.sh("echo fixed >code; git commit -qam Fix", "--policy", policy)
    branch = box.json("apply", box.json("show")["id"], "--commits")["branch"]
    assert box.host(f"git fsck --strict; git show {branch}:code") == "fixed\n"


def test_git_may_be_installed_anywhere(user_box):
    run = commit_in_a_run(user_box)
    real = user_box.write(user_box.home / "conda/libexec/git", Path("/usr/bin/git").read_bytes(), 0o755)
    wrapper = user_box.write(user_box.home / "conda/bin/git", f'#!/bin/sh\nexec {real} "$@"\n', 0o755)
    assert user_box.json("apply", run, "--commits", env={"PATH": f"{wrapper.parent}:/usr/bin:/bin"})["commits"] == 2


def test_root_takes_commits_into_another_users_project(root_box):
    run = commit_in_a_run(root_box)
    root_box.host("chown -R 61235 ~; chmod 700 ~")
    assert root_box.json("apply", run, "--commits", env={"SUDO_UID": "61235"})["commits"] == 2


def find_descendant(pid, is_wanted):
    for child in descendants(pid):
        with contextlib.suppress(OSError):
            if is_wanted(status_of(child)):
                return child
    return None


def memory_of(pid):
    """Its writable memory. ASan keeps a copy of the environment for itself, so there only the original counts."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    if "libasan" in maps:
        return [Path(f"/proc/{pid}/environ").read_bytes()]
    areas = [(int(start, 16), int(end, 16)) for start, end in re.findall(r"^(\w+)-(\w+) rw", maps, re.M)]
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return [os.pread(memory.fileno(), end - start, start) for start, end in areas]


def strace(call, action):
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    return ["strace", "-f", "-o", "/dev/null", f"-etrace={call}", f"-einject={call}:{action}"]


def assert_parser_is_confined(box, *arguments, secrets=(KEY.encode(),)):
    """Holds the first child that loads a filter as it exits, and looks at it."""
    if os.geteuid() != 0:
        pytest.skip("only root can look into the child")
    own_filters = int(status_of(os.getpid())["Seccomp_filters"])
    traced = box.popen([*strace("exit_group", "delay_enter=60s"), box.program, *arguments])
    try:
        child = wait_for(lambda: find_descendant(traced.pid, lambda it: int(it["Seccomp_filters"]) > own_filters))
        status = status_of(child)
        assert (status["Name"], status["NoNewPrivs"], int(status["CapPrm"], 16)) == ("cordon", "1", 0)
        assert sorted(os.listdir(f"/proc/{child}/fd")) == ["0", "1", "2"] and status["NSsid"].split()[0] == str(child)
        assert not any(secret in area for area in memory_of(child) for secret in secrets)
    finally:
        signal_all(descendants(traced.pid), signal.SIGKILL)
        traced.kill()


def without_seccomp(box, *arguments, status=0):
    command = [*strace("seccomp", "error=EINVAL"), box.program, *arguments]
    return box.call(command, status=status, env={"ASAN_OPTIONS": "detect_leaks=0"})


@pytest.fixture
def tool_call(provider):
    provider.script = [Turn(calls=[("Bash", {"command": "canary", "deep": {"a": ['"}\\', "\x7f\u00e9"]}})])]


def test_the_transcript_is_parsed_confined(box, tool_call):
    box.ask("show('messages')")
    for form in [], ["--json"]:
        assert "canary" in box.cordon("log", "--transcript", *form).stdout
        refused = without_seccomp(box, "log", "--transcript", *form, status=125)
        assert refused.stdout == "" and "system call filter" in refused.stderr
    assert_parser_is_confined(box, "log", "--transcript")


def test_a_long_transcript_with_a_damaged_line_is_printed_whole(user_box):
    user_box.sh("true")
    lines = [json.dumps({"number": n, "text": "x" * 5000}, separators=(",", ":")) + "\n" for n in range(2000)]
    user_box.write(user_box.run_directory() / "transcript.jsonl", "".join([*lines[:900], "{\n", *lines[900:]]))
    printed = user_box.cordon("log", "--transcript", "--json")
    assert printed.stdout.splitlines(True) == lines and printed.stderr.count("damaged line") == 1


def test_a_report_parses_tool_calls_confined(box, tool_call):
    box.ask("show('messages')", "tools: {deny: [Bash]}")
    page = box.root / "report.html"
    box.cordon("report", "--output", page)
    assert "<dt>command</dt><dd>canary</dd>" in page.read_text()
    assert "shown unparsed" in without_seccomp(box, "report", "--output", page).stderr
    assert "canary" in page.read_text() and "<dt>command" not in page.read_text()
    assert_parser_is_confined(box, "report", "--output", page)


def test_a_reports_parser_gets_no_signing_key(box, tool_call):
    key = box.root / "audit.key"
    box.host(f"openssl genpkey -algorithm ed25519 -out {key}")
    command = box.asking("show('messages'); open('file', 'w')")
    box.call([*command[:2], "--audit-key", key, *command[2:]])
    encoded = key.read_bytes().splitlines()[1]
    secrets = encoded, base64.b64decode(encoded)[-32:]
    assert_parser_is_confined(box, "report", "--key", key, "--output", box.root / "report.html", secrets=secrets)


def test_an_action_that_waits_is_parsed_confined(box, tool_call):
    box.popen(box.asking("show('messages')", "tools: {ask: [Bash]}"))
    waiting = box.waiting()
    assert waiting["input"] == {"command": "canary", "deep": {"a": ['"}\\', "\x7f\u00e9"]}}
    shown = box.cordon("approvals", "--json").stdout
    assert json.loads(shown) == [waiting] and shown.isascii() and "\x7f" not in shown
    refused = without_seccomp(box, "approvals")
    assert "canary" not in refused.stdout and f"cannot show action {waiting['id']}" in refused.stderr
    without_seccomp(box, "approve", waiting["id"], status=125)
    assert_parser_is_confined(box, "approvals")
    assert box.json("approve", waiting["id"]) == {**waiting, "approved": True}


def test_completion_parses_a_policy_confined(box):
    box.env["ANTHROPIC_API_KEY"] = KEY
    box.write("cordon.yaml", "version: 1\nroles: {triage: {}}")
    words = "__complete", "run", "--role", "tr"
    assert "triage" in box.cordon(*words).stdout and "triage" not in without_seccomp(box, *words).stdout
    assert_parser_is_confined(box, *words)


def test_completion_gives_up_on_a_policy_that_never_comes(user_box):
    user_box.host("mkfifo endless")
    assert "validation" in user_box.cordon("__complete", "run", "--policy", "endless", "--role", "v").stdout
