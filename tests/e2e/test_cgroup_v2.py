"""Limits on pure cgroup v2 with systemd, in a QEMU guest. They are one test, so that the guest boots once."""

import json
import shlex
from pathlib import Path

import pytest
from excess import CASES, swallowing
from guest import USERS, Guest


def run(guest, user, *arguments, prefix=""):
    command = shlex.join(["cordon", "run", "--record", "../record", *arguments])
    done = guest.run(f"mkdir -p p; cd p; {prefix} {command} >&2; cat ../record", user=user, timeout=120)
    return json.loads(done.stdout), done.stderr


def groups(guest):
    return guest.run("find /sys/fs/cgroup -name 'cordon-*'").stdout


def test_limits_on_cgroup_v2(programs):
    if not Path("build-guest").exists():
        pytest.skip("the guest is not built: run scripts/build-guest build-guest")
    with Guest("build-guest", programs) as guest:
        for user in USERS:
            for name in ("one large process", "files in memory", "processes", "a busy loop"):
                limit, value, script = CASES[name]
                value = "3s" if limit == "cpu_time" else value  # emulated, the start alone can take one
                record, said = run(guest, user, "--limit", f"{limit}={value}", "sh", "-c", swallowing(script))
                assert (record["outcome"], record["limit"]) == ("limit", limit), said
                assert record["enforced_by"][limit] == "cgroup v2" and record["changeset"]["files"] == 1, name

            record, said = run(guest, user, "--limit", "cpus=0.2", "timeout", "3", "sh", "-c", "while :; do :; done")
            assert record["enforced_by"]["cpus"] == "cgroup v2", said
            assert 0 < record["usage"]["cpu_time"] < 0.2 * record["usage"]["wall_time"] + 0.3

            # From a desktop's terminal, as from a login, its groups are in one place, and outlast systemd's reloading.
            manager = "--user" * (user != "root")
            terminal = f"systemctl {manager} daemon-reload; systemd-run {manager} --scope -q sh -c '\"$@\"; true' sh"
            record, said = run(
                guest, user, "--limit", "processes=5", "sh", "-c", CASES["processes"][2], prefix=terminal
            )
            assert (record["limit"], record["enforced_by"]["processes"]) == ("processes", "cgroup v2"), said

            # In a unit that is delegated, it uses that unit. It does not leave one that is not.
            unit = f"systemd-run {'--user' * (user != 'root')} --quiet --wait --pipe --same-dir -E PATH"
            record, said = run(guest, user, "true", prefix=f"{unit} -p Delegate=yes")
            assert (record["outcome"], record["enforced_by"]["memory"]) == ("completed", "cgroup v2"), said
            record, said = run(guest, user, "true", prefix=f"{unit} sh -c '\"$@\"; true' sh")
            assert (record["outcome"], record["enforced_by"]["memory"]) == ("completed", "supervisor"), said

            lose = "cordon run sh -c 'echo ready; sleep 60' >../ready & until [ -s ../ready ]; do sleep 0.1; done"
            done = guest.run(f"cd p; {lose}; kill -9 $!; wait; cordon show --json", user=user)
            assert json.loads(done.stdout)["outcome"] == "lost"
        assert any(groups(guest) == "" for _ in range(30)), groups(guest)
