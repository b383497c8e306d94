"""Runs on a snapshot: what they see, drift, their changes; and `cordon snapshots`."""

import shutil
import subprocess

import pytest
from box import tree
from images import entry, tar
from pinning import describe, prepare, ran, tree_of

BUILD = ["mkdir -p build /opt/tool; cp src/a build/a; cp src/a ~/cache; cp /bin/cat /opt/tool/cat"]
WORKSPACES = pytest.mark.parametrize("workspace", ["overlay", "copy"])


@pytest.fixture
def project(box):
    box.write("src/a", "a\n")
    box.write("src/b", "b\n")
    box.write(".gitignore", "build\n*.log\n.env\n")
    box.commit()
    for stale in ("build/stale", "src/old.log", "top.log", ".env"):
        box.write(stale, "the user's own\n")
    return box


def listing(box, *flags):
    return box.sh("ls -A . build src", *flags).split()


@WORKSPACES
def test_each_run_starts_clean_from_the_snapshot(project, workspace):
    box = project
    report = prepare(box, f"defaults: {{workspace: {workspace}}}", setup=BUILD)
    clean = ".: .git .gitignore README build cordon.lock cordon.yaml src build: a src: a b".split()
    assert listing(box) == clean and box.json("show")["changeset"]["state"] == "empty"
    box.sh("echo x >build/a; rm src/b; touch new /tmp/t ~/h; echo x >~/cache; ! touch /opt/x && ! touch /etc/x")
    assert listing(box) == clean and box.sh("cat build/a ~/cache; ls /tmp ~") == "a\na\n/home/agent:\ncache\n\n/tmp:\n"
    assert box.json("snapshots", "verify") == [{"id": report["snapshot"], "ok": True, "problem": None}]


@pytest.mark.parametrize("command", [["no-such-tool"], ["sh", "-c", "no-such-tool"]])
def test_a_command_that_the_snapshot_lacks_is_explained(project, command):
    assert "snapshot's programs" not in project.cordon("run", "--", *command, status=127).stderr
    prepare(project)
    assert "snapshot's programs" in project.cordon("run", "--", *command, status=127).stderr


def test_a_run_does_not_see_the_project_change(project):
    prepare(project, setup=BUILD)
    process = project.start("echo up; read x; cat src/a; ls src", stdin=subprocess.PIPE)
    project.write("src/a", "edited\n")
    project.write("src/c", "c\n")
    assert process.communicate("\n")[0] == "a\na\nb\n"


def test_drift_is_named_and_refused(project):
    box = project
    prepare(box, setup=BUILD)
    box.host("echo more >top.log; touch src/a; mkdir empty; git commit -q --allow-empty -m nothing")
    box.sh("true")
    box.host("echo A >src/a; rm src/b; echo c >src/c; chmod +x README")
    error = box.refusal("run", "true")
    assert "the code: changed README, src/a; added src/c; removed src/b" in error and "--current-files" in error
    box.host("git checkout -q .; rm src/c")
    box.sh("true")
    describe(box, "defaults: {limits: {memory: 1G}}", setup=BUILD)
    box.sh("true")
    describe(box, setup=["true"])
    assert 'environment.setup was ["mkdir' in box.refusal("run", "true")
    box.cordon("prepare")
    box.sh("test ! -e build")


def test_an_edit_that_keeps_the_size_and_the_time_is_drift(project):
    prepare(project)
    for _ in range(3):
        project.sh("sleep 0.02")
    project.host("cp -p src/a ../a; echo z >src/a; touch -r ../a src/a")
    assert "changed src/a" in project.refusal("run", "true")


@WORKSPACES
def test_current_files_run_on_the_pinned_environment(project, workspace):
    box = project
    prepare(box, f"defaults: {{workspace: {workspace}}}", setup=BUILD)
    box.host("echo A >src/a; touch -d 2001-01-01 src/a; rm src/b README; mkdir README new")
    box.host("echo r >README/r; echo n >new/n; echo x >new/x.log")
    script = "cat src/a build/a README/r; ls src new; test src/a -nt build/a; echo N >new/n"
    assert box.sh(script, "--current-files") == "A\na\nr\nnew:\nn\n\nsrc:\na\n"
    assert box.json("show")["drift"][0].startswith("the code: changed src/a")
    box.cordon("diff")
    box.cordon("apply", "--yes")
    assert (box.project / "new/n").read_text() == "N\n" and (box.project / "src/a").read_text() == "A\n"


@WORKSPACES
def test_changes_are_against_the_project_and_spare_what_the_run_never_saw(project, workspace):
    box = project
    prepare(box, f"defaults: {{workspace: {workspace}}}", setup=BUILD)
    before = tree(box.project)
    box.sh("rm -r src build; mkdir src; echo fixed >src/a; echo mine >.env", "--name", "fix")
    assert box.sh("cat src/a; ls src", "--from", "fix") == "fixed\na\n"
    assert "-a\n+fixed" in box.cordon("diff", "fix").stdout
    box.cordon("apply", "--yes", "--ignored")
    del before["src/b"]
    assert tree(box.project) == {**before, "src/a": (before["src/a"][0], b"fixed\n")}


def test_an_edit_by_the_user_meanwhile_is_a_conflict(project):
    prepare(project)
    process = project.start("echo up; read x; echo agent >src/a; echo agent >src/b", stdin=subprocess.PIPE)
    project.host("echo user >src/a; rm src/b")
    process.communicate("\n")
    project.cordon("diff")
    error = project.cordon("apply", "--yes", status=None).stderr
    assert "src/a" in error and "src/b" in error and (project.project / "src/a").read_text() == "user\n"


def test_roles_hold_on_a_snapshot(project):
    box = project
    box.write("src/b.bak", "b\n")
    prepare(box, "roles: {discovery: {hide: [src/b, 'build/**']}}", setup=BUILD, include=["src/b", "build/**"])
    assert box.sh("cat src/b src/b.bak") == "b\nb\n"
    script = "ls src; test ! -e build/a; /opt/tool/cat src/a; cp /bin/cat /tmp; ! touch x && ! /tmp/cat src/a"
    assert box.sh(script, "--role", "discovery") == "a\na\n"
    granted = box.write(box.root / "corpus/seed", "seed\n")
    assert box.sh(f"cat {granted}; test ! -e /usr/bin/python3", "--read", granted.parent) == "seed\n"


def test_what_any_role_hides_stays_out_of_set_up_and_the_snapshot(project):
    project.write("secrets/db", "canary")
    prepare(project, "roles: {discovery: {hide: ['secrets/**']}}", setup=["cp -r . /copy"])
    assert "canary" not in str(tree(project.state / "snapshots/trees"))


def test_what_set_up_did_to_the_code_is_no_change_of_the_runs(project):
    prepare(project, setup=["rm src/b; echo more >>src/a; echo made >made"])
    project.sh("mv src moved; mv moved src; touch made")
    assert project.json("show")["changeset"]["files"] == 0
    project.host("rm README; echo edited >.gitignore")
    project.sh("echo hello >README; printf 'build\\n*.log\\n.env\\n' >.gitignore", "--current-files")
    assert project.json("show")["changeset"]["files"] == 2


def test_going_on_over_a_newer_snapshot_outdates_its_build(project):
    prepare(project, setup=BUILD)
    project.sh("echo fixed >src/a; echo stale >build/a", "--name", "first")
    project.write("README", "newer")
    project.cordon("prepare")
    assert project.sh("test src/a -nt build/a; cat src/a build/a", "--from", "first") == "fixed\na\n"


def test_checks_run_on_the_runs_snapshot(project):
    box = project
    report = prepare(box, "defaults: {checks: ['/opt/tool/cat build/a src/b && grep -q fixed src/a']}", setup=BUILD)
    box.sh("echo fixed >src/a", "--name", "good")
    box.sh("echo wrong >src/a", "--name", "bad")
    assert "the check" in box.refusal("apply", "bad", "--yes")
    box.write("src/b", "edited since\n")
    assert "edited since" in box.cordon("apply", "good", "--yes").stderr
    box.sh("echo fixed again >src/a", "--current-files", "--name", "late")
    box.cordon("snapshots", "remove", report["snapshot"])
    assert "need the snapshot" in box.refusal("apply", "late", "--yes")


def test_concurrent_runs_share_a_snapshot_which_cannot_be_removed_meanwhile(project):
    box = project
    short = prepare(box, setup=BUILD)["snapshot"].split(":")[1][:8]
    script = "echo {} >build/a; stat -c %i /opt/tool/cat; read x; cat build/a"
    runs = [box.start(script.format(i), stdin=subprocess.PIPE) for i in range(4)]
    assert box.json("snapshots")[0]["in_use"] and "in use" in box.refusal("snapshots", "remove", short)
    assert [run.communicate("\n")[0] for run in runs] == [f"{i}\n" for i in range(4)]
    box.cordon("snapshots", "remove", short)
    assert box.json("snapshots") == [] and "no snapshot here" in box.refusal("run", "true")
    assert ran(box.json("prepare")) == [] and box.json("snapshots", "prune") == {"removed": 0}
    box.cordon("snapshots", "remove", short)
    assert box.json("snapshots", "prune")["removed"] and not list(box.state.glob("snapshots/layers/*"))
    assert ran(box.json("prepare")) == ["base", "setup 1 of 1"]


def test_verify_finds_damage_and_a_rebuild_mends_it(project):
    box = project
    path = tree_of(box, prepare(box, setup=BUILD)["snapshot"])
    (path / "workspace/build/a").write_text("tampered")
    assert "changed workspace/build/a" in box.cordon("snapshots", "verify", status=1).stdout
    assert "damaged" in box.refusal("snapshots", "export", box.root / "x.tar")
    box.cordon("prepare", "--rebuild")
    assert "intact" in box.cordon("snapshots", "verify").stdout
    (path / "snapshot.json").chmod(0o644)
    (path / "snapshot.json").write_text('{"format": 1}')
    assert "altered" in box.refusal("run", "true")


@pytest.mark.parametrize("receiver", ["user", "root"])
def test_one_file_carries_an_environment_to_another_machine(project, make_box, receiver):
    box, other = project, make_box(receiver)
    report = prepare(box, setup=BUILD + ["ln build/a build/twin; ln -s /nowhere build/link"])
    box.cordon("snapshots", "export", box.root / "carried")
    assert "exists" in box.refusal("snapshots", "export", report["snapshot"], box.root / "carried")
    for name in ("src/a", "src/b", ".gitignore", "cordon.yaml", "cordon.lock", "build/stale"):
        other.write(name, (box.project / name).read_bytes())
    other.host("git init -q")
    other.cordon("trust", "--yes")
    carried = other.give(other.root / shutil.copy(box.root / "carried", other.root))
    (box.root / "base.tar").unlink()
    assert "snapshots import" in other.refusal("run", "true")
    assert other.json("snapshots", "import", carried)["id"] == report["snapshot"]
    assert other.sh("/opt/tool/cat build/a ~/cache; ls build; test ! src/a -nt build/a") == "a\na\na\nlink\ntwin\n"
    assert other.json("show")["snapshot"] == report["snapshot"]


def test_import_refuses_what_is_not_a_whole_snapshot(project):
    box = project
    path = tree_of(box, prepare(box, setup=BUILD)["snapshot"])
    altered = box.root / "altered"
    shutil.copytree(path, altered, symlinks=True)
    (altered / "workspace/src/a").write_text("tampered")
    subprocess.run(["tar", "cf", box.root / "altered.tar", "-C", altered, "."], check=True)
    box.cordon("snapshots", "export", box.root / "whole")
    box.write(box.root / "cut", (box.root / "whole").read_bytes()[:50000])
    box.write(box.root / "other", tar(entry("file", "x")))
    box.cordon("snapshots", "remove", path.name)
    assert "changed workspace/src/a" in box.refusal("snapshots", "import", box.root / "altered.tar")
    for name in ("cut", "other", "absent"):
        assert name in box.refusal("snapshots", "import", box.root / name)
    assert box.json("snapshots") == [] and not list(box.state.glob("snapshots/work/import*"))
