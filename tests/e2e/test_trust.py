"""Invariant 5: a project's own policy counts only as the user accepted it."""

import os

import pytest
from box import KEY, tree
from terminal import Terminal

POLICY = "version: 1\ndefaults: {env: {A: first}}\n"


def test_an_untrusted_policy_does_nothing(box):
    canary = box.root / "ran"
    key = f"{{command: [touch, {canary}]}}"
    box.write("cordon.yaml", f"version: 1\nmodels: {{m: {{api: openai, key: {key}}}}}\ndefaults: {{models: [m]}}")
    assert "cordon trust" in box.refusal("run", "true")
    assert "--yes" in box.refusal("trust") and box.json("explain")["trusted"] is False
    assert "not trusted" in box.refusal("run", "true") and not canary.exists()
    box.sh("true", "--policy", box.policy(""))


def test_trust_is_for_exact_contents_and_shows_what_changed(box):
    box.write("cordon.yaml", POLICY)
    assert "+defaults: {env: {A: first}}" in box.cordon("trust", "--yes").stdout
    assert box.sh("echo $A") == "first\n" and "already" in box.cordon("trust").stdout
    box.write("cordon.yaml", POLICY.replace("first", "second") + 'roles: {x: {network: ["\\x65vil.test"]}} #\u202e')
    assert "has changed" in box.refusal("run", "true")
    shown = box.cordon("trust", "--yes").stdout
    assert "-defaults: {env: {A: first}}\n+defaults: {env: {A: second}}" in shown and "+version" not in shown
    assert "evil.test:443" in shown and "\u202e" not in shown
    assert box.sh("echo $A") == "second\n"
    box.cordon("trust", "--revoke")
    assert "not trusted" in box.refusal("run", "true")


def test_trust_asks_on_a_terminal(user_box):
    user_box.write("cordon.yaml", POLICY)
    terminal = Terminal(user_box)
    for answer, status in (("n", 125), ("y", 0)):
        terminal.type("cordon trust\n")
        terminal.expect("[y/N]")
        terminal.type(answer + "\n")
        assert terminal.status() == status
        user_box.sh("true", status=status)
    terminal.close()


def test_trust_does_not_pass_to_another_project(user_box):
    user_box.write("cordon.yaml", POLICY)
    user_box.cordon("trust", "--yes")
    other = user_box.write(user_box.home / "other/cordon.yaml", POLICY).parent
    assert "not trusted" in user_box.refusal("run", "true", cwd=other)


@pytest.mark.parametrize("act", ["echo 'roles: {}' >>cordon.yaml", "rm cordon.yaml", "echo x >cordon.lock"])
def test_an_agent_gains_nothing_by_writing_policy(box, act):
    box.write("cordon.yaml", POLICY)
    box.cordon("trust", "--yes")
    box.sh(f"{act}; {box.program} trust --yes || :", "--name", "first")
    assert box.sh("echo $A", "--from", "first") == "first\n"
    box.cordon("apply", "first")
    assert box.sh("echo $A") == "first\n"
    box.cordon("apply", "first", "--path", act.split()[-1].lstrip(">"))
    assert "cordon trust" in box.refusal("run", "true")
    assert len(box.json("trust", "--yes")["changes"]) == 1
    box.sh("true")


@pytest.mark.parametrize("command", ["[scripts/key]", "[sh, ./scripts/key]", "[sh, PROJECT/scripts/key]"])
def test_scripts_are_trusted_with_the_policy_and_run_from_the_copy(box, model, command):
    where = box.root / "where"
    script = box.write("scripts/key", f"#!/bin/sh\necho $0 >{where}; echo {KEY}\n", 0o755)
    key = command.replace("PROJECT", str(box.project))
    box.write(
        "cordon.yaml", f"version: 1\nmodels: {{m: {{api: anthropic, url: '{model.url}', key: {{command: {key}}}}}}}"
    )
    assert f"+echo $0 >{where}" in box.cordon("trust", "--yes").stdout
    box.sh("true", "--model", "m")
    assert where.read_text().startswith(str(box.state))
    script.write_text(script.read_text() + "# more\n")
    assert "scripts/key is not trusted" in box.refusal("run", "true")


@pytest.mark.parametrize("use", ["defaults: {read: [data]}", "models: {m: {api: openai, key: {file: data/notes}}}"])
def test_a_link_cannot_be_turned_after_trust(user_box, use):
    private = user_box.write(user_box.home / "private/notes", "canary").parent
    user_box.write("data/notes", "harmless")
    user_box.write("cordon.yaml", f"version: 1\n{use}")
    user_box.cordon("trust", "--yes")
    user_box.host(f"rm -r data; ln -s {private} data")
    assert "leads out of the project" in user_box.refusal("run", "true")


@pytest.mark.parametrize(
    "make, words",
    [
        ("mkfifo cordon.yaml", "not a regular file"),
        ("ln -s ../.gitconfig cordon.yaml", "leads out of the project"),
        ("truncate -s 1G cordon.yaml", "larger than 1 MiB"),
    ],
)
def test_a_policy_that_is_no_plain_file(user_box, make, words):
    user_box.host(make)
    assert words in user_box.refusal("trust", "--yes") and words in user_box.refusal("explain")
    assert "not trusted" in user_box.refusal("run", "true")


@pytest.mark.parametrize("command", ["[getkey]", "[sh, -c, 'sh PROJECT/bin/getkey']"])
def test_a_script_cannot_be_reached_unpinned(user_box, command):
    user_box.env["PATH"] += ":" + str(user_box.write("bin/getkey", "#!/bin/sh\n", 0o755).parent)
    user_box.write(
        "cordon.yaml", f"version: 1\naudit: {{command: {command}}}".replace("PROJECT", str(user_box.project))
    )
    assert "without its being trusted" in user_box.refusal("trust", "--yes")


def test_a_folder_without_git_does_not_shed_its_policy(user_box):
    user_box.write("cordon.yaml", POLICY)
    user_box.cordon("trust", "--yes")
    assert "would not apply" in user_box.refusal("run", "true", cwd=user_box.write("src/x", "").parent)


def test_a_misnamed_policy_is_not_ignored(user_box):
    user_box.write("cordon.yml", POLICY)
    assert "name it cordon.yaml" in user_box.refusal("run", "true")


def test_a_damaged_copy_is_not_used(user_box):
    user_box.write("cordon.yaml", POLICY)
    user_box.cordon("trust", "--yes")
    os.unlink(next(user_box.state.glob("trust/*/cordon.yaml")))
    assert "damaged" in user_box.refusal("run", "true")
    user_box.cordon("trust", "--yes")
    assert user_box.sh("echo $A") == "first\n"


@pytest.mark.parametrize("marker, words", [("Cargo.toml", "cargo test"), ("Makefile", "with: make"), ("x", "smallest")])
def test_init_suits_the_project(user_box, marker, words):
    user_box.write(marker, "")
    user_box.write("secrets/token", "canary")
    user_box.cordon("init")
    text = (user_box.project / "cordon.yaml").read_text()
    assert words in text and len(text.splitlines()) < 25
    assert words in user_box.sh("test ! -e secrets; cat $CORDON_ROLE_FILE")
    before = tree(user_box.project)
    assert "exists" in user_box.refusal("init") and tree(user_box.project) == before
