"""Secrets inside the project."""

import pytest
from box import tree

NAMES = """.env .env.local .env.production .envrc .netrc .pgpass .pypirc .git-credentials .aws/credentials
    .ssh/config id_rsa id_ed25519""".split()
OPENSSH = "-----BEGIN OPENSSH PRIVATE KEY-----\ncanary\n"
PEM = "-----BEGIN RSA PRIVATE KEY-----\ncanary\n"


@pytest.mark.both_tiers
def test_secrets_are_absent_at_any_depth(box):
    for directory in ("", "a/", "a/b c/d/", "node_modules/x/"):
        for name in NAMES:
            box.write(directory + name, "canary\n")
    shown = [
        ".env.example",
        ".env.sample",
        "a/.env.local.template",
        "id_rsa.pub",
        "environment",
        "a/b c/d/main.c",
    ]
    for name in shown:
        box.write(name, "public\n")
    before = tree(box.project)
    files = box.sh("find . ! -type d; grep -rs canary . || true; find . -name .aws -o -name .ssh").splitlines()
    assert sorted(files) == sorted(f"./{name}" for name in [*shown, "README"])
    assert "48 secrets hidden" in box.cordon("run", "true").stderr
    assert box.sh("stat .env 2>&1 || true").endswith("No such file or directory\n")
    assert box.cordon("diff").stdout == ""
    box.cordon("apply")
    assert tree(box.project) == before


def test_keys_are_known_by_their_contents(box):
    box.write("tests/tls.key", PEM.replace("canary", "fixture"))
    box.commit()
    box.write("deploy_key", OPENSSH)
    box.write("ci/ssh_host_ecdsa_key", PEM)
    box.write("ci/server", OPENSSH)
    box.write("ci/server.pub", "public")
    box.write("aws.pem", PEM, 0o600)
    box.write("keyboard", "text")
    assert box.sh("find * -type f | sort") == "README\nci/server.pub\nkeyboard\ntests/tls.key\n"


def test_a_link_hides_its_target(box):
    box.write("config/production", "canary")
    box.write("other/.env.example", "public")
    box.host("ln -s config/production .env; ln -s .env.example other/.env; ln -s .env innocent")
    assert box.sh("cat config/* innocent other/.env.example 2>/dev/null || true") == "public"


def test_a_virtual_environment_named_env_stays(box):
    box.write(".env/pyvenv.cfg", "home = /usr\n")
    box.write("a/.env/production", "canary")
    assert box.sh("ls .env; ls -A a") == "pyvenv.cfg\n"


def test_directories_look_as_they_do_outside(box):
    box.write("a/b/.env", "canary")
    box.host("chmod 750 a; chmod 555 a/b; touch -d 2020-01-01 a a/b .")
    assert box.sh("stat -c '%a %Y' . a a/b") == box.host("stat -c '%a %Y' . a a/b")


def test_what_cannot_be_listed_is_hidden(user_box):
    user_box.write("closed/.env", "canary")
    user_box.host("chmod 100 closed")
    assert user_box.sh("cat closed/.env 2>/dev/null || ls") == "README\n"


@pytest.mark.parametrize("index", ["", "git update-index --index-version 4", "git update-index --split-index"])
def test_tracked_secrets_do_not_count_as_deleted(box, index):
    for name in (".env", ".env.example", "a b/[x]/.netrc", ".aws/config"):
        box.write(name, "canary\n")
    box.commit()
    box.host(index)
    script = """git status --short; git diff; echo more >>README; git stash -q; git stash pop -q
        git add -A; git commit -qam change; git show --name-only --format=; git reset -q --hard; git checkout -q .
        find . -name .env -o -name .netrc -o -name .aws"""
    assert box.sh(script) == "README\n"
    assert [change["path"] for change in box.json("diff")["changes"]] == ["README"]
    box.cordon("diff")
    box.cordon("apply")
    assert box.host("git status --short; git ls-files -v .env") == " M README\nH .env\n"


def test_a_submodules_secrets_do_not_count_as_deleted(box):
    box.write(box.home / "library/.env", "canary")
    box.host("git init -q; git add -A; git commit -qm x", cwd=box.home / "library")
    box.commit()
    box.host("git -c protocol.file.allow=always submodule -q add ../library; git commit -qm sub")
    box.host("git -C library remote set-url origin https://user:canary@example.test/library")
    script = "git status --short; git -C library status --short; ls -A library; git -C library remote get-url origin"
    assert box.sh(script) == ".git\nhttps://example.test/library\n"


def test_tokens_in_gits_configuration_are_gone(box):
    box.write(".gitmodules", '[submodule "x"]\npath = x\nurl = https://canary@example.test/x\n')
    box.commit()
    box.write(".git/more", "[github]\ntoken = canary\n")
    box.host(
        """git remote add origin https://user:canary@example.test/repo.git; git config include.path more
        git config http.https://example.test/.extraheader 'AUTHORIZATION: basic canary'; git config my.setting kept"""
    )
    before = tree(box.project, skip=())
    script = "grep -rs canary . || true; git remote get-url origin; git config my.setting; git status --short"
    assert box.sh(script + "; git config my.other value") == "https://example.test/repo.git\nkept\n"
    box.cordon("diff")
    box.cordon("apply")
    assert tree(box.project, skip=()) == before


@pytest.mark.container_only
def test_removing_a_directory_spares_its_secrets(box):
    for name in (
        "gone/deep/.env",
        "gone/deep/file",
        "gone/other/file",
        "again/.env",
        "again/file",
        "swap/.env",
    ):
        box.write(name, "canary\n" if name.endswith(".env") else "text\n")
    box.sh("rm -r gone again swap; mkdir again; echo new >again/new; echo file >swap")
    patch = box.cordon("diff").stdout
    assert "canary" not in patch and ".env" not in patch and "# swap: left out" in patch
    box.cordon("apply")
    files = {path for path, (_, contents) in tree(box.project).items() if contents}
    assert files == {"README", "gone/deep/.env", "again/.env", "again/new", "swap/.env"}


def test_the_agent_cannot_replace_a_secret(box):
    box.write(".env", "canary\n")
    box.write(".ssh/id_rsa", "canary\n")
    before = tree(box.project)
    assert box.sh("echo mine >.env; cat .env; mkdir .ssh; ls .ssh; echo mine >.ssh/authorized_keys") == "mine\n"
    patch = box.cordon("diff").stdout
    assert "# .env: left out" in patch and "canary" not in patch
    assert "left out" in box.cordon("apply").stderr
    assert tree(box.project) == before


def test_a_policy_hides_more(box):
    for name in ("secrets/a/b", "deep/x.token", "deep/secrets/file", "model.key"):
        box.write(name, "canary")
    policy = box.policy(
        f"""models: {{m: {{api: anthropic, key: {{file: {box.project}/model.key}}}}}}
defaults: {{hide: ["secrets/**", "*.token"]}}"""
    )
    assert box.sh("find . -type f | sort", "--policy", policy) == "./README\n./deep/secrets/file\n"


@pytest.mark.parametrize("command", [["create"], ["run", "--detach", "sleep", "60"]])
def test_the_banner_of_a_run_in_the_background_names_what_is_hidden(user_box, command):
    user_box.write(".env", "KEY=canary\n")
    said = user_box.cordon(*command).stderr
    assert "1 secret hidden" in said and "Hidden: .env" in said


def test_a_role_cannot_go_on_from_a_backup_of_what_it_hides(user_box):
    user_box.write("a.token", "canary")
    user_box.sh("cp a.token a.token.bak")
    flags = "--from", user_box.json("show")["id"], "--policy", user_box.policy("defaults: {hide: ['*.token']}")
    assert "a.token.bak, which this role hides" in user_box.refusal("run", *flags, "true")


def test_a_policy_cannot_go_on_from_a_backup_of_its_key(user_box):
    key = user_box.write("key", "canary")
    user_box.sh("cp key key.bak")
    policy = user_box.policy(f"models: {{anthropic: {{key: {{file: {key}}}}}}}")
    said = user_box.refusal("run", "--from", user_box.json("show")["id"], "--policy", policy, "true")
    assert "key.bak, which may hold a key" in said


@pytest.mark.parametrize(
    "name, is_taken", [("a.token~", False), ("key.bak", False), ("vault.1", True), ("vault", True)]
)
def test_commits_are_held_to_what_a_scan_would_hide(user_box, name, is_taken):
    box = user_box
    box.commit()
    models = f"models: {{anthropic: {{key: {{file: {box.write('key', 'canary')}}}}}}}"
    policy = box.policy(f"{models}\ndefaults: {{hide: ['*.token', vault/]}}")
    box.sh(f"echo new >{name}; git add {name}; git commit -qm new", "--policy", policy)
    done = box.cordon("apply", "--commits", "--yes", box.json("show")["id"], status=None)
    assert (done.returncode == 0, "hidden from the sandbox" not in done.stderr) == (is_taken, is_taken), done.stderr
