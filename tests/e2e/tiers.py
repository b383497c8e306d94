"""
The same tests on both tiers. A test that takes `box` runs in a container, as the ordinary user and as root. It runs in
a VM too if it is marked both_tiers, or under --tier=all, unless it is marked container_only.

A guest is slow to make, so all workers share one copy of the programs and one cache for each user.
"""

import fcntl
import os
import re
import shutil
import subprocess
import zlib
from pathlib import Path

import pytest

PROGRAMS = (
    "",
    "-init",
    "-proxy",
    "-diff",
    "-archive",
    "-disk",
    "-bridge",
    "-probe",
    "-replay",
    "-history",
    "-screen",
    "-top",
    "-preload.so",
)
KERNEL = Path(__file__).parents[2] / "build/kernel.deb"
GIVEN_KERNEL = os.environ.get("CORDON_TEST_KERNEL")  # by scripts/in-guest, where unpacking a package is slow

# Tests also start cordon from scripts and terminals, so the flag is added by what stands in its place.
IN_A_VM = """#!/bin/sh
case "$* " in
*" --isolation"*) ;;
"run "* | "prepare "* | "create "* | "mcp "*) verb=$1 && shift && set -- "$verb" --isolation vm "$@" ;;
esac
exec "${0%/*}/../cordon" "$@"
"""


def install(source, target, mode=0o755):
    """Keeps the file's time, by which the cache knows it."""
    if source.exists() and not (target.exists() and target.stat().st_mtime_ns == source.stat().st_mtime_ns):
        shutil.copy2(source, target)
        target.chmod(mode)


def install_programs(build, path, guest="cordon-guest"):
    for name in ("profiles", "data"):
        shutil.copytree(build / name, path / name, dirs_exist_ok=True)
    for suffix in PROGRAMS:
        install(build / f"cordon{suffix}", path / f"cordon{suffix}")
    install(build / guest, path / "cordon-guest")
    (path / "vm").mkdir(exist_ok=True)
    (path / "vm/cordon").write_text(IN_A_VM)
    (path / "vm/cordon").chmod(0o755)


def fill(shared, build):
    shared.mkdir(exist_ok=True)
    shared.chmod(0o755)
    install_programs(build, shared / "programs")
    install_programs(build, shared / "rooted", guest="tests/cordon-guest-as-root")
    if not GIVEN_KERNEL:
        install(KERNEL, shared / KERNEL.name, 0o644)


def vm_environment(shared, uid):
    if not GIVEN_KERNEL and not (shared / KERNEL.name).exists():
        pytest.skip("there is no kernel: run make deps")
    cache = shared / f"cache-{uid}"
    cache.mkdir(0o700, exist_ok=True)
    os.chown(cache, uid, uid if os.geteuid() == 0 else -1)
    return {"CORDON_CACHE_DIR": str(cache), "CORDON_KERNEL": GIVEN_KERNEL or str(shared / KERNEL.name)}


def warm_up(box):
    """The first guest of a cache takes longer than a test would wait."""
    cache = Path(box.env["CORDON_CACHE_DIR"])
    with open(cache.with_name("warming"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (cache / "guests").exists():
            return
        if unpacked := [path for path in cache.parent.glob("cache-*/kernels") if path.parent != cache]:
            subprocess.run(["cp", "-a", unpacked[0], cache], check=True)
            subprocess.run(["chown", "-R", f"--reference={cache}", cache], check=True)
        box.sh("true", env={"CORDON_STATE_DIR": str(box.root / "warming")}, timeout=600)


def variants(test):
    """The parameters of the fixture `box`."""
    users = ["user"] if test.get_closest_marker("user_only") else ["user", "root"]
    found = [pytest.param((who, "container"), id=who) for who in users]
    if not test.get_closest_marker("container_only"):
        found += [pytest.param((who, "vm"), id=f"{who}-vm", marks=pytest.mark.vm) for who in users]
    return found


def is_run_by_default(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    who, tier = parameters.get("box", (None, None))
    if tier != "vm":
        return not (item.get_closest_marker("thorough") and item.config.getoption("one_user"))
    choice = item.get_closest_marker("both_tiers")
    if not choice or who not in choice.kwargs.get("who", ["user"]):
        return False
    return not choice.args or item.callspec.id.removeprefix(f"{who}-vm-") in choice.args


# These test how privileges are dropped, which root and an ordinary user each do in their own way.
FOR_BOTH_USERS = ("test_isolation.py", "test_confined_parsers.py")


def one_user_each(items):
    """Of a case that runs as both users, one run. Each user gets about half, the same ones every time."""
    cases = {}
    for item in items:
        parameters = item.callspec.indices if hasattr(item, "callspec") else {}
        is_shared = "box" in parameters and item.path.name not in FOR_BOTH_USERS
        name = re.sub(r"\[(user|root)\b", "[", item.nodeid) if is_shared else item.nodeid
        cases.setdefault(name, []).append(item)
    return [runs[zlib.crc32(name.encode()) % len(runs)] for name, runs in cases.items()]
