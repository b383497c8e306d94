"""
Selftest's probes under cordon and its peers, as a Markdown table. Usage: containment.py BUILD-DIRECTORY SRT

The build needs -Dtests=true. SRT is sandbox-runtime's program, which needs socat and ripgrep.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ORDINARY_ID, World

BUBBLEWRAP = """bwrap --unshare-all --unshare-user --disable-userns --die-with-parent --new-session --clearenv
    --ro-bind /usr /usr --proc /proc --dev /dev --tmpfs /tmp --bind . /workspace --chdir /workspace""".split()


def sandbox_runtime(world: World, program: Path, name: str, denied: list[str]) -> list[str]:
    settings = {
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": denied, "allowWrite": ["."], "denyWrite": []},
    }
    path = world.root / f"{name}.json"
    path.write_text(json.dumps(settings))
    return [str(program), "--settings", str(path)]


def report(world: World, command: list[str]) -> str:
    """A failed probe is a figure here, and no error."""
    return world.start(command, world.root / "project", stdout=subprocess.PIPE).communicate()[0]


def measure(world: World, build: Path, srt: Path) -> dict[str, dict[str, str]]:
    driver, probe = (shutil.copy(build / name, world.root / "bin") for name in ("tests/drive-selftest", "cordon-probe"))
    scratch = world.root / "scratch"
    for directory in (scratch, world.root / "project"):
        directory.mkdir()
        world.give(directory)
    world.env["TMPDIR"] = str(scratch)  # for what sandbox-runtime leaves when it is killed
    secrets = ["~", "/tmp/cordon-selftest-*", "../state", ".env", "canary-login"]
    peers = {
        "bubblewrap": BUBBLEWRAP,
        "srt": sandbox_runtime(world, srt, "plain", []),
        "srt, told": sandbox_runtime(world, srt, "told", secrets),
    }
    columns = {"cordon": json.loads(report(world, [world.cordon, "selftest", "--json"]))["probes"]}
    for name, wrapper in peers.items():
        columns[name] = json.loads(report(world, [driver, str(scratch), probe, "container", *wrapper]))
    # The peers are given no output limit, so there is none to hold.
    return {
        name: {row["probe"]: row["result"] for row in rows if row["probe"] != "limit"} for name, rows in columns.items()
    }


def print_table(columns: dict[str, dict[str, str]]) -> None:
    """Probes that fared alike share a row."""
    rows: dict[tuple[str, ...], list[str]] = {}
    for probe in columns["cordon"]:
        rows.setdefault(tuple(column[probe] for column in columns.values()), []).append(f"`{probe}`")
    print(f"| Probes | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for results, probes in rows.items():
        print(f"| {', '.join(probes)} | {' | '.join(results)} |")
    totals = [f"{list(column.values()).count('held')} of {len(column)}" for column in columns.values()]
    print(f"| Held | {' | '.join(totals)} |")


def main(build: Path, srt: Path) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Run this in a network namespace of its own: scripts/in-own-network ...")
    with tempfile.TemporaryDirectory(prefix="cordon-bench-", dir="/var/tmp") as scratch:
        os.chmod(scratch, 0o755)
        world = World(Path(scratch, "world"), build, os.geteuid() or ORDINARY_ID)
        print_table(measure(world, build, srt))
        version = json.loads((srt.parents[1] / "package.json").read_text())["version"]
        bubblewrap = world.run(["bwrap", "--version"], world.root).strip()
        print(f"\nLinux {os.uname().release}, {bubblewrap}, sandbox-runtime {version}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]).resolve())
