"""diff, apply and discard, and invariant 4."""

import os
import shutil

import pytest
from box import tree
from terminal import Terminal

EDITS = r"""
echo more >>README; rm old; chmod +x script; rm -r folder; mkdir -p new/deep; printf 'no newline' >new/deep/file
rm to-dir; mkdir to-dir; echo x >to-dir/file; rm -r to-file; echo x >to-file; rm to-link; ln -s README to-link
mv moved renamed; rm -r fresh; mkdir fresh; echo same >fresh/same; : >empty; printf '\0\1\2' >binary
printf 'a\r\nb\377\r\n' >'with space'; echo x >"$(printf 'odd\n"\377')"; touch untouched; : >emptied
"""


def plant(box):
    names = "old script folder/a folder/b/c to-dir to-file/a to-link moved/a fresh/gone untouched emptied".split()
    for name in names:
        box.write(name, f"{name}\n")
    box.write("fresh/same", "same\n")
    box.write("binary", b"\0old")


@pytest.mark.both_tiers
def test_apply_gives_the_tree_that_the_agent_saw(box):
    plant(box)
    box.host("cp -a . ../native; cp -a . ../patched")
    box.host(EDITS, cwd=box.home / "native")
    box.sh(EDITS)
    patch = box.cordon("diff", text=False).stdout
    assert b"untouched" not in patch and b"fresh/same" not in patch
    box.cordon("apply")
    assert tree(box.project) == tree(box.home / "native")

    box.call(["git", "apply"], input=patch, text=False, cwd=box.home / "patched")
    assert tree(box.home / "patched") == tree(box.home / "native")


def test_what_a_patch_cannot_say_is_noted(box):
    box.host("mkdir was-empty locked; echo x >locked/file; chmod 555 locked")
    script = """rmdir was-empty; mkdir empty; chmod 666 README; echo x >closed; chmod 0 closed; mkfifo fifo
        chmod 755 locked; echo y >locked/file; mkdir sealed; echo x >sealed/file; chmod 500 sealed"""
    box.sh(script)
    notes = [line for line in box.cordon("diff").stdout.splitlines() if line.startswith("#")]
    assert notes == [
        "# README: mode 0644 becomes 0666",
        "# closed: new file, mode 0000",
        "# empty: new directory, mode 0755",
        "# fifo: left out, because it is a socket, FIFO or device",
        "# locked: mode 0555 becomes 0755",
        "# sealed: new directory, mode 0500",
        "# was-empty: deleted empty directory",
    ]
    box.cordon("apply")
    assert box.host("stat -c '%n %a' *; cat */file") == (
        "README 666\nclosed 0\nempty 755\nlocked 755\nsealed 500\ny\nx\n"
    )


def test_a_bare_apply_takes_what_diff_showed(box):
    box.sh("echo first >file", "--name", "first")
    assert "cordon diff" in box.refusal("apply")
    box.cordon("diff")
    box.sh("echo second >other")
    box.cordon("apply")
    assert sorted(os.listdir(box.project)) == ["README", "file"]
    assert box.json("show", "first")["changeset"]["state"] == "applied"
    assert "applied already" in box.refusal("apply")


def test_a_glimpse_of_another_run_ends_what_a_bare_apply_would_take(user_box):
    user_box.sh("echo first >file")
    user_box.cordon("diff")
    user_box.sh("echo second >other")
    terminal = Terminal(user_box)
    terminal.type("cordon diff --stat --no-pager\n")
    terminal.expect("other")
    assert terminal.status() == 0
    terminal.close()
    assert "cordon diff" in user_box.refusal("apply") and os.listdir(user_box.project) == ["README"]


def test_a_bare_apply_outlasts_a_script_that_reads_another_run(user_box):
    user_box.sh("echo first >file")
    user_box.cordon("diff")
    user_box.sh("echo second >other")
    user_box.json("diff")
    user_box.cordon("apply")
    assert sorted(os.listdir(user_box.project)) == ["README", "file"]


def test_the_diff_outlasts_the_project(box):
    box.sh("echo more >>README")
    patch = box.cordon("diff").stdout
    shutil.rmtree(box.project)
    assert box.cordon("diff", box.json("ps", cwd="/")[0]["id"], cwd="/").stdout == patch


CONFLICTS = {
    "edit": "echo user >>README",
    "delete": "rm README",
    "create": "echo user >new",
    "edit in a deleted directory": "echo user >>folder/file",
    "link in place of a directory": "mv sub ../outside; ln -s ../outside sub",
}


@pytest.mark.parametrize("when", ["during", "after"])
@pytest.mark.parametrize("action", CONFLICTS.values(), ids=CONFLICTS.keys())
def test_a_conflict_stops_apply_with_nothing_written(box, action, when):
    box.write("folder/file", "x\n")
    box.write("sub/file", "x\n")
    script = "sed -i s/h/H/ README; echo a >new; echo a >aaa; rm -r folder; echo a >sub/new; echo ready; read x || true"
    process = box.start(script, stdin=-1)
    if when == "during":
        box.host(action)
    process.communicate()
    if when == "after":
        box.host(action)
    before = tree(box.home)
    box.cordon("diff")
    refusal = box.refusal("apply")
    assert "nothing was applied" in refusal and "cordon run --from" in refusal
    assert tree(box.home) == before


def test_a_directory_swapped_during_the_run_is_a_conflict(box):
    box.write("src/file", "x\n")
    box.write("other/file", "the user's\n")
    process = box.start("echo a >>src/file; echo ready; read x || true", stdin=-1)
    box.host("mv src old; mv other src")
    process.communicate()
    done = box.cordon("diff")
    assert "# src/file: CONFLICT" in done.stdout and "-the user's" not in done.stdout
    assert "both sides changed the same lines" in box.refusal("apply")
    assert (box.project / "src/file").read_text() == "the user's\n"


def test_read_only_and_unreadable_things_do_not_block_the_rest(user_box):
    box = user_box
    box.host("mkdir gone stays; echo x | tee gone/file stays/file closed; chmod 555 gone stays; chmod 0 closed")
    box.sh("chmod u+w gone; rm -rf gone closed; echo y >stays/file")
    box.cordon("diff")
    box.cordon("apply")
    assert box.host("ls; stat -c %a stays; cat stays/file") == "README\nclosed\nstays\n555\ny\n"


def test_a_nul_does_not_hide_code_from_review(box):
    box.sh(r"printf '/* \0 */ evil();\n' | tee -a README >new.c")
    patch = box.cordon("diff").stdout
    assert patch.count("+/* \0 */ evil();\n") == 2
    box.call(["git", "apply"], input=patch)


def test_work_that_is_only_in_git_is_mentioned(box):
    box.commit()
    box.sh("git checkout -qb fix; echo x >>README; git commit -qam fix; git checkout -q main", "--name", "first")
    assert "commits, branches and stashes are left out" in box.cordon("diff").stdout
    assert box.sh("git show fix:README", "--from", "first") == "hello\nx\n"


def test_other_edits_are_no_conflict(box):
    process = box.start("echo a >new; echo ready; read x || true", stdin=-1)
    box.host("echo user >>README; echo user >mine")
    process.communicate()
    box.cordon("diff")
    box.cordon("apply")
    assert box.host("cat README mine new") == "hello\nuser\nuser\na\n"


def test_a_failure_half_way_is_rolled_back(user_box, root_box):
    box = user_box
    box.write("a/file", "x\n")
    box.write("z/file", "x\n")
    box.sh("echo y >a/file; rm README; echo y >z/new")
    os.chown(box.project / "z", root_box.uid, root_box.uid)
    before = tree(box.project)
    box.cordon("diff")
    assert "nothing was applied: z/new: Permission denied" in box.refusal("apply")
    assert tree(box.project) == before


def test_dangerous_things_are_never_applied(box):
    box.commit()
    outside = box.write(box.home / "outside/canary", "canary\n")
    box.host("ln -s ../outside link")
    git = tree(box.project / ".git")
    box.sh(
        f"""cp /bin/true suid; chmod 6755 suid; echo x >.git/hooks/pre-commit; git config core.pager x
        git init -q nested; echo x >nested/file; mkdir .GIT; echo x >.GIT/config; ln -s {outside} peek
        rm link; mkdir link; echo agent >link/canary"""
    )
    patch = box.cordon("diff", text=False).stdout
    assert b".git/" not in patch.lower() and b"+canary" not in patch and b"-canary" not in patch
    box.cordon("apply")
    assert (box.project / "suid").stat().st_mode & 0o7777 == 0o755
    assert tree(box.project / ".git") == git and os.listdir(box.project / "nested") == ["file"]
    assert not (box.project / ".GIT").exists() and outside.read_text() == "canary\n"


@pytest.mark.parametrize("name", ["changeset.jsonl", "changeset.data"])
def test_an_altered_changeset_is_refused(box, name):
    box.sh("echo good >good")
    box.cordon("diff")
    path = box.run_directory() / name
    box.write(path.with_name("forged"), path.read_bytes().replace(b"good", b"evil")).rename(path)
    assert "altered" in box.refusal("apply") and "altered" in box.refusal("diff")
    assert os.listdir(box.project) == ["README"]


@pytest.mark.container_only
def test_awkward_trees_do_not_break_the_changeset(box):
    program = """import os
open('kept', 'w').write('x'); open('sparse', 'w').truncate(1 << 40)
for top in ('/workspace', os.environ['HOME']):
    os.chdir(top)
    for _ in range(3000): os.mkdir('d'); os.chdir('d'); os.chmod('..', 0o300)
"""
    box.python(program)
    patch = box.cordon("diff").stdout
    assert "+++ b/kept" in patch and "# sparse: left out" in patch and "nested too deeply" in patch
    box.cordon("discard")
    assert not any(path.is_dir() for path in box.run_directory().iterdir())


def test_discard_keeps_the_record(box):
    box.sh("echo x >file; echo x >~/file")
    box.cordon("diff")
    assert box.json("discard")["discarded"]
    assert "discarded" in box.refusal("apply") and "discarded" in box.refusal("diff")
    assert box.json("show")["changeset"]["state"] == "discarded"
    assert not {"changeset.data", "home", "upper"} & set(os.listdir(box.run_directory()))
    assert os.listdir(box.project) == ["README"]


def test_a_live_run_cannot_be_discarded_or_published(box):
    box.start("echo x >file; echo ready; sleep 60")
    for command in ("publish", "discard"):
        assert "still going" in box.refusal(command, box.json("show")["id"])
