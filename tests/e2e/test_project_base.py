"""A run sees the project as it was at its start, from a store that runs share."""

import fcntl
import os
import shutil
import signal

import pytest
from box import tree, wait_for

HOLD = "echo ready; read x || true; "
LIST = "find . -path ./.git -prune -o -printf '%p %y %m\\n' | sort; grep -r --exclude-dir=.git . | sort"


def finish(process):
    out, err = process.communicate("\n")
    assert process.returncode == 0, err
    return out


def stores(box):
    return sorted((box.state / "bases").iterdir())


def disk_use(box):
    return int(box.host(f"du -sB1 {box.state}").split()[0])


@pytest.mark.both_tiers
@pytest.mark.parametrize("workspace", ["overlay", "copy"])
def test_nothing_that_happens_on_the_host_shows_inside(box, workspace):
    for name in ("edited", "replaced", "removed", "folder/moved"):
        box.write(name, "old\n")
    box.commit()
    state = f"{LIST}; git status --porcelain; git log --all --format=%H; git config --local -l"
    before = box.host(state)
    process = box.start(HOLD + state, "--policy", box.policy(f"defaults: {{workspace: {workspace}}}"), stdin=-1)
    box.host(
        "echo new >>edited; echo new >x; mv x replaced; rm removed; mv folder other; echo new >added;"
        "git add -A; git commit -qm later; git branch more; git gc -q --prune=now; echo TOKEN=CANARY >.env;"
        "git remote add origin https://user:CANARY@example.test/x"
    )
    assert finish(process) == before
    assert box.json("diff")["changes"] == []


def test_the_record_names_the_base_and_its_head(box):
    box.sh("true")
    assert box.json("show")["base"]["head"] is None
    box.commit()
    box.host("git pack-refs --all")
    box.sh("true")
    first = box.json("show")["base"]
    assert first["head"] == box.host("git rev-parse HEAD").strip() and first["branch"] == "main"
    box.sh("true")
    assert box.json("show")["base"] == first
    box.host("git checkout -q --detach; git commit -q --allow-empty -m more")
    box.sh("true")
    second = box.json("show")["base"]
    assert second["id"] != first["id"] and second["branch"] is None
    assert second["head"] == box.host("git rev-parse HEAD").strip()
    box.cordon("verify")


def test_a_worktree_has_its_own_head(box):
    box.commit()
    box.host("git worktree add -q -b side ../side; cd ../side; git commit -q --allow-empty -m more")
    side = box.home / "side"
    process = box.start(HOLD + "git log --format=%s", cwd=side, stdin=-1)
    head = box.host("git rev-parse side; git -C ../side commit -q --allow-empty -m later").strip()
    assert finish(process).split() == ["more", "start"]
    base = box.json("show", cwd=side)["base"]
    assert (base["head"], base["branch"]) == (head, "side")


EDITS = [
    "echo 1 >file; mkdir -p a/b/c; echo 1 >a/b/c/deep; ln -s file link",
    "echo 2 >file; touch -r README file",
    "echo 3 >file; touch -r README file",
    "chmod 755 file; chmod 700 a/b",
    "rm -r a; echo 4 >a",
    "rm a link; mkdir -p a/b link; echo 5 >a/b/other",
    "mv a z; mkdir a; echo 6 >a/new; chmod 555 z/b",
    "chmod 755 z/b; mv a y; mv z a; rm README",
    "rm -r a y; echo 7 >README",
]


@pytest.mark.parametrize("held", ["none", "first", "all"])
def test_each_start_has_the_project_as_it_is_whatever_other_runs_hold(box, held):
    box.write("a/b/old", "0\n")
    going = []
    for edit in EDITS:
        if held == "all" or (held == "first" and not going):
            going.append((box.start(HOLD + LIST, stdin=-1), box.host(LIST)))
        box.host(edit)
        assert box.sh(LIST) == box.host(LIST), edit
    for process, expected in going:
        assert finish(process) == expected
    box.host("echo last >file")
    assert box.sh(LIST) == box.host(LIST)
    assert sorted(os.listdir(stores(box)[0])) == ["latest", "source", "tree"]


def test_no_secret_is_ever_in_the_store(box):
    box.write("notes", "plain\n")
    box.write(".env", "TOKEN=CANARY\n")
    box.write(".npmrc", "//registry.example.test/:_authToken=CANARY\nfund=false\n")
    box.write("private/plan", "CANARY\n")
    box.sh("grep fund .npmrc", "--policy", box.policy("defaults: {hide: [private]}"))
    assert box.host(f"grep -rl CANARY {box.state}/bases || true") == ""
    shutil.rmtree(box.project / "private")
    box.write("notes", "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "CANARY" * 20 + "\n")
    assert box.sh("ls").split() == ["README"]
    assert box.host(f"grep -rl CANARY {box.state}/bases || true") == ""


def test_secrets_that_come_and_go_during_starts_stay_out(user_box):
    box = user_box
    for number in range(300):
        box.write(f"folder{number % 20}/file{number}", "x\n")
    loop = (
        "while :; do for n in $(seq 0 19); do echo CANARY >folder$n/.env; echo $n >>busy; done; rm folder*/.env; done"
    )
    writer = box.popen(["timeout", "60", "sh", "-c", loop])
    wait_for((box.project / "busy").exists)
    try:
        for _ in range(30):
            assert box.sh("test -f busy; grep -r CANARY . || ls folder*/file* | wc -l") == "300\n"
    finally:
        writer.terminate()
        writer.communicate()  # which waits for its children too


def test_a_link_is_never_written_or_given_another_mode(box):
    box.write(".gitignore", "build/\n")
    box.commit()
    output = box.write("build/output", "user\n", 0o444)
    before = output.stat()
    box.sh("chmod 777 build/output; echo agent >>build/output; touch build/output")
    assert output.stat().st_nlink == 2 and (box.project / "README").stat().st_nlink == 1
    box.cordon("gc")
    after = output.stat()
    assert (after.st_mode, after.st_uid, after.st_mtime_ns) == (before.st_mode, before.st_uid, before.st_mtime_ns)
    assert output.read_text() == "user\n" and after.st_nlink == 1


def test_a_file_that_git_comes_to_track_is_no_longer_a_link(box):
    box.write(".gitignore", "build/\n")
    box.commit()
    output = box.write("build/output", "old\n")
    box.sh("true")
    box.write(".gitignore", "")
    process = box.start(HOLD + "cat build/output", stdin=-1)
    box.host("echo new >>build/output")
    assert finish(process) == "old\n" and output.stat().st_nlink == 1


def test_a_linked_file_that_the_user_writes_to_is_a_conflict(box):
    box.write(".gitignore", "build/\n")
    box.commit()
    output = box.write("build/output", "old\n")
    process = box.start("echo agent >build/output; " + HOLD, stdin=-1)
    box.host("touch -r build/output ../time; echo user >>build/output; touch -r ../time build/output")
    finish(process)
    assert "\n-user" not in box.cordon("diff", "--ignored").stdout
    assert "conflict" in box.refusal("apply", "--ignored") and output.read_text() == "old\nuser\n"


def test_gits_locks_are_not_part_of_the_base(box):
    box.commit()
    box.write(".git/index.lock", "")
    box.sh("echo more >>README; git commit -qam more")


def test_a_mount_in_the_project_is_seen_and_applied_to(box):
    box.etc("marker", "")
    box.write("packages/under", "covered\n")
    box.write(box.root / "volume/package", "one\n")
    box.write("kernel/empty", "")
    box.write("state/empty", "")
    box.sh("true")
    box.mounts += [
        f"mount --bind {box.root}/volume {box.project}/packages",
        f"mount -t proc none {box.project}/kernel",
        f"mount --bind {box.state} {box.project}/state",
    ]
    assert box.sh("ls . packages; echo two >>packages/package; echo new >top").split() == [
        *(".:", "README", "packages"),
        *("packages:", "package"),
    ]
    box.cordon("diff")
    box.cordon("apply")
    assert {name: contents for name, (_, contents) in tree(box.root / "volume").items()} == {"package": b"one\ntwo\n"}
    box.cordon("apply", "--undo")
    assert (box.root / "volume/package").read_text() == "one\n" and not (box.project / "top").exists()


@pytest.mark.parametrize("damage", ["truncate -s 100 manifest", "rm manifest", "rm hold", "rm -r ../tree"])
def test_a_damaged_store_is_made_again(box, damage):
    box.write("folder/file", "x\n")
    box.sh("true")
    box.host(f"cd {stores(box)[0]}/tree; chmod u+w manifest; {damage}")
    assert box.sh(LIST) == box.host(LIST)


def test_copies_are_checked_after_the_machine_has_started_again(user_box):
    box = user_box
    box.etc("marker", "")
    box.sh("true")
    os.truncate(stores(box)[0] / "tree/files/README", 0)
    boot = box.write(box.root / "boot_id", "00000000-0000-0000-0000-000000000000\n")
    # Only the supervisor is to see the other id, and a sandbox cannot mount /proc while part of it is covered.
    box.mounts += [f"mkdir {box.root}/proc; mount -t proc none {box.root}/proc"]
    box.mounts += [f"mount --bind {boot} /proc/sys/kernel/random/boot_id"]
    assert box.sh("cat README") == "hello\n"


def test_a_start_that_waits_says_so_and_can_be_interrupted(box):
    box.sh("true")
    lock = os.open(stores(box)[0], os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    process = box.popen([box.program, "run", "--limit", "wall_time=1s", "true"])
    assert "waiting for the project's copy" in process.stderr.readline()
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 128 + signal.SIGTERM
    process = box.popen([box.program, "run", "--limit", "wall_time=1s", "true"])
    assert "waiting for the project's copy" in process.stderr.readline()
    os.close(lock)
    assert process.wait() == 0


def test_gc_frees_only_what_no_run_needs(box):
    box.write("large", os.urandom(4 << 20))
    process = box.start(HOLD + "echo agent >>README", stdin=-1)
    assert box.json("gc")["bases"] == 0 and disk_use(box) > 4 << 20
    finish(process)
    assert box.json("gc")["bases"] == 1 and disk_use(box) < 1 << 20
    box.cordon("diff")
    box.cordon("apply")
    assert (box.project / "README").read_text() == "hello\nagent\n"


@pytest.mark.container_only
def test_a_lost_run_keeps_its_base_until_its_changes_are_collected(box):
    box.write("file", "1\n2\n3\n4\n5\n")
    process = box.start("sed -i s/1/agent/ file; " + HOLD, "--name", "lost", stdin=-1)
    process.kill()
    process.wait()
    box.host("sed -i s/5/user/ file")
    box.sh("true")
    box.cordon("apply", "lost", "--unfinished")
    assert (box.project / "file").read_text() == "agent\n2\n3\n4\nuser\n"


@pytest.mark.parametrize("step", [["--from", "r"], []], ids=["from", "again"])
def test_many_runs_store_a_change_once(user_box, step):
    box = user_box
    box.sh("seq 600000 >large", "--name", "r")
    first = disk_use(box)
    for number in range(8):
        box.sh(f"test -f large || seq 600000 >large; echo >note{number}", "--name", "r", *step)
    assert disk_use(box) - first < first / 4
    box.host(f"cd {box.state}/runs; ls | grep -v {box.json('show')['id']} | xargs rm -rf")
    box.cordon("apply", "r")
    box.host("seq 600000 | cmp - large")
