"""What a harness outside pays, from Python: for a command, for a sandbox, for a file, and for idle sandboxes."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Result, World, bubblewrap, ms

IDLE_SANDBOXES = 500


def medians(actions: list[Callable[[], object]], rounds: int, runs: int) -> list[float]:
    times: list[list[float]] = [[] for _ in actions]
    for _ in range(rounds):
        for samples, action in zip(times, actions):
            for _ in range(runs):
                began = time.perf_counter()
                action()
                samples.append(time.perf_counter() - began)
    return [statistics.median(samples) for samples in times]


def measure_commands() -> list[float]:
    import cordon

    def whole_life() -> None:
        with cordon.Sandbox() as box:
            box.exec(["/bin/true"])

    peer = bubblewrap(Path.cwd())
    with cordon.Sandbox() as box:
        figures = medians([lambda: box.exec(["/bin/true"]), lambda: subprocess.run(["/bin/true"])], 10, 200)
    return figures + medians([whole_life, lambda: subprocess.run(peer, check=True)], 10, 30)


def measure_files() -> list[float]:
    """Each copy makes a new file, on the file system that the workspace is on."""
    import cordon

    contents, names = os.urandom(64 << 20), (f"copy{number}" for number in range(1000))
    Path("../large").write_bytes(contents)
    with cordon.Sandbox() as box:
        box.write_file("large", contents)
        actions: list[Callable[[], object]] = [
            lambda: subprocess.run(["cp", "../large", f"../{next(names)}"], check=True),
            lambda: box.write_file(next(names), contents),
            lambda: box.read_bytes("large"),
            lambda: subprocess.run(["cordon", "cp", "../large", f"{box.id}:{next(names)}"], check=True),
            lambda: subprocess.run(["cordon", "cp", f"{box.id}:large", f"../{next(names)}"], check=True),
        ]
        figures = medians(actions, 5, 1)
        box.exec("rm copy* large")
    return figures


def used_memory() -> int:
    """All that the kernel could not reclaim, and so its own tables and namespaces too."""
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    names = "AnonPages Shmem SUnreclaim KernelStack PageTables Percpu".split()
    return sum(int(fields[f"{name}:"]) for name in names) * 1024


def measure_idle() -> list[float]:
    import cordon

    time.sleep(3)  # for the kernel to free earlier namespaces
    before = used_memory()
    boxes = [cordon.Sandbox() for _ in range(IDLE_SANDBOXES)]
    assert all(box.exec(["/bin/true"]).exit_code == 0 for box in boxes)
    time.sleep(1)
    each = (used_memory() - before) / IDLE_SANDBOXES
    for box in boxes:
        box.close()
    return [each]


def in_world(world: World, name: str) -> list[float]:
    """Runs one of those as the user who is measured, who may be unable to read this checkout."""
    place = world.root / name
    shutil.copytree(Path(__file__).parent, place)
    shutil.copytree(Path(__file__).parents[1] / "python/cordon", place / "cordon")
    project = world.repository(f"{name}/project")
    world.give(place)
    path = f"PATH={world.root}/bin:{world.env['PATH']}"
    figures: list[float] = json.loads(
        world.run(["env", path, sys.executable, "-B", str(place / "calls.py"), name], project)
    )
    shutil.rmtree(place)
    return figures


def harness_commands(world: World) -> Iterator[Result]:
    ours, plain, life, peer = in_world(world, "measure_commands")
    yield Result("exec / subprocess.run", f"{ours * 1000:.2f} ms / {plain * 1000:.2f} ms", ours / plain, 2.0)
    yield Result("create, exec, close / bubblewrap", f"{ms(life)} / {ms(peer)}", life / peer, 2.5)


def harness_files(world: World) -> Iterator[Result]:
    peer, *ours = in_world(world, "measure_files")
    for name, one in zip(["write_file", "read_bytes", "cordon cp, in", "cordon cp, out"], ours):
        yield Result(f"64 MiB by {name} / cp", f"{ms(one)} / {ms(peer)}", one / peer, 2.0)


def harness_idle(world: World) -> Iterator[Result]:
    (each,) = in_world(world, "measure_idle")
    yield Result(f"each of {IDLE_SANDBOXES} idle sandboxes", "", each / 1e6, 2.0, " MB")


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
