"""What a sandbox costs: to start, on a large project, during a build, and in memory."""

import json
import re
import shlex
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from containment import sandbox_runtime
from guest import USERS, Guest
from harness import TOP, Result, World, bubblewrap, ms


def start(world: World) -> Iterator[Result]:
    project = world.repository("small")
    ours, peer = world.medians([(project, world.sandboxed("/bin/true")), (project, bubblewrap(project))], 12, 40)
    yield Result("start to exit / bubblewrap", f"{ms(ours)} / {ms(peer)}", ours / peer, 1.0)


def start_beside_others(world: World) -> Iterator[Result]:
    project, peers = world.repository("beside"), world.peers()
    node = Path(shutil.which("node") or "node").resolve()
    others = {
        "nono": [f"{peers}/bin/nono", "run", "--silent", "--allow", ".", "--block-net", "--", "/bin/true"],
        "sandbox-runtime": [str(node), *sandbox_runtime(world, peers / "node_modules/.bin/srt", "srt", []), "true"],
    }
    for name, command in others.items():
        if Path(command[0]).exists():
            ours, peer = world.medians([(project, world.sandboxed("/bin/true")), (project, command)], 4, 5)
            yield Result(f"start to exit / {name}", f"{ms(ours)} / {ms(peer)}", ours / peer, None)


def start_under_systemd(world: World) -> Iterator[Result]:
    """
    In an emulated machine with cgroup v2. A desktop's terminal is in a scope of the user's own manager.

    The emulator translates a program anew at each random address, which no real machine does, and which costs a larger
    program more. So each figure is also taken with the addresses fixed, for both.
    """
    places = {"a login session": ""} | ({"a desktop's terminal": "systemd-run --user --scope -q"} if world.uid else {})
    places |= {f"{place}, fixed": f"{prefix} setarch -R" for place, prefix in places.items()}
    commands = [shlex.join(command) for command in (["cordon", "run", "/bin/true"], bubblewrap(Path(".")))]
    timing = shlex.join(["hyperfine", "-N", "--warmup", "2", "--runs", "10", "--export-json", "../times", *commands])
    (world.root / "for-guest").mkdir()
    for name in ("cordon", "cordon-init", "cordon-proxy"):
        shutil.copy(world.root / "bin" / name, world.root / "for-guest")
    for name in ("profiles", "data"):
        shutil.copytree(world.root / "bin" / name, world.root / "for-guest" / name)
    with Guest(TOP / "build-guest", world.root / "for-guest") as guest:
        for place, prefix in places.items():
            script = f"mkdir -p p; cd p; touch file{{1..20}}; {prefix} {timing} >&2; cat ../times"
            rounds = [json.loads(guest.run(script, USERS[bool(world.uid)], 300).stdout)["results"] for _ in range(2)]
            ours, peer = (statistics.median(t for one in rounds for t in one[which]["times"]) for which in (0, 1))
            yield Result(f"in {place} / bubblewrap", f"{ms(ours)} / {ms(peer)}", ours / peer, 1.5)


def copy_start(world: World) -> Iterator[Result]:
    """What it would cost to make `workspace: copy`, in which a directory can be renamed, the default."""
    policy = world.root / "copy.yaml"
    policy.write_text("version: 1\ndefaults: {workspace: copy}\n")
    command = [world.cordon, "run", "--policy", str(policy), "/bin/true"]
    for files, runs in ((20, 40), (2000, 4)):
        project = world.repository(f"copied-{files}", files)
        ours, peer = world.medians([(project, command), (project, bubblewrap(project))], 4, runs)
        yield Result(f"with a copy of {files} files / bubblewrap", f"{ms(ours)} / {ms(peer)}", ours / peer, None)


def large_repository(world: World, name: str, is_committed: bool = True, directories: int = 3000) -> Path:
    large = world.repository(name)
    for outer in range(directories):
        directory = large / f"package{outer // 50}/module{outer}"
        directory.mkdir(parents=True)
        for inner in range(100):
            (directory / f"unit_{inner}.{('c', 'h', 'py', 'txt', 'json')[inner % 5]}").touch()
    world.give(large)
    if is_committed:
        world.run(["sh", "-c", "git add -A && git -c gc.auto=0 commit -qm more"], large)
    subprocess.run(["sync"], check=True)
    return large


def seconds(world: World, command: list[str], project: Path) -> float:
    began = time.perf_counter()
    world.run(command, project)
    return time.perf_counter() - began


def large_project(world: World) -> Iterator[Result]:
    small, large = world.repository("base"), large_repository(world, "crowded")
    command = world.sandboxed("/bin/true")
    status, copy = ["git", "status"], world.root / "copy"
    peer = seconds(world, ["cp", "-a", ".", str(copy)], large)
    first = seconds(world, command, large)
    yield Result("their first start / cp -a", f"{first:.1f} s / {peer:.1f} s", first / peer, 1.0)
    subprocess.run(["sh", "-c", 'rm -rf "$0"; sync', copy], check=True)

    big, base, peer = world.medians([(large, command), (small, command), (large, status)], 4, 4)
    yield Result("300,000 files add / git status", f"{ms(big - base)} / {ms(peer)}", (big - base) / peer, 1.0)

    def after_an_edit() -> float:
        world.run(["sh", "-c", "echo more >>src/file1.c; sleep 0.02"], large)
        return seconds(world, command, large)

    big = statistics.median(after_an_edit() for _ in range(9))
    yield Result("the same, after an edit", f"{ms(big - base)} / {ms(peer)}", (big - base) / peer, 1.0)

    loose = large_repository(world, "untracked", is_committed=False)
    sizes = ["find", ".", "-size", "+0"]
    big, base, find = world.medians([(loose, command), (small, command), (loose, sizes)], 4, 4)
    yield Result("as many untracked add / find -size", f"{ms(big - base)} / {ms(find)}", (big - base) / find, 1.0)

    policy = world.root / "patterns.yaml"
    kinds = "p12 pfx jks keystore token secret tfstate tfvars kdbx".split()
    places = ["secrets/**", "credentials/**", "private/*", "credentials.json", "service-account*.json", ".htpasswd"]
    patterns = [f"**/*.{kind}" for kind in kinds] + [f"**/{place}" for place in places]
    policy.write_text(f"version: 1\ndefaults: {{hide: {patterns}}}\n")
    hiding = [world.cordon, "run", "--policy", str(policy), "/bin/true"]
    with_patterns, without = world.medians([(large, hiding), (large, command)], 4, 4)
    yield Result("with 15 hide patterns / none", f"{ms(with_patterns)} / {ms(without)}", with_patterns / without, 1.25)


def build(world: World) -> Iterator[Result]:
    """Compiles cordon's own sources, one after another, and leaves the objects in the project."""
    project = world.repository("build", files=1)
    subprocess.run(["cp", "-r", Path(__file__).parent.parent / "src", project], check=True)
    world.give(project)
    sources = "src/common/base/*.c src/trusted/policy*/*.c src/trusted/workspace/*.c src/trusted/container/*.c"
    flags = "-O2 -D_GNU_SOURCE -DCORDON_VERSION=__FILE__ -Isrc"
    script = f"rm -rf out; mkdir out; for f in {sources}; do cc {flags} -c $f -o out/${{f##*/}}.o; done"
    command = ["sh", "-ec", script]
    ours, native = world.medians([(project, world.sandboxed(*command)), (project, command)], 7, 1)
    yield Result("C build / native", f"{ours:.2f} s / {native:.2f} s", ours / native, 1.05)


def memory(world: World) -> Iterator[Result]:
    project = world.root / "crowded" if (world.root / "crowded").exists() else world.repository("memory")
    world.run(world.sandboxed("/bin/true"), project)  # the first start also copies /etc and the project
    command = world.sandboxed("sh", "-c", "seq 1000000; seq 1000 >&2; echo ready; sleep 30")
    process = world.start(command, project, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert process.stdout
    while process.stdout.readline() not in ("ready\n", ""):
        pass
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    process.terminate()
    process.wait()
    assert peak
    yield Result("supervisor's peak resident size", "", int(peak[1]) * 1024 / 1e6, 5, " MB")
