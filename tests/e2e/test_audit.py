"""The audit log."""

import hashlib
import json
import os
import socket

import pages
import pytest
from box import KEY, tree, wait_for

REQUEST = 'curl -s -H "x-api-key: $ANTHROPIC_API_KEY" -d \'{"messages": []}\' $ANTHROPIC_BASE_URL'


def digest(data):
    return "blake2b:" + hashlib.blake2b(data, digest_size=32).hexdigest()


@pytest.fixture
def key(box):
    box.host("for k in audit other; do openssl genpkey -algorithm ed25519 -out $k.key; done", cwd=box.root)
    box.host("openssl pkey -in audit.key -pubout -out audit.pub", cwd=box.root)
    return box.root / "audit.key"


@pytest.mark.container_only
def test_the_log_tells_the_whole_story(box, model):
    script = f"{REQUEST}/v1/messages; {REQUEST}/v1/files; echo x >file; echo oops >&2"
    printed = box.sh(script, "--model", "anthropic", "--env", "TOKEN=canary-value", "--limit", "wall_time=1m")
    box.cordon("diff")
    box.cordon("apply")
    box.cordon("discard")
    record, events, directory = box.json("show"), box.events(), box.run_directory()
    story = "start sandbox request reply refusal end changeset diff apply applied discard"
    assert [event["event"] for event in events] == story.split()
    start, _, _, reply, refusal, end, *_, act = events
    assert {event["principal"] for event in events} == {record["principal"]}
    assert start["command"] == ["sh", "-ec", script] and start["policy"]["limits"]["wall_time"] == 60
    assert digest(json.dumps(start["policy"], separators=(",", ":")).encode() + b"\n") == record["policy_digest"]
    assert (reply["status"], refusal["status"], refusal["path"]) == (200, 403, "/v1/files")
    assert (end["outcome"], act["user"]) == ("completed", box.uid)
    assert (directory / "stdout").read_text() == printed and (directory / "stderr").read_text() == "oops\n"
    assert KEY not in str(tree(box.state)) and "canary-value" not in str(tree(box.state))

    lines = (directory / "audit.jsonl").read_bytes().splitlines(keepends=True)
    assert [event["previous"] for event in events] + [record["audit"]["head"]] == [None, *map(digest, lines)]
    assert box.json("verify")["intact"]


def test_a_key_in_the_command_is_not_logged(box, model):
    assert "real key" in box.refusal("run", "echo", KEY)
    assert KEY not in str(tree(box.state))


TAMPERING = {
    "edit": ("audit.jsonl", lambda lines: [lines[0].replace(b"echo", b"true"), *lines[1:]], "line 2"),
    "edit of the last line": ("audit.jsonl", lambda lines: [*lines[:-1], lines[-1].replace(b"0", b"1")], "line 4"),
    "reordering": ("audit.jsonl", lambda lines: [lines[0], lines[2], lines[1], *lines[3:]], "out of order"),
    "removal": ("audit.jsonl", lambda lines: [lines[0], *lines[2:]], "out of order"),
    "cut tail": ("audit.jsonl", lambda lines: lines[:-1], "was cut"),
    "cut line": ("audit.jsonl", lambda lines: [*lines[:-1], lines[-1][:-5]], "not a whole line"),
    "emptied": ("audit.jsonl", lambda lines: [], "was cut"),
    "addition": ("audit.jsonl", lambda lines: [*lines, lines[-1]], "out of order"),
    "output": ("stdout", lambda lines: [b"found nothing\n"], "kept stdout"),
    "tier": ("record.jsonl", lambda lines: [lines[-1].replace(b'"container"', b'"vm"')], "'isolation'"),
    "snapshot": ("record.jsonl", lambda lines: [lines[-1].replace(b'shot":null', b'shot":"a"')], "'snapshot'"),
    "kvm": ("record.jsonl", lambda lines: [lines[-1].replace(b'ator":null', b'ator":"kvm"')], "'accelerator'"),
    "drift": ("record.jsonl", lambda lines: [lines[-1].replace(b"}\n", b',"drift":["a"]}\n')], "'drift'"),
    "record": ("record.jsonl", lambda lines: [lines[-1].replace(b'"failed"', b'"completed"')], "'outcome'"),
}


@pytest.mark.parametrize("name, change, words", TAMPERING.values(), ids=TAMPERING)
def test_verify_detects(user_box, name, change, words):
    user_box.sh("echo found; exit 1", status=1)
    path = user_box.run_directory() / name
    path.write_bytes(b"".join(change(path.read_bytes().splitlines(keepends=True))))
    assert words in user_box.cordon("verify", status=1).stderr
    user_box.cordon("diff")  # a later act does not heal it
    assert user_box.json("verify", status=1)["intact"] is False


RECORD_EDITS = {
    "changeset": lambda record: record["changeset"].update(digest="junk", files=7),
    "command": lambda record: record.update(
        command=["true"], command_hex=[word.encode().hex() for word in record["command"]]
    ),
    "exit_code": lambda record: record.update(exit_code=-1),
    "reason": lambda record: record.update(reason=5),
    "limits": lambda record: record["limits"].update(invented=1),
    "id": lambda record: record.update(id="another"),
    "hide": lambda record: record.update(hide=["*"]),
    "layers": lambda record: record.update(enforced_by={}, layers=["invented"]),
}


def edit_record(box, edit):
    path = box.run_directory() / "record.jsonl"
    record = json.loads(path.read_text().splitlines()[-1])
    edit(record)
    path.write_text(json.dumps(record) + "\n")


@pytest.mark.parametrize("key", RECORD_EDITS)
def test_verify_detects_an_edit_of_any_type(user_box, key):
    user_box.sh("touch new")
    edit_record(user_box, RECORD_EDITS[key])
    assert f"'{key}'" in user_box.cordon("verify", status=1).stderr


def test_a_later_cordons_field_outlasts_a_save(user_box):
    user_box.sh("touch new")
    edit_record(user_box, lambda record: record.update(later={"a": 1}))
    user_box.cordon("discard")
    assert user_box.json("show")["later"] == {"a": 1} and user_box.json("verify")["intact"]


def test_a_lost_runs_cut_tail_is_detected(box):
    process = box.start("echo ready; sleep 60", "--name", "job")
    box.cordon("exec", "job", "true")
    assert "so far" in box.cordon("verify").stdout
    path = box.run_directory() / "audit.jsonl"
    process.kill()
    process.wait()
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
    box.cordon("verify", status=1)


def tear(box, torn, run=()):
    with open(box.run_directory(run) / "audit.jsonl", "ab") as log:
        log.write(torn)


def cuts(events):
    return [(event["bytes"], event["digest"]) for event in events if event["event"] == "log_cut"]


TORN = {"half": b'{"format":1,"seq', "zeros": bytes(4096), "long": b'{"a":"\0\xff' + b"x" * 9000, "other": b"other"}


@pytest.mark.parametrize("torn", TORN.values(), ids=TORN)
def test_cutting_a_torn_log_is_an_event(user_box, torn):
    box = user_box
    box.sh("touch file")
    assert box.json("verify")["repairs"] == []
    tear(box, torn)
    assert "not a whole line" in box.cordon("verify", status=1).stderr and "torn" in box.cordon("log").stderr
    box.cordon("diff")
    assert [event["event"] for event in box.events()][-3:] == ["changeset", "log_cut", "diff"]
    assert cuts(box.events()) == cuts(box.json("verify")["repairs"]) == [(len(torn), digest(torn))]
    words = f"A torn line of {len(torn)} bytes was cut"
    assert words in box.cordon("verify").stdout and f"bytes={len(torn)}" in box.cordon("log").stdout
    box.cordon("report", "--output", box.root / "page.html")
    page = pages.parse(box.root / "page.html")
    assert words in page.texts("p.notice")[0] and digest(torn) in page.section("timeline").text


@pytest.mark.parametrize("act", [["apply", "job"], ["discard", "job"], ["out", "job", "../copy"]], ids=lambda a: a[0])
def test_a_cut_is_signed_and_collected(box, key, act):
    copy = box.root / "copy"
    policy = box.policy(f"audit: {{signing_key: {key}, command: [tee, -a, {copy}]}}")
    box.sh("touch file /out/result", "--name", "job", "--policy", policy)
    tear(box, TORN["half"])
    box.cordon(*act)
    assert len(cuts(box.json("verify", "--key", key)["repairs"])) == 1
    assert copy.read_bytes() == (box.run_directory() / "audit.jsonl").read_bytes()


def test_recovering_a_lost_run_logs_its_cut(box):
    process = box.start("echo ready; sleep 60")
    path = box.run_directory() / "audit.jsonl"
    process.kill()
    process.wait()
    path.write_bytes(path.read_bytes() + TORN["half"])
    assert box.json("verify")["torn_bytes"] == 16 and "ends in a torn line" in box.cordon("verify").stdout
    assert [event["event"] for event in box.events()][-2:] == ["log_cut", "end"]
    report = box.json("verify")
    assert cuts(report["repairs"]) == [(16, digest(TORN["half"]))] and report["torn_bytes"] == 0


def test_a_cut_that_cannot_be_logged_is_not_made(box):
    box.sh("touch file")
    tear(box, TORN["half"])
    path = box.run_directory() / "audit.jsonl"
    before = path.read_bytes()
    limited = f"trap '' XFSZ; exec prlimit --fsize={len(before) + 20} {box.program} diff"
    assert "cannot write" in box.call(["sh", "-c", limited], status=None).stderr
    assert path.read_bytes() == before and not box.json("verify", status=1)["intact"]


@pytest.mark.container_only
def test_adopting_events_that_the_record_lacks_is_an_event(box):
    box.sh("touch file")
    box.cordon("diff")
    box.host("sed -i '$d' record.jsonl", cwd=box.run_directory())
    assert "the record knows of only 4" in box.cordon("verify", status=1).stderr
    box.cordon("diff")
    [repair] = box.json("verify")["repairs"]
    assert (repair["event"], repair["first"], repair["events"]) == ("log_adopted", 5, 1)
    assert "1 event that the record did not know of" in box.cordon("verify").stdout


def test_a_signed_log_cannot_be_rewritten(box, key):
    box.sh("echo x >file", "--audit-key", key)
    box.cordon("diff")
    assert box.json("verify", "--key", box.root / "audit.pub")["key_checked"]
    assert "another key" in box.cordon("verify", "--key", box.root / "other.key", status=1).stderr

    directory = box.run_directory()
    lines = (directory / "audit.jsonl").read_bytes().splitlines(keepends=True)
    signed, _, signature = lines[-1].partition(b',"signature":"')
    box.write(box.root / "signed", signed)
    box.write(box.root / "signature", bytes.fromhex(signature[:128].decode()))
    box.host("openssl pkeyutl -verify -pubin -inkey audit.pub -rawin -in signed -sigfile signature", cwd=box.root)

    # Someone without the key cuts the tail, and mends the record to match.
    record = box.json("show")
    record["audit"].update(events=len(lines) - 1, head=digest(lines[-2]))
    (directory / "audit.jsonl").write_bytes(b"".join(lines[:-1]))
    (directory / "record.jsonl").write_text(json.dumps(record) + "\n")
    box.cordon("diff")  # an act that has the key must not sign the forgery
    assert "not signed with the key" in box.cordon("verify", status=1).stderr


def test_a_signed_record_keeps_no_earlier_head_to_go_back_to(box, key):
    box.sh("true", "--audit-key", key)
    box.cordon("discard")
    assert (box.run_directory() / "record.jsonl").read_text().count('"signature"') == 1


def test_a_finished_run_cannot_be_passed_off_as_lost(box):
    box.sh("touch file", "--name", "job")
    box.host("sed -i '3,$d' audit.jsonl record.jsonl", cwd=box.run_directory())
    assert "altered" in box.refusal("diff", "job")
    assert "put back" in box.cordon("verify", "job", status=1).stderr


def test_an_end_that_only_the_log_has_is_the_outcome(box):
    process = box.start("echo ready; cat; exit 3", "--name", "job", stdin=-1)
    directory = box.run_directory()
    note = (box.state / "live" / directory.name).read_bytes()
    process.communicate()
    # As if the supervisor had died just before its last write to the record.
    box.host("sed -i '$d' record.jsonl", cwd=directory)
    box.write(box.state / "live" / directory.name, note)
    assert box.json("show")["exit_code"] == 3 and box.json("verify")["intact"]
    assert [event["outcome"] for event in box.events() if event["event"] == "end"] == ["failed"]


def test_signing_keys_are_checked_and_hidden(box, key):
    box.sh("true")
    assert "not signed" in box.cordon("verify", "--key", key, status=1).stderr
    assert "openssl genpkey" in box.refusal("run", "--audit-key", "README", "true")
    assert "public key" in box.refusal("run", "--audit-key", box.root / "audit.pub", "true")
    inside = box.write("signer", key.read_bytes())
    assert box.sh("ls; touch file", "--policy", box.policy(f"audit: {{signing_key: {inside}}}")) == "README\n"
    inside.unlink()
    assert "nothing was applied" in box.refusal("apply", box.json("show")["id"])


def test_the_run_stops_if_the_log_cannot_be_written(box, model):
    script = f"echo ready; read x || true; {REQUEST}/v1/messages; sleep 60"
    process = box.start(script, "--model", "anthropic", stdin=-1)
    (box.run_directory() / "audit.jsonl").unlink()
    assert "audit log" in process.communicate(timeout=20)[1] and process.returncode == 125
    assert box.json("show")["outcome"] == "error"


@pytest.mark.parametrize("script", ["while :; do REQUEST/v1/files >/dev/null; done", "seq 1000000"])
def test_the_run_stops_if_a_log_cannot_grow(box, model, script):
    run = [box.program, "run", "--model", "anthropic", "timeout", "60", "sh", "-c", script.replace("REQUEST", REQUEST)]
    assert "File too large" in box.call(["prlimit", "--fsize=12000", *run], status=125).stderr
    assert box.json("show")["outcome"] == "error"


def test_events_go_to_a_command(box):
    copy = box.root / "copy"
    box.sh("touch file", "--policy", box.policy(f"audit: {{command: [tee, -a, {copy}]}}"))
    box.cordon("diff")
    assert copy.read_bytes() == (box.run_directory() / "audit.jsonl").read_bytes() and b'"diff"' in copy.read_bytes()


@pytest.mark.container_only
def test_a_collector_that_dies_stops_the_run(box):
    policy = box.policy("audit: {command: [head, -n, '2']}")
    process = box.start("echo ready; sleep 60", "--policy", policy, "--name", "job")
    wait_for(lambda: box.cordon("exec", "job", "true", status=None).returncode)
    assert "the audit command has exited" in process.communicate(timeout=20)[1] and process.returncode == 125
    assert box.json("verify")["intact"]


def test_events_go_to_syslog(root_box):
    box = root_box
    run = f"{box.program} run --policy {box.policy('audit: {syslog: true}')} true"
    own_dev = f"""mkdir {box.root}/dev; mount -t tmpfs none {box.root}/dev; cd /dev
        cp -a null zero full random urandom tty {box.root}/dev; mount --move {box.root}/dev /dev; cd {box.project}"""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        syslog.bind(str(box.root / "syslog"))
        script = f"{own_dev}; ! {run}; ln -s {box.root}/syslog /dev/log; {run}"
        assert "cannot reach syslog" in box.call(["unshare", "-m", "sh", "-ec", script]).stderr
        received = [syslog.recv(65536, socket.MSG_DONTWAIT) for _ in box.events()]
    assert all(message.startswith(b"<86>cordon[") for message in received)
    assert [json.loads(message.split(b": ", 1)[1]) for message in received] == box.events()


def test_log_escapes_control_characters(box):
    hostile = "\x1b]0;x\x07\r\u202e\x9b"
    box.cordon("run", "printf", "%s\n", hostile, os.fsdecode(b"\xff"), text=False)
    for flags in ([], ["--json"], ["--output"]):
        shown = box.cordon("log", *flags, text=False).stdout.decode()
        assert not set(hostile) - set("]0;x") & set(shown) and "]0;x" in shown
