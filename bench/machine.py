"""The VM tier: warm starts, memory, and many starts."""

import json
import os
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Result, World, ms
from startup import large_repository, seconds

STARTS, AT_ONCE = 200, 10


def in_vm(world: World, *command: str) -> list[str]:
    return [world.cordon, "run", "--isolation", "vm", "--limit", "wall_time=120s", "--", *command]


def warmed(world: World) -> Path:
    project = world.root / "guests"
    if not project.exists():
        world.repository(project.name)
        world.run(in_vm(world, "/bin/true"), project)
    return project


def vm_start(world: World) -> Iterator[Result]:
    project, command = warmed(world), in_vm(world, "/bin/true")
    accelerator = json.loads(world.run([world.cordon, "show", "--json"], project))["accelerator"]
    forget = f"rm -rf {world.root}/state/cache/guests"
    (cold,) = world.medians([(project, ["sh", "-c", f'{forget}; exec "$@"', "sh", *command])], 3, 1)
    runsc = ["runsc", *([] if world.uid == 0 else ["--rootless"]), f"--root={world.root}/runsc", "--network=none"]
    warm, peer = world.medians([(project, command), (project, [*runsc, "do", "/bin/true"])], 3, 5)
    yield Result(f"warm VM ({accelerator}) / cold boot", f"{ms(warm)} / {ms(cold)}", warm / cold, 0.2)
    yield Result(f"warm VM ({accelerator}) / runsc", f"{ms(warm)} / {ms(peer)}", warm / peer, 3)


def vm_host_share(world: World) -> Iterator[Result]:
    """The processor time of each process's first thread until the command runs. The guest has QEMU's other threads."""
    command, times = in_vm(world, "sh", "-c", "echo ready; read line"), []
    for _ in range(5):
        process = world.start(
            command, warmed(world), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert process.stdout and process.stdout.readline()
        times.append(sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in family(process.pid)))
        process.communicate("\n")
    yield Result("the host's share of a warm start", "", statistics.median(times) / 1e6, None, " ms")


def family(pid: int) -> Iterator[int]:
    yield pid
    for child in subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout.split():
        yield from family(int(child))


def peak_memory(world: World, project: Path) -> int:
    """The largest resident size of any of a run's processes."""
    process = world.start(in_vm(world, "/bin/true"), project, stderr=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    return int(usage.ru_maxrss) * 1024


def vm_after_edit(world: World) -> Iterator[Result]:
    warmed(world)
    project, command = large_repository(world, "imaged", directories=1000), in_vm(world, "/bin/true")
    edit = ["sh", "-c", "echo more >>src/file1.c; sleep 0.02"]
    world.run(command, project)
    twin = large_repository(world, "unedited", directories=1000)  # so that the two can take turns
    world.run(command, twin)
    sizes = [peak_memory(world, project)]
    times: list[list[float]] = [[], []]
    for _ in range(9):
        times[0].append(seconds(world, command, twin))
        world.run(edit, project)
        times[1].append(seconds(world, command, project))
    world.run(edit, project)
    sizes.append(peak_memory(world, project))
    before, after = statistics.median(times[0]), statistics.median(times[1])
    yield Result("after an edit in 100,000 files / before", f"{ms(after)} / {ms(before)}", after / before, 1.3)
    yield Result("the same, in memory", f"{sizes[1] / 1e6:.0f} / {sizes[0] / 1e6:.0f} MB", sizes[1] / sizes[0], 1.3)


def vm_memory(world: World) -> Iterator[Result]:
    """All of the run's processes, less the mapping that is the guest's memory."""
    command = in_vm(world, "sh", "-c", "echo ready; read line")
    process = world.start(
        command, warmed(world), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    assert process.stdout and process.stdout.readline()
    own = guest = 0
    for pid in family(process.pid):
        for header, size in re.findall(
            r"^([0-9a-f]+-.*)\n(?:.*\n)+?Rss: +(\d+)", Path(f"/proc/{pid}/smaps").read_text(), re.M
        ):
            own, guest = (own, guest + int(size)) if header.endswith("/memory") else (own + int(size), guest)
    process.communicate("\n")
    yield Result(
        "resident beyond the guest's memory", f"guest {guest * 1024 / 1e6:.0f} MB", own * 1024 / 1e6, 100, " MB"
    )


def vm_many(world: World) -> Iterator[Result]:
    project, began = warmed(world), time.monotonic()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    failures = sum(world.start(in_vm(world, "/bin/true"), project, **quiet).wait() != 0 for _ in range(STARTS))
    yield Result(f"failures in {STARTS} starts in a row", f"{time.monotonic() - began:.0f} s", failures, 0, "")

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    runs = [world.start(in_vm(world, "sh", "-c", "echo ready; read line"), project, **pipes) for _ in range(AT_ONCE)]
    up = sum(bool(run.stdout and run.stdout.readline()) for run in runs)
    for run in runs:
        run.communicate("\n")
    failures = max(AT_ONCE - up, sum(run.returncode != 0 for run in runs))
    yield Result(f"failures among {AT_ONCE} VMs at once", "", failures, 0, "")
