"""What is hidden in the working tree cannot be read from git's objects either, and git still works."""

import os
import shutil
import signal
import subprocess

import pytest
from box import tree, wait_for
from pinning import prepare

SUBMODULE = "git -c protocol.file.allow=always submodule -q"
# Every object that git can find, and then every pack and loose object by itself, whatever its index or name says.
DUMP = r"""
git --no-replace-objects cat-file --batch-all-objects --batch
objects=$(git rev-parse --path-format=absolute --git-path objects)
format=$(git rev-parse --show-object-format)
raw=$(mktemp -d) && git init -q --bare --object-format=$format $raw
for pack in $(find $objects -name '*.pack'); do git -C $raw unpack-objects -q <$pack; done
git -C $raw cat-file --batch-all-objects --batch
find $objects -type f -path '*/??/*' -exec python3 -c '
import sys, zlib
for path in sys.argv[1:]: sys.stdout.buffer.write(zlib.decompress(open(path, "rb").read()))' {} +
"""
TOKEN = "ghp_" + "canary0123456789AbCdEfGhIjKlMnOpQrSt"


def role(box, text):
    return "--policy", box.policy(f"defaults: {{{text}}}")


def objects(box, *flags, where="."):
    return box.sh(f"cd {where}\n{DUMP}", *flags, errors="replace")


def assert_withheld(box, *flags, where=".", visible="hello"):
    assert "canary" in box.host(f"cd {where}\n{DUMP}", errors="replace")
    inside = objects(box, *flags, where=where)
    assert visible in inside
    assert "canary" not in inside


def track_secret(box):
    box.write(".env", "KEY=canary-1\n")
    box.commit()
    box.host("echo KEY=canary-2 >.env; echo more >>README; git commit -qam second")


def ignore_secret(box):
    box.write(".gitignore", ".env\n")
    box.commit()
    box.write(".env", "KEY=canary\n")


def put_git_on_path(box, script):
    """The host's git becomes this script. The sandbox still has the real one, as /usr/bin/git."""
    box.write(box.root / "bin/git", f"#!/bin/sh\n{script}\n", 0o755)
    return {"PATH": f"{box.root}/bin:/usr/bin:/bin"}


def packs(box):
    return {path.name: path.stat().st_ino for path in box.state.glob("bases/*/objects/*/objects/pack/*.pack")}


@pytest.mark.both_tiers
@pytest.mark.parametrize("format", ["sha1", "sha256"])
def test_no_version_of_a_hidden_file_is_readable(box, format):
    box.host(f"git init -q -b main --object-format={format}")
    track_secret(box)
    box.host("echo KEY=canary-3 >.env; git stash -q; git gc -q; echo KEY=canary-4 >.env; git add .env")
    before = tree(box.project, skip=())
    assert_withheld(box)
    script = "git rev-parse HEAD; git log -p --all; git diff --cached; git stash show -p; git cat-file -p HEAD:.env"
    shown = box.sh(script + "; git show HEAD:.env || :")
    assert shown.startswith(box.host("git rev-parse HEAD")) and "+more" in shown and "canary" not in shown
    assert tree(box.project, skip=()) == before


WAYS = {
    "staged": "git add -f .env",
    "reset": "git add -f .env; git reset -q",
    "earlier version": "git add -f .env; git reset -q; echo KEY=other >.env",
    "packed while unreachable": "git add -f .env; git gc -q; git reset -q; echo KEY=other >.env",
    "stashed away": "git stash -qa",
    "staged and stashed away": "git add -f .env; git stash -q",
    "only in the index": "git add -f .env; rm .env",
    "split index": "git add -f .env; git update-index --split-index; rm .env",
    "reflog": "git add -f .env; git commit -qm x; git reset -q HEAD~; echo KEY=other >.env",
    "another name": "cp .env notes; git add notes; git commit -qm x; git rm -q notes; git commit -qm y",
    "renamed": """mv .env a; git add a; git commit -qm x; git mv a .env; git commit -qm y
        echo KEY=other >.env; git commit -qam z""",
    "merge": """git switch -qc side; git commit -q --allow-empty -m x; git switch -q main
        git merge -q --no-ff --no-commit side; git add -f .env; git commit -qm y; echo KEY=other >.env""",
    "ref to a tree": "git add -f .env; git update-ref refs/kept $(git write-tree); git reset -q; echo x >.env",
    "tag of a tree": "git add -f .env; git tag -am x kept $(git write-tree); git reset -q; echo x >.env",
    "another worktree": "git worktree add -q ../other; cd ../other; echo canary-2 >.env; git add -f .env",
    "in a hidden directory": "mkdir .aws; echo canary-2 >.aws/a; cp .aws/a b; git add b; rm b",
    "delta": """seq 2000 >notes; cat notes >>.env; git add -f .env notes; git commit -qm x
        git repack -qadf; git verify-pack -v .git/objects/pack/*.idx | grep -q 'chain length'""",
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("has_run_before", [False, True])
def test_each_way_into_the_objects(user_box, way, has_run_before):
    ignore_secret(user_box)
    if has_run_before:
        user_box.sh("true")
    user_box.host(WAYS[way])
    assert_withheld(user_box)
    user_box.sh("git log -p --all --reflog; git status; git diff --cached")


@pytest.mark.parametrize(
    "path, text",
    [("prod.tfvars", "canary"), ("notes.txt", TOKEN), (".npmrc", "//example.test/:_authToken=canary")],
)
def test_an_untracked_secret_in_a_stash(user_box, path, text):
    user_box.commit()
    user_box.write(path, text + "\n")
    user_box.write("draft", "a draft\n")
    user_box.host("git stash -qu")
    assert_withheld(user_box)
    assert user_box.sh("git show 'stash^3:draft'") == "a draft\n"


def test_a_scrubbed_file(box):
    box.write(".npmrc", "fund=false\n//example.test/:_authToken=canary\n")
    box.commit()
    assert_withheld(box)
    assert box.sh("git status --short; head -1 .npmrc") == "fund=false\n"


def test_the_roles_patterns_decide(user_box):
    box = user_box
    box.commit()
    box.host("git switch -qc fix; mkdir answers; echo canary >answers/a; git add -A; git commit -qm x; git switch -q -")
    assert "canary" in objects(box)
    assert_withheld(box, *role(box, "hide: [answers/]"))
    assert "canary" in objects(box)


def test_a_deleted_backup_of_what_the_role_hides_is_withheld(user_box):
    for name in ("data/c.csv.bak", "x.token~", "answers.old/a"):
        user_box.write(name, f"canary {name}\n")
    user_box.commit()
    user_box.host("git rm -qr data x.token~ answers.old; git commit -qm gone")
    assert_withheld(user_box, *role(user_box, "hide: ['data/*.csv', '*.token', answers/]"))


def test_a_deleted_backup_of_a_key_file_is_withheld(user_box):
    key = user_box.write("conf/model", "present")
    user_box.write("conf/model.bak", "canary")
    user_box.commit()
    user_box.host("git rm -q conf/model.bak; git commit -qm gone")
    assert_withheld(user_box, "--policy", user_box.policy(f"models: {{anthropic: {{key: {{file: {key}}}}}}}"))


def test_reveal_shows_the_history_too(user_box):
    track_secret(user_box)
    user_box.write(".netrc", "another secret\n")
    assert_withheld(user_box)
    assert user_box.sh("git show HEAD~:.env", *role(user_box, "reveal: [.env]")) == "KEY=canary-1\n"


@pytest.mark.both_tiers
def test_a_blob_that_becomes_secret_leaves_the_packs_but_not_a_held_base(box):
    ignore_secret(box)
    box.host("echo canary-2 >notes; git add notes; git commit -qm x; git rm -q notes; git commit -qm y")
    earlier = box.start("echo started; read go; git show HEAD~:notes", stdin=subprocess.PIPE)
    box.write(".env", "canary-2\n")
    assert_withheld(box)
    assert earlier.communicate("\n")[0] == "canary-2\n"


@pytest.mark.both_tiers
def test_a_first_secret_while_another_run_holds_the_projects_own_objects(box):
    box.commit()
    box.host("echo canary | git hash-object -w --stdin")
    earlier = box.start("echo started; read go", stdin=subprocess.PIPE)
    box.write(".env", "a secret\n")
    assert_withheld(box)
    (box.project / ".env").unlink()
    assert "canary" in objects(box)
    earlier.communicate("\n")


def test_the_twin_of_a_visible_file_stays(user_box):
    box = user_box
    box.write(".env.example", "KEY=canary\n")
    box.write(".env", "KEY=canary\n")
    box.commit()
    assert box.sh("git show HEAD:.env.example") == "KEY=canary\n"
    box.host("git rm -q .env.example")
    assert_withheld(box)


@pytest.mark.both_tiers
def test_a_linked_worktree(box):
    track_secret(box)
    box.host("git worktree add -q ../linked; echo canary-3 >new; git add new")
    box.project = box.home / "linked"
    assert_withheld(box)
    box.host("echo canary-4 >a; git add a; git commit -qm x; git rm -q a; git commit -qm y")
    assert "canary-4" in objects(box)
    box.write(".netrc", "canary-4\n")
    assert_withheld(box)
    box.sh("echo x >>README; git commit -qam inside; git gc -q")


@pytest.mark.parametrize("where", ["submodule", "within the submodule", "not checked out", "nested"])
def test_other_repositories(box, where):
    box.commit()
    library = box.project / "library" if where == "nested" else box.home / "library"
    box.write(library / "README", "hello\n")
    box.write(library / ".env", "canary\n")
    box.host("git init -q; git add -A; git commit -qm library", cwd=library)
    if where != "nested":
        box.host(f"{SUBMODULE} add {library}; git commit -qm library")
    if where == "within the submodule":
        box.project /= "library"
        assert_withheld(box)
    elif where == "not checked out":
        box.host(f"{SUBMODULE} deinit library")
        assert_withheld(box, where=".git/modules/library")
    else:
        assert_withheld(box, where="library")


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none"])
def test_an_incomplete_clone(user_box, option):
    box = user_box
    track_secret(box)
    box.host(f"git config uploadpack.allowFilter true; git clone -q {option} file://$PWD ../clone")
    box.project = box.home / "clone"
    inside = box.sh("git log --oneline; git gc -q; git cat-file --batch-all-objects --batch", errors="replace")
    assert "hello" in inside and "canary" not in inside


def test_a_snapshot(box):
    track_secret(box)
    prepare(box, base="host")
    assert_withheld(box)


def test_the_workspace_as_a_copy(box):
    track_secret(box)
    assert_withheld(box, *role(box, "workspace: copy"))


def test_other_copies_that_git_keeps(user_box):
    box = user_box
    oid, other = "ab" * 32, "cd" * 32
    for path, one, text in (".env", oid, "canary"), ("picture", other, "a picture"):
        box.write(path, f"version https://git-lfs.github.com/spec/v1\noid sha256:{one}\nsize 7\n")
        box.write(f".git/lfs/objects/{one[:2]}/{one[:2]}/{one}", text)
    box.commit()
    for path in "COMMIT_EDITMSG", "rr-cache/1/preimage", "lost-found/other/1":
        box.write(f".git/{path}", "canary\n")
    assert box.sh("grep -rh -e canary -e 'a picture' .git") == "a picture\n"


@pytest.mark.both_tiers
def test_git_works_and_its_commits_apply(box):
    track_secret(box)
    box.host(
        """git switch -qc side HEAD~; echo KEY=canary-side >.env; git commit -qam secret; git switch -qc topic main~
        echo topic >topic; git add topic; git commit -qm topic; git switch -q main"""
    )
    box.sh(
        """git switch -q side; git switch -q main; test -z "$(git status --short)"
        git switch -q topic; git rebase -q main; git switch -q main; git merge -q topic
        echo inside >>README; git diff; git stash -q; git stash pop -q; git add -A; git commit -qm inside
        git blame README; git log -p --all; git gc -q; git clone -q . /tmp/clone; test ! -s /tmp/clone/.env
        git worktree add -q /tmp/tree side; git worktree remove /tmp/tree"""
    )
    box.cordon("diff")
    branch = box.json("apply", "--commits")["branch"]
    assert box.host(f"git diff --name-only main {branch}; git fsck --no-dangling") == "README\ntopic\n"
    assert box.host(f"git show {branch}:.env") == "KEY=canary-2\n"


@pytest.mark.parametrize("is_linked", [False, True])
def test_switching_branches_leaves_secret_and_marked_files_alone(box, is_linked):
    box.write(".npmrc", "fund=false\n//example.test/:_authToken=canary\n")
    box.write("local", "committed\n")
    track_secret(box)
    box.host(
        """git switch -qc side; mkdir .aws; echo canary >'.aws/a [1]'; echo x >>.env; echo _password=canary >>.npmrc
        git add -A; git commit -qm secrets; git switch -q main"""
    )
    if is_linked:
        box.host("git switch -q --detach; git worktree add -q ../linked main")
        box.project = box.home / "linked"
    box.host("git update-index --skip-worktree local; echo edited >local")
    script = "git switch -q side; git status -s; git switch -q main; git merge -q side; git reset -q --hard HEAD~2"
    assert box.sh(f"{script}; git status -s; head -qn1 .npmrc local; ls -A") == (
        "fund=false\nedited\n.git\n.npmrc\nREADME\nlocal\n"
    )


def test_git_runs_only_when_there_is_something_to_do(user_box):
    box = user_box
    broken = put_git_on_path(box, "exit 1")

    def runs_git():
        return "git will not work inside" in box.cordon("run", "true", env=broken).stderr

    box.commit()
    assert not runs_git() and not list(box.state.glob("bases/*/objects"))
    box.write(".env", "canary\n")
    assert runs_git()
    box.sh("true")
    assert not runs_git()
    box.write("README", "edited\n")
    assert not runs_git()


def test_a_stash_without_secrets_changes_nothing(user_box):
    user_box.commit()
    user_box.host("echo more >>README; git stash -q; echo loose | git hash-object -w --stdin")
    assert "loose" in objects(user_box) and not packs(user_box)


def test_if_git_fails_the_objects_are_left_out_until_it_works(box):
    track_secret(box)
    broken = put_git_on_path(box, "echo made-up fault >&2; exit 1")
    for _ in range(2):
        result = box.cordon("run", "find", ".git/objects", "-type", "f", env=broken)
        assert result.stdout == "" and "are left out" in result.stderr and "made-up fault" in result.stderr
    assert_withheld(box)


def test_the_first_pass_shows_progress_and_can_be_stopped(user_box):
    box = user_box
    track_secret(box)
    process = box.popen([box.program, "run", "echo", "started"], env=put_git_on_path(box, "exec sleep 100"))
    assert "removing secrets" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    wait_for(lambda: process.poll() is not None)
    assert process.returncode != 0 and process.stdout.read() == ""
    assert_withheld(box)


def test_new_commits_are_added_and_small_packs_are_joined(user_box):
    box = user_box
    track_secret(box)
    box.sh("true")
    first = packs(box)
    for number in range(20):
        box.host(f"echo canary-{number}-more >.env; echo {number} >>README; git commit -qam {number}")
        assert box.sh("git show HEAD:README | tail -1") == f"{number}\n"
        assert number > 5 or first.items() < packs(box).items()
    assert len(packs(box)) < 10
    assert_withheld(box)
    assert "canary" not in box.sh("git log -p")


def test_a_large_pack_without_secrets_is_linked_and_left_as_it_is(box):
    box.write("large", os.urandom(9 << 20))
    ignore_secret(box)
    box.host("git gc -q; chmod 400 .git/objects/pack/*.pack; git add -f .env")
    (pack,) = box.project.glob(".git/objects/pack/*.pack")
    assert_withheld(box)
    assert packs(box)[pack.name] == pack.stat().st_ino and pack.stat().st_mode & 0o777 == 0o400


def test_the_repositorys_settings_and_alternates_are_not_followed(user_box):
    box = user_box
    box.write("private", "canary\n")
    box.commit()
    box.host("git clone -q --shared --no-checkout . ../borrower")
    lender, box.project = box.project, box.home / "borrower"
    box.write(".env", "a secret\n")
    box.host("git config core.fsmonitor 'touch ran'; git config log.showRoot false")
    result = box.cordon("run", "sh", "-c", "git cat-file --batch-all-objects --batch", errors="replace")
    assert "canary" not in result.stdout and not (box.project / "ran").exists()
    assert box.sh("git show HEAD:private", "--read", lender) == "canary\n"


def test_root_in_another_users_project(root_box):
    track_secret(root_box)
    subprocess.run([shutil.which("chown"), "-R", "61234:61234", root_box.project], check=True)
    inside = root_box.sh(f"echo x >>README; git commit -qam inside; {DUMP}", errors="replace")
    assert "hello" in inside and "canary" not in inside


@pytest.mark.parametrize("name", [".env", "prod.tfvars"])
def test_a_worktree_keeps_what_the_main_checkout_hides(box, name):
    box.commit()
    box.write(name, f"token = {TOKEN}\n")
    box.write("notes", f"token = {TOKEN}\n# more\n")
    box.host(f"git add -A; git commit -qm one; git rm -q --cached {name}; git rm -q notes; echo '# more' >>{name}")
    box.host(f"echo {name} >.gitignore; git add -A; git commit -qm two; git worktree add -q ../tree")
    box.project = box.home / "tree"
    assert_withheld(box)
    assert "canary" not in box.sh("git log -p; cat ../project/.git/objects/*/* || :", "--read", box.home / "project")


@pytest.mark.parametrize("how, grant", [("--separate-git-dir ../apart", "apart"), ("--shared", "project/.git/objects")])
def test_a_granted_git_directory_works_and_shows_no_secret(box, how, grant):
    track_secret(box)
    box.host(f"git clone -q {how} . ../clone")
    box.project = box.home / "clone"
    flags = "--read", box.home / grant
    assert_withheld(box, *flags)
    assert box.sh(f"find {box.home / grant} -type f; echo new >>README; git commit -qam new", *flags) == ""
    run = box.json("show")["id"]
    box.cordon("apply", run, "--commits")
    assert box.host(f"git diff --name-only HEAD cordon/{run}") == "README\n"


def test_a_reflog_loses_the_credentials_of_a_pull(box):
    box.commit()
    box.sh("true")
    box.host("git update-ref -m 'pull https://me:canary@example.test/r main' HEAD $(git commit-tree -m . HEAD^{tree})")
    for _ in range(2):
        logs = box.sh("git reflog --all; grep -r . .git/logs")
        assert "pull https://example.test/r main" in logs and "canary" not in logs
        box.host("touch README")
