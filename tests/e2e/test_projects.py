"""One flow over many checkouts, flows in the background, and policy that several projects share."""

import json

import pytest
from box import wait_for
from providers import Turn
from test_flow import flow, gaps, output, policy, runs, stage

pytestmark = pytest.mark.container_only


def checkouts(box, *names):
    for name in names:
        box.write(box.home / name / "README", f"{name}\n")
    box.project = box.home  # a flow over others can be started from there
    return box.write("list", "".join(f"{name}\n" for name in names))


def test_each_checkout_gets_the_stages_and_a_broken_one_stops_no_other(box):
    listed = checkouts(box, "a/lib", "b/lib", "with space")
    listed.write_bytes(b'\xef\xbb\xbf# nightly\r\na/lib/\r\n\r\n  ~/b/lib \r\nmissing\r\n"with space"\r\n./a/lib')
    box.write("b/lib/cordon.yaml", "version: 1\ndefaults: {env: {PLANTED: 'yes'}}")
    stages = {
        "read": stage("cp README /out/name"),
        "fix": stage('cat "$CORDON_ITEM"; echo $PLANTED >new', "default", each="read"),
    }
    record = flow(box, policy(box, **stages), "--projects", "list", status=1)
    assert [one["label"] for one in record["projects"]] == ["lib", "lib-2", "missing", "with space"]
    fixes = [runs(record, f"{label}/fix")[0] for label in ("lib", "lib-2", "with space")]
    assert [output(box, run) for run in fixes] == ["a/lib\n", "b/lib\n", "with space\n"]
    assert gaps(record) == [("missing/read", None), ("missing/fix", None)] and "No such file" in box.last.stderr
    box.cordon("report", record["id"], "--output", "page.html")
    assert "lib-2/fix" in (box.home / "page.html").read_text()
    sarif = json.loads(box.cordon("findings", "--flow", "job", "--sarif").stdout)
    assert [run["invocations"][0]["executionSuccessful"] for run in sarif["runs"]] == [True, True, False, True]

    box.write("missing/README", "mended\n")
    again = flow(box, None, "--resume")
    assert [runs(again, f"{label}/fix")[0]["id"] for label in ("lib", "lib-2")] == [run["id"] for run in fixes[:2]]
    assert output(box, runs(again, "missing/fix")[0]) == "mended\n"
    box.cordon("apply", fixes[1]["id"], "--yes", cwd=box.home / "b/lib")
    assert (box.home / "b/lib/new").read_text() == "\n" and not (box.home / "a/lib/new").exists()


def test_a_checkout_with_a_gap_is_never_reported_clean_and_a_changed_one_keeps_its_work(box):
    listed = checkouts(box, "done", "failing", "edited")
    record = flow(
        box,
        policy(box, fix=stage('touch new; grep done README || test -n "$GO"', "default")),
        "--projects",
        listed,
        status=1,
    )
    sarif = json.loads(box.cordon("findings", "--flow", "job", "--sarif").stdout)
    assert [run["invocations"][0]["executionSuccessful"] for run in sarif["runs"]] == [True, False, False]
    assert box.cordon("findings", "--flow", "job").stdout.count("was not fully examined") == 2
    for name in ("done", "edited"):
        box.write(f"{name}/more", "since\n")
    fix = stage('touch new; grep done README || test -n "$GO"', "default")
    again = flow(box, policy(box, top="defaults: {env: {GO: 'yes'}}", fix=fix), "--resume", status=1)
    assert gaps(again) == [("edited/fix", None)] and "has changed" in box.last.stderr
    assert "--current-files" in box.last.stderr
    assert again["pending"] == [*record["pending"], runs(again, "failing/fix")[0]["id"]] and again["code_changed"]


def test_a_list_from_a_pipe_is_relative_to_here_and_can_be_resumed(box):
    listed = checkouts(box, "one", "two")
    fix = stage('test -n "$GO"', "default")
    box.cordon("flow", "--policy", policy(box, fix=fix), "--projects", "/dev/stdin", stdin=listed.open(), status=1)
    again = flow(box, policy(box, top="defaults: {env: {GO: 'yes'}}", fix=fix), "--resume")
    assert [one["path"] for one in again["projects"]] == [str(box.home / name) for name in ("one", "two")]


def test_the_checkouts_share_one_budget(box, provider):
    provider.script = [Turn(input=100, output=1000)]
    program = (
        box.project / "asker.py"
    ).read_text() + "\nwhile show('messages', body('messages', cap=1000)) == 200: pass"
    listed = checkouts(box, "a", "b", "c")
    path = policy(box, {"tokens": 12000}, "defaults: {models: [anthropic]}", spend=stage(["python3", "-c", program]))
    record = flow(box, path, "--projects", listed, status=124)
    assert 8000 < sum(provider.billed) == record["usage"]["tokens"] <= 12000


@pytest.mark.parametrize(
    "contents, words",
    [(b"# nothing\n", "lists no project"), (b"missing\n", "no project in"), ("a\n".encode("utf-16"), "UTF-16")],
)
def test_a_list_that_is_of_no_use(box, contents, words):
    assert words in box.refusal(
        "flow", "--policy", policy(box, one=stage("true")), "--projects", box.write("list", contents)
    )


def test_a_detached_flow_goes_on_and_a_refused_one_says_so(box):
    path = policy(box, one=stage("echo ran", ask="Go?"))
    name = box.cordon("flow", "--policy", path, "--detach").stdout.strip()
    assert box.json("show", name)["outcome"] == "running"
    box.cordon("approve", box.waiting()["id"], "--yes")
    box.cordon("wait", name)
    assert wait_for(lambda: box.json("show", name)["outcome"] == "completed")
    path = policy(box, top="defaults: {read: [/no/such]}", one=stage("true"))
    assert "/no/such" in box.refusal("flow", "--policy", path, "--detach")


def test_what_a_policy_includes_is_read_first_and_trusted_with_it(box):
    shared = box.write(
        "../shared/base.yaml", "version: 1\ninclude: deeper.yaml\ndefaults: {env: {A: shared, B: shared}}"
    )
    box.write("../shared/deeper.yaml", "version: 1\ndefaults: {network: [example.test]}")
    own = box.write("policy/own.yaml", "version: 1\ndefaults: {env: {C: own}}")
    box.write(
        "cordon.yaml", "version: 1\ninclude: [../shared/base.yaml, policy/own.yaml]\ndefaults: {env: {B: project}}"
    )
    said = box.cordon("trust", "--yes").stdout
    assert "+defaults: {network: [example.test]}" in said and "example.test" in said.partition("it grants")[2]
    assert box.sh("echo $A $B $C; echo >>policy/own.yaml") == "shared project own\n"
    assert "policy/own.yaml" in box.json("show")["policy_paths"] and "deeper.yaml" in box.cordon("explain").stdout
    for file in (shared, own, shared.with_name("deeper.yaml")):
        text = file.read_text()
        file.write_text(text + "\n# edited")
        assert f"{file.resolve()} is not trusted" in box.refusal("run", "true")
        file.write_text(text)
    shared.unlink()
    assert "was trusted, and is gone" in box.refusal("run", "true")


def test_included_files_are_read_as_one_policy_whoever_else_includes_them(box):
    roles = "{discovery: {capability: build}, patching: {gate: none}}"
    shared = box.write("../shared.yaml", f"version: 1\ndefaults: {{network: []}}\nroles: {roles}")
    box.write("../.config/cordon/policy.yaml", "version: 1\ninclude: ~/shared.yaml\ndefaults: {network: [a.test]}")
    box.write("cordon.yaml", "version: 1\ninclude: ~/shared.yaml\ndefaults: {gate: local}")
    box.cordon("trust", "--yes")
    box.cordon("explain", "--host", "a.test", status=1)
    for role, key, value in [("discovery", "capability", "build"), ("patching", "gate", "none")]:
        box.sh("true", "--role", role, "--isolation", "container")
        assert box.json("show")[key] == value
    shared.write_text("version: 1")
    assert "is not trusted" in box.refusal("run", "true")


@pytest.mark.parametrize(
    "other, words",
    [
        ("version: 1\ninclude: policy.yaml", "would include itself"),
        ("version: 1\ninclude: home", "it is a directory"),
        ("version: 1\ninclude: [missing.yaml]", "other.yaml:2:11: cannot include"),
        ("version: 1\nflows: {job: {stages: {one: {role: default, command: x}}}}", "has a flow of this name"),
        ("version: 1\ndefualts: {}", "other.yaml:2:1"),
    ],
)
def test_an_include_that_is_wrong(box, other, words):
    box.write(box.root / "other.yaml", other)
    assert words in box.refusal("run", "--policy", policy(box, top="include: other.yaml", one=stage("true")), "true")
