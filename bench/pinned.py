"""Starting from a large snapshot, and sharing it."""

import json
import os
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path

from harness import Result, World, ms

FILES, FILE_BYTES = 20_000, 100_000
RUNS, OWN_BYTES = 50, 1 << 20


def prepared(world: World) -> Path:
    """A project like that of `start`, on a base of 2 GB that has the host's shell and `true`."""
    project, archive = world.root / "pinned", world.root / "base.tar"
    if project.exists():
        return project
    programs = ["/bin/true", "/bin/sh", "/bin/head"]
    libraries = {word for word in world.run(["ldd", *programs], world.root).split() if word.startswith("/lib")}
    with tarfile.open(archive, "w", dereference=True) as base, open("/dev/urandom", "rb") as noise:
        for path in [*programs, *libraries]:
            base.add(path)
        for number in range(FILES):
            member = tarfile.TarInfo(f"usr/share/package{number // 50}/file{number}")
            member.size = FILE_BYTES
            base.addfile(member, noise)
    world.repository(project.name)
    policy = {"version": 1, "environment": {"base": {"rootfs": str(archive)}, "setup": ["echo built >output"]}}
    (project / "cordon.yaml").write_text(json.dumps(policy))
    world.run([world.cordon, "trust", "--yes"], project)
    world.run([world.cordon, "prepare"], project)
    archive.unlink()
    os.sync()
    return project


def snapshot_start(world: World) -> Iterator[Result]:
    command = world.sandboxed("/bin/true")
    ours, host = world.medians([(prepared(world), command), (world.repository("unpinned"), command)], 12, 40)
    yield Result("start on a 2 GB snapshot / on the host", f"{ms(ours)} / {ms(host)}", ours / host, 1.2)


def snapshot_sharing(world: World) -> Iterator[Result]:
    project = prepared(world)

    def used() -> int:
        sizes = subprocess.run(["du", "-sxB1", world.root / "state"], capture_output=True, text=True)
        return int(sizes.stdout.split()[0])

    before = used()
    command = world.sandboxed("sh", "-c", f"head -c {OWN_BYTES} /dev/urandom >own; echo ready; read line")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    runs = [world.start(command, project, **pipes) for _ in range(RUNS)]
    assert all(run.stdout and run.stdout.readline() for run in runs)
    added = used() - before
    for run in runs:
        run.communicate("\n")
    figure = f"{added / 2**20:.1f} / {RUNS * OWN_BYTES / 2**20:.0f} MiB"
    yield Result("disk for 50 runs / what they wrote", figure, added / (RUNS * OWN_BYTES), 1.1)
