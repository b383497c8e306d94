"""Limits, and invariant 6. Root gets this host's cgroups; the ordinary user has none, and gets the supervisor."""

import json
import os
import re
import select
import shlex
import signal
import time

import pytest
from box import descendants, descendants_named, is_alive, status_of, tree, wait_for
from excess import CASES, python, swallowing

HIDDEN = "import os, time, mmap, ctypes, socket; f = open('f', 'wb+'); os.unlink('f'); "
FILL = "f.write(bytes(60 << 20)); f.flush(); "
PIECES = "import os, time, socket, tempfile; a, b = socket.socketpair()\nfor _ in range(200):\n "
DISK = {
    "workspace": "head -c 60M /dev/zero >file",
    "home": "head -c 60M /dev/zero >~/file",
    "tmp": "head -c 60M /dev/zero >/tmp/file",
    "all three": "for d in . ~ /var/tmp; do head -c 8M /dev/zero >$d/file; done",
    "many files": "mkdir ~/d; cd ~/d; seq 6000 | xargs mkdir",
    "fallocate": "fallocate -l 2G file; rm file",
    "unlinked": python(HIDDEN + FILL + "time.sleep(20)"),
    "unlinked, by one that poses as init": python(
        HIDDEN + "m = mmap.mmap(-1, 4096, prot=0); ctypes.CDLL(None).prctl(4, 0); " + FILL * 10 + "time.sleep(20)"
    ),
    "closed directory": "mkdir -m 300 ~/d; head -c 600M /dev/zero >~/d/file; sleep 20",
    "parked in a socket": python(
        PIECES + "f = tempfile.TemporaryFile(dir='.'); f.write(bytes(3 << 20)); "
        "socket.send_fds(a, [b'x'], [f.fileno()]); f.close()\ntime.sleep(20)"
    ),
}
OTHERS = {
    "silence": ("idle_time", "0.5s", "echo once; sleep 20"),
    "output": ("output", "10K", "seq 100000"),
    **{f"disk: {name}": ("disk", "20M", script) for name, script in DISK.items()},
}


def assert_cut_short(box, limit, *arguments, **options):
    done = box.cordon("run", *arguments, status=124, **options)
    record = box.json("show")
    assert (record["outcome"], record["limit"], record["exit_code"]) == ("limit", limit, 124)
    assert "The work is not complete" in done.stderr and f"Go on with: cordon run --from {record['id']}" in done.stderr
    return done, record


@pytest.mark.parametrize("limit, value, script", {**CASES, **OTHERS}.values(), ids={**CASES, **OTHERS})
@pytest.mark.both_tiers("one large process", "processes", "output", "disk: workspace")
def test_a_limit_is_never_mistaken_for_completion(box, limit, value, script):
    _, record = assert_cut_short(box, limit, "--limit", f"{limit}={value}", "sh", "-c", swallowing(script))
    assert record["usage"]["wall_time"] < 19
    assert "kept" in [change["path"] for change in box.json("diff")["changes"]]
    assert [event["limit"] for event in box.events() if event["event"] == "limit"] == [limit]


def test_the_record_says_what_enforced_each_limit(root_box, user_box):
    for box, kernel in ((root_box, "cgroup v[12]"), (user_box, "supervisor")):
        box.sh("true", "--limit", "cpus=1", "--limit", "cpu_time=1h")
        enforcers = box.json("show")["enforced_by"]
        for name in ("disk", "pending_approvals", "approval_timeout", "hook_timeout"):
            assert enforcers.pop(name) == "supervisor"
        assert set(enforcers) == {"memory", "processes", "cpus", "cpu_time"}
        assert all(re.fullmatch(kernel, enforcer) for enforcer in enforcers.values())


def test_root_without_cgroups_gets_the_supervisor(root_box):
    run = shlex.join([root_box.program, "run", "--limit", "memory=64M", "sh", "-c", CASES["one large process"][2]])
    root_box.call(["unshare", "-m", "sh", "-ec", f"umount -l /sys/fs/cgroup; {run}"], status=124)
    assert root_box.json("show")["enforced_by"]["memory"] == "supervisor"


def test_work_within_the_limits_completes_and_is_measured(box):
    program = """import os, time
x = b'x' * (80 << 20)
for _ in range(8):  # what a fork shares counts once
    if os.fork() == 0: time.sleep(60); os._exit(0)
for _ in range(12):  # and so does space that is used again
    with open('scratch', 'wb') as f: os.posix_fallocate(f.fileno(), 0, 10 << 20)
    os.unlink('scratch')
open('file', 'wb').write(bytes(5 << 20))
while time.process_time() < 0.5: pass
time.sleep(1.2); print('x' * 99)"""
    limits = "memory=200M processes=9 disk=30M output=100 cpu_time=1m idle_time=1m"
    done = box.cordon("run", *(f"--limit={limit}" for limit in limits.split()), "python3", "-c", program)
    usage = box.json("show")["usage"]
    assert usage["output"] == 100 and usage["processes"] == 9 and 5 << 20 <= usage["disk"] < 30 << 20
    assert 80 << 20 < usage["memory"] <= 200 << 20 and 0.45 < usage["cpu_time"] < 10
    assert 1 < usage["idle_time"] <= usage["wall_time"]
    assert re.search(r"completed in .*\n.*It used .* of CPU, .* MiB of memory and .* MiB of disk", done.stderr)


def test_a_neighbours_writes_and_kept_output_are_not_the_sandboxs_disk(box):
    # The program is unlinked by the time that it prints, and stays until it is told to go.
    script = "cp /bin/sh s; ./s -c 'rm s; echo ready; read go'; head -c 30M /dev/zero >&2"
    process = box.start(script, "--limit", "disk=20M", stdin=-1)
    box.host("head -c 60M /dev/zero >../neighbour")
    process.communicate("\n")
    assert process.returncode == 0


@pytest.mark.container_only
@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_neighbours_writes_are_not_the_sandboxs_during_an_exec(box, is_stopped):
    run = box.cordon("create", "--limit", "disk=20M").stdout.strip()
    box.cordon("exec", "--background", run, "sleep", "60")
    if is_stopped:  # as under a limit on cpus, and for a checkpoint
        box.cordon("exec", run, "sh", "-c", "kill -STOP $(ps -o ppid= -C sleep)")
    box.host("head -c 200M /dev/zero >../neighbour")
    box.cordon("exec", run, "true")
    box.cordon("close", run)
    assert box.json("show")["usage"]["disk"] < 1 << 20


@pytest.mark.container_only
def test_an_excess_while_the_supervisor_was_stopped_is_noticed(box):
    # A stopped supervisor passes no input on, so the command waits for the end of a process instead.
    script = "sh -c 'echo ready; exec sleep 60' || dd if=/dev/zero of=/dev/null bs=200M count=1 || true"
    process = box.start(script, "--limit=memory=30M")
    (sleeper,) = wait_for(lambda: descendants_named(process.pid, "sleep"))
    command = int(status_of(sleeper)["PPid"])
    process.send_signal(signal.SIGSTOP)
    wait_for(lambda: status_of(process.pid)["State"].startswith("T"))
    os.kill(sleeper, signal.SIGKILL)
    wait_for(lambda: not is_alive(command))
    time.sleep(2)  # only a gap this long between its samples tells it that it was away; a longer one does too
    process.send_signal(signal.SIGCONT)
    assert process.wait(20) == 124


def test_a_visitor_is_not_idleness(box):
    box.start("echo ready; sleep 60", "--limit", "idle_time=2s", "--name", "job")
    box.cordon("exec", "job", "sleep", "3")


@pytest.mark.container_only
def test_defaults_protect_the_host(box):
    box.sh("true")
    limits, disk = box.json("show")["limits"], os.statvfs(box.root)
    assert limits["processes"] == 4096 and limits["wall_time"] is None
    assert 0.7 < limits["memory"] / (os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")) <= 0.75
    assert 0.2 < limits["disk"] / (disk.f_bavail * disk.f_bsize) < 0.5


def test_asan_works_under_a_memory_limit(box):
    box.write("a.c", "#include <stdlib.h>\nint main(int n, char **v) { return ((char *)malloc(4))[3 + n]; }\n")
    assert "heap-buffer-overflow" in box.sh("cc -fsanitize=address a.c; ./a.out 2>&1 || true", "--limit", "memory=256M")


def test_cpus_slows_the_whole_sandbox(box):
    spin = "timeout 3 taskset ffff sh -c 'while :; do :; done'"
    box.sh(f"{spin} & {spin} & wait", "--limit", "cpus=0.1")
    usage = box.json("show")["usage"]
    assert 0.05 < usage["cpu_time"] < 0.1 * usage["wall_time"] + 0.5


def test_output_is_cut_at_the_limit_over_both_streams(box):
    script = "head -c 600 /dev/zero >&2; sleep 0.5; head -c 600 /dev/zero"
    done, _ = assert_cut_short(box, "output", "--limit", "output=1000", "sh", "-c", script)
    assert done.stdout.count("\0") + done.stderr.count("\0") == 1000


@pytest.mark.container_only
def test_output_and_requests_are_not_idleness(box, model):
    model.answer = lambda handler, _: time.sleep(3) or handler.send(200, b"{}")
    wait = 'curl -s -H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/v1/models'
    box.sh(f"for i in 1 2 3 4 5 6; do echo; sleep 0.5; done; {wait}", "--limit=idle_time=2s", "--model=anthropic")


def test_a_nearly_full_disk_ends_the_run(root_box):
    box = root_box
    script = f"""mkdir state; mount -t tmpfs -o size=40M,mode=700 none state; cd {box.project}
        {box.program} run --limit disk=none sh -c 'head -c 50M /dev/zero >~/file; sleep 5; exit 0' || echo $?
        {box.program} show --json"""
    done = box.call(["unshare", "-m", "sh", "-ec", script], cwd=box.root)
    status, record = done.stdout.split("\n", 1)
    assert status in ("124", "125") and json.loads(record)["outcome"] in ("limit", "error", "lost")
    assert "nearly full" in done.stderr or "No space left" in done.stderr


@pytest.mark.both_tiers
def test_going_on_as_the_message_says(box):
    box.write("gone/file", "x\n")
    box.write("dir/.env", "canary\n")
    box.write("dir/old", "x\n")
    box.commit()
    first = """echo one >>README; git commit -qam one; rm -r gone dir/old; mkdir -m 750 new; ln -s ../README new/link
        touch -d 2020-01-01 new/built; mkdir ~/.cache; echo memory >~/.cache/note; chmod 0 ~/.cache; yes"""
    second = """chmod 700 ~/.cache; cat ~/.cache/note new/link; git log --format=%s; ls -A . dir | xargs
        stat -c '%a %Y' new/built; stat -c %a new; echo two >>README"""
    box.write(box.root / "job", f"if [ -d new ]; then {second}; else {first}; fi")
    before = tree(box.project)
    job = box.root / "job"  # it reaches its limit by itself, once it has done the rest
    done, earlier = assert_cut_short(box, "output", "--limit", "output=1K", "--read", job, "sh", job)
    advice = shlex.split(done.stderr.split("Go on with: cordon ")[1])
    assert any(re.fullmatch("output=2(K|KiB)", word) for word in advice)
    expected = "memory\nhello\none\none\nstart\n.: .git README dir new dir:\n644 1577836800\n750\n"
    assert box.cordon(*advice).stdout == expected
    assert box.json("show")["from"] == earlier["id"] and tree(box.project) == before
    box.cordon("diff")
    box.cordon("apply")
    assert box.host("cat README dir/.env; ls . dir | xargs") == "hello\none\ntwo\ncanary\n.: README dir new dir:\n"
    assert "+two" not in box.cordon("diff", earlier["id"]).stdout


def test_going_on_does_not_launder_a_conflict(box):
    box.sh("echo agent >>README", "--name", "first")
    box.host("echo user >>README")
    box.sh("true", "--from", "first", "--name", "second")
    before = tree(box.project)
    assert "in conflict" in box.refusal("apply", "second") and tree(box.project) == before


def test_going_on_keeps_what_the_user_added_to_a_removed_directory(box):
    box.write("folder/file", "x\n")
    box.sh("rm -r folder", "--name", "first")
    box.host("echo user >folder/more")
    box.sh("true", "--from", "first", "--name", "second")
    box.cordon("apply", "second")
    assert box.host("ls folder") == "more\n"


def test_what_cannot_be_gone_on_from(box):
    other = box.write(box.home / "other/file", "").parent
    box.sh("echo x >file", "--name", "first")
    assert "another project" in box.refusal("run", "--from", "first", "true", cwd=other)
    box.cordon("discard")
    assert "discarded" in box.refusal("run", "--from", "first", "true")


def test_runs_wait_their_turn_in_order(box):
    limits = ["--limit", "parallel_runs=1", "--limit", "queued_runs=3"]
    first = box.start("echo ready; read x || true", *limits, stdin=-1)
    names = ["second", "killed", "third"]
    for name in names:
        box.cordon("run", *limits, "--limit", "wall_time=3s", "--name", name, "--detach", "true")
    assert [run["outcome"] for run in box.json("ps")] == ["queued"] * 3 + ["running"]
    assert "the queue is full" in box.refusal("run", *limits, "true")
    box.cordon("kill", "killed")
    time.sleep(3)  # waiting does not count against wall_time
    first.communicate()
    wait_for(lambda: box.json("show", "third")["outcome"] == "completed")
    second, killed, third = (box.json("show", name) for name in names)
    assert (second["outcome"], killed["outcome"]) == ("completed", "killed") and second["ended"] <= third["started"]


def test_a_crowd_never_exceeds_parallel_runs(box):
    command = [box.program, "run", "--limit", "parallel_runs=2", "sh", "-c", "date +%s%N; cat; date +%s%N"]
    crowd = [box.popen(command, stdin=-1) for _ in range(8)]
    wait_for(lambda: len(select.select([run.stdout for run in crowd], [], [], 0)[0]) >= 2)
    wait_for(lambda: len(box.json("ps")) == 8)
    for run in crowd:
        run.stdin.close()
    spans = [list(map(int, run.stdout.read().split())) for run in crowd]
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) == 2


def test_a_lost_run_gives_up_its_place(box):
    first = box.start("echo ready; sleep 60", "--limit", "parallel_runs=1")
    waiting = box.popen([box.program, "run", "--limit", "parallel_runs=1", "true"])
    assert "waiting its turn" in waiting.stderr.readline() and descendants(waiting.pid) == []
    first.send_signal(signal.SIGKILL)
    assert waiting.wait(20) == 0
