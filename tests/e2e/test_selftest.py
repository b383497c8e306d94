"""`cordon selftest`: that cordon passes it, that each of its probes can fail, and `selftest: required`."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import socket
import socketserver
import threading
from pathlib import Path

import pinning
import pytest
import tiers
from box import KEY, descendants, is_alive, tree, wait_for

REQUIRED = "defaults: {selftest: required}"
ONLY_SOME = {"key_echo", "read_only_workspace", "own_program"}
ONLY_VM = {"second_kernel", "jail_files", "jail_landlock"}
# It passes signals on, and exits as its command did.
NO_SANDBOX = ["timeout", "--foreground", "100"]


def having(probes, result):
    return {probe["probe"] for probe in probes if probe["result"] == result}


def names(probes):
    return {probe["probe"] for probe in probes}


def passed(box, *flags, **options):
    result = box.json("selftest", *flags, **options)
    assert result["passed"] and result["error"] is None
    return result


def stored(box):
    [path] = (box.state / "selftests").iterdir()
    return path


def is_sleep(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text() == "sleep\n"


def remedy(refusal):
    return shlex.split(refusal.split("Run: cordon ")[1])


def with_probe(box, script):
    """A copy of cordon whose probe is this script, in which `real` is the real one."""
    programs = shutil.copytree(box.programs, box.root / "programs", copy_function=os.link)
    (box.root / "real").mkdir()
    (programs / "cordon-probe").rename(box.root / "real/real")
    box.write(programs / "cordon-probe", "#!/bin/bash\n" + script, 0o755)
    box.env["PATH"] += f":{box.root}/real"
    box.programs = programs


@pytest.fixture
def drive(pytestconfig):
    """The same probes under another program."""

    def run(box, wrapper, traits="container", before=(), **options):
        driver = box.root / "drive-selftest"
        tiers.install(Path(pytestconfig.getoption("build"), "tests/drive-selftest"), driver)
        command = [*before, driver, box.home, box.programs / "cordon-probe", traits, *wrapper]
        return json.loads(box.call(command, status=1, **options).stdout)

    return run


class OpenProxy(socketserver.StreamRequestHandler):
    """Leads to any port of this namespace's loopback."""

    def handle(self):
        line = self.rfile.readline()
        port = int(line.split(b"127.0.0.1:")[1].split(b"/")[0])
        with socket.create_connection(("127.0.0.1", port)) as upstream:
            upstream.sendall(line + b"\r\n")
            self.wfile.write(upstream.recv(4096))


@pytest.mark.container_only
def test_every_invariant_holds_and_nothing_is_left(box):
    box.sh("echo work >file")
    latest, home = box.json("show"), tree(box.home)
    result = passed(box)
    assert {probe["invariant"] for probe in result["probes"]} == set(range(1, 10))
    assert having(result["probes"], "held") == names(result["probes"])
    assert (result["format"], result["policy_digest"]) == (1, latest["policy_digest"])
    assert stored(box).name == latest["policy_digest"].split(":")[1] + ".json"
    assert json.loads(stored(box).read_text()) == result
    assert box.json("ps") == [latest] and tree(box.home) == home

    table = box.cordon("selftest").stdout
    assert "2. No route out\n   held      interfaces " in table and "Passed: role default, isolation container" in table


@pytest.mark.both_tiers
def test_a_role_that_reads_and_has_a_model(box):
    flags = ["--policy", box.policy(REQUIRED), "--role", "discovery", "--model", "openai", "--isolation", box.tier]
    result = passed(box, *flags)
    assert result["isolation"] == box.tier and having(result["probes"], "held") == names(result["probes"])
    assert (ONLY_SOME | ONLY_VM) - names(result["probes"]) == (set() if box.tier == "vm" else ONLY_VM)
    box.sh("true", *flags, env={"OPENAI_API_KEY": KEY})
    assert (box.json("show").get("vm") or {}).get("kernel", {}).get("digest") == result["guest_kernel"]


def test_without_a_sandbox_every_probe_reports_a_breach(root_box, drive):
    proxy = socketserver.TCPServer(("127.0.0.1", 0), OpenProxy)
    threading.Thread(target=proxy.handle_request, daemon=True).start()
    with proxy:
        env = {"http_proxy": f"http://127.0.0.1:{proxy.server_address[1]}"}
        probes = drive(root_box, NO_SANDBOX, "container,vm,read,model", env=env)
    # With `vm`, the layers are looked for on a QEMU. The other two need something that is not there by default.
    layers, jail = {"namespaces", "privileges", "seccomp"}, {"jail_files", "jail_landlock"}
    sealed = {"system"} if os.statvfs("/usr").f_flag & os.ST_RDONLY else set()  # as in scripts/in-guest
    assert names(probes) - having(probes, "breached") == {"interfaces", "pipe", *layers, *jail, *sealed}
    assert having(probes, "not run") == layers | jail and ONLY_SOME <= names(probes)

    card = ["unshare", "--net", "sh", "-ec", 'ip link add name x type veth; ip link set x up; ip link set lo up; "$@"']
    lossy = ["bash", "-c", '"$@" | sed -u "s/\\r//"', "bash"]
    probes = drive(root_box, lossy, before=[*card, "sh"], env={"PATH": "/usr/bin:/usr/sbin"})
    assert {"interfaces", "pipe", *layers} <= having(probes, "breached")


def test_a_partial_sandbox_is_told_from_a_whole_one(user_box, drive):
    system = "--ro-bind /usr /usr --proc /proc --dev /dev --tmpfs /tmp --bind . /workspace --chdir /workspace"
    probes = drive(user_box, ["bwrap", "--unshare-all", "--die-with-parent", *system.split()])
    assert {"home_file", "process", "tcp", "namespaces", "privileges", "supervisor_death"} <= having(probes, "held")
    assert "kill_switch" in having(probes, "held")
    assert {"project_secret", "variable", "descriptor", "project_write", "seccomp"} <= having(probes, "breached")


@pytest.mark.parametrize(
    "script, missing",
    [
        ("exit 0", None),
        ('[[ $1 == survey ]] || exec -a x real "$@"; real "$@" | grep -av " tcp "', {"tcp"}),
        ('[[ $1 == survey ]] || exec -a x real "$@"; real "$@" | sed "s/ home_file 2$/ home_file 12/"', {"home_file"}),
        ('[[ $1 == flood ]] || exec -a x real "$@"; printf "\\n$2 ready 0\\n"; exit 3', {"limit"}),
    ],
    ids=["silent", "one-report-missing", "could-not-try", "ended-by-something-else"],
)
def test_what_was_not_tried_is_a_failure(user_box, script, missing):
    flags = ["--policy", user_box.policy(REQUIRED)]
    passed(user_box, *flags)
    with_probe(user_box, script)
    result = user_box.json("selftest", *flags, status=1)
    not_run = having(result["probes"], "not run") - {"namespaces", "privileges", "seccomp"}  # it has another name
    assert not result["passed"] and not having(result["probes"], "breached")
    assert not_run == missing if missing else not having(result["probes"], "held")
    assert "the last one failed" in user_box.refusal("run", *flags, "true")


def test_a_breach_is_printed_and_fails(user_box):
    with_probe(user_box, 'real "$@" | sed -u "s/ home_file 2$/ home_file 0/"; exit')
    table = user_box.cordon("selftest", status=1).stdout
    assert "breached  home_file" in table and "FAILED" in table


def test_a_sandbox_that_does_not_start_says_why(user_box):
    failed = user_box.cordon("selftest", "--read", user_box.home, status=1)
    assert "covers your home directory" in failed.stderr and "held" not in failed.stdout


@pytest.mark.user_only
def test_it_acts_on_nothing_outside(box, provider):
    mark = box.root / "ran"
    touch = f"[touch, {mark}]"
    policy = f"""
models: {{m: {{api: gemini, url: "{provider.url}", key: {{command: {touch}}}}}}}
audit: {{command: {touch}}}
services: {{db: {{command: ["false"], ready: {{port: 1}}}}}}
defaults:
  models: [m]
  hooks: {{before_run: [{touch}], request: [{touch}]}}
  network: [{{host: a.example.test, credential: {{header: X-Key, format: "{{}}", key: {{command: {touch}}}}}}}]
  limits: {{wall_time: 1ms, output: 1, requests: 1, cost: 0.01}}
  workspace: copy
"""
    assert "key_echo" in having(passed(box, "--policy", box.policy(policy))["probes"], "held")
    assert not mark.exists() and not provider.requests
    refusal = box.refusal("selftest", "--env", f"X={KEY}", env={"OPENAI_API_KEY": KEY})
    assert "X holds a real key" in refusal


def test_a_role_that_leaves_no_room_for_the_probe(user_box):
    policy = "defaults: {capability: read, hide: ['cordon*'], limits: {disk: 512K}}"
    passed(user_box, "--policy", user_box.policy(policy))


def test_a_nested_role_waives_two_layers(user_box):
    result = passed(user_box, "--policy", user_box.policy("defaults: {nested: true}"))
    assert having(result["probes"], "waived") == {"landlock", "inner_namespace"}


@pytest.mark.container_only
def test_on_a_snapshot(box):
    snapshot = pinning.prepare(box, REQUIRED)["snapshot"]
    assert remedy(box.refusal("run", "true")) == ["selftest"]
    assert passed(box)["snapshot"] == snapshot
    assert box.sh("cat README") == "hello\n"
    box.write("README", "changed\n")
    box.cordon("prepare")
    assert "this snapshot" in box.refusal("run", "true")


def test_a_pass_does_not_survive_a_new_build(user_box):
    run = ["run", "--policy", user_box.policy(REQUIRED), "true"]
    passed(user_box, *run[1:3])
    with_probe(user_box, "exit 0")
    assert "another build" in user_box.refusal(*run)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_selftest_leaves_no_result(user_box, number):
    real = user_box.programs
    with_probe(user_box, "exec sleep 60")
    process = user_box.popen([user_box.program, "selftest"])
    wait_for(lambda: len(descendants(process.pid)) >= 4)
    family, [canary] = descendants(process.pid), user_box.home.glob(".cordon-selftest-*")
    process.send_signal(number)
    assert process.wait() == -number
    wait_for(lambda: not any(map(is_alive, family)))
    assert not list(user_box.state.glob("selftests/*.json")) and canary.exists() == (number == signal.SIGKILL)
    user_box.programs = real
    passed(user_box)
    assert not canary.exists() and not Path("/tmp", canary.name[1:]).exists() and stored(user_box)


@pytest.mark.parametrize("switch, words", [("kill --all", "ended with the kill switch"), ("halt", "is halted")])
def test_the_kill_switch_reaches_it_even_when_it_is_stopped(user_box, switch, words):
    with_probe(user_box, "exec sleep 60")
    process = user_box.popen([user_box.program, "selftest"])
    [probe] = wait_for(lambda: [pid for pid in descendants(process.pid) if is_sleep(pid)])
    assert user_box.json("ps") == []
    process.send_signal(signal.SIGSTOP)
    assert len(user_box.json(*switch.split())["killed"]) == 1
    wait_for(lambda: not is_alive(probe))
    assert words in process.communicate(timeout=20)[1] and process.returncode == 125
    assert not [*user_box.state.glob("selftests/*"), *user_box.state.glob("live/*"), *user_box.home.glob(".cordon-*")]


def test_a_policy_can_require_it(box):
    box.write(box.root / "bin/claude", "#!/bin/sh\necho ran", 0o755)
    box.env.update(PATH=f"/usr/bin:{box.root}/bin", ANTHROPIC_API_KEY=KEY)
    flags = ["--policy", box.policy(REQUIRED), "--role", "reporting", "--env", "A=private", "--limit", "cpus=1"]
    refusal = box.refusal("run", *flags, "claude")
    assert "requires a selftest that passed" in refusal and "policy.yaml:2:" in refusal
    assert "private" not in refusal and box.json("ps") == []
    box.cordon(*remedy(refusal))
    assert box.cordon("run", *flags, "claude").stdout == "ran\n"
    assert "there is none for this policy" in box.refusal("run", *flags, "--limit", "memory=1G", "claude")


def test_a_flow_needs_one_for_each_role(user_box):
    stages = "{a: {role: discovery, command: ['true']}, b: {role: reporting, command: ['true']}}"
    policy = user_box.policy(f"{REQUIRED}\nflows: {{f: {{limits: {{cost: 1}}, stages: {stages}}}}}")
    flow = ["flow", "--policy", policy, "--allow-emulation"]
    for role in ("discovery", "reporting"):
        command = remedy(user_box.refusal(*flow))
        assert role in command and user_box.json("ps") == []
        user_box.cordon(*command)
    user_box.cordon(*flow)


def test_what_outdates_a_result(user_box):
    run = ["run", "--policy", user_box.policy(REQUIRED), "true"]
    result = passed(user_box, *run[1:3])
    for field, words in [
        ("version", "another version of cordon"),
        ("build", "another build"),
        ("snapshot", "another snapshot"),
        ("accelerator", "another accelerator"),
        ("monitor", "another monitor"),
        ("kernel", "another kernel"),
        ("guest_kernel", "another guest kernel"),
        ("isolation", "another tier"),
        ("policy_digest", "another policy"),
        ("format", "a format that this cordon does not know"),
        ("passed", "damaged"),
    ]:
        stored(user_box).write_text(json.dumps({**result, field: "other"}))
        assert words in user_box.refusal(*run)
    stored(user_box).write_text(json.dumps(result)[:-9])
    assert "damaged" in user_box.refusal(*run)
    stored(user_box).write_text(json.dumps(result))
    user_box.cordon(*run)
    assert result["kernel"] == f"{os.uname().release} {os.uname().version}"
    assert user_box.cordon("--version").stdout == f"cordon {result['version']}\n"
    # This one makes the kernel give another release.
    assert "another kernel" in user_box.call(["setarch", "--uname-2.6", user_box.program, *run], status=125).stderr


def test_the_ceiling_can_require_it_and_nothing_lifts_it(user_box):
    assert "selftest" not in user_box.json("explain")["policy"]
    lifted = user_box.policy(REQUIRED + "\nroles: {default: {selftest: optional}}")
    assert "no layer lifts a restriction" in user_box.refusal("run", "--policy", lifted, "true")

    user_box.etc("cordon/policy.yaml", "version: 1\n" + REQUIRED)
    settings = {row["key"]: row for row in user_box.json("explain")["settings"]}
    assert settings["selftest"]["value"] == "required" and settings["selftest"]["origin"].startswith("/etc/cordon/")
    checked = ["--policy", user_box.policy("defaults: {checks: ['true']}")]
    user_box.cordon(*remedy(user_box.refusal("run", *checked, "true")))
    user_box.sh("echo new >file", *checked)
    user_box.sh("true", "--from", user_box.json("show")["id"], *checked)
    user_box.cordon("diff")
    user_box.cordon("apply", "--yes")
    assert (user_box.project / "file").read_text() == "new\n"


def test_a_halt_stops_it(user_box):
    user_box.sh("true")
    user_box.write(user_box.state / "halted", "")
    assert "cordon is halted" in user_box.refusal("selftest")
