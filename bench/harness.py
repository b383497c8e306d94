"""What every benchmark needs: a scratch world for one user, and a fair way to time commands."""

import json
import os
import shlex
import shutil
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ORDINARY_ID = 61234  # no account has it
PROGRAMS = ["cordon", "cordon-init", "cordon-proxy", "cordon-diff", "cordon-archive"]
PROGRAMS += ["cordon-replay", "cordon-bridge", "cordon-guest", "cordon-disk", "cordon-preload.so", "kernel.deb"]

TOP = Path(__file__).parents[1]


@dataclass
class Result:
    name: str
    figure: str
    value: float
    target: float | None
    unit: str = "x"

    @property
    def missed(self) -> bool:
        return self.target is not None and self.value > self.target

    def show(self, user: str) -> None:
        target = "" if self.target is None else f"target {self.target:g}{self.unit}"
        value = f"{self.value:.2f}{self.unit}"
        line = f"{self.name:42} {user:5} {self.figure:24} {value:>10}  {target}"
        print(line + ("  MISSED" if self.missed else ""), flush=True)


class World:
    """A copy of the programs, a home and a state directory, owned by the user who is measured."""

    def __init__(self, root: Path, build: Path, uid: int) -> None:
        self.root = root
        self.uid = uid
        self.label = "root" if uid == 0 else "user"
        for name in ("bin", "home"):
            (root / name).mkdir(parents=True)
        for name in PROGRAMS:
            shutil.copy(build / name, root / "bin")
        for name in ("profiles", "data"):
            shutil.copytree(build / name, root / "bin" / name)
        self.cordon = str(root / "bin/cordon")
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(root / "home"),
            "CORDON_STATE_DIR": str(root / "state"),
        }
        (root / "home/.gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.test\n")
        self.give(root)

    def give(self, path: Path) -> None:
        if self.uid != os.geteuid():
            subprocess.run(["chown", "-R", f"{self.uid}:{self.uid}", path], check=True)

    def peers(self) -> Path:
        """What scripts/install-peers made, where this user can reach it."""
        if not (self.root / "peers").exists():
            subprocess.run(["cp", "-a", TOP / "build-peers", self.root / "peers"], check=True)
        return self.root / "peers"

    def start(self, command: list[str], cwd: Path, **options: Any) -> "subprocess.Popen[str]":
        if self.uid != os.geteuid():
            options.update(user=self.uid, group=self.uid, extra_groups=[])
        options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.Popen(command, cwd=cwd, env=self.env, text=True, **options)

    def run(self, command: list[str], cwd: Path) -> str:
        process = self.start(command, cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, errors = process.communicate()
        if process.returncode != 0:
            raise RuntimeError(f"{shlex.join(command)} failed:\n{errors}")
        return output

    def repository(self, name: str, files: int = 20) -> Path:
        path = self.root / name
        (path / "src").mkdir(parents=True)
        for number in range(files):
            (path / f"src/file{number}.c").write_text(f"int f{number}(void) {{ return {number}; }}\n")
        self.give(path)
        self.run(["sh", "-c", "git init -q && git add -A && git commit -qm start"], path)
        return path

    def sandboxed(self, *command: str) -> list[str]:
        return [self.cordon, "run", "--", *command]

    def medians(self, commands: list[tuple[Path, list[str]]], rounds: int, runs: int) -> list[float]:
        """Seconds for each command. They take turns, so that a noisy minute falls on all of them."""
        times: list[list[float]] = [[] for _ in commands]
        report = self.root / "times.json"
        for _ in range(rounds):
            for samples, (cwd, command) in zip(times, commands):
                warmup = ["--warmup", "1"] if runs > 1 else []
                options = ["-N", *warmup, "--runs", str(runs), "--export-json", str(report)]
                self.run(["hyperfine", *options, shlex.join(command)], cwd)
                samples += json.loads(report.read_text())["results"][0]["times"]
        return [statistics.median(samples) for samples in times]


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms"


def bubblewrap(project: Path) -> list[str]:
    links = [
        word
        for name in ("bin", "lib", "lib64")
        for word in (["--symlink", f"usr/{name}"] if Path("/", name).is_symlink() else ["--ro-bind-try", f"/{name}"])
        + [f"/{name}"]
    ]
    system = "--ro-bind /usr /usr --ro-bind /etc /etc --proc /proc --dev /dev --tmpfs /tmp".split()
    return ["bwrap", "--unshare-all", *system, *links, "--bind", str(project), "/workspace", "/bin/true"]
