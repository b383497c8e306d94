"""The gate's check of a run that was given a finding, and `cordon check`."""

import pytest

# A shell script stands in for a compiled target, since a compiler is slow under emulation.
LIBRARY = "parse() { case $1 in boom*) kill -SEGV $$;; esac; }\n"
HARNESS = '#!/bin/sh\n. ./lib.sh\nparse "$(cat "$1")"\n'
FUZZER = "for n in 1 2 3; do echo boom$n >/tmp/try; ./harness /tmp/try || exit; done"
ROLE = "roles: {default: {checks: ['test -d /in/findings', 'test ! -e broken']}}"


def patch(project, script, signature):
    project.cordon("run", "--finding", signature, "sh", "-ec", script)
    return project.json("show")["id"]


@pytest.fixture
def signature(project):
    project.box.write("lib.sh", LIBRARY)
    project.box.write("harness", HARNESS, 0o755)
    target = {"run": './harness "$CORDON_INPUT"', "fuzz": {"time": "20s", "run": FUZZER}}
    project.define(ROLE, parse=target)
    first, second = project.replay("parse", "boom1", "boom2")
    assert first["signature"] == second["signature"]
    return first["signature"]


@pytest.mark.vm
def test_sham_fixes_are_refused(project, signature):
    project.box.write("flags", "CFLAGS += -fsanitize=address\n")
    one_input = "sed -i 's/boom[*])/boom1) ;; &/' lib.sh"
    run = patch(
        project, one_input + "; echo exit >harness; echo '# no_sanitize' >new.c; sed -i 's/^/#/' flags", signature
    )
    flags = {change["path"]: change["flagged"] for change in project.json("diff", run)["changes"]}
    assert not flags["lib.sh"] and "protected" in flags["harness"] and "sanitizer" in flags["new.c"]
    assert "sanitizer" in flags["flags"]
    said = project.cordon("apply", run, "--path", "harness", "--path", "lib.sh", status=125).stderr
    assert "inputs/1 still crashes" in said and (project.box.project / "lib.sh").read_text() == LIBRARY

    project.cordon("run", "--from", run, "sed", "-i", "s/boom1)/boom[12])/", "lib.sh")
    assert "fuzzing found it again" in project.json("check", status=1)["reason"]
    assert project.states() == {"wild-access": "open"}


@pytest.mark.vm
@pytest.mark.thorough
def test_a_real_fix_passes(project, signature):
    run = patch(project, "cat /in/findings/*/inputs/* >/dev/null; echo 'parse() { :; }' >lib.sh", signature)
    assert project.replay("parse", "boom1", flags=["--from", run], status=0)[0]["verdict"] == "clean"
    assert project.states() == {"wild-access": "open"}
    project.cordon("apply", run)
    steps = [(event["step"], event["passed"]) for event in project.box.events("replay")]
    assert steps == [("before", True), ("after", True), ("fuzz", True)] and len(project.box.events("check")) == 2
    assert project.states() == {"wild-access": "fixed"}
    project.cordon("apply", run, "--undo")
    assert project.states() == {"wild-access": "patched"}
    project.cordon("discard", run)
    assert project.states() == {"wild-access": "open"}

    run = patch(project, "echo 'parse() { true; }' >lib.sh; touch other", signature)
    project.box.write("lib.sh", "parse() { true; }\n")
    assert "does not crash before" in project.json("check", run, status=1)["reason"]


@pytest.mark.container_only
def test_a_human_adopts_corrected_checks(box):
    box.sh("echo wanted >/out/word", "--name", "first")
    policy = box.policy("defaults: {checks: ['cmp made /in/first/wrod']}")
    box.sh("cp /in/first/word made", "--policy", policy, "--input", "first")
    assert box.json("check", status=1)["passed"] is False and box.json("show")["checks"] == "failed"
    box.policy("defaults: {checks: ['cmp made /in/first/word']}")
    box.cordon("check", status=1)
    assert "--yes" in box.refusal("check", "--adopt")
    assert "+ check: cmp made /in/first/word" in box.cordon("check", "--adopt", "--yes").stderr
    assert box.events("adopt")[0]["checks"] == ["cmp made /in/first/word"] and box.json("verify")["intact"]
    assert not (box.project / "made").exists()
    box.cordon("apply", box.json("show")["id"])


def test_the_ceilings_checks_cannot_be_adopted_away(user_box):
    user_box.etc("cordon/policy.yaml", "version: 1\ndefaults: {checks: ['false']}")
    user_box.sh("touch made")
    user_box.cordon("check", "--adopt", "--yes", "--policy", user_box.policy("defaults: {checks: ['true']}"), status=1)
