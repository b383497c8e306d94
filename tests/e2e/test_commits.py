"""An agent's commits, as a branch in the project or on a remote."""

import base64
import json
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from box import tree
from servers import Serving

TOKEN = "made-up-push-token-0123"
WORK = """echo fixed >code; git commit -qam 'Fix it' --author 'Other <other@example.test>'
mkdir -p .github/workflows; echo x >.github/workflows/new.yml; echo y >more; git add -A; git commit -qm More
git tag stray; git branch other; echo uncommitted >left"""


class GitPage(BaseHTTPRequestHandler):
    def do_GET(self):
        login = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        if self.headers["authorization"] != f"Basic {login}":
            return self.send_error(403)
        path, _, query = self.path.partition("?")
        env = {"GIT_PROJECT_ROOT": self.server.root, "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "x", "PATH_INFO": path}
        env.update(QUERY_STRING=query, REQUEST_METHOD=self.command, CONTENT_TYPE=self.headers.get("content-type", ""))
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        reply = subprocess.run(["/usr/bin/git", "http-backend"], input=body, env=env, capture_output=True).stdout
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


class GitServer(Serving, ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), GitPage)
        self.root = root
        self.git("init", "-q", "--bare")
        self.begin()

    def git(self, *words):
        command = ["git", "--git-dir", self.root / "remote.git", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture(autouse=True)
def project(box):
    box.write("code", "broken\n")
    box.write(".env", "SECRET=canary\n")
    box.commit()


@pytest.fixture
def remote(box, serve, tmp_path):
    box.env["PUSH_TOKEN"] = TOKEN
    return serve(GitServer(tmp_path))


def proposing(box, remote, more="", publish=""):
    url = f"http://127.0.0.1:{remote.port}/remote.git"
    role = f"gate: propose, publish: {{url: '{url}', key: {{env: PUSH_TOKEN}}, {publish}}}, {more}"
    return "--policy", box.policy(f"defaults: {{{role}}}")


def test_commits_come_back_as_a_branch(box):
    ran = box.root / "ran"
    box.write(".git/hooks/reference-transaction", f"#!/bin/sh\ntouch {ran}\n", 0o755)
    before = tree(box.project)
    box.sh("rm .git/hooks/ref*; " + WORK + f"; git config core.fsmonitor 'touch {ran}'")
    record = box.json("show")
    result = box.json("apply", record["id"], "--commits")
    assert (result["commits"], result["held_back"]) == (2, [".github/workflows/new.yml"])
    assert tree(box.project) == before and not ran.exists() and box.json("show")["id"] == record["id"]
    assert box.host("git for-each-ref --format='%(refname:short)'").split() == [result["branch"], "main"]
    log = box.host(f"git log --format='%an %cn %s' main..{result['branch']}").splitlines()
    assert log == [f"{record['principal']} {record['principal']} {subject}" for subject in ("More", "Fix it")]
    assert box.host(f"git diff --name-only main {result['branch']}; git fsck --strict").split() == ["code", "more"]
    box.cordon("verify")


@pytest.mark.parametrize(
    "script, reason",
    [
        ("git rm -q --sparse --cached .env; git commit -qm x; git revert --no-edit HEAD || true", "touches .env"),
        ("git checkout -q --orphan new; git commit -qm x", "no parent"),
        ("echo x >code", "no commits"),
        (
            "b=$(git rev-parse HEAD:code); t=$(printf '100644 blob %s\\t.GIT\\n' $b | git mktree); "
            "git update-ref HEAD $(git commit-tree -p HEAD -m x $t)",
            "hasDotgit",
        ),
    ],
)
def test_commits_that_are_refused(box, script, reason):
    box.sh(script)
    git = tree(box.project / ".git")
    assert reason in box.refusal("apply", box.json("show")["id"], "--commits") and tree(box.project / ".git") == git


def test_a_shallow_clone(box):
    box.host("git commit -q --allow-empty -m second; git clone -q --depth 1 file://$PWD ../shallow")
    box.project = box.home / "shallow"
    box.sh(WORK)
    branch = box.json("apply", box.json("show")["id"], "--commits")["branch"]
    assert box.host(f"git show {branch}:code") == "fixed\n"


def test_publishing_pushes_one_new_branch(box, remote):
    flags = proposing(box, remote, "checks: [grep -q fixed code && test ! -e left -a ! -e .github]")
    assert TOKEN not in box.sh("env; " + WORK, *flags) and not remote.connections
    assert "Review them first" in box.refusal("publish")
    box.cordon("diff")
    assert "new.yml were held back" in box.cordon("publish").stderr
    branch = f"cordon/{box.json('show')['id']}"
    assert remote.git("for-each-ref", "--format=%(refname)") == f"refs/heads/{branch}\n"
    assert ".github" not in remote.git("ls-tree", branch) and remote.git("show", f"{branch}:code") == "fixed\n"
    assert TOKEN not in str(tree(box.state)) and box.events("published")

    remote.git("update-ref", f"refs/heads/{branch}", f"{branch}~")
    assert "has another" in box.refusal("publish") and "Fix it" in remote.git("log", "-1", branch)


def test_what_stops_publishing(box, remote):
    box.sh(WORK, "--name", "local")
    assert "gate local" in box.refusal("publish", "local")
    box.sh("true", "--name", "later", "--from", "local", *proposing(box, remote))
    assert "gate local" in box.refusal("publish", "later")
    for more in ("checks: [test -e left]", "hooks: {before_publish: [['false']]}"):
        box.sh(WORK, "--name", "checked", *proposing(box, remote, more))
        assert "no branch was made" in box.refusal("publish", "checked")
    assert not remote.connections
    assert "403" in box.refusal("publish", "checked", "--override", "why", env={"PUSH_TOKEN": "another-token"})
    assert "real key" in box.refusal("run", *proposing(box, remote), "--env", "PUSH_TOKEN", "true")


@pytest.mark.parametrize(
    "script, reason",
    [
        ("echo unseen >code; git commit -qam x; echo nice >code", "do not have code as"),
        ("git checkout -q private; git commit -q --allow-empty -m x; git checkout -q main -- .; rm mine", "have mine"),
        ("echo more >>notes; git add notes; git commit -qm x", "do not have notes as"),
        ("git reset -q --hard HEAD~; echo x >code; git commit -qam x", "older CLAUDE.md"),
    ],
)
def test_only_what_was_shown_is_published(box, remote, script, reason):
    box.host("echo x >CLAUDE.md; git add CLAUDE.md; git commit -qm x")
    box.host("git checkout -qb private; echo x >mine; git add mine; git commit -qm x; git checkout -q main")
    box.write("notes", "uncommitted\n")
    box.sh(script, "--name", "it", *proposing(box, remote))
    assert reason in box.refusal("publish", "it") and not remote.connections


def test_a_flow_never_publishes(box, remote):
    _, policy = proposing(box, remote, publish="automatic: true")
    with open(policy, "a") as file:
        file.write("\nflows: " + json.dumps({"job": {"stages": {"fix": {"role": "default", "command": WORK}}}}))
    assert box.json("flow", "--policy", policy)["pending"] and not remote.connections


def test_publishing_when_a_run_completes(box, remote):
    flags = proposing(box, remote, publish="automatic: true")
    box.sh(WORK + "; false", *flags, status=1)
    box.sh("git checkout -qb topic", *flags)
    assert not remote.connections
    assert box.sh(WORK, *flags) == "" and "cordon/" in remote.git("for-each-ref")
