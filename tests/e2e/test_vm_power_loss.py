"""A guest that loses its power gives each file's old or new contents, or lists the file as lost."""

import inspect
import os
import random
import signal

import pytest
from box import descendants_named, is_alive, tree, wait_for

pytestmark = pytest.mark.vm


def contents(name, version):
    """Each version says which it is, all the way through, so that a part or a mixture is no version."""
    line = f"{name} {version}\n".encode()
    return line * ((1 << 20 if "large" in name else 9000 if name[-1] in "01" else 40) // len(name))


CHURN = """
import itertools, mmap, os, random, shutil, sys
chance = random.Random(int(sys.argv[1]))
def rewrite(path, data, mode="wb"):
    with open(path, mode, buffering=0) as file:
        file.write(data[: len(data) // 2])
        file.write(data[len(data) // 2 :])
def replace(path, data):
    rewrite(path + ".new", data)
    os.rename(path + ".new", path)
def in_place(path, data):
    rewrite(path, data, "r+b")
def mapped(path, data):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
        pages[: len(data) // 2] = data[: len(data) // 2]
        pages.flush()
        pages[len(data) // 2 :] = data[len(data) // 2 :]
def recreate(path, data):
    os.unlink(path)
    rewrite(path, data)
names = sorted(name for name in os.listdir() if name.startswith("file"))
movers = sorted(name for name in os.listdir() if name.startswith("mover"))
for step in itertools.count(1001):
    name = chance.choice(names)
    data = contents(name, step)
    chance.choice([rewrite, replace, in_place, mapped, recreate])(name, data)
    rewrite(chance.choice(["/out/", os.environ["HOME"] + "/"]) + name, data)
    if movers and step % 3 == 0:
        mover = movers.pop()
        if step % 2:
            os.rename(mover, "moved-" + mover)
        else:
            shutil.copyfile(mover, "moved-" + mover)
            os.unlink(mover)
    print(step, flush=True)
"""
FILES = [f"file{index}" for index in range(12)] + ["file-large"]
MOVERS = [f"mover{index}" for index in range(40)]


@pytest.fixture
def vm(make_box):
    return make_box("user", "vm")


def cut_power(box, process, how="kill"):
    (qemu,) = descendants_named(process.pid, "qemu")
    if how in ("kill", "halt"):
        box.cordon(*(["kill", "--all"] if how == "kill" else ["halt"]))
    else:
        (bridge,) = descendants_named(process.pid, "cordon-bridge")
        os.kill({"qemu": qemu, "bridge": bridge, "supervisor": process.pid}[how], signal.SIGKILL)
    said = process.communicate(timeout=60)[1]
    wait_for(lambda: not is_alive(qemu))
    box.cordon("diff", "--stat")  # which recovers a run that is lost
    return said


def losses(box):
    """{path: why}"""
    return dict(line.split(" ", 1) for line in box.json("show")["vm"].get("losses", []))


def apply(box):
    record = box.json("show")
    if record["changeset"]["files"]:
        box.cordon("apply", record["id"], "--unfinished")


def files(top):
    return {name: data for name, (_, data) in tree(top).items() if data is not None}


def test_a_kill_soon_after_a_write_empties_no_file(vm):
    vm.write("main.c", "old\n")
    # Syncing another file takes the names to the disk, and leaves the contents behind.
    script = """echo new >main.c; for i in $(seq 20); do echo $i >new$i; done
        echo x | dd status=none of=other conv=fsync; echo ready; sleep 60"""
    cut_power(vm, vm.start(script))
    lost = losses(vm)
    apply(vm)
    found = files(vm.project)
    assert found["main.c"] == (b"old\n" if "workspace/main.c" in lost else b"new\n")
    for index in range(1, 21):
        assert found.get(f"new{index}") == (None if f"workspace/new{index}" in lost else b"%d\n" % index)


@pytest.mark.parametrize("workspace", ["overlay", "copy"])
def test_what_is_half_written_is_listed_and_what_was_synced_comes_back(vm, workspace):
    for name in ("truncated", "halved", "patched", "moved", "emptied", "renamed", "dir/kept"):
        vm.write(name, "old old\n")
    vm.commit()
    policy = ["--policy", vm.policy(f"defaults: {{workspace: {workspace}}}")]
    vm.sh("echo earlier >halved; echo earlier >/out/result; echo earlier >~/notes", *policy, "--name", "first")
    script = """echo new >README; : >empty; : >emptied; yes | head -c 20M | tr y '\\0' >large; md5sum large >/out/sum
        truncate -s 9M sparse; echo end >>sparse; cp -p renamed dated; mv renamed new-name; git branch synced
        mv moved target; exec 3>truncated 4>halved 5<>patched 6>>target 7>/out/result 8>~/notes
        printf half >&4; printf NEW >&5; printf more >&6; printf half >&7; rm -r dir; sync; echo ready; sleep 60"""
    cut_power(vm, vm.start(script, *policy, "--from", "first", "--name", "second"))

    unfinished = [f"workspace/{name}" for name in ("truncated", "halved", "patched", "target")]
    expected = dict.fromkeys([*unfinished, "out/result", "home/notes"], "was not completely written")
    held = "is not deleted, since it may have been moved to what is lost"
    assert losses(vm) == expected | {f"workspace/{name}": held for name in ("moved", "renamed", "dir")}
    check = """md5sum large | cmp - /out/sum; git rev-parse -q --verify synced >/dev/null
        cat halved /out/result ~/notes /out/cordon-lost/workspace/target"""
    assert vm.sh(check, *policy, "--from", "second") == "earlier\n" * 3 + "old old\nmore"

    vm.cordon("apply", "second", "--unfinished")
    found = files(vm.project)
    assert len(found.pop("large")) == 20 << 20 and found.pop("sparse") == bytes(9 << 20) + b"end\n"
    old = dict.fromkeys(["truncated", "patched", "moved", "renamed", "new-name", "dated", "dir/kept"], b"old old\n")
    assert found == old | {"README": b"new\n", "halved": b"earlier\n", "empty": b"", "emptied": b""}


def test_with_nothing_half_written_nothing_is_lost(vm):
    vm.write("dir/file", "old\n")
    vm.commit()
    script = "mv dir other; mv README READ; git add -A; git commit -qm moved; sync; echo ready; sleep 60"
    cut_power(vm, vm.start(script))
    assert losses(vm) == {}
    apply(vm)
    assert files(vm.project) == {"other/file": b"old\n", "READ": b"hello\n"}


def test_a_sync_covers_an_empty_file_before_its_closing_is_heard_of(vm):
    """One that mknod makes is never closed."""
    program = "import os, time; os.mknod('empty'); os.sync(); print('ready', flush=True); time.sleep(60)"
    cut_power(vm, vm.start(f'exec python3 -IS -c "{program}"'))
    assert losses(vm) == {}
    apply(vm)
    assert files(vm.project)["empty"] == b""


def test_what_was_written_a_while_ago_needs_no_sync(vm):
    """The time that passes is what is tested, so the guest counts it."""
    script = "echo new >README; exec 3>log; echo line >&3; flock lock true; sleep 4; echo ready; sleep 60"
    cut_power(vm, vm.start(script))
    assert losses(vm) == {}
    apply(vm)
    assert files(vm.project) == {"README": b"new\n", "log": b"line\n", "lock": b""}


def test_no_branch_names_a_lost_object(vm):
    vm.commit()
    script = """echo new >README; git commit -qam new; object=.git/objects/$(git rev-parse HEAD | sed 's,..,&/,')
        chmod u+w $object; exec 3>$object; sync; echo ready; sleep 60"""
    summary = cut_power(vm, vm.start(script, "--name", "job"))
    for said in (summary, vm.cordon("diff").stderr):
        assert "lost with the guest" in said and "was not completely written" in said
    assert "a git object is lost" in losses(vm)["workspace/.git/refs/heads/main"]
    assert vm.sh("git fsck --no-dangling; git log --format=%s; cat README", "--from", "job") == "start\nnew\n"


def is_a_version(name, data):
    first = data.split(b"\n")[0].split()
    return len(first) == 2 and first[1].isdigit() and data == contents(name, int(first[1]))


ROUNDS = int(os.environ.get("CORDON_POWER_CUTS", 5))


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_whenever_the_power_goes_every_file_is_whole_or_listed(vm, seed):
    chance = random.Random(seed)
    for name in FILES + MOVERS:
        vm.write(name, contents(name, 1000))
    program = vm.write(vm.root / "churn/churn.py", inspect.getsource(contents) + CHURN)
    policy = vm.policy(f"defaults: {{workspace: {['overlay', 'copy'][seed % 2]}}}")
    process = vm.start(f"exec python3 {program} {seed}", "--policy", policy, "--read", program.parent)
    for _ in range(chance.randrange(10, 150)):
        assert process.stdout.readline(), process.stderr.read()
    cut_power(vm, process, ["kill", "qemu", "supervisor", "bridge", "halt"][seed % 5])

    lost, run = losses(vm), vm.run_directory()
    apply(vm)
    found = files(vm.project)
    for top in (vm.project, run / "out", run / "home"):
        for path, data in files(top).items():
            name = path.removeprefix("moved-").removesuffix(".new")
            assert name not in FILES + MOVERS or is_a_version(name, data), (top, path, lost)
    for name in MOVERS:
        assert name in found or f"moved-{name}" in found, lost
    for path in [path.removeprefix("workspace/") for path in lost if path.startswith("workspace/")]:
        assert path not in found or found[path] == contents(path, 1000), lost
    print(len(lost), "lost;", sum(found.get(name) != contents(name, 1000) for name in FILES), "changed")
