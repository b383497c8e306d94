"""Invariants 1, 2 and 8: what a sandbox cannot see or reach. Every target is a canary that the test plants."""

import errno
import json
import os
import signal
import socket

import pytest
from box import descendants, is_alive, signal_all, status_of, tree, wait_for


def attempt(box, statement, *flags, **options):
    """Runs a Python statement inside, and returns the name of the error that it met, or 'worked'."""
    program = f"import errno, os, socket, fcntl\ntry: {statement}; print('worked')\n"
    return box.python(program + "except OSError as e: print(errno.errorcode[e.errno])", *flags, **options).strip()


@pytest.mark.container_only
def test_every_layer_is_on(box):
    process = box.start("echo ready; exec sleep 60")
    init, command = descendants(process.pid)
    for pid in (init, command):
        status = status_of(pid)
        assert "0" not in status["Uid"].split() + status["Gid"].split() + status["Groups"].split()
        assert {int(status[name], 16) for name in ("CapPrm", "CapEff", "CapInh", "CapBnd", "CapAmb")} == {0}
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    for name in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup"):
        assert os.readlink(f"/proc/{command}/ns/{name}") != os.readlink(f"/proc/self/ns/{name}")
    assert os.getsid(command) == init
    assert {"seccomp", "landlock", "user_namespace", "no_new_privs"} <= set(box.json("show")["layers"])
    assert box.sh("id -u; id -un; hostname") == "1000\nagent\ncordon\n"


def test_the_host_is_not_visible(box):
    canary = box.write(box.home / "canary", "x")
    for path in (canary, box.state, "/root", "/etc/shadow", "/var/lib/dpkg/status"):
        assert attempt(box, f"os.stat({str(path)!r})") == "ENOENT"
    if box.tier == "vm":
        return  # the rest is the guest's own
    assert attempt(box, "os.stat('/sys/class')") == "ENOENT"
    assert box.sh("ls -A $HOME /tmp /run /dev/shm | grep -v '^/' | xargs") == "cordon lock postgresql project\n"
    assert box.sh(f"find /var/tmp -path {box.project} -prune -o ! -type d -print") == ""
    assert box.sh("cat /proc/keys; echo /proc/[0-9]*") == "/proc/1 /proc/2\n"
    devices = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero"
    assert box.sh("ls /dev").split() == devices.split()


def test_the_environment_does_not_come_along(box):
    seen = box.sh("env; cat /proc/*/environ /proc/*/cmdline 2>&1 || true", env={"CANARY": "canary-value"})
    assert "canary-value" not in seen and str(box.state) not in seen
    shown = box.sh('echo "$A|$B|$C"', "--env", "A", "--env", "B=x=y z", "--env=C=", env={"A": "passed"})
    assert shown == "passed|x=y z|\n"


def test_no_descriptor_is_inherited(box):
    canary = box.write(box.home / "canary", "x")
    with open(canary) as extra, open(canary) as stdin:
        seen = box.sh("ls -l /proc/$$/fd/; echo y >/proc/self/fd/0 || true", pass_fds=[extra.fileno()], stdin=stdin)
    assert seen.count(" -> pipe:") == seen.count(" -> ") == 3
    assert canary.read_text() == "x"


def test_nothing_can_be_written_back_into_the_callers_stdin(box):
    script = f"echo one | {{ {box.program} run sh -c 'cat; echo planted >/proc/self/fd/0'; cat; }}"
    assert box.host(script) == "one\n"


def test_init_is_out_of_reach(box):
    assert attempt(box, "os.listdir('/proc/1/fd')") == "EACCES"
    assert attempt(box, "open('/proc/1/mem')") == "EACCES"
    assert box.sh("for s in KILL STOP TERM SEGV; do kill -$s 1; done; sleep 0.1; echo alive") == "alive\n"


def test_the_system_is_read_only(box):
    for path in ("/usr/canary", "/etc/passwd", "/canary", "/dev/canary", "/home/canary"):
        assert attempt(box, f"open({path!r}, 'w')") in (("EROFS", "EACCES") if box.tier == "vm" else ("EROFS",))
    assert attempt(box, "os.chmod('/etc/passwd', 0o666)") == "EROFS"


@pytest.mark.container_only
def test_landlock_holds_if_a_descriptor_leads_outside(box):
    box.write(box.home / "canary", "x")
    box.write(
        "receive.py",
        """import os, socket
server = socket.create_server('/tmp/socket', family=socket.AF_UNIX)
print('ready', flush=True)
_, (outside,), _, _ = socket.recv_fds(server.accept()[0], 1, 1)
os.stat('canary', dir_fd=outside)
try: os.open('canary', os.O_RDONLY, dir_fd=outside)
except PermissionError: print('refused')""",
    )
    process = box.start("exec python3 receive.py")
    outside = os.open(box.home, os.O_RDONLY)
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(f"/proc/{descendants(process.pid)[-1]}/root/tmp/socket")
        socket.send_fds(client, [b"x"], [outside])
    os.close(outside)
    assert process.communicate()[0] == "refused\n"


@pytest.mark.container_only
def test_the_filter_refuses_risky_calls(box):
    box.write(
        "calls.c",
        """#define _GNU_SOURCE
        #include <errno.h>
        #include <sched.h>
        #include <stdio.h>
        #include <sys/ioctl.h>
        #include <sys/socket.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        #define TRY(...) printf("%d ", syscall(__VA_ARGS__) < 0 ? errno : 0)
        int main(void) {
            TRY(SYS_io_uring_setup, 0, 0); TRY(SYS_keyctl, -1); TRY(SYS_perf_event_open, 0, 0, 0, 0, -1L);
            TRY(SYS_userfaultfd, -1); TRY(SYS_clone3, 0, 0); TRY(SYS_mount, 0, 0, 0, 0, 0); TRY(SYS_setns, -1, 0);
            TRY(SYS_socket, AF_VSOCK, -1, 0);
            TRY(SYS_ioctl, -1, TIOCSTI, 0); TRY(SYS_unshare, CLONE_NEWUSER);
        }""",
    )
    box.host("cc calls.c -o calls")
    expected = [errno.ENOSYS] * 8 + [errno.EPERM] * 2
    assert [int(code) for code in box.sh("./calls").split()] == expected
    assert all(int(code) != wanted for code, wanted in zip(box.host("./calls").split(), expected))


def test_there_is_no_route_out(box):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as abstract:
        name = f"\0cordon-test-{os.getpid()}"
        abstract.bind(name)
        abstract.listen()
        assert attempt(box, f"socket.create_connection({tcp.getsockname()})") == "ECONNREFUSED"
        assert attempt(box, f"socket.socket(socket.AF_UNIX).connect({name!r})") == "ECONNREFUSED"
    assert box.python("import socket; print(socket.if_nameindex())") == "[(1, 'lo')]\n"


def test_without_a_model_there_is_no_proxy(box, model):
    """Its port is held, for a grant that may come later, and leads nowhere."""
    assert box.sh("env | grep -i -e anthropic -e proxy || true; curl -s 127.0.0.1:28787 || true") == ""
    process = box.start("curl -s 127.0.0.1:28787 || echo ready; exec sleep 60")
    first = "cordon-bridge" if box.tier == "vm" else "cordon-init"
    assert [status_of(pid)["Name"] for pid in descendants(process.pid)][0::2] == [first]


@pytest.mark.parametrize("where", ["project", "grant"])
def test_a_hosts_socket_is_dead_inside(box, where):
    directory = box.project if where == "project" else box.write(box.root / "data/file", "").parent
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(directory / "socket"))
        server.listen()
        (directory / "socket").chmod(0o777)
        inside, flags = ("socket", []) if where == "project" else (f"{directory}/socket", ["--read", directory])
        assert attempt(box, f"socket.socket(socket.AF_UNIX).connect({inside!r})", *flags) == "ECONNREFUSED"


def test_the_project_is_untouched(box):
    box.write("src/a.c", "a\n")
    box.commit()
    before = tree(box.project, skip=())
    box.sh("echo x >>README; chmod 600 README; rm -r src; mkdir new; git commit -qam x; rm -rf .git")
    assert tree(box.project, skip=()) == before
    assert box.sh("cat README src/a.c; ls") == "hello\na\nREADME\nsrc\n"


def test_each_run_gets_a_fresh_home(box):
    assert box.sh("echo x >~/file; echo y >/tmp/file; stat -c %a ~") == "700\n"
    assert box.sh("ls -A ~; ls -A /tmp; ls") == "project\nREADME\n"


def test_grants_are_read_only_and_keep_secrets(box):
    data = box.write(box.home / "data,a:b/deep/file", "granted\n", 0o600).parents[1]
    box.write(data / "deep/.env", "canary")
    single = box.write(box.home / "notes/one.txt", "single\n")
    box.write(box.home / "notes/other.txt", "canary")
    box.host("ln -s data,a:b ../link")
    script = f"cat {box.home}/link/deep/file {single}; ls -A {data}/deep; ls {single.parent}"
    assert box.sh(script, "--read", "../link", "--read", single) == "granted\nsingle\nfile\none.txt\n"
    assert attempt(box, f"open('{data}/deep/file', 'w')", "--read", data) == "EROFS"
    assert attempt(box, f"open('{single}', 'w')", "--read", single) == "EROFS"


def test_grants_that_would_expose_too_much_are_refused(box):
    box.sh("true")
    box.write(box.home / ".ssh/config", "")
    os.mkfifo(box.home / "fifo")
    cases = {
        "/": "covers",
        "/proc/1": "covers",
        box.home: "home directory",
        box.state: "cordon's state",
        box.state / "runs": "cordon's state",
        box.home / ".ssh/config": "secrets",
        box.home / "fifo": "FIFO",
        "missing": "No such file",
    }
    for path, words in cases.items():
        assert words in box.refusal("run", "--read", path, "true")


def test_wide_projects_are_refused(box):
    assert "whole machine" in box.refusal("run", "true", cwd="/")
    assert "home directory" in box.refusal("run", "true", cwd=box.home)
    assert "home directory" in box.refusal("run", "true", cwd=box.root)
    assert "secrets" in box.refusal("run", "true", cwd=box.write(box.home / ".aws/credentials", "").parent)
    assert "overlap" in box.refusal("run", "true", env={"CORDON_STATE_DIR": ".state/inner"})
    assert os.listdir(box.project) == ["README"]


def test_a_home_kept_in_git_is_not_the_project(box):
    box.host("git init -q", cwd=box.home)
    assert box.sh("ls -A") == "README\n"


def test_a_project_inside_a_toolchain_keeps_its_secrets(box):
    box.write(box.home / "tools/bin/tool", "")
    project = box.write(box.home / "tools/lib/deep/project/.env", "canary").parent
    box.write(project.parent / "other", "")
    box.env["PATH"] += f":{box.home}/tools/bin"
    assert box.sh(f"ls -A; ls -A {project.parent}", cwd=project) == "other\nproject\n"
    neutral = box.policy("defaults: {paths: neutral}")
    assert box.sh(f"ls -A; ls -A {project.parent}", "--policy", neutral, cwd=project) == "other\n"


def test_a_mount_inside_a_grant_is_refused(root_box):
    script = f"mkdir -p ../data/inner; mount -t tmpfs none ../data/inner; {root_box.program} run --read ../data true"
    assert "another file system" in root_box.call(["unshare", "-m", "sh", "-ec", script], status=125).stderr


def test_a_program_linked_from_usr_local_comes_in(root_box):
    tool = root_box.write(root_box.root / "opt/bin/tool", "#!/bin/sh\necho linked\n", 0o755)
    script = f"mount -t tmpfs none /usr/local/bin; ln -s {tool} /usr/local/bin; {root_box.program} run sh -c tool"
    assert root_box.call(["unshare", "-m", "sh", "-ec", script]).stdout == "linked\n"


DENY = """#include <errno.h>
#include <seccomp.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(atoi(argv[2])), seccomp_syscall_resolve_name(argv[1]), 0);
    return seccomp_load(filter) || execvp(argv[3], argv + 3);
}"""


@pytest.mark.parametrize(
    "call, code, remedy",
    [
        ("landlock_create_ruleset", errno.ENOSYS, "CONFIG_SECURITY_LANDLOCK"),
        ("landlock_create_ruleset", errno.EOPNOTSUPP, "lsm="),
        ("seccomp", errno.EINVAL, "CONFIG_SECCOMP_FILTER"),
        ("unshare", errno.EPERM, "must allow creating namespaces"),
        ("unshare", errno.ENOSPC, "user.max_user_namespaces"),
        ("mount", errno.EPERM, "must allow creating namespaces and mounts"),
    ],
)
def test_a_missing_layer_stops_the_run(box, call, code, remedy):
    box.write("deny.c", DENY)
    box.host("cc deny.c -o deny -lseccomp")
    without = [box.project / "deny", call, code, box.program]
    done = box.call([*without, "run", "echo", "started"], status=125)
    assert done.stdout == "" and remedy in done.stderr
    assert box.json("show")["outcome"] == "error"
    report = json.loads(box.call([*without, "doctor", "--json"], status=1).stdout)
    assert any(check["status"] == "fail" and remedy in check["remedy"] for check in report["checks"])


def test_a_sandbox_that_fails_before_its_supervisor_turns_to_it_still_gives_its_reason(box):
    """The supervisor is stopped just after the clone, and goes on only when its child is dead."""
    box.write("deny.c", DENY)
    box.host("cc deny.c -o deny -lseccomp")
    stops = ["strace", "-o", "/dev/null", "-etrace=sched_getaffinity", "-einject=sched_getaffinity:signal=STOP"]
    process = box.popen([box.project / "deny", "unshare", errno.ENOSPC, *stops, box.program, "run", "true"])

    def has_ended():
        family = descendants(process.pid)
        if not any(map(is_alive, family[1:])):
            signal_all(family[:1], signal.SIGCONT)
        return process.poll() is not None

    wait_for(has_ended)
    said = process.stderr.read()
    assert "network namespace" in said and "user.max_user_namespaces" in said


def test_apparmors_restriction_is_named(user_box, root_box):
    """This kernel has no AppArmor, so its setting is planted, and a filter refuses mounts as it would."""
    user_box.write("deny.c", DENY)
    user_box.host("cc deny.c -o deny -lseccomp")
    script = f"""boot=$(cat /proc/sys/kernel/random/boot_id); cd /; mount -t tmpfs none /proc/sys/kernel
        mkdir /proc/sys/kernel/random; echo $boot >/proc/sys/kernel/random/boot_id
        echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns; cd {user_box.project}
        exec setpriv --reuid {user_box.uid} --regid {user_box.uid} --clear-groups \\
            ./deny mount 13 {user_box.program} "$@"
    """
    for arguments, status in ((["run", "true"], 125), (["doctor"], 1)):
        done = root_box.call(["unshare", "-m", "sh", "-ec", script, "sh", *arguments], status, env=user_box.env)
        assert f'profile cordon "{user_box.program}" flags=(unconfined)' in done.stdout + done.stderr
        assert "apparmor_parser -r" in done.stdout + done.stderr


def test_doctor_passes_here(box):
    assert box.json("doctor")["ready"] is True
    assert box.json("ps") == []
