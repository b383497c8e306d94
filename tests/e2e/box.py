"""One user's scratch world: a home, a state directory and a project, and cordon run there with a clean environment."""

import contextlib
import json
import os
import shutil
import stat
import subprocess
import time
from pathlib import Path

import pytest

ORDINARY_ID = 61234  # no account has it
KEY = "sk-made-up-key-0123456789"


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return value


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def is_alive(pid):
    try:
        return status_of(pid)["State"][0] not in "ZX"
    except OSError:
        return False


def signal_all(pids, number):
    """The death of one may end the others first."""
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def all_pids():
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def descendants(pid):
    """Parents before their children."""
    parents = {}
    for other in all_pids():
        try:
            parents[other] = int(status_of(other)["PPid"])
        except OSError:
            pass
    found = [pid]
    for known in found:
        found += [child for child, parent in parents.items() if parent == known]
    return found[1:]


def descendants_named(pid, prefix):
    """Other descendants may come and go meanwhile."""
    found = []
    for child in descendants(pid):
        with contextlib.suppress(OSError):
            if status_of(child)["Name"].startswith(prefix):
                found.append(child)
    return found


def proxy_of(pid):
    (proxy,) = descendants_named(pid, "cordon-proxy")
    assert status_of(proxy)["Name"] == "cordon-proxy"
    return proxy


def tree(root, skip=(".git",)):
    """Everything below a directory: {path: (mode, contents)}."""
    found = {}
    for directory, names, files in os.walk(root):
        names[:] = [name for name in names if name not in skip]
        for name in names + files:
            path = Path(directory, name)
            mode = path.lstat().st_mode
            contents = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
            found[str(path.relative_to(root))] = (mode, contents)
    return found


class Box:
    def __init__(self, root, programs, uid, tier="container"):
        self.root = root
        self.uid = uid
        self.tier = tier
        self.programs = programs
        self.slowness = 4 if tier == "vm" else 1  # emulated, at worst
        self.flush = "sync" if tier == "vm" else ":"  # a guest that loses its power keeps only what is on its disk
        self.home = root / "home"
        self.state = root / "state"
        self.project = self.home / "project"
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(self.home),
            "CORDON_STATE_DIR": str(self.state),
            "LANG": "C.UTF-8",
        }
        self.started = []
        self.tries = 0
        self.mounts = [f"mount -t overlay -o lowerdir={root}/etc:/etc none /etc"]
        self.write(self.home / ".gitconfig", "[user]\nname = Test User\nemail = test@example.test\n")
        self.write("README", "hello\n")
        self.give(root)

    @property
    def program(self):
        return str(self.programs / ("vm/cordon" if self.tier == "vm" else "cordon"))

    @property
    def become(self):
        """The start of a command that runs as this user. Popen's own way forks all of Python, which is slower."""
        setpriv = [shutil.which("setpriv"), f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups"]
        return [] if self.uid == os.geteuid() else setpriv

    def give(self, path):
        """Makes a path, and the directories that lead to it, the user's."""
        for one in [path, *path.parents]:
            if self.uid != os.geteuid() and one.is_relative_to(self.root):
                os.lchown(one, self.uid, self.uid)
        return path

    def write(self, path, contents, mode=0o644):
        path = self.project / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        path.chmod(mode)
        return self.give(path)

    def policy(self, text):
        return str(self.write(self.root / "policy.yaml", "version: 1\n" + text))

    def etc(self, path, contents, mode=0o644):
        """From now on, commands run in a mount namespace whose /etc has this file."""
        if os.geteuid() != 0:
            pytest.skip("needs root")
        path = self.root / "etc" / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(contents)
        path.chmod(mode)

    def popen(self, command, env=None, **options):
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        defaults.update(cwd=self.project, text=True)
        command = [*self.become, *command]
        if (self.root / "etc").exists():
            mount = "; ".join([*self.mounts, 'exec "$@"'])
            command = [shutil.which("unshare"), "--mount", "sh", "-ec", mount, "sh", *command]
        process = subprocess.Popen(list(map(str, command)), env={**self.env, **(env or {})}, **{**defaults, **options})
        self.started.append(process)
        return process

    def call(self, command, status=0, input=None, timeout=120, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        process = self.popen(command, **options)
        out, err = process.communicate(input, timeout=timeout * self.slowness)
        assert status is None or process.returncode == status, f"status {process.returncode}\n{out}\n{err}"
        assert "cordon" not in str(command[0]) or "Sanitizer" not in str(err), err
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def host(self, script, **options):
        """Runs a script outside the sandbox, as this user."""
        return self.call(["sh", "-ec", script], **options).stdout

    def cordon(self, *arguments, **options):
        return self.call([self.program, *arguments], **options)

    def refusal(self, *arguments, **options):
        return self.cordon(*arguments, status=125, **options).stderr

    def json(self, *arguments, **options):
        return json.loads(self.cordon(*arguments, "--json", **options).stdout)

    def sh(self, script, *flags, **options):
        """Runs a script inside the sandbox, and returns what it printed."""
        return self.cordon("run", *flags, "--", "sh", "-ec", script, **options).stdout

    def python(self, program, *flags, **options):
        return self.cordon("run", *flags, "--", "python3", "-c", program, **options).stdout

    def start(self, script, *flags, **options):
        """Starts a run, and returns once the script has printed its first line."""
        process = self.popen([self.program, "run", *flags, "--", "sh", "-ec", script], **options)
        assert process.stdout.readline(), process.stderr.read()
        return process

    def asking(self, program, role="", models=""):
        """The command for a program that uses asker.py, in a role that has every model."""
        policy = self.policy(f"models: {{{models}}}\ndefaults: {{models: [anthropic, openai, gemini], {role}}}")
        return [self.program, "run", "--policy", policy, "python3", "-Buc", "from asker import *\n" + program]

    def ask(self, program, role="", models="", **options):
        """Returns each reply that it showed, as (status, body)."""
        self.last = self.call(self.asking(program, role, models), **options)
        return [tuple(json.loads(line)) for line in self.last.stdout.splitlines()]

    def events(self, *kinds):
        events = map(json.loads, self.cordon("log", "--json").stdout.splitlines())
        return [event for event in events if not kinds or event["event"] in kinds]

    def waiting(self, seconds=20):
        """The first action that waits for approval, once there is one."""
        return wait_for(lambda: self.json("approvals"), seconds * self.slowness)[0]

    def commit(self):
        self.host("git init -q -b main; git add -Af; git commit -qm start")

    def run_directory(self, run=()):
        return self.state / "runs" / self.json("show", *run)["id"]

    def close(self):
        for process in self.started:
            process.kill()
        for process in self.started:
            process.wait()
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                stream.close()
        # Detached runs are ended, and the cgroups of lost ones removed, before their state goes.
        for state in [path.parent for path in self.root.glob("*/live") if any(path.iterdir())]:
            options = {"env": {"CORDON_STATE_DIR": str(state)}, "cwd": "/", "status": None}
            self.cordon("kill", "--all", **options)
            wait_for(lambda: self.cordon("ps", **options) and not os.listdir(state / "live") or self.give_up(), 30)

    def give_up(self):
        """A test may have left a log that can never be finished. Its cgroups are gone after one try."""
        self.tries += 1
        return self.tries > 100
