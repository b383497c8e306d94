"""The kill switch, a long history, and how far each limit can be overshot."""

import json
import os
import select
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Result, World, ms

BUSY = 100


def children_of(pid: int) -> list[int]:
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def time_a_kill(world: World, project: Path, with_cordon: bool) -> float:
    """From starting the killer until every process in every sandbox is dead."""
    spin = world.sandboxed("sh", "-c", "echo; read go; while :; do :; done")
    spin[2:2] = ["--limit", "wall_time=2m"]
    gate, release = os.pipe()
    runs = [
        world.start(spin, project, stdin=gate, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) for _ in range(BUSY)
    ]
    assert all(run.stdout and run.stdout.readline() for run in runs)
    inits = [children_of(run.pid)[0] for run in runs]
    pids = inits + [children_of(init)[0] for init in inits]
    watched = [os.pidfd_open(pid) for pid in pids]
    # The killer waits in a shell, so that forking this large process is not part of the time.
    command = f"{world.cordon} kill --all" if with_cordon else f"/bin/kill -KILL {' '.join(map(str, pids))}"
    killer = world.start(
        ["sh", "-c", f"read go; exec {command}"],
        project,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    os.close(release)
    os.close(gate)
    time.sleep(1.5)
    began = time.monotonic()
    assert killer.stdin
    killer.stdin.close()
    for pidfd in watched:
        poller = select.poll()
        poller.register(pidfd, select.POLLIN)
        poller.poll()
    took = time.monotonic() - began
    killer.wait()
    for pidfd in watched:
        os.close(pidfd)
    for run in runs:
        run.communicate()
    return took


def kill_switch(world: World) -> Iterator[Result]:
    project = world.repository("busy")
    pairs = [(time_a_kill(world, project, True), time_a_kill(world, project, False)) for _ in range(7)]
    ours, peer = (statistics.median(times) for times in zip(*pairs))
    yield Result(f"kill --all on {BUSY} busy / SIGKILL", f"{ms(ours)} / {ms(peer)}", ours / peer, 2.0)


def history(world: World) -> Iterator[Result]:
    project = world.repository("history")
    prefixes = [["env", f"CORDON_STATE_DIR={world.root}/state{count}", world.cordon] for count in (10_000, 10)]
    for prefix, count in zip(prefixes, (10_000, 10)):
        fill = f'seq {count} | xargs -P 2 -I x "$@" run --quiet true'
        world.run(["sh", "-ec", fill, "sh", *prefix], project)
    for command in (["show"], ["ps"], ["run", "true"]):  # `run` last, since it adds records
        many, few = world.medians([(project, prefix + command) for prefix in prefixes], 8, 20)
        yield Result(f"{command[0]} with 10,000 records / with 10", f"{ms(many)} / {ms(few)}", many / few, 1.25)


TOUCH = "x = []\nfor _ in range(2048): x.append(b'x' * (1 << 20))"
FORK = "import os, time\nfor _ in range(10):\n  try: os.fork()\n  except OSError: pass\ntime.sleep(5)"
SPIN = "timeout 20 sh -c 'while :; do :; done'"
EXCESSES = [
    ("wall_time", "1s", ["sleep", "20"]),
    ("idle_time", "1s", ["sleep", "20"]),
    ("cpu_time", "1s", ["sh", "-c", f"{SPIN} & {SPIN}"]),
    ("memory", "256M", ["python3", "-c", TOUCH]),
    ("processes", "100", ["python3", "-c", FORK]),
    ("disk", "256M", ["sh", "-c", "head -c 2G /dev/zero >~/a & head -c 2G /dev/zero >~/b"]),
    ("output", "1M", ["head", "-c", "1G", "/dev/zero"]),
]


def overshoot(world: World) -> Iterator[Result]:
    """The worst of ten runs of a command that takes all it can, as fast as it can."""
    project, path = world.repository("overshoot"), world.root / "record.json"
    for limit, value, command in [*EXCESSES, ("cpus", "0.5", ["sh", "-c", f"{SPIN} & {SPIN}".replace("20", "3")])]:
        worst = 0.0
        for _ in range(3 if limit == "cpus" else 10):
            run = [world.cordon, "run", "--record", str(path), "--limit", f"{limit}={value}", *command]
            world.start(run, project, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait()
            record = json.loads(path.read_text())
            world.run([world.cordon, "discard"], project)
            usage = {**record["usage"], "cpus": record["usage"]["cpu_time"] / record["usage"]["wall_time"]}
            assert limit == "cpus" or record["limit"] == limit, record
            worst = max(worst, usage[limit] - record["limits"][limit])
        scale, unit = (1000, " ms") if "time" in limit else (2**-20, " MiB") if "M" in value else (1, "")
        yield Result(f"overshoot of {limit}={value}", record["enforced_by"][limit], worst * scale, None, unit)
