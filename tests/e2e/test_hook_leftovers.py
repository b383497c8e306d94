"""Nothing that a hook starts outlives the command that ran it."""

import os
import signal

import pytest
from box import KEY, descendants, is_alive, signal_all, status_of, wait_for
from terminal import Terminal

pytestmark = pytest.mark.container_only

# One in the hook's group, one in a session of its own, and the child of one that was orphaned.
SCATTER = """exec >/dev/null 2>&1
sleep 90 & echo $! >>pids
setsid sh -c 'echo $$ >>pids; exec sleep 90' &
(setsid sh -c 'trap "" TERM HUP; sleep 90 & echo $! >>pids; wait' &)
until [ $(wc -l <pids) = 3 ]; do sleep 0.01; done
"""


def script(box, text, name="hook"):
    return box.write(box.root / name, f"#!/bin/sh\ncd {box.root}\n{text}\n", 0o755)


def scattered(box):
    path = box.root / "pids"
    return list(map(int, wait_for(lambda: path.exists() and len(pids := path.read_text().split()) == 3 and pids)))


def with_hook(box, event, text, more=""):
    return box.policy(f"defaults: {{hooks: {{{event}: [{script(box, text)}]}}, {more}}}")


def await_death(pids):
    wait_for(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("event", ["before_run", "after_run"])
@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["process", "group"])
def test_a_hooks_children_die_with_the_supervisor(box, event, kill):
    policy = with_hook(box, event, SCATTER + "sleep 90")
    run = box.popen([box.program, "run", "--policy", policy, "true"], start_new_session=True)
    pids = scattered(box) + descendants(run.pid)
    kill(run.pid, signal.SIGKILL)
    await_death(pids)


@pytest.mark.parametrize("how", ["ends", "is killed"])
def test_a_hooks_daemon_lasts_as_long_as_the_run(box, how):
    run = box.start("echo ready; cat", "--policy", with_hook(box, "before_run", SCATTER), stdin=-1)
    pids = scattered(box)
    wait_for(lambda: sum(map(is_alive, pids)) == 2)
    if how == "ends":
        run.communicate()
        assert run.returncode == 0 and not any(map(is_alive, pids))
    run.kill()
    await_death(pids)


def test_a_hook_that_is_late_leaves_nothing(box):
    policy = with_hook(box, "before_run", SCATTER + "sleep 90", "limits: {hook_timeout: 2s}")
    assert "did not finish in time" in box.refusal("run", "--policy", policy, "true")
    assert not any(map(is_alive, scattered(box)))


@pytest.mark.parametrize("keeper", [0, 1])
def test_the_death_of_a_keeper_ends_the_hook_and_refuses(box, keeper):
    run = box.popen([box.program, "run", "--policy", with_hook(box, "before_run", SCATTER + "sleep 90"), "true"])
    pids = scattered(box)
    victim = descendants(run.pid)[keeper]
    assert status_of(victim)["Name"] == "keeper"
    os.kill(victim, signal.SIGKILL)
    assert "SIGKILL" in run.communicate(timeout=20)[1] and run.returncode == 125
    await_death(pids)


def test_a_flows_run_leaves_nothing_of_its_hooks(box):
    hooks = f"defaults: {{hooks: {{after_run: [{script(box, SCATTER)}]}}}}"
    flows = "flows: {job: {stages: {a: {role: reporting, command: 'true'}}}}"
    box.cordon("flow", "--policy", box.policy(f"{hooks}\n{flows}"))
    assert not any(map(is_alive, scattered(box)))


@pytest.mark.parametrize("rest", ["", "sleep 90"], ids=["ends", "is killed"])
def test_the_gates_hooks_leave_nothing(box, rest):
    box.sh("touch new", "--name", "job", "--policy", with_hook(box, "before_apply", SCATTER + rest))
    apply = box.popen([box.program, "apply", "job"])
    pids = scattered(box)
    if not rest:
        assert apply.wait(20) == 0 and not any(map(is_alive, pids))
    apply.kill()
    await_death(pids)


def with_key_command(box, text):
    model = f"{{key: {{command: [{script(box, text)}]}}}}"
    return box.policy(f"models: {{anthropic: {model}}}\ndefaults: {{models: [anthropic]}}")


def test_a_key_commands_exit_hangs_up_on_nobody(box):
    """As under a service manager, cordon's process group is orphaned, and here it has a stopped member too."""
    group = "$(cut -d' ' -f5 /proc/{}/stat)"
    left = f"until [ {group.format('$PPID')} != {group.format('$$')} ]; do sleep 0.01; done; echo {KEY}"
    is_stopped = "grep -q '^State:.T' /proc/$!/status"
    around = f"""sleep 90 >/dev/null 2>&1 & kill -STOP $!; until {is_stopped}; do sleep 0.01; done
        "$@" && {is_stopped}; status=$?; kill -9 $!; exit $status"""
    command = [box.program, "run", "--policy", with_key_command(box, left), "true"]
    box.call(["sh", "-c", around, "sh", *command], start_new_session=True)


def test_a_key_commands_children_die_with_the_supervisor(box):
    run = box.popen([box.program, "run", "--policy", with_key_command(box, SCATTER + "sleep 90"), "true"])
    pids = scattered(box)
    run.kill()
    await_death(pids)


def test_a_key_command_that_has_finished_may_leave_an_agent(box):
    box.sh("true", "--policy", with_key_command(box, f"echo {KEY}\n{SCATTER}"))
    pids = scattered(box)
    assert all(map(is_alive, pids))
    signal_all(pids, signal.SIGKILL)


def test_a_key_command_can_ask_at_the_terminal(box):
    # Only builtins: a child that the shell started just after Ctrl-C would miss it, and could read the next line.
    policy = with_key_command(box, 'echo passphrase: >/dev/tty; read -r key </dev/tty; echo "$key"')
    terminal = Terminal(box)
    for answer, status in ((KEY + "\n", 0), ("\x03", 130)):
        terminal.type(f"cordon run --policy {policy} true\n")
        terminal.expect("passphrase:")
        asking = descendants(terminal.shell.pid)
        terminal.type(answer)
        await_death(asking)  # until then, one of them could take a byte of what is typed next
        assert terminal.status() == status
    terminal.close()


def test_a_hook_runs_as_the_user_would(box):
    facts = "id; readlink /proc/self/ns/*; grep -E 'NoNewPrivs|SigBlk|CapEff' /proc/self/status; ls /proc/self/fd"
    box.sh("true", "--policy", with_hook(box, "before_run", f"({facts}) | grep -v mnt: >seen"))
    assert (box.root / "seen").read_text() == box.host(f"({facts}) | grep -v mnt:")
