"""Invariant 7. Root's halt is only ever given in a mount namespace with a /var/lib and /run of its own."""

import os
import signal

import pytest
from box import descendants, is_alive, proxy_of, status_of, wait_for

CONNECT = "curl -s $ANTHROPIC_BASE_URL >/dev/null"


class Machine:
    """Stands for a whole machine, as far as `halt` can tell."""

    def __init__(self, root_box):
        self.box = root_box
        (root_box.root / "lib").mkdir(exist_ok=True)
        script = f"mount --bind {root_box.root}/lib /var/lib; mount -t tmpfs none /run; echo ready; exec sleep 600"
        self.holder = root_box.popen(["unshare", "--mount", "sh", "-ec", script])
        assert self.holder.stdout.readline()

    def command(self, box, *words):
        user = ["--setuid", box.uid, "--setgid", box.uid]
        return ["nsenter", "--mount", "--target", self.holder.pid, *user, "env", "-C", box.project, *words]

    def cordon(self, box, *arguments, **options):
        return self.box.call(self.command(box, box.program, *arguments), env=box.env, **options)

    def start(self, box):
        command = self.command(box, box.program, "run", "sh", "-c", "echo ready; sleep 60")
        process = self.box.popen(command, env=box.env)
        assert process.stdout.readline()
        return process


def test_kill_needs_no_supervisor(box, model):
    process = box.start(
        f"{CONNECT}; echo x >file; {box.flush}; echo ready; sleep 60", "--model", "anthropic", "--name", "job"
    )
    inside = descendants(process.pid)
    assert proxy_of(process.pid) in inside
    process.send_signal(signal.SIGSTOP)
    box.write("cordon.yaml", "{ this is not a policy")
    box.cordon("kill", "job")
    assert not any(map(is_alive, inside)) and box.json("show")["outcome"] == "killed"
    assert process.wait(20) == 137
    (event,) = [event for event in box.events() if event["event"] == "kill"]
    assert (event["by"], event["user"]) == ("kill", box.uid)


def test_kill_with_a_supervisor_that_never_wakes(box):
    process = box.start(f"echo x >file; {box.flush}; echo ready; sleep 60", "--name", "job")
    inside = descendants(process.pid)
    seize = f"import ctypes, time; p = ctypes.CDLL(None).ptrace; print(p(16902, {process.pid}, 0, 0)"
    holder = box.popen(["python3", "-uc", f"{seize}, p(16903, {process.pid}, 0, 0)); time.sleep(60)"])
    assert holder.stdout.readline() == "0 0\n"
    box.cordon("kill", "job")
    assert not any(map(is_alive, inside)) and box.json("show")["outcome"] == "killed"
    assert "+++ b/file" in box.cordon("diff").stdout
    assert box.json("verify")["intact"] and box.json("show")["outcome"] == "killed"


@pytest.mark.container_only
def test_kill_while_the_sandbox_forks_at_its_limit(box):
    program = """import os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print('ready', flush=True); signal.sigwait([signal.SIGUSR1]); end = time.time() + 20
os.nice(19)
while time.time() < end:
    try: os.fork() or time.sleep(20) or os._exit(0)
    except OSError: pass"""
    box.write("forks.py", program)
    process = box.start("exec python3 forks.py", "--limit", "processes=30", "--name", "job")
    init = descendants(process.pid)[0]
    process.send_signal(signal.SIGSTOP)  # or it would end the run itself
    wait_for(lambda: status_of(process.pid)["State"][0] == "T")
    os.kill(descendants(init)[0], signal.SIGUSR1)
    wait_for(lambda: len(descendants(init)) >= 30)
    box.cordon("kill", "job")
    assert not is_alive(init) and descendants(init) == []


def test_kill_all_takes_only_this_users_runs(box, make_box):
    bystander = make_box("user").start("echo ready; sleep 60")
    runs = [box.start("echo ready; sleep 60") for _ in range(3)]
    queued = box.cordon("run", "--detach", "--limit", "parallel_runs=1", "touch", "started").stdout.strip()
    inside = [pid for run in runs for pid in descendants(run.pid)]
    assert len(box.json("kill", "--all")["killed"]) == 4
    assert not any(map(is_alive, inside)) and [run.wait(20) for run in runs] == [137] * 3
    assert box.json("diff", queued)["changes"] == [] and box.json("show", queued)["outcome"] == "killed"
    assert bystander.poll() is None


def test_a_scripts_kill_leaves_the_session_that_its_supervisors_share(box):
    run = box.start("echo ready; sleep 60")
    script = """import os, sys
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)
os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
print(os.getsid(pid) == pid)"""
    assert box.call(["python3", "-c", script, box.program, "kill", "--all"]).stdout == "Killed 1 run.\nTrue\n"
    assert run.wait(20) == 137


def test_kill_never_hits_a_recycled_pid(root_box):
    """In a PID namespace of its own, the test can choose the next pid."""
    program = root_box.program
    script = f"""{program} run --name job sh -c 'echo ready; sleep 60' >../ready &
        until [ -s ../ready ]; do sleep 0.05; done
        init=$(pgrep -P $!); kill -9 $!; wait; while [ -e /proc/$init ]; do sleep 0.05; done
        echo $((init - 1)) >/proc/sys/kernel/ns_last_pid; sleep 60 & [ $! = $init ]
        {program} kill job; {program} kill --all; sleep 0.2; grep State /proc/$init/status"""
    shown = root_box.call(["unshare", "--pid", "--fork", "--mount-proc", "bash", "-ec", script]).stdout
    assert "already over" in shown and "sleeping" in shown


def test_kill_reaches_into_another_pid_namespace(root_box):
    run = [root_box.program, "run", "--name", "job", "sh", "-c", "echo ready; sleep 60"]
    process = root_box.popen(["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *run])
    assert process.stdout.readline()
    inside = descendants(process.pid)[1:]
    root_box.cordon("kill", "job")
    assert not any(map(is_alive, inside)) and process.wait(20) == 137


def test_a_users_halt(user_box):
    box = user_box
    process = box.start("echo ready; sleep 60")
    inside = descendants(process.pid)
    assert len(box.json("halt")["killed"]) == 1 and not any(map(is_alive, inside))
    assert process.wait(20) == 137 and "cordon halt" in box.json("show")["reason"]
    assert "cordon unhalt" in box.refusal("run", "true")
    box.cordon("doctor", status=1)
    box.cordon("unhalt")
    box.sh("true")


def test_halt_has_no_race_with_a_starting_run(user_box):
    program = f"""
import subprocess as s, time
cordon = {user_box.program!r}
for step in range(40):
    runs = [s.Popen([cordon, 'run', 'sleep', '60'], stderr=s.DEVNULL) for _ in range(3)]
    time.sleep(step / 2000)
    s.run([cordon, 'halt'], check=True)
    assert {{run.wait(10) for run in runs}} <= {{125, 137}}
    s.run([cordon, 'unhalt'], check=True)"""
    user_box.call(["python3", "-c", program])


def test_roots_halt_covers_every_user_and_a_reboot(root_box, user_box):
    bystander = user_box.start("echo ready; sleep 60")  # on another "machine"
    machine = Machine(root_box)
    user_box.env["CORDON_STATE_DIR"] = str(user_box.root / "elsewhere")
    runs = [machine.start(box) for box in (root_box, user_box)]
    inside = [pid for run in runs for pid in descendants(run.pid)]
    runs[1].send_signal(signal.SIGSTOP)
    assert "Killed 2 runs" in machine.cordon(root_box, "halt").stdout
    assert not any(map(is_alive, inside)) and bystander.poll() is None
    assert [run.wait(20) for run in runs] == [137, 137]

    machine = Machine(root_box)  # all that is left is the disk
    for command in (["run", "true"], ["unhalt"]):
        assert "root has halted" in machine.cordon(user_box, *command, status=125).stderr
    machine.cordon(root_box, "unhalt")
    machine.cordon(user_box, "run", "true")


@pytest.mark.parametrize("command", ["kill job", "kill --all", "halt"])
def test_the_switch_works_on_a_full_disk(root_box, user_box, command):
    machine = Machine(root_box)
    state, options = user_box.state, f"size=50M,nr_inodes=300,mode=700,uid={user_box.uid}"
    root_box.call(machine.command(root_box, "sh", "-ec", f"mkdir {state}; mount -t tmpfs -o {options} none {state}"))
    run = machine.command(user_box, user_box.program, "run", "--name", "job", "sh", "-c", "echo ready; sleep 60")
    process = root_box.popen(run, env=user_box.env)
    assert process.stdout.readline()
    inside = descendants(process.pid)
    process.send_signal(signal.SIGSTOP)
    fill = f"cd {state}; head -c 60M /dev/zero >fill; seq 300 | xargs touch; ! touch one-more"
    root_box.call(machine.command(root_box, "sh", "-c", fill))
    machine.cordon(user_box, *command.split())
    assert not any(map(is_alive, inside))
    assert process.wait(20) == 137
    if command == "halt":
        assert "halted" in machine.cordon(user_box, "run", "true", status=125).stderr
        machine.cordon(user_box, "unhalt")
    assert not os.path.exists("/var/lib/cordon/halted")
