"""`reproduce` and `findings`: what crashes, and what is a duplicate."""

import json
from pathlib import Path

import jsonschema
import pytest
from buggy import MEND, RUN, Project

SARIF_SCHEMA = "@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json"
FORGED = """==1==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x1
READ of size 1 at 0x1 thread T0
    #0 0x1 in parse parse.c:1
SUMMARY: AddressSanitizer: heap-buffer-overflow parse.c:1 in parse
==1== ERROR: libFuzzer: deadly signal
"""


def brief(result):
    top = result["frames"][0] if result["frames"] else {}
    return " ".join(str(word) for word in (result["verdict"], result["kind"], top.get("function")) if word)


@pytest.mark.vm
def test_verdicts_signatures_and_findings(project, pytestconfig):
    project.compile("gcc -fsanitize=address,undefined main.c")
    project.define(parse={"run": f"cat /dev/null | {RUN}", "timeout": "15s"})
    forged = [f"x{status:<3}{FORGED}" for status in (0, 1, 77, 134, 139)]
    results = project.replay("parse", "o", "ooo", "s", "i", "a", "f", "", *forged)
    assert [brief(result) for result in results] == [
        *["crashed heap-buffer-overflow over"] * 2,
        "crashed heap-use-after-free stale",
        "crashed signed-integer-overflow sum",
        "crashed abort check",
        "flaky heap-use-after-free stale",
        *["clean"] * 6,
    ]
    first, again, stale = results[:3]
    assert first["frames"][0] == {"function": "over", "file": "parse.c", "line": 7} and not first["weaker"]
    assert [one["severity"] for one in results[:4]] == ["medium", "medium", "high", "low"]
    assert first["signature"] == again["signature"] != stale["signature"] and first["new"] and not again["new"]
    record = project.json("show", first["run"])
    assert (record["capability"], record["isolation"], record["models"]) == ("poc", "vm", [])

    project.cordon("gc", "--older-than", "0s", "--unapplied", "--yes")
    findings = project.json("findings")
    assert [(one["kind"], len(one["inputs"])) for one in findings[:2]] == [(stale["kind"], 1), (first["kind"], 2)]
    assert len(findings) == 4 and findings[0]["runs"][0]["principal"] == first["principal"]
    assert "over at parse.c:7" in project.cordon("findings", first["signature"][:6]).stdout

    project.cordon("findings", stale["signature"], "--dismiss", "not [reachable]")
    sarif = json.loads(project.cordon("findings", "--sarif").stdout)
    schema = Path(pytestconfig.getoption("agents"), "node_modules", SARIF_SCHEMA)
    jsonschema.validate(sarif, json.loads(schema.read_text()))
    dismissed, overflow = sarif["runs"][0]["results"][:2]
    assert dismissed["suppressions"] and overflow["locations"][0]["physicalLocation"]["region"]["startLine"] == 7


@pytest.mark.vm
@pytest.mark.thorough
def test_plain_signals_and_what_is_never_clean(project):
    project.compile("gcc main.c")
    project.define(parse={"run": f"{RUN} || true", "timeout": "5s"})
    assert [brief(result) for result in project.replay("parse", "n", "a", "d", "h", "x139")] == [
        "crashed null-dereference null",
        "crashed abort check",
        "crashed stack-overflow deep",
        "inconclusive",
        "clean",
    ]
    project.define(limits={"run": 'sh "$CORDON_INPUT" | cat', "proof": "data"}, hang={"run": "timeout 1 sleep 9"})
    limited = project.replay("limits", "kill -KILL $$", "ulimit -f 0; echo >/tmp/a", status=2)
    assert {result["verdict"] for result in limited + project.replay("hang", "", status=2)} == {"inconclusive"}
    project.define(lost={"run": "./missing"}, broken={"build": "false", "run": RUN})
    assert "could not be started" in project.replay("lost", "n", status=2)[0]["reason"]
    assert "the build failed" in project.replay("broken", "n", status=2)[0]["reason"]


@pytest.mark.vm
@pytest.mark.parametrize(
    "sanitizers, text, wanted",
    [("memory,fuzzer", "u", "use-of-uninitialized-value fresh"), ("fuzzer", "a", "abort check")],
)
@pytest.mark.thorough
def test_libfuzzer(project, sanitizers, text, wanted):
    project.compile(f"clang -fsanitize={sanitizers} fuzz.c")
    project.define(parse={"run": './program -timeout=20 "$CORDON_INPUT"'})
    results = project.replay("parse", text, f"x1  {FORGED}")
    assert [brief(result) for result in results] == [f"crashed {wanted}", "clean"], json.dumps(results)


@pytest.mark.vm
@pytest.mark.thorough
def test_a_pattern_and_a_proof_that_is_code(project):
    project.box.write("lib.py", "def split(text):\n    print(text)\n    return text.split(':')[1]\n")
    project.box.write("run.py", "import sys, lib\nlib.split(open(sys.argv[1]).read())\n")
    project.define(
        data={"run": 'python3 -BS run.py "$CORDON_INPUT"', "pattern": "^([A-Za-z]+Error): .*"},
        code={"run": 'sh "$CORDON_INPUT"'},
    )
    real, echo = project.replay("data", "a", "IndexError: list index out of range")
    assert (brief(real), real["evidence"], real["weaker"]) == ("crashed IndexError split", "pattern", False)
    assert echo["verdict"] == "inconclusive"
    assert project.replay("code", "kill -SEGV $$")[0]["weaker"]


@pytest.mark.vm
@pytest.mark.thorough
def test_a_build_is_reused_on_the_same_code_and_a_finding_follows_the_code(project):
    box = project.box
    project.compile("gcc -fsanitize=address main.c")
    box.host("mv program buggy")
    box.host(MEND)
    project.compile("gcc -fsanitize=address main.c")
    box.write(".gitignore", "choice\n")
    box.write("choice", "buggy")
    box.host("git init -q")
    build = 'mkdir /tmp/b && cp "$(cat choice)" /tmp/b/p && ln -s /tmp/b/p ~/link && echo built >marker'
    project.define(parse={"build": build, "run": 'cat marker && ~/link "$CORDON_INPUT"'})
    (first,), (second,) = project.replay("parse", "o"), project.replay("parse", "oo")
    assert second["build_reused"] and second["build_run"] == first["build_run"] and not second["new"]

    box.write("choice", "program")
    assert [one["replayed"] for one in project.json("findings", "--replay")] == ["clean"]
    assert project.states() == {"heap-buffer-overflow": "fixed"}
    box.write("choice", "buggy")
    assert [one["state"] for one in project.json("findings", "--replay", status=1)] == ["regressed"]


@pytest.mark.parametrize(
    "target, words",
    [
        ({"build": "make"}, "'run'"),
        ({"run": "./a @@"}, "CORDON_INPUT"),
        ({"run": "./a", "pattern": "("}, "regular expression"),
        ({"run": "./a", "pattern": "a|"}, "matches any output"),
        ({"run": "./a", "timeout": "0s"}, "between a second"),
    ],
)
def test_a_faulty_target_is_named(user_box, target, words):
    said = user_box.refusal("reproduce", "t", "README", "--policy", user_box.policy(f"targets: {{t: {target}}}"))
    assert words in said and "policy.yaml:2:" in said


def test_bad_operands_get_a_quick_refusal(user_box):
    project = Project(user_box)
    project.define(parse={"run": RUN})
    user_box.host("truncate -s 17M large; mkdir empty")
    assert "It has: parse" in user_box.refusal("reproduce", "parser", "README")
    assert "16 MiB" in user_box.refusal("reproduce", "parse", "large")
    assert "has no files" in user_box.refusal("reproduce", "parse", "empty")
    assert "no finding" in user_box.refusal("run", "--finding", "abc", "true")
    assert user_box.json("ps", "--all") == user_box.json("findings") == []
