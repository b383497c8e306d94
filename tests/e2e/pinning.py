"""What the tests of prepare and of snapshots share."""

import json

from images import rootfs


def describe(box, more="", base="rootfs", **environment):
    """Writes the project's policy, and trusts it. Unless `base` is the host, it is a small archive."""
    if base == "rootfs":
        archive = box.root / "base.tar"
        if not archive.exists():
            box.write(archive, rootfs(programs=("cmp", "chown", "grep", "mkfifo", "sed")))
        base = {"rootfs": str(archive)}
    box.write("cordon.yaml", f"version: 1\nenvironment: {json.dumps({'base': base, **environment})}\n{more}")
    box.cordon("trust", "--yes")


def prepare(box, more="", **environment):
    describe(box, more, **environment)
    return box.json("prepare")


def lock(box):
    return json.loads((box.project / "cordon.lock").read_text())


def ran(report):
    """The first word of each step that was not reused."""
    return [step["step"].split(":")[0] for step in report["steps"] if not step["reused"]]


def tree_of(box, snapshot):
    return box.state / "snapshots/trees" / snapshot.split(":")[1]


def rule(server, host="files.example.test", **more):
    return {"host": host, "port": server.port, "address": "127.0.0.1", **more}
