"""`allow`, `revoke` and `unknown_hosts: ask`: changing where a run may connect while it goes on."""

import json
import socket
import subprocess

import pytest
from box import wait_for
from servers import OuterProxy, Raw, Web, echo, make_certificate

SITE = "site.example.test"
ASK = "defaults: {unknown_hosts: ask}"


class Shell:
    """A live run that carries out each line, in processes that were started before any grant."""

    def __init__(self, box, *flags):
        script = 'echo up; while read -r line; do sh -c "$line" 2>&1 </dev/null | tr "\\n" " "; echo; done'
        self.process = box.start(script, "--name", "live", *flags, stdin=subprocess.PIPE)

    def send(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def answer(self):
        return self.process.stdout.readline().strip()

    def __call__(self, line):
        self.send(line)
        return self.answer()

    def summary(self):
        return self.process.communicate("")[1]


@pytest.fixture
def outer(box, serve):
    """Through it, every name leads to loopback."""
    proxy = serve(OuterProxy())
    box.env["HTTPS_PROXY"] = f"http://127.0.0.1:{proxy.port}"
    return proxy


@pytest.fixture
def https(box, outer, serve):
    """Port 443 is behind a proxy of its own, so that tests can run side by side."""
    server = serve(Web(make_certificate(box.root, "ca")))
    connect = socket.create_connection
    box.env["SSL_CERT_FILE"] = str(box.root / "ca.pem")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "create_connection", lambda to: connect((to[0], server.port if to[1] == 443 else to[1])))
        yield server


@pytest.mark.both_tiers
@pytest.mark.parametrize("flags", [[], ["--allow", "other.example.test"]], ids=["offline", "online"])
def test_a_grant_and_its_revocation(box, web, flags):
    """The port is one that the proxy's Landlock rules do not have."""
    shell, target = Shell(box, *flags), f"127.0.0.1:{web.port}"
    fetch = f"curl -sS http://{target}/"
    assert shell(fetch) != "page" and not web.requests
    assert box.json("allow", "live", target) == {
        "run": box.json("show")["id"],
        "host": target,
        "allowed": True,
        "tunnel": False,
    }
    wait_for(lambda: shell(fetch) == "page")
    assert "could already" in box.cordon("allow", "live", target).stdout
    box.cordon("revoke", "live", target)
    assert shell(fetch) != "page" and len(web.requests) == 1
    assert "To keep them" not in shell.summary()
    changes = [(event["event"], event["host"], event["user"]) for event in box.events("allow", "revoke")]
    assert changes == [("allow", target, box.uid), ("revoke", target, box.uid)]
    box.cordon("verify")


def test_the_summary_extends_the_list_that_the_role_has(box):
    policy = box.policy("defaults:\n  network:\n    - one.example.test\n")
    shell = Shell(box, "--policy", policy)
    box.cordon("allow", "live", "two.example.test")
    first, second = shell.summary().partition("To keep them")[2].splitlines()[:2]
    assert f"the list at {policy}:" in first and second.strip() == '- "two.example.test"'


def test_a_grant_opens_no_other_port(box, web, serve):
    shell, other = Shell(box, "--allow", "127.0.0.1:9"), serve(Web())
    box.cordon("allow", "live", f"127.0.0.1:{web.port}")
    assert "no network rule" in shell(f"curl -sS http://127.0.0.1:{other.port}/") and not other.connections


def test_the_summary_has_the_lines_that_keep_a_grant(box, web):
    shell = Shell(box)
    for target in (SITE, f"127.0.0.1:{web.port}", "*.example.org:80"):
        box.cordon("allow", "live", target)
    summary = shell.summary()
    lines = summary[summary.index("network:\n") - 10 :]
    policy = box.policy("defaults:\n" + lines)
    assert box.sh(f"curl -sS http://127.0.0.1:{web.port}/", "--policy", policy) == "page\n"
    assert ": yes" in box.cordon("explain", "--policy", policy, "--host", SITE).stdout


def test_an_agents_run_has_granted_https_read(box, https):
    box.write(box.home / ".config/cordon/profiles/mine.yaml", "version: 1\napi: openai\n")
    shell = Shell(box, "--agent", "mine", "--policy", box.policy("defaults: {models: []}"))
    assert "403" in shell(f"curl -sS https://{SITE}/a")
    assert "tunnel" not in box.cordon("allow", "live", SITE).stdout
    assert shell(f"curl -sS https://{SITE}/b") == "page"
    assert "403" not in shell(f"env -u https_proxy -u HTTPS_PROXY curl -sS https://{SITE}/c")
    assert "To allow it" not in shell.summary()
    assert [event["path"] for event in box.events("request")] == ["/b", "/c"]


def test_a_run_with_no_authority_gets_a_tunnel_and_is_told_so(box, https):
    shell = Shell(box)
    assert "this is a tunnel" in box.cordon("allow", "live", SITE).stdout
    wait_for(lambda: shell(f"curl -ksS https://{SITE}/") == "page")
    assert box.events("allow")[0]["tunnel"]


@pytest.mark.container_only
def test_revoking_cuts_what_is_open(box, serve):
    server = serve(Raw(echo))
    target = f"127.0.0.1:{server.port}"
    shell = Shell(box, "--allow", target)
    shell.send(f"curl -sS -p http://{target}/ --http0.9 -o /dev/null")
    wait_for(lambda: server.connections)
    box.cordon("revoke", "live", target)
    assert "curl: (56)" in shell.answer()
    assert wait_for(lambda: box.events("reply"))[0]["reason"] == "a human revoked its rule"


def test_a_revocation_never_allows_more(box):
    policy = box.policy('defaults: {network: ["*.example.test", {host: site.example.test, ask: true}]}')
    Shell(box, "--policy", policy)
    assert "the rule for *.example.test:443 allows" in box.refusal("revoke", "live", SITE)
    assert "no rule of the run allows" in box.refusal("revoke", "live", "example.org")
    box.cordon("revoke", "live", "*.example.test")
    assert "no rule of the run allows" in box.refusal("revoke", "live", SITE)


@pytest.mark.parametrize(
    "target, cause",
    [("localhost:2375", "container-api"), ("https://example.org/", "not a URL"), ("*.org", "too wide"), ("a b", "a b")],
)
def test_what_cannot_be_granted(box, target, cause):
    shell = Shell(box)
    assert cause in box.refusal("allow", "live", target)
    shell.summary()
    assert not box.events("allow") and "is not running" in box.refusal("allow", "live", SITE)


def test_the_ceiling_binds_grants_and_questions(box, web):
    inside = f"127.0.0.1:{web.port}"
    box.etc("cordon/policy.yaml", f'version: 1\ndefaults: {{network: ["{inside}", {{host: a.test, ask: true}}]}}')
    shell = Shell(box, "--policy", box.policy(ASK))
    for target in (SITE, "a.test"):
        assert "ceiling" in box.refusal("allow", "live", target)
    assert "ceiling" in shell(f"curl -sS http://{SITE}/") and not box.events("approval")
    box.cordon("allow", "live", inside)
    box.etc("cordon/policy.yaml", "version: 1\ndefaults: {unknown_hosts: deny}")
    assert "ceiling" in box.refusal("run", "--policy", box.policy(ASK), "true")


@pytest.mark.both_tiers
def test_an_unknown_host_is_allowed_once_and_then_for_the_run(box, https):
    shell = Shell(box, "--policy", box.policy(ASK))
    shell.send(f"curl -sS https://{SITE}/first https://{SITE}/second https://{SITE}/third")
    first = box.waiting(60)
    assert (first["unknown_host"], first["input"]["url"]) == (SITE, f"https://{SITE}/first") and not https.connections
    assert f"cordon allow {first['run']} {SITE}" in box.cordon("approvals").stdout
    box.cordon("approve", first["id"])
    wait_for(lambda: [one for one in box.json("approvals") if one["input"]["url"].endswith("second")], 60)
    assert len(https.requests) == 1
    box.cordon("allow", "live", SITE)
    assert shell.answer() == "page page page" and len(box.events("approval")) == 2
    assert f'- "{SITE}"' in shell.summary()


def test_a_client_without_a_proxy_is_asked_about_and_a_denial_lasts(box, https):
    shell = Shell(box, "--policy", box.policy(ASK))
    fetch = f"env -u https_proxy -u HTTPS_PROXY curl -sS https://{SITE}/"
    shell.send(fetch)
    box.cordon("deny", box.waiting()["id"], "--reason", "not that one")
    assert "not that one" in shell.answer()
    assert "a human has denied" in shell(fetch) and len(box.events("approval")) == 1 and not https.connections
    box.cordon("allow", "live", SITE)
    assert shell(fetch) == "page"


def test_a_tunnel_to_an_unknown_port_is_approved(box, web):
    shell = Shell(box, "--policy", box.policy(ASK))
    shell.send(f"curl -sS -p --noproxy '' http://127.0.0.1:{web.port}/")
    box.cordon("approve", box.waiting()["id"])
    assert shell.answer() == "page"


def test_an_agents_own_hosts_are_not_offered_or_asked_about(box):
    profile = "version: 1\napi: openai\nbackground: ['*.vendor.test']\nbackground_at_start: [tips.test]"
    box.write(box.home / ".config/cordon/profiles/mine.yaml", profile)
    script = "for host in a.vendor.test tips.test $1; do curl -s https://$host; getent hosts $host; done; :"
    for role, more in (("", "wanted.test"), ("unknown_hosts: ask", "")):
        policy = box.policy(f"defaults: {{models: [], {role}}}")
        said = box.cordon("run", "--policy", policy, "--agent", "mine", "sh", "-c", script, "sh", more).stderr
        assert "vendor" not in said and "tips" not in said and ("--allow wanted.test" in said) == bool(more)
        assert {"a.vendor.test:443", "tips.test:443"} <= {event["host"] for event in box.events("refusal")}


def test_a_deadline_is_never_later_than_the_runs(box):
    shell = Shell(box, "--policy", box.policy(ASK), "--limit", "wall_time=2m")
    shell.send(f"curl -s http://{SITE}/")
    waiting = box.waiting()
    end = box.host(f"date -u -d '{box.json('show')['started']} + 150 seconds' +%FT%T").strip()
    assert waiting["expires"] < end and waiting["project"] == str(box.project)
    assert str(box.project) in box.cordon("approvals").stdout


NOTIFIER = """#!/bin/sh
cat >{root}/told
id=$(grep -o '"id":"[0-9a-f]*"' {root}/told | cut -d'"' -f4)
{{ {cordon} approve $id; (setsid {cordon} allow $CORDON_RUN {site}:80); }} >{root}/tried 2>&1
mv {root}/tried {root}/result
echo '{{"decision": "approve"}}'
exit {status}
"""


@pytest.mark.parametrize("status", [0, 2])
def test_on_approval_notifies_and_cannot_decide(box, status):
    hook = box.write(
        box.root / "hook", NOTIFIER.format(root=box.root, cordon=box.program, site=SITE, status=status), 0o755
    )
    shell = Shell(box, "--policy", box.policy(f"defaults: {{unknown_hosts: ask, hooks: {{on_approval: [{hook}]}}}}"))
    shell.send(f"curl -s http://{SITE}/")
    wait_for((box.root / "result").exists)
    assert (box.root / "result").read_text().count("can notify, but cannot decide") == 2
    wait_for(lambda: len(box.events("not_notified")) == bool(status))
    told = json.loads((box.root / "told").read_text())
    assert told["approval"]["id"] == box.waiting()["id"] and told["cordon"]["event"] == "on_approval"
    box.cordon("deny", told["approval"]["id"])
    assert "a human denied it" in shell.answer()


@pytest.mark.both_tiers
def test_a_port_that_is_taken_gives_way_to_a_free_one(box, web):
    serve = "python3 -m http.server 8000 >/dev/null 2>&1"
    said = box.cordon("run", "--detach", "--quiet", "--port", f"{web.port}:8000", "sh", "-c", serve).stderr
    (event,) = box.events("port")
    assert event["port"] != web.port and f"8000 inside is at 127.0.0.1:{event['port']}, since" in said
    wait_for(lambda: box.host(f"curl -s 127.0.0.1:{event['port']}/README || :") == "hello\n", 60)
    assert "--port" in box.refusal("run", "--port", "http", "true")
