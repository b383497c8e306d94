"""The real Firecracker as the monitor. It needs KVM, so `make test-firecracker` runs these in scripts/in-guest."""

import json
import os
import time
from pathlib import Path

import pinning
import pytest
from box import descendants_named, is_alive, status_of
from images import rootfs
from test_create import call, create
from test_vm import SYNCED, assert_survived

pytestmark = [pytest.mark.vm, pytest.mark.firecracker]


def pin(box, config):
    """Only a run on a base of its own shares none of the host's directories."""
    box.env["CORDON_FIRECRACKER"] = config.getoption("firecracker")
    box.write(box.root / "base.tar", rootfs(programs=("bash", "date", "head", "od", "sync", "tail", "true", "yes")))
    pinning.describe(box)
    box.cordon("prepare", "--isolation", "container")
    return box


@pytest.fixture
def vm(make_box, pytestconfig):
    return pin(make_box("user", "vm", warm=False), pytestconfig)


def test_it_is_the_default_and_its_changes_pass_the_gate(vm):
    done = vm.cordon("run", "sh", "-c", "cat; echo new >file; ls /sys/class/net; exit 3", input="in\n", status=3)
    record = vm.json("show")
    assert done.stdout.split()[0] == "in" and "vm (KVM) in Firecracker" in done.stderr
    assert (record["vm"]["monitor"], record["accelerator"]) == ("firecracker", "kvm")
    assert {device.split(":")[0].split(",")[0] for device in record["vm"]["devices"]} == {
        "virtio-vsock",
        "virtio-blk",
        "uart",
    }
    assert "firecracker_seccomp" in record["layers"] and "+new" in vm.cordon("diff").stdout
    vm.cordon("verify")


def test_qemu_is_taken_when_it_is_asked_for_or_a_directory_is_shared(vm):
    granted = vm.write(vm.root / "granted/file", "text").parent
    assert vm.sh(f"cat {granted}/file", "--read", granted) == "text" and vm.json("show")["vm"]["monitor"] == "qemu"
    vm.etc("cordon/policy.yaml", "version: 1\ndefaults: {monitor: firecracker}")
    assert "cannot share" in vm.refusal("run", "--read", granted, "true")
    vm.etc("cordon/policy.yaml", "version: 1\ndefaults: {monitor: qemu}")
    assert "in QEMU" in vm.cordon("run", "true").stderr


@pytest.mark.parametrize("who", ["user", "root"])
def test_it_is_jailed_and_the_kill_switch_cuts_its_power(make_box, pytestconfig, who):
    box = pin(make_box(who, "vm", warm=False), pytestconfig)
    process = box.start(SYNCED + "sleep 60", "--name", "job")
    (monitor,) = descendants_named(process.pid, "firecracker")
    status = status_of(monitor)
    assert "0" not in status["Uid"].split() and int(status["CapPrm"], 16) == 0 and status["NoNewPrivs"] == "1"
    assert int(status["Seccomp_filters"]) > int(status_of(status["PPid"])["Seccomp_filters"]) > 0
    for name in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup"):
        assert os.readlink(f"/proc/{monitor}/ns/{name}") != os.readlink(f"/proc/self/ns/{name}")
    unseen = (box.env["CORDON_CACHE_DIR"], box.home, box.state)
    assert not any(Path(f"/proc/{monitor}/root{path}").exists() for path in unseen)
    box.cordon("kill", "job")
    assert not is_alive(monitor) and process.wait(20) == 137
    assert_survived(box, "killed")


def test_restored_guests_are_unlike_each_other_and_know_the_time(vm):
    script = "cat /proc/sys/kernel/random/boot_id; od -An -N16 -tx8 -w16 /dev/urandom; date +%s.%N"
    seen = []
    for _ in range(2):
        before = time.time()
        seen.append(vm.sh(script).split())
        assert before <= float(seen[-1][-1]) <= time.time()
    assert not vm.json("show")["vm"]["booted"] and not set(seen[0]) & set(seen[1])


@pytest.mark.parametrize(
    "limit, script",
    [
        ("wall_time=2s", "sleep 60"),
        ("output=1K", "yes"),
        ("disk=24M", "yes >large"),
        ("processes=10", "for i in 1 2 3 4 5 6 7 8 9 10 11 12; do sleep 60 & done; wait"),
        ("memory=64M", "head -c 200M /dev/zero | tail"),
    ],
)
def test_the_limits_hold(vm, limit, script):
    vm.sh(SYNCED + script, "--limit", limit, status=124)
    assert (vm.json("show")["limit"], vm.json("show")["vm"]["monitor"]) == (limit.partition("=")[0], "firecracker")


def test_the_proxy_and_calls_pass_its_channel(vm, web):
    pinning.describe(vm, f"defaults: {{network: [{json.dumps(pinning.rule(web))}]}}")
    run = create(vm)
    request = f"GET http://files.example.test:{web.port}/ HTTP/1.0\\r\\n\\r\\n"
    script = f'exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf "{request}" >&3; head -1 <&3'
    assert " 200 " in vm.cordon("exec", run, "bash", "-c", script).stdout
    assert call(vm, run, "sleep 60", "--timeout", "100ms")["timed_out"]
    assert vm.json("close", run)["vm"]["monitor"] == "firecracker"


def test_selftest_passes_in_it(vm):
    result = vm.json("selftest", "--isolation", "vm", timeout=300)
    assert result["passed"] and result["monitor"] == "firecracker"
