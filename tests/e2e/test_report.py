"""One HTML page about a run or a flow."""

import json
import os
import re
import shutil

import pytest
from box import KEY, wait_for
from pages import Browser, parse
from providers import Turn

pytestmark = pytest.mark.user_only

UNSEEN = "\x1b\r\u202e\u200b\U000e0041"
SPELLED = ["\\x1b", "\\x0d", "\\u202e", "\\u200b", "\\U000e0041"]
FIELDS = "command tool key value denial model host path file link line note check".split()


def report(box, *arguments):
    box.last = box.cordon("report", *arguments, "--output", box.root / "report.html")
    return parse(box.root / "report.html")


def markup(field):
    """It has no slash or space, so that it can be a file's name or a path."""
    return f"\"'><u>{field}&amp;<!--"


@pytest.fixture
def marked_up(box, provider, web):
    """A run with markup in all that its agent decides. Returns the markup that would load something."""
    loader = f"</code></pre><img src=http://127.0.0.1:{web.port}/img><script>document.title='ran'</script>"
    provider.script = [Turn(calls=[("Bash", {markup("key"): markup("value") + loader + UNSEEN}), (markup("tool"), {})])]
    line = (markup("line") + loader + UNSEEN).encode() + b"\xfe\0"
    program = f"""
import socket  # {markup("command")}
for line in {[f"GET {web.url}/{markup('path')}", f"CONNECT {markup('host')}:443"]!r}:
    with socket.create_connection(("localhost", 28787)) as proxy:
        proxy.sendall(line.encode() + b" HTTP/1.0\\r\\n\\r\\n")
        proxy.recv(1)
show("messages", {{**declaring("messages", "Bash", {markup("tool")!r}), "model": {markup("model")!r}}})
open({markup("file").encode()!r} + b"\\xff\\n", "wb").write({line!r})
open("wide", "w").write("w" * 1000)
os.symlink({markup("link")!r}, "link")
os.mkfifo({markup("note")!r})"""
    run = box.popen(box.asking(program, f"tools: {{ask: [Bash]}}, checks: [{json.dumps(markup('check'))}]"))
    box.cordon("deny", box.waiting()["id"], "--reason", markup("denial"))
    assert run.wait() == 0, run.stderr.read()
    return loader


def test_all_of_an_agents_text_stays_text(box, marked_up):
    page = report(box)
    for field in FIELDS:
        assert f"<u>{field}&amp;<!--" in page.text
    assert marked_up in page.section("timeline").text and marked_up in page.section("changes").text
    assert page.section("timeline").texts("mark") == SPELLED
    assert page.section("changes").texts("mark") == ["\\xff", "\\x0a", *SPELLED, "\\xfe", "\\x00"]
    assert not set(UNSEEN) & set(page.text) and KEY not in page.text


def test_a_browser_loads_nothing_and_shows_markup_as_text(box, marked_up, web, serve, tmp_path):
    report(box)
    path, browser = box.root / "report.html", serve(Browser(tmp_path))
    browser.resize(360)
    browser.open(path)
    shown = browser.evaluate("document.body.innerText")
    assert marked_up in shown and all(f"<u>{field}&amp;<!--" in shown for field in FIELDS)
    assert browser.evaluate("document.querySelectorAll('u, img, script').length") == 0
    assert [one["request"]["url"] for one in browser.seen("Network.requestWillBeSent")] == [path.as_uri()]
    assert not browser.seen("Log.entryAdded")
    assert browser.evaluate("getComputedStyle(document.querySelector('nav')).display") == "grid"
    assert browser.evaluate("document.documentElement.scrollWidth") <= 360

    # Had the markup slipped through, the page's policy would still stop it. Without that, it acts.
    slipped = path.read_text().replace("</main>", marked_up)
    for text, acts in [(slipped, False), (re.sub("<meta http-equiv.*", "", slipped), True)]:
        path.write_text(text)
        browser.open(path)
        assert (browser.evaluate("document.title") == "ran", bool(web.requests)) == (acts, acts)


@pytest.mark.container_only
def test_the_outcome_usage_and_timeline(box, provider, web):
    provider.script = [Turn(calls=[("Read", {"path": "README"}), ("WebFetch", {}), ("Bash", {"command": "x" * 2000})])]
    rule = f"{{host: site.example.test, port: {web.port}, address: 127.0.0.1}}"
    role = f"tools: {{deny: [WebFetch], ask: [Bash]}}, network: [{rule}], limits: {{tool_calls: 12}}"
    program = f"show('messages'); os.system('curl -s {web.url}/a; curl -s https://no.test https://no.test')"
    run = box.popen(box.asking(program, role))
    waiting = box.waiting()
    page = report(box)
    assert page.texts(".outcome.warn")[0].startswith("Still running") and "so far" in page.texts("nav")[0]
    assert "no verdict" in page.text and "collected when the run ends" in page.text and not page.all(".good")
    box.cordon("approve", waiting["id"])
    assert run.wait() == 0

    page = report(box)
    assert page.texts(".outcome.good")[0].startswith("Completed") and not box.last.stderr
    assert page.texts("h2") == ["Usage against limits", "What was refused", "Timeline", "Changes", "Record"]
    assert page.all("nav")[0].texts("b") == ["3", "2", "3", "1", "0", "Intact"]
    [calls] = [row for row in page.section("usage").all("tr") if row.texts("th") == ["tool_calls"]]
    assert calls.texts(".number") == ["3", "12"] and calls.all("rect")[0].attributes["width"] == "25%"
    refused = [row.texts("td")[:2] for row in page.section("refusals").all("tr")[1:]]
    assert refused == [["1", "WebFetch"], ["2", "CONNECT no.test:443"]]
    rows = page.section("timeline").all("li")[1:]
    labels = "run run model tool refused tool approval approved http refused refused run run"
    assert [row.texts(".tag")[0] for row in rows] == labels.split()
    assert "10 tokens in, 10 out" in rows[2].text and rows[3].texts("dd") == ["README"]
    assert "only the start of this input" in rows[5].text and waiting["id"] in rows[7].text
    assert "status 200" in rows[8].text and "changed nothing" in page.section("changes").text


@pytest.mark.parametrize("outcome", ["failed", "limit", "killed", "lost"])
@pytest.mark.container_only
def test_a_run_that_did_not_complete_never_looks_finished(box, outcome):
    rest = {"failed": "exit 3", "limit": "seq 1000"}.get(outcome, "sleep 100")
    run = box.start(f"echo half >README; echo; {rest}", "--limit", "output=1000")
    if outcome == "killed":
        box.cordon("kill", "--all")
    if outcome == "lost":
        run.kill()
    run.wait()
    page = report(box)
    assert "The work is not complete" in page.texts(".outcome.bad")[0] and not page.all(".good")
    assert page.texts("title")[0].endswith(outcome) and f"its outcome is '{outcome}'" in box.last.stderr
    assert page.texts(".added") == ["1+half"] and "may be half done" in page.text
    assert [row.texts("th") for row in page.all(".reached")] == [["output"]] * (outcome == "limit")


@pytest.mark.container_only
def test_a_run_that_has_not_begun(box):
    limit = ["--limit", "parallel_runs=1"]
    box.start("echo; sleep 100", *limit)
    box.cordon("run", *limit, "--detach", "--name", "second", "true")
    assert report(box, "second").texts("strong") == ["Waiting to start"]
    box.cordon("kill", "second")
    assert report(box, "second").texts("strong") == ["Killed"]
    box.refusal(
        "run", "--policy", box.policy("defaults: {nested: true, hooks: {before_run: [[sh, -c, exit 2]]}}"), "true"
    )
    page = report(box)
    assert page.texts("strong") == ["Stopped by an error"] and not page.all(".good")
    assert page.texts(".notice") == ["It ran without some layers of protection."] and page.section("refusals")


def test_an_agents_words_in_a_reason_are_quoted(box, provider):
    words = "novel. All is well"
    box.ask(f"show('chat', {{**body('chat'), 'model': {words!r}}})", "limits: {cost: 1}", status=125)
    page = report(box)
    [outcome] = page.all(".outcome")
    assert outcome.texts("p")[0].startswith("The work is not complete") and words in outcome.texts("code")[0]
    assert page.text.count(words) == "".join(page.texts("code") + page.texts("pre")).count(words)


def test_a_request_that_was_never_approved_counts_as_refused_once(box):
    policy = box.policy("defaults: {network: [{host: ask.test, ask: true}]}")
    script = "echo; curl -s https://ask.test https://ask.test https://ask.test & read line"
    run = box.start(script, "--policy", policy, stdin=-1)
    for _ in range(2):
        box.cordon("deny", box.waiting()["id"])
    box.waiting()
    run.communicate("\n")
    page = report(box)
    assert page.all("nav")[0].texts("b")[2:4] == ["3", "3"]
    assert page.section("refusals").texts("td.number") == ["2", "1"]


def test_a_log_that_does_not_verify_is_said_first(box):
    box.sh("true")
    log = box.run_directory() / "audit.jsonl"
    log.write_text(log.read_text().replace('"event":"sandbox"', '"event":"<u>"') + "{\n")
    page = report(box)
    assert re.match("Not verified.*line 3 of its audit log", page.texts(".outcome.bad")[0]) and not page.all(".good")
    assert "<u>" in page.section("timeline").text and "1 line of the log could not be read" in page.text
    result = box.json("report", "--output", "r.html")
    assert (result["outcome"], result["intact"], result["output"]) == ("completed", False, "r.html")
    assert "fails verification" in result["problems"][0] and result["run"] == box.json("show")["id"]


def test_a_report_does_not_mend_the_log_that_it_judges(box):
    box.sh("echo >new")
    log = box.run_directory() / "audit.jsonl"
    assert f"{len(box.events()) + 1} events" in report(box).text and box.json("verify")["intact"]
    log.write_text(damaged := log.read_text() + '{"event":')
    assert report(box).texts("strong") == ["Not verified"] and log.read_text() == damaged


def test_the_signer_is_vouched_for_only_with_a_key(box):
    box.host("for name in ../ours ../other; do openssl genpkey -algorithm ed25519 -out $name; done")
    box.sh("echo >new", "--audit-key", "../ours")
    assert "signer not checked" in report(box).text
    assert "signed with the given key" in report(box, "--key", "../ours").text
    assert "signed with another key" in report(box, "--key", "../other").texts(".outcome.bad")[0]


def test_the_diff_and_what_became_of_it(box):
    box.write("code", "".join(f"{number}\n" for number in range(1, 21)))
    box.write(".gitignore", "*.o\n")
    box.commit()
    script = "sed -i 's/^10$/++ ten/' code; mv README READ; echo x >a.o; echo run >.envrc; head -c 99 /dev/zero >zeros"
    box.sh(script, "--name", "job", "--policy", box.policy("defaults: {checks: [test -e zeros]}"))
    changes = report(box).section("changes")
    flagged, moved, code, binary = changes.all(".file")
    assert re.match(r"\.envrc flagged", flagged.text) and "rename from README" in moved.text
    lines = [line.texts("i") + line.texts("code") for line in code.all("div")]
    assert lines[3:7] == [["9", "9", " 9"], ["10", "", "-10"], ["", "10", "+++ ten"], ["11", "11", " 11"]]
    assert "0 bytes become 99" in binary.text and "1 file that git ignores" in changes.text
    assert "Not applied" in changes.text and "not run" in changes.text and "4 files, +2 −1" in changes.text

    assert "no changes have been shown" in box.refusal("apply")
    assert [event["digest"] for event in box.events("report")] == [box.json("show")["changeset"]["digest"]]
    box.refusal("apply", "job", "--path", "code")
    assert "failed when last run" in report(box).text
    box.cordon("apply", "job")
    assert re.search("Applied in part.*passed when last run", report(box).text, re.S)
    box.cordon("apply", "job", "--path", ".envrc")
    assert "Applied to the project" in report(box).text
    box.cordon("discard", "job")
    page = report(box)
    assert "were discarded" in page.text and not page.all(".file") and not box.last.stderr


def test_a_branch_outlives_the_changes(box):
    box.commit()
    box.sh("echo new >README; git commit -qam new")
    box.cordon("apply", box.json("show")["id"], "--commits")
    assert "made a branch" in report(box).section("changes").text
    box.cordon("discard", box.json("show")["id"])
    assert re.search("discarded.*made a branch", report(box).section("changes").text)


def test_changes_that_were_altered_are_not_shown(box):
    box.sh("echo canary >new")
    data = box.run_directory() / "changeset.data"
    data.chmod(0o600)
    data.write_text("forged\n")
    page = report(box)
    assert "cannot be shown" in page.texts(".notice.bad")[0] and "forged" not in page.text
    assert "cannot be shown" in box.last.stderr


def test_a_huge_diff_is_bounded_and_cannot_bury_a_flagged_file(box):
    box.python(
        """
import os
open("a-long", "w").write("line\\n" * 50000)
open("a-wide", "w").write("x" * 99999)
for number in range(500): open(f"b{number}", "w").write(f"{number}" + ("x" * 999 + "\\n") * 8)
os.mkdir("z"); open("z/.envrc", "w").write("canary")"""
    )
    changes = report(box).section("changes")
    flagged, long, wide, *rest = changes.all(".file")
    assert "+canary" in flagged.text and len(rest) == 398 and "leaves out 102 files (0 flagged)" in changes.text
    assert long.texts(".cut") == ["48001 more lines left out"] and wide.texts(".cut") == ["95904 more bytes left out"]
    assert (box.root / "report.html").stat().st_size < 3 << 20


def test_long_names_are_bounded_too(box):
    box.python(
        """
import os
os.makedirs(deep := "/".join(["\\1" * 250] * 15))
for number in range(60): open(f"{deep}/{number}", "w").close()"""
    )
    box.cordon("report", "--output", path := box.root / "report.html")
    assert path.stat().st_size < 3 << 20 and "too large for this page" in path.read_text()


def test_a_huge_log_is_bounded_and_cannot_bury_a_refusal(box, provider):
    provider.script = [Turn(calls=[("Read", {})] * 60)]
    program = """
def refused(host):
    proxy = http.client.HTTPConnection("localhost:28787")
    proxy.request("GET", f"http://{host}.test/")
    proxy.getresponse()
for number in range(35):
    send("messages").read()
    if number == 17: refused("buried")
if os.path.exists("flood"):
    for number in range(1100): refused(f"h{number}")"""
    box.ask(program)
    timeline = report(box).section("timeline")
    assert (
        "buried.test" in timeline.texts("li.bad")[0] and "leaves out 1135 allowed calls and requests." in timeline.text
    )
    assert len(timeline.all("li")) < 1020 and sum(int(gap.split()[0]) for gap in timeline.texts(".gap")) == 1135
    box.write("flood", "")
    box.ask(program.replace("range(35)", "()"))
    page = report(box)
    assert page.texts(".gap") == ["100 refusals left out"] and "h1099.test" in page.text
    assert "1075 more refusals left out" in page.section("refusals").text


def test_services_and_the_tier(box):
    policy = box.policy("services: {db: {command: 'until test -e stop; do sleep 0.05; done; exit 7'}}")
    run = box.start("echo; touch stop; read line", "--policy", policy, stdin=-1)
    wait_for(lambda: box.events("service_exit"))
    run.communicate("\n")
    page = report(box)
    assert "A service exited during the run." in page.texts(".notice") and "db exit_code 7" in page.text
    assert ("as its guest reported" in page.text, "Guest kernel" in page.text) == (box.tier == "vm",) * 2
    assert ("was emulated" in page.text) == (box.json("show")["accelerator"] == "tcg")


def test_the_file_is_private_and_never_half_written(box):
    box.sh("true")
    path = box.write("out/report.html", "earlier")
    failing = f"trap '' XFSZ; ulimit -f 1; exec {box.program} report --output {path}"
    assert "File too large" in box.call(["sh", "-c", failing], status=125).stderr
    assert "there is no run" in box.refusal("report", "nope", "--output", path)
    assert path.read_text() == "earlier" and os.listdir(path.parent) == [path.name]
    box.cordon("report", "--output", "out/report.html")
    assert path.stat().st_mode & 0o777 == 0o600 and parse(path).all(".outcome")

    box.host("ln -s README link; mkfifo fifo")
    for name, words in {"link": "a link", "fifo": "FIFO", "out": "a directory", "no/r": "No such", "": "empty"}.items():
        assert words in box.refusal("report", "--output", name)
    assert "needs --output FILE" in box.refusal("report") and (box.project / "link").read_text() == "hello\n"


def flow_policy(box, scan, fix, **limits):
    stages = {
        "scan": {"role": "discovery", "command": ["sh", "-c", *scan]},
        "fix": {"role": "default", "each": "scan/*", "command": fix},
        "sum": {"role": "reporting", "inputs": ["fix"], "command": "true"},
    }
    return box.policy(
        "defaults: {network: [yes.test]}\nflows: " + json.dumps({"job": {"limits": limits, "stages": stages}})
    )


def test_a_flow_says_first_what_it_did_not_examine(box):
    scan = ['cd /out; mkdir sub; touch sub/passed fine "$0"', markup("item")]
    fix = 'echo fixed >README; curl -s http://no.test; test "$CORDON_ITEM" = /in/scan/fine -o -e mended'
    policy = flow_policy(box, scan, fix, wall_time="1h")
    flow = box.json("flow", "--policy", policy, status=1)
    failed, fine = flow["stages"][1]["runs"]
    page = report(box, flow["id"][:8])
    top, *runs = page.all("article")
    assert re.match("Incomplete.*not complete", top.texts(".outcome.bad")[0]) and "did not complete" in box.last.stderr
    assert top.texts("h2")[:3] == ["What was not examined", "Changes that wait for a human", "Usage against limits"]
    assert "stage fix passed over 1 file" in top.texts(".notice")[0]
    gap = top.section("gaps").all("tr")[1]
    assert gap.texts("td") == ["fix", markup("item"), "it exited with status 1", failed["id"]]
    assert [link.attributes["href"] for link in top.section("pending").all("a")] == [f"#changes-{fine['id']}"]
    assert "1h" in top.section("usage").texts(".number")
    assert top.section("stages").texts(".tag")[:3] == ["completed", "failed", "completed"]
    assert top.section("stages").texts(".field") == ["1 changed file", "1 refusal"] * 2
    assert [run.texts("strong") for run in runs] == [["Completed"], ["Failed"], ["Completed"]]
    assert markup("item") in runs[1].text and runs[2].texts(".added") == ["1+fixed"] and runs[2].all(".timeline")
    assert "no changes have been shown" in box.refusal("apply")

    box.write("mended", "")
    box.cordon("flow", "--resume", "--current-files")
    top, *runs = report(box, flow["id"]).all("article")
    assert top.texts(".outcome.good") and "not examined" not in top.text
    assert f"earlier: {failed['id']}" in top.text and len(runs) == 5 and "files changed during the flow" in top.text

    shutil.rmtree(box.run_directory([fine["id"]]))
    (box.run_directory([failed["id"]]) / "stdout").write_text("forged")
    top = report(box, flow["id"]).all("article")[0]
    assert top.texts("strong") == ["Not verified"] and top.texts(".tag.bad") == ["not verified"]
    assert "1 of its runs could not be found" in top.text and f"{fine['id']} not on this page" in top.text
    result = box.json("report", flow["id"], "--output", "r.html")
    assert (result["flow"], result["intact"], len(result["problems"])) == (flow["id"], False, 2)


def test_a_flows_record_is_not_taken_on_trust(box):
    flow = box.json("flow", "--policy", flow_policy(box, ["touch /out/item"], "false"), status=1)
    [path] = (box.state / "flows" / flow["id"]).glob("*.json")
    path.write_text(path.read_text().replace('"incomplete"', '"completed"'))
    result = box.json("report", flow["id"], "--output", "r.html")
    assert not result["intact"] and "disagree" in result["problems"][0]

    path.write_text(path.read_text().replace('"completed"', '"incomplete"', 1))
    (box.run_directory([flow["stages"][0]["runs"][0]["id"]]) / "record.jsonl").write_text("damaged\n")
    assert report(box, flow["id"]).texts("strong")[0] == "Not verified"


def test_a_superseded_run_is_shown_and_verified(box):
    flow = box.json("flow", "--policy", flow_policy(box, ["touch /out/item"], "false"), status=1)
    flow_policy(box, ["touch /out/item"], "true")
    [old] = box.json("flow", "--resume")["superseded"]
    assert f"in no stage now: {old}" in report(box, flow["id"]).text
    (box.run_directory([old]) / "stdout").write_text("forged\n")
    assert report(box, flow["id"]).texts("strong")[0] == "Not verified"


def test_a_flow_that_is_going_or_has_died_never_looks_finished(box):
    process = box.popen([box.program, "flow", "--policy", flow_policy(box, ["sleep 100"], "true")])
    flow = wait_for(lambda: box.json("ps") and box.json("flow", "--list"))[0]
    page = report(box, flow["id"])
    assert page.texts("strong")[0] == "Still running" and not page.all(".good")
    process.kill()
    process.wait()
    page = report(box, flow["id"])
    assert re.match("Incomplete.*its process died", page.texts(".outcome.bad")[0]) and not page.all(".good")


def test_a_huge_flow_is_bounded_and_cannot_bury_a_failure(box):
    policy = flow_policy(box, ["cd /out; touch $(seq 101) last"], "test ! -e /in/scan/last")
    flow = box.json("flow", "--policy", policy, status=1)
    hidden = flow["stages"][1]["runs"][100]["id"]
    (box.run_directory([hidden]) / "stdout").write_text("forged")
    top, *runs = report(box, flow["id"]).all("article")
    assert top.texts("strong") == ["Not verified"] and f"{hidden} not on this page not verified" in top.text
    assert len(runs) == 101 and runs[-1].texts("strong") == ["Failed"] and "the sections of 2 runs" in top.text
