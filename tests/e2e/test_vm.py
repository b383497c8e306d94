"""What only a VM has. What it shares with a container is tested by the other files, on both tiers; see tiers.py."""

import json
import os
import re
import time
from pathlib import Path

import pytest
from box import KEY, descendants_named, is_alive, status_of, tree
from pinning import describe, lock
from scripted_model import ScriptedModel, Step, tool_results

pytestmark = pytest.mark.vm

SYNCED = "echo kept >file; echo result >/out/result; sync; echo ready; "


@pytest.fixture
def vm(make_box):
    return make_box("user", "vm")


@pytest.fixture
def rooted(vm, pytestconfig):
    """Its command is root in the guest."""
    vm.programs = pytestconfig.shared / "rooted"
    return vm


@pytest.fixture
def without_kvm(vm):
    if os.path.exists("/dev/kvm"):
        vm.etc("closed", "", 0)
        vm.mounts.append("mount --bind /etc/closed /dev/kvm")
    return vm


def qemu_of(process):
    return descendants_named(process.pid, "qemu")[0]


def assert_survived(box, outcome):
    record = box.json("show")
    assert record["outcome"] == outcome and "+kept" in box.cordon("diff").stdout
    box.cordon("out", record["id"], box.home / "out")
    assert (box.home / "out/result").read_text() == "result\n"


def test_a_proof_of_concept_is_emulated_only_with_consent(without_kvm):
    box = without_kvm
    assert "--allow-emulation" in box.refusal("run", "--role", "validation", "true") and box.json("ps") == []
    allowing = ["--policy", box.policy("roles: {validation: {emulation: allow}}")]
    for flags in (["--allow-emulation"], allowing):
        assert "isolation vm (emulated, without KVM)" in box.cordon("run", "--role=validation", *flags, "true").stderr
        assert box.json("show")["accelerator"] == "tcg"
    box.etc("cordon/policy.yaml", "version: 1\ndefaults: {emulation: deny}")
    for flags in (["--allow-emulation"], allowing):
        assert "the loosest allowed is deny" in box.refusal("run", "--role=validation", *flags, "true")


def test_the_record_lists_the_devices_and_none_is_a_network_card(vm):
    script = "tail -n +3 /proc/net/dev | cut -d: -f1; uname -r; id -un; echo ready >&2; read x || true"
    process = vm.popen([vm.program, "run", "sh", "-c", script], stdin=-1)
    banner = process.stderr.readline()
    while "isolation" not in banner:
        banner = process.stderr.readline() or pytest.fail("there is no banner")
    arguments = Path(f"/proc/{qemu_of(process)}/cmdline").read_text().split("\0")
    seen, record = process.communicate()[0].split(), vm.json("show")
    assert seen == ["lo", record["vm"]["kernel"]["release"], "agent"]
    assert {"kvm": "vm (KVM)", "tcg": "vm (emulated, without KVM)"}[record["accelerator"]] in banner
    given = [value.split(",")[0] for option, value in zip(arguments, arguments[1:]) if option == "-device"]
    listed = [re.split("[,:]", device)[0] + "-device" for device in record["vm"]["devices"]]
    assert sorted(listed + ["virtconsole", "virtserialport"]) == sorted(given)
    assert set(listed) == {"virtio-serial-device", "virtio-blk-device", "virtio-9p-device"}
    assert "-nodefaults" in arguments and vm.events("vm")[0]["vm"]["devices"] == record["vm"]["devices"]

    vm.cordon("verify")
    path = vm.run_directory() / "record.jsonl"
    for key, forged, words in ("devices", [], "'vm'"), ("losses", ["a file"], "'losses'"):
        stored = json.loads(path.read_text().splitlines()[-1])
        path.write_text(json.dumps({**stored, "vm": {**record["vm"], key: forged}}) + "\n")
        assert words in vm.cordon("verify", status=1).stderr


@pytest.mark.parametrize("who", ["user", "root"])
def test_qemu_is_jailed(make_box, who):
    box = make_box(who, "vm")
    time.sleep(0.05)  # a project that has only just changed is not cached
    box.sh("true")
    qemu = qemu_of(box.start("echo ready; sleep 60"))
    status, cache = status_of(qemu), box.env["CORDON_CACHE_DIR"]
    assert "0" not in status["Uid"].split() + status["Gid"].split() + status["Groups"].split()
    assert {int(status[name], 16) for name in ("CapPrm", "CapEff", "CapInh", "CapBnd", "CapAmb")} == {0}
    bridge = status_of(status["PPid"])
    assert status["NoNewPrivs"] == "1" and bridge["Seccomp"] == "2"
    assert int(status["Seccomp_filters"]) == int(bridge["Seccomp_filters"]) + 1
    for name in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup"):
        assert os.readlink(f"/proc/{qemu}/ns/{name}") != os.readlink(f"/proc/self/ns/{name}")
    assert not any(os.path.exists(f"/proc/{qemu}/root{path}") for path in (cache, box.home, box.state))

    held = [fd for fd in Path(f"/proc/{qemu}/fd").iterdir() if os.readlink(fd).startswith(cache)]
    assert {Path(os.readlink(fd)).relative_to(cache).parts[0] for fd in held} == {"guests", "images"}
    assert not any(fd.lstat().st_mode & 0o200 for fd in held)
    mapped = [line.split()[1] for line in Path(f"/proc/{qemu}/maps").read_text().splitlines() if cache in line]
    assert mapped and all(permissions.endswith("p") for permissions in mapped)


def test_restored_guests_are_unlike_each_other_and_know_the_time(vm):
    script = "cat /proc/sys/kernel/random/boot_id; od -An -N16 -tx8 -w16 /dev/urandom; date +%s.%N"
    seen = []
    for _ in range(2):
        before = time.time()
        seen.append(vm.sh(script).split())
        assert before <= float(seen[-1][-1]) <= time.time()
    assert not vm.json("show")["vm"]["booted"] and not set(seen[0]) & set(seen[1])


def test_changes_to_the_project_are_laid_over_its_kept_image(vm):
    def read():
        time.sleep(0.05)  # a project that has only just changed is not cached
        script = "find . -printf '%p %y %m\\n' -type f -exec cat {} ';' 2>&1 | sort; echo spoiled >README"
        inside = vm.sh(script)
        assert inside == vm.host(script.partition("; echo")[0])
        return vm.json("show")["vm"]["made_workspace"]

    vm.project = vm.write("../fresh/README", "hello\n").parent.resolve()  # the usual one may have warmed the cache
    for name in ("gone", "dir/gone", "dir/kept", "swap/inner", "kind"):
        vm.write(name, f"canary-before-{name}\n")
    vm.write("large", "canary-before\n" * 1000)
    assert [read(), read()] == [True, False]
    vm.host("cp -p README ../old; echo jello >README; touch -r ../old README")
    assert not read()
    vm.host("rm -r gone dir/gone swap kind; echo a >swap; mkdir -p kind/deep; echo b >kind/deep/new; echo c >large")
    vm.host("chmod 755 dir/kept; chmod 3775 dir; ln -s README link; touch kind/deep/brief")
    assert not read()
    vm.host("rm kind/deep/brief")
    assert not read()
    assert [change["path"] for change in vm.json("diff")["changes"]] == ["README"]
    # What the user took out, such as a secret, must not be left for root in the guest to read.
    (image,) = [
        data
        for data in (path.read_bytes() for path in Path(vm.env["CORDON_CACHE_DIR"]).glob("images/*/workspace"))
        if b"swap" in data and b"kept" in data and len(data) < 1 << 20
    ][-1:]
    assert b"canary-before" not in image
    vm.host("mkdir many; cd many; seq 1001 | xargs touch; sleep 0.05")
    assert vm.sh("ls many | wc -l") == "1001\n" and vm.json("show")["vm"]["made_workspace"]


def test_a_layer_shows_only_what_a_container_could_read(make_box):
    def compare(change):
        vm.host(f"{change}; sleep 0.05")
        script = "cat private data/file 2>/dev/null || :"
        seen = vm.sh(script)
        assert seen == vm.sh(script, "--isolation", "container")
        return seen

    vm = make_box("root", "vm")
    assert compare("mkdir -m 700 data; echo data >data/file; chown -R 1234:1234 data") == ""
    assert compare("chmod 755 data") == "data\n"
    assert compare("echo canary >private; chown 1234:1234 private; chmod 600 private") == "data\n"
    assert compare("chmod 700 data") == ""


def test_a_kept_image_keeps_no_old_copy_of_gits_cleaned_objects(vm):
    vm.write(".gitignore", ".env\n")
    vm.write(".env", "TOKEN=first\n")
    vm.write("settings", "TOKEN=canary-that-was-committed\n")
    vm.commit()
    blob = vm.host("git rev-parse HEAD:settings; sleep 0.05").strip()
    assert "canary" in vm.sh(f"git cat-file -p {blob}")
    vm.host("mv settings .env; git commit -qam moved; sleep 0.05")
    assert vm.sh(f"git log --format=%s -1; git cat-file -p {blob}") == "moved\n"


@pytest.mark.thorough
@pytest.mark.parametrize("on_kvm, is_remembered", [("kill -STOP $$", False), ("exit 1", True)])
def test_a_probe_that_a_busy_host_held_up_is_not_remembered(vm, on_kvm, is_remembered):
    """Asked for KVM, what stands in for QEMU is stopped, as if it got no processor, or else it fails."""
    usual, spare = "/usr/bin/qemu-system-x86_64", "/usr/bin/qemu-system-i386"
    vm.etc("qemu", f'#!/usr/bin/sh\ncase "$*" in *"-accel kvm"*) {on_kvm} ;; esac\nexec {spare} "$@"\n', 0o755)
    kvm = vm.write(vm.root / "kvm", "", 0o666)
    vm.mounts += [f"mount --bind {usual} {spare}", f"mount --bind /etc/qemu {usual}", f"mount --bind {kvm} /dev/kvm"]
    vm.host(f"mkdir -m 700 {vm.root}/cache; cp -a $CORDON_CACHE_DIR/kernels {vm.root}/cache")
    vm.sh("true", env={"CORDON_CACHE_DIR": str(vm.root / "cache")})
    assert vm.json("show")["accelerator"] == "tcg" and (vm.root / "cache/accelerator").exists() == is_remembered


def test_a_monitor_that_cannot_be_had_is_never_swapped_for_another(vm):
    flags = ["--policy", vm.policy("defaults: {monitor: firecracker}")]
    assert "CORDON_FIRECRACKER" in vm.refusal("run", *flags, "true")
    vm.etc("cordon/policy.yaml", "version: 1\ndefaults: {monitor: firecracker}")
    assert "cannot use Firecracker" in vm.refusal("run", "true")
    assert "ceiling" in vm.refusal("run", "--policy", vm.policy("defaults: {monitor: qemu}"), "true")
    other = vm.write(vm.root / "other", "#!/bin/sh\necho something else\n", 0o755)
    checks = json.loads(vm.cordon("doctor", "--json", env={"CORDON_FIRECRACKER": str(other)}).stdout)["checks"]
    assert checks[-1]["status"] == "note" and "--version" in checks[-1]["detail"]


@pytest.mark.kvm
def test_on_kvm_a_proof_of_concept_needs_no_consent(vm):
    script = "grep -c -w -e vmx -e svm /proc/cpuinfo; echo result >/out/result"
    done = vm.cordon("run", "--role", "validation", "--name", "poc", "sh", "-c", script)
    assert done.stdout == "0\n" and "vm (KVM) in QEMU" in done.stderr and vm.json("show")["accelerator"] == "kvm"
    vm.cordon("out", "poc", vm.home / "out")
    assert (vm.home / "out/result").read_text() == "result\n"


def test_the_kill_switch_cuts_the_power_and_what_was_synced_survives(vm):
    process = vm.start(SYNCED + "sleep 60", "--name", "job")
    qemu = qemu_of(process)
    vm.cordon("kill", "job")
    assert not is_alive(qemu) and process.wait(20) == 137
    assert_survived(vm, "killed")


@pytest.mark.thorough
def test_changes_survive_a_limit(vm):
    vm.sh(SYNCED + "exec yes", "--limit", "output=1K", status=124)
    assert_survived(vm, "limit")


def test_a_panic_is_a_crash_and_what_was_synced_survives(rooted):
    done = rooted.cordon("run", "sh", "-c", SYNCED + "echo c >/proc/sysrq-trigger; sleep 60", status=125, timeout=50)
    assert "Kernel panic" in done.stderr
    assert_survived(rooted, "crashed")


def test_root_in_the_guest_cannot_write_to_the_host_or_find_what_is_hidden(rooted):
    box = rooted
    granted = box.write(box.root / "granted/seed", "seed\n", 0o666).parent
    granted.chmod(0o777)
    box.write(granted / ".env", "canary-hidden")
    box.write(".env", "canary-hidden")
    box.write("shown", "canary-shown")
    before = tree(granted), tree(box.project)
    script = f"""id -u; cd /tmp; mkdir share dev; mount -t devtmpfs none dev
        mount -o remount,rw {granted}; grep -c ' {granted} 9p rw' /proc/mounts; mount --bind / share
        for place in {granted} share{granted}; do
            cat $place/seed $place/.env 2>/dev/null || true
            for act in 'touch new' 'truncate -s0 seed' 'chmod 0 seed' 'rm seed'; do
                (cd $place; $act 2>/dev/null) && echo "could $act"
            done
        done
        for disk in dev/vd?; do
            dd if=$disk iflag=direct bs=4096 count=64 2>/dev/null | grep -ao -e canary-hidden -e canary-shown || true
        done"""
    assert box.sh(script, "--read", granted).split() == ["0", "1", "seed", "seed", "canary-shown"]
    assert (tree(granted), tree(box.project)) == before


def test_bubblewrap_works_inside(vm):
    inner = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp sh -c 'ls -A; echo $$'"
    assert vm.sh(inner).split() == ["README", "2"]


@pytest.mark.thorough
def test_claude_code_completes_a_turn(vm, agents, serve):
    steps = [Step("Writing.", "Bash", {"command": "uname -r | tee release"}), Step("It is written.")]
    model = serve(ScriptedModel(KEY, steps))
    vm.env.update(ANTHROPIC_API_KEY=KEY, ANTHROPIC_BASE_URL=model.url, PATH=f"{agents}:{vm.env['PATH']}")
    done = vm.cordon("run", "--", "claude", "-p", "write it", "--dangerously-skip-permissions", timeout=400)
    release = vm.json("show")["vm"]["kernel"]["release"]
    assert done.stdout == "It is written.\n" and f"+{release}\n" in vm.cordon("diff").stdout
    assert release in json.dumps([tool_results(json.loads(request.body)) for request in model.requests])


def test_edits_on_a_snapshot_are_laid_over_its_image_too(vm):
    def read():
        time.sleep(0.05)  # a project that has only just changed is not cached
        return vm.sh("cat a dir/b", "--current-files"), vm.json("show")["vm"]["made_workspace"]

    vm.host("mkdir dir; echo a >a; echo b >dir/b")
    describe(vm)
    vm.cordon("prepare")
    assert read() == ("a\nb\n", True)
    vm.host("echo A >a")
    assert read() == ("A\nb\n", False)
    vm.host("echo a >a; echo B >dir/b")
    assert read() == ("a\nB\n", False)
    vm.host("echo b >dir/b")
    assert read() == ("a\nb\n", False)


def test_the_lock_pins_the_kernel(vm):
    describe(vm)
    vm.cordon("prepare")
    vm.sh("true")
    pins, kernel = lock(vm), vm.json("show")["vm"]["kernel"]
    assert pins["vm"] == {"kernel": kernel, "initramfs": vm.json("show")["vm"]["initramfs"]}
    # A second kernel is slow to unpack, so a copy of the cache says that it has one.
    other, digest = vm.root / "cache", kernel["digest"].split(":")[1]
    vm.host(f"mkdir -m 700 {other}; cp -al $CORDON_CACHE_DIR/kernels {other}")
    vm.host(f"sed -i s/{digest}/{digest[::-1]}/ {other}/kernels/*/facts.json")
    for command in (["run", "true"], ["prepare", "--locked"]):
        assert "the guest's kernel" in vm.refusal(*command, env={"CORDON_CACHE_DIR": str(other)})


@pytest.mark.thorough
def test_libfuzzer_finds_a_planted_bug_and_the_input_comes_out(vm):
    vm.write(
        "target.c",
        """char *malloc(unsigned long); void free(void *);
        int LLVMFuzzerTestOneInput(const char *data, unsigned long size) {
            char *name = malloc(4);
            if (size >= 3 && data[0] == 'B' && data[1] == 'U' && data[2] == 'G') name[size + 1] = 0;
            free(name);
            return 0;
        }""",
    )
    script = """clang -w -fsanitize=address,fuzzer target.c -o target
        ASAN_OPTIONS=symbolize=0 ./target -seed=1 -max_len=8 -runs=2000000 -artifact_prefix=/out/ 2>&1 || true"""
    flags = ["--role", "validation", "--allow-emulation", "--name", "fuzz"]
    assert "heap-buffer-overflow" in vm.sh(script, *flags, timeout=400)
    vm.cordon("out", "fuzz", vm.home / "found")
    (crash,) = (vm.home / "found").iterdir()
    assert crash.name.startswith("crash-") and crash.read_bytes().startswith(b"BUG")
    assert "gate none" in vm.refusal("apply", "fuzz")
