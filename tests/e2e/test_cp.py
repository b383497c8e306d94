"""`cordon cp`, in both directions."""

import os

import pytest
from box import tree, wait_for
from test_create import call, create


def modes(path):
    return {name: oct(mode)[2:] for name, (mode, _) in tree(path, skip=()).items()}


@pytest.mark.both_tiers
def test_a_tree_goes_in_whole_and_comes_back_plain(box):
    source = box.root / "source"
    large = os.urandom(3 << 20)
    for name, contents in {"large": large, "a b/\n-odd\udcff": "odd", "empty": ""}.items():
        box.write(source / name, contents)
    box.write(source / "tool", "#!/bin/sh\necho ran", 0o755)
    (source / "link").symlink_to("tool")
    run = create(box)
    assert box.json("cp", source, f"{run}:/tmp/deep/copy")["files"] == 4
    assert call(box, run, "/tmp/deep/copy/link")["stdout"] == "ran\n"
    call(
        box, run, "cd /tmp/deep/copy; mkfifo pipe; git init -q; git init -q --bare bare; chmod 4755 tool; ln -s / root"
    )

    back = box.root / "back"
    report = box.json("cp", f"{run}:/tmp/deep/copy", back)
    assert sorted(report["left_out"]) == [".git", "bare/HEAD", "link", "pipe", "root"]
    assert (back / "large").read_bytes() == large and (back / "a b/\n-odd\udcff").read_text() == "odd"
    assert set(modes(back).values()) == {"100644", "40755"}
    assert "there already" in box.refusal("cp", f"{run}:/tmp/deep/copy/.", back)
    assert not list(box.root.glob(".cordon-cp-*"))


def test_names_work_as_with_cp(box):
    source = box.write(box.root / "dir/file", "text")
    run = create(box)
    for given, place in [(source, "~/"), (source, "renamed"), (source.parent, ""), (f"{source.parent}/.", "/tmp")]:
        box.cordon("cp", given, f"{run}:{place}")
    assert call(box, run, "cat ~/file renamed dir/file /tmp/file")["stdout"] == "text" * 4
    box.cordon("cp", f"{run}:renamed", box.root)
    assert (box.root / "renamed").read_text() == "text"
    assert "there already" in box.refusal("cp", f"{run}:README", source)
    assert source.read_text() == "text"
    assert "missing: No such file" in box.refusal("cp", f"{run}:missing", box.root / "none")
    assert "/usr" in box.refusal("cp", source, f"{run}:/usr/file")
    assert "exactly one" in box.refusal("cp", "a", "b")
    assert not (box.root / "none").exists()
    box.cordon("close", run)
    assert "is over" in box.refusal("cp", source, f"{run}:file")


def test_paths_are_the_sandboxs_own(box):
    canary = box.write(box.home / "canary", "canary")
    run = create(box)
    call(box, run, f"ln -s {canary} link; mkfifo pipe")
    for path in ("link", canary, "../canary", "pipe", "/proc/self/fd/1", "/dev/zero"):
        box.refusal("cp", f"{run}:{path}", box.root / "taken")
    box.cordon("cp", "README", f"{run}:link", status=None)
    assert canary.read_text() == "canary" and not (box.root / "taken").exists()


def test_credentials_stay_outside(box):
    source = box.root / "source"
    for name in (".env", "sub/.aws/credentials", "private.txt", ".git/objects/packed"):
        box.write(source / name, "SECRET=canary-value\n")
    box.write(source / ".npmrc", "fund=false\n//registry.test/:_authToken=canary-value\n")
    box.write(source / "code.c", "int main;")
    run = create(box, "--policy", box.policy("defaults: {hide: [private.txt]}"))
    report = box.json("cp", source, f"{run}:/tmp/copy")
    assert {".env", ".git", "private.txt"} < set(report["left_out"]) and report["scrubbed"] == [".npmrc"]
    inside = call(box, run, "find /tmp/copy -type f -exec cat {} +")["stdout"]
    assert "int main" in inside and "fund=false" in inside and "canary" not in inside
    for path in (source / ".env", source / "sub/.aws", source / "private.txt", source / ".git", box.home, box.state):
        assert "cannot copy" in box.refusal("cp", path, f"{run}:/tmp/other")


def test_a_backup_of_what_the_policy_hides_stays_outside(box):
    key = box.write(box.root / "keys/log", "canary")
    models = f"models: {{anthropic: {{key: {{file: {key}}}}}}}"
    policy = "--policy", box.policy(f"{models}\ndefaults: {{hide: ['data/*.csv', '*.token', vault/]}}")
    run = create(box, *policy)
    outside = [box.write(box.root / name, "canary") for name in ("other/y.token~", "vault.old/a", "keys/log.bak")]
    inside = [box.write(name, "canary") for name in ("data/c.csv.bak", "data/c.csv~", "data/c copy.csv")]
    for path in outside + inside:
        reason = "it holds a key" if path.parent == key.parent else "the role hides it, with"
        assert reason in box.refusal("cp", path, f"{run}:/tmp/")
    for path in outside:
        assert "cannot grant" in box.refusal("run", *policy, "--read", path, "true")
    assert len(box.json("cp", "data", f"{run}:/tmp/")["left_out"]) == 3
    assert call(box, run, "grep -r canary /tmp")["exit_code"] == 1
    why = box.cordon("explain", *policy, "--path", "data/c.csv.bak", status=None).stdout
    assert "copy of what matches the hide pattern data/*.csv" in why


def test_patterns_start_from_the_projects_top_whatever_part_of_it_is_copied(box):
    hide = ["data/*.csv", f"{box.project.parts[1]}/**", "shown.csv/"]
    run = create(box, "--policy", box.policy(f"defaults: {{hide: {hide}, reveal: [fixtures/.env, sub/ok/.env]}}"))
    for name in ("data/shown.csv", "fixtures/.env", "ok/.env"):
        box.write(f"sub/{name}", "text")
    assert box.json("cp", "sub", f"{run}:/tmp/")["left_out"] == ["fixtures/.env"]


def test_reveal_is_not_for_what_is_copied_from_outside_the_project(box):
    run = create(box, "--policy", box.policy("defaults: {reveal: [fixtures/.env]}"))
    box.write(box.root / "other/fixtures/.env", "KEY=canary\n")
    assert box.json("cp", box.root / "other", f"{run}:/tmp/")["left_out"] == ["fixtures/.env"]


def test_what_comes_out_is_bounded(box):
    run = create(box, "--limit", "disk=64M")
    call(box, run, "truncate -s 100G /tmp/sparse")
    assert "larger than the run's disk limit" in box.refusal("cp", f"{run}:/tmp/sparse", box.root / "sparse")
    assert not (box.root / "sparse").exists()


def test_a_credential_stays_outside_under_any_name(box):
    box.write("config/dev", "PW=canary-value\n")
    box.write("config/plain", "plain")
    (box.project / ".env").symlink_to("config/dev")
    box.write(box.root / "elsewhere/values", "PW=canary-value\n")
    (box.root / "elsewhere/.env").symlink_to("values")
    (box.root / "alias").symlink_to("elsewhere/.env")
    os.mkfifo(box.project / "config/pipe")
    run = create(box)
    for path in (".env", "config/dev", box.root / "elsewhere/.env", box.root / "alias"):
        assert "credential" in box.refusal("cp", path, f"{run}:/tmp/taken")
    assert "the hidden link .env leads to it" in box.cordon("explain", "--path", "config/dev", status=None).stdout
    assert sorted(box.json("cp", "config", f"{run}:/tmp/config")["left_out"]) == ["dev", "pipe"]
    assert call(box, run, "cat /tmp/config/*")["stdout"] == "plain"


def test_an_empty_directory_is_filled_and_stays_itself(box):
    run = create(box)
    call(box, run, "mkdir /tmp/d; echo text >/tmp/d/file")
    box.call(["mkdir", "-m", "700", box.root / "private"])
    before = (box.root / "private").stat()
    box.cordon("cp", f"{run}:/tmp/d/.", box.root / "private")
    after = (box.root / "private").stat()
    assert (after.st_ino, after.st_mode) == (before.st_ino, before.st_mode)
    assert os.listdir(box.root / "private") == ["file"]


def test_a_copy_that_cannot_be_right_fails_and_leaves_nothing(box):
    run = create(box)
    assert "does not know its size" in box.refusal("cp", f"{run}:/proc/meminfo", box.root / "new/deep/file")
    assert not (box.root / "new").exists()
    box.call(["mkdir", box.root / "empty"])
    assert "Not a directory" in box.refusal("cp", box.root / "empty", f"{run}:README")
    box.cordon("cp", "README", f"{run}:~")
    assert call(box, run, "cat README", "--cwd", "~")["stdout"] == "hello\n"
    call(box, run, "mkdir /tmp/many; cd /tmp/many; seq 30000 | xargs touch")
    copying = box.popen([box.program, "cp", f"{run}:/tmp/many", box.root / "many"])
    wait_for(lambda: list(box.root.glob(".cordon-cp-*/received")))
    copying.terminate()
    assert copying.wait(30) == -15 and not list(box.root.glob(".cordon-cp-*"))
