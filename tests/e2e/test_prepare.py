"""`cordon prepare`: the set-up's sandbox, reuse, failures, the lock and downloads."""

import json
import os
import signal
import subprocess

import pytest
from box import KEY, tree, wait_for
from images import Repository, directory, entry, rootfs, sha256, tar
from pinning import describe, lock, prepare, ran, rule
from servers import Web, make_certificate


@pytest.fixture
def files(box, serve):
    """A server of the directory `files.path`, over TLS."""
    server = serve(Web(make_certificate(box.root, "ca")))
    server.files = server.path = box.root / "served"
    server.path.mkdir()
    server.url, server.rule = f"https://files.example.test:{server.port}", rule(server, ca=str(box.root / "ca.pem"))
    return server


def test_a_c_project_is_built_on_the_host_and_runs_start_from_that(box):
    box.write("main.c", '#include <stdio.h>\nint main(void) { puts("built"); }\n')
    box.write("Makefile", "main: main.c\ntest: main\n\t./main\n")
    box.write(".gitignore", "main\n")
    box.commit()
    describe(box, base="host", setup=["make"], test=["make test"])
    before = tree(box.project)
    result = box.cordon("prepare")
    assert "not pinned" in result.stderr and "setup 1 of 1: make" in result.stderr
    assert tree(box.project).keys() - before.keys() == {"cordon.lock"}
    assert box.sh("./main; make -q main; git status --short") == "built\n?? cordon.lock\n?? cordon.yaml\n"
    record = box.json("show")
    assert record["snapshot"] == box.json("snapshots")[0]["id"] and record["drift"] == []
    assert box.events("start")[0]["snapshot"] == record["snapshot"] and record["changeset"]["state"] == "empty"
    assert any(line.startswith("dpkg make ") for line in lock(box)["packages"])
    assert "cannot be exported" in box.refusal("snapshots", "export", box.root / "x.tar")


@pytest.mark.container_only
def test_set_up_is_root_inside_and_has_no_key_no_secret_and_no_reach(box):
    box.env.update(ANTHROPIC_API_KEY=KEY, CANARY="canary")
    box.write(".env", "canary")
    box.write("private/notes", "canary")
    script = """id -u >/made; env >/variables; cat /proc/self/uid_map /proc/self/status >/identity
        chown 5:5 /made; chmod 0 /made; echo more >>/made; ls -A /workspace >/seen; echo kept >~/file"""
    prepare(box, "defaults: {models: [anthropic], hide: [private]}", setup=[script])
    assert box.sh("cat /made /seen ~/file; id -un") == "0\nmore\nREADME\ncordon.yaml\nkept\nagent\n"
    variables, identity = box.sh("cat /variables"), box.sh("cat /identity")
    assert "ANTHROPIC" not in variables and "canary" not in variables and "proxy" not in variables
    assert identity.split()[1] != "0" and "CapEff:\t000000000000000a" in identity and "NoNewPrivs:\t1" in identity
    assert not any(b"canary" in (data or b"") for _, data in tree(box.state).values() if not isinstance(data, str))
    step = [run for run in box.json("ps", "--all") if run["role"] == "setup"][-1]
    assert "non_root_user" in box.json("show", step["id"])["layers_dropped"]


@pytest.mark.both_tiers
def test_a_step_keeps_deletions_and_drops_what_would_be_a_hazard_on_the_host(box):
    setup = ["mkdir -p /a/b /c; touch /a/b/1 /c/2 /suid; chmod 4755 /suid; mkfifo /fifo", "rm -r /a /c/2; mkdir /a"]
    prepare(box, setup=setup)
    assert box.sh("ls -A /a /c; stat -c %a /suid; test ! -e /fifo") == "/a:\n\n/c:\n755\n"


def test_a_link_left_by_set_up_leads_nowhere_on_the_host(box):
    canary = box.write(box.root / "outside/passwd", "canary")
    describe(box, setup=[f"mv /etc /etc2; ln -s {canary.parent} /etc"])
    assert "needs a directory" in box.refusal("prepare")
    assert os.listdir(canary.parent) == ["passwd"] and canary.read_text() == "canary"


def test_unchanged_steps_are_reused(box):
    box.write("deps.txt", "one")
    box.write("main.c", "one")
    setup = [{"run": "ls >/first; cat deps.txt >/deps", "files": ["deps.txt"]}, "cp main.c built"]
    first = prepare(box, setup=setup, test=["cmp main.c built"])
    assert ran(first) == ["base", "setup 1 of 2", "setup 2 of 2", "test 1 of 1, offline"]
    assert box.sh("cat /first") == "deps.txt\n"
    text = (box.project / "cordon.lock").read_text()
    os.utime(box.project / "main.c")
    again = box.json("prepare")
    assert (ran(again), again["snapshot"], again["reused"]) == ([], first["snapshot"], True)
    assert box.json("prepare", "--rebuild")["snapshot"] == first["snapshot"]
    assert (box.project / "cordon.lock").read_text() == text and str(box.project) not in text

    box.write("main.c", "two")
    assert ran(box.json("prepare")) == ["setup 2 of 2", "test 1 of 1, offline"]
    box.write("deps.txt", "two")
    assert ran(box.json("prepare"))[0] == "setup 1 of 2"
    assert box.sh("cat /deps built") == "twotwo"


@pytest.mark.parametrize("key, title", [("setup", "setup 1 of 1"), ("test", "test 1 of 1")])
def test_a_failure_names_the_step_keeps_its_log_and_leaves_the_last_snapshot(box, key, title):
    good = prepare(box, setup=["echo good >/state"])
    text = (box.project / "cordon.lock").read_text()
    describe(box, **{key: ["echo the cause; exit 3"]})
    error = box.refusal("prepare")
    assert title in error and "status 3" in error and "| the cause" in error
    assert "the cause" in box.cordon("log", "--output", error.split()[-1]).stdout
    assert (box.project / "cordon.lock").read_text() == text
    assert [one["id"] for one in box.json("snapshots")] == [good["snapshot"]]
    assert box.sh("cat /state", "--current-files") == "good\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_prepare_leaves_the_last_snapshot_good(box, number):
    setup = ["cp README /state; if grep -q slow README; then echo begun; sleep 60; fi"]
    prepare(box, setup=setup)
    box.write("README", "slow")
    process = box.popen([box.program, "prepare", "--verbose"])
    assert any(line == "begun\n" for line in process.stderr)
    process.send_signal(number)
    process.wait()
    wait_for(lambda: all(run["outcome"] != "running" for run in box.json("ps", "--all")))
    box.write("README", "hello\n")
    assert box.sh("cat /state") == "hello\n"
    assert box.json("prepare")["reused"] and box.json("snapshots", "verify")[0]["ok"]


def test_the_test_has_the_services_but_no_network_and_what_it_writes_is_dropped(box, files):
    (files.path / "a").write_text("a")
    fetch = f"curl -fsS {files.url}/a"
    services = "services: {db: {command: [redis-server, --dir, /tmp], ready: {port: 6379}}}"
    options = {"base": "host", "network": [files.rule], "setup": [fetch, "! redis-cli ping"]}
    prepare(box, services, test=[f"! {fetch} && redis-cli ping && touch junk"], **options)
    assert len(files.requests) == 1
    box.sh(f"test ! -e junk && ! {fetch}")


def test_set_up_reaches_only_its_own_network(user_box, serve):
    allowed, other = serve(Web()), serve(Web())
    role = f"defaults: {{network: [{json.dumps(rule(other))}]}}"
    describe(
        user_box, role, base="host", network=[rule(allowed)], setup=[f"curl -f http://files.example.test:{other.port}"]
    )
    assert f"files.example.test:{other.port}" in user_box.refusal("prepare") and not other.connections


def test_downloads_are_pinned_cached_and_checked(box, files):
    data = os.urandom(3 << 20)
    (files.path / "dir").mkdir()
    (files.path / "dir/index.html").write_bytes(data)
    setup = [f"curl -fsSL '{files.url}/dir?token=made-up' -o /opt/file && ! curl -f {files.url}/absent"]
    first = prepare(box, base="host", network=[files.rule], setup=setup)
    assert lock(box)["downloads"] == [f"{files.url}/dir/ {sha256(data)}"]
    text = (box.project / "cordon.lock").read_text()
    assert ran(box.json("prepare", "--locked", "--rebuild"))[-1] == "setup 1 of 1"

    (files.path / "dir/index.html").write_text("swapped")
    error = box.refusal("prepare", "--locked", "--rebuild")
    assert "differs" in error and sha256(b"swapped") in error and sha256(data) in error

    connections = files.connections
    offline = box.json("prepare", "--offline", "--rebuild", "--locked")
    assert ran(offline) == ran(first) and files.connections == connections
    assert box.sh("sha256sum </opt/file").split()[0] == sha256(data)[7:]
    assert (box.project / "cordon.lock").read_text() == text

    (box.project / "cordon.lock").unlink()
    box.cordon("prepare", "--offline", "--rebuild")
    assert (box.project / "cordon.lock").read_text() == text

    cached = box.state / "snapshots/downloads" / sha256(data)[7:]
    cached.chmod(0o644)
    cached.write_text("damaged")
    assert "the cache does not have" in box.refusal("prepare", "--offline", "--rebuild")
    assert files.connections == connections
    assert box.json("prepare", "--rebuild")["lock_changed"] and sha256(b"swapped") in lock(box)["downloads"][0]


def test_locked_refuses_a_download_that_is_new_or_missing(user_box, serve):
    box, server = user_box, serve(Web())
    server.files = box.write(box.root / "served/a", "a").parent
    url = f"http://files.example.test:{server.port}"
    prepare(box, base="host", network=[rule(server)], setup=[f"curl -s {url}/a; curl -s {url}/b"])
    (server.files / "b").write_text("b")
    assert "is not in cordon.lock" in box.refusal("prepare", "--locked", "--rebuild")
    (server.files / "b").unlink()
    (server.files / "a").unlink()
    assert "did not happen" in box.refusal("prepare", "--locked", "--rebuild")
    box.write("README", "changed")
    assert "the code" in box.refusal("prepare", "--locked")


def test_root_installs_a_package_over_the_hosts_system(root_box, serve):
    box, server = root_box, serve(Web())
    repository = Repository(box.root / "repository")
    tool = entry("./usr/bin/cordon-test-tool", "#!/bin/sh\necho tool\n", mode=0o755, uid=5)
    repository.add("cordon-test-tool", "1.2", [directory("./usr"), directory("./usr/bin"), tool], "touch /etc/tool")
    box.write("key.gpg", repository.publish())
    server.files = repository.path
    source = f"deb [signed-by=/workspace/key.gpg] http://files.example.test:{server.port} bookworm main"
    install = f"rm -rf /etc/apt/sources.list.d; echo '{source}' >/etc/apt/sources.list; apt-get update; "
    prepare(box, base="host", network=[rule(server)], setup=[install + "apt-get install -y cordon-test-tool"])
    assert box.sh("cordon-test-tool; ls /etc/tool; ! touch /usr/bin/x") == "tool\n/etc/tool\n"
    assert "dpkg cordon-test-tool 1.2" in lock(box)["packages"] and not os.path.exists("/usr/bin/cordon-test-tool")
    assert any("cordon-test-tool_1.2_all.deb sha256:" in line for line in lock(box)["downloads"])


def test_the_hosts_packages_drift_and_its_private_files_stay_private(root_box):
    box = root_box
    for_their_libraries = (box.program, f"{box.program}-archive")
    host = box.write(box.root / "host/base.tar", rootfs(programs=for_their_libraries)).parent
    box.host(f"tar xf {host}/base.tar -C {host}")
    box.write(host / "usr/src/private", "canary", 0o600)
    box.write(host / "usr/src/public", "public\n")
    status = box.write(host / "dpkg/status", "Package: one\nStatus: install ok installed\nVersion: 1\n")
    mounts = f'mount --bind {host}/dpkg /var/lib/dpkg; mount --bind {host}/usr /usr; exec "$@"'

    def cordon(*arguments, **options):
        return box.call(["unshare", "--mount", "sh", "-ec", mounts, "sh", box.program, *arguments], **options)

    describe(box, base="host", setup=["cat /usr/src/* >/opt/seen"])
    cordon("prepare")
    assert lock(box)["packages"] == ["dpkg one 1"] and cordon("run", "cat", "/opt/seen").stdout == "public\n"
    status.write_text(status.read_text().replace("Version: 1", "Version: 2"))
    error = cordon("run", "true", status=125).stderr
    assert "the host's packages: added dpkg one 2; removed dpkg one 1" in error


def test_agents_are_installed_and_pinned(user_box, serve, node):
    box, server = user_box, serve(Web())
    box.env["PATH"] = f"{node}:{box.env['PATH']}"
    url, versions = f"http://files.example.test:{server.port}", {}

    def release(version):
        package = {"name": "@test/helper", "version": version, "bin": {"helper": "run"}}
        program = entry("package/run", f"#!/bin/sh\necho helper {version}\n", mode=0o755)
        archive = tar(entry("package/package.json", json.dumps(package)), program)
        versions[version] = ({**package, "dist": {"tarball": f"{url}/{version}.tgz"}}, archive)

    def answer(handler, request):
        listing = {"name": "@test/helper", "dist-tags": {"latest": max(versions)}}
        listing["versions"] = {version: facts for version, (facts, _) in versions.items()}
        is_archive = request.path.endswith(".tgz")
        handler.send(200, versions[request.path[1:-4]][1] if is_archive else json.dumps(listing).encode())

    server.answer = answer
    release("1.0.0")
    box.write(box.home / ".config/cordon/profiles/helper.yaml", 'version: 1\napi: openai\npackage: "@test/helper"\n')
    options = {"base": "host", "network": [rule(server)], "env": {"npm_config_registry": url}, "agents": ["helper"]}
    prepare(box, **options)
    assert box.sh("helper") == "helper 1.0.0\n" and lock(box)["agents"] == ["helper 1.0.0"]
    assert "npm @test/helper 1.0.0" in lock(box)["packages"]

    release("2.0.0")
    box.write("README", "changed")
    assert ran(box.json("prepare")) == []
    assert ran(prepare(box, setup=["true"], **options)) == ["setup 1 of 1", "agents"]
    assert box.sh("helper") == "helper 1.0.0\n"
    assert box.json("prepare", "--rebuild") and lock(box)["agents"] == ["helper 2.0.0"]


def test_the_lock_pins_the_commit_and_what_is_not_committed(box):
    box.write("gone", "gone")
    describe(box)
    box.commit()
    box.host("rm gone; echo edit >README; echo new >new; echo canary >.env")
    box.cordon("prepare")
    project = lock(box)["project"]
    digest = subprocess.run(["b2sum", "-l256"], input=b"edit\n", capture_output=True).stdout.decode().split()[0]
    assert project["commit"] == box.host("git rev-parse HEAD").strip()
    assert project["uncommitted"][:2] == [f"README blake2b:{digest}", "gone deleted"]
    assert [line.split()[0] for line in project["uncommitted"][2:]] == ["new"]

    box.host("git add new; git commit -qam work")
    assert box.json("prepare")["lock_changed"] and lock(box)["project"]["uncommitted"] == []
    box.host("git add cordon.lock; git commit -qm lock")
    assert box.sh("git log -1 --format=%s || echo lock") == "lock\n" and not box.json("prepare")["lock_changed"]


def test_a_commit_that_was_amended_away_is_not_kept(user_box):
    user_box.commit()
    prepare(user_box, base="host", setup=["git rev-parse HEAD >/opt/version"])
    head = user_box.host("git commit -q --amend -m other; git rev-parse HEAD")
    user_box.cordon("prepare")
    assert lock(user_box)["project"]["commit"] + "\n" == head == user_box.sh("cat /opt/version")


def test_a_lock_that_prepare_did_not_write_needs_trust(user_box):
    box = user_box
    prepare(box)
    box.sh("true")
    path = box.project / "cordon.lock"
    path.write_text(path.read_text() + " ")
    assert "cordon.lock is not trusted" in box.refusal("run", "true") + box.refusal("prepare")
    box.cordon("trust", "--yes")
    assert "no snapshot here" in box.refusal("run", "true")
    path.write_text("<<<<<<< ours")
    box.cordon("trust", "--yes")
    assert "damaged" in box.refusal("prepare")
    path.unlink()
    assert "cordon prepare" in box.refusal("run", "true")
    box.cordon("prepare")
    box.sh("true")


def test_the_ceiling_and_the_limits_bind_set_up(user_box):
    box = user_box
    describe(box, limits={"wall_time": "200ms"}, setup=["sleep 30"])
    assert "wall_time" in box.refusal("prepare")
    describe(box, network=["a.example.test"], setup=["true"])
    box.etc("cordon/policy.yaml", "version: 1\ndefaults: {network: []}")
    assert "ceiling" in box.refusal("prepare")


@pytest.mark.parametrize(
    "environment, cause",
    [
        ("{base: debian}", "a base is one of"),
        ("{base: {rootfs: a, debian: b}}", "a base is one of"),
        ("{base: {image: ubuntu}}", "docker://"),
        ("{base: {rootfs: a, digest: abc}}", "sha256:"),
        ("{base: {debian: 'a b'}}", "suite"),
        ("{setup: make}", "a list"),
        ("{setup: [make, {run: a, files: []}]}", "narrow nothing"),
        ("{test: [' ']}", "empty"),
        ("{agents: ['claude@']}", "NAME@VERSION"),
        ("{agents: [nobody]}", "has no profile"),
        ("{agents: [goose]}", "no npm package"),
    ],
)
def test_a_bad_environment_is_refused_with_the_cause(user_box, environment, cause):
    assert cause in user_box.refusal("prepare", "--policy", user_box.policy(f"environment: {environment}"))
    assert not (user_box.project / "cordon.lock").exists()


def test_without_an_environment_there_is_nothing_to_prepare(user_box):
    assert "nothing to prepare" in user_box.refusal("prepare")
    assert "has an environment" in user_box.refusal("run", "--current-files", "true")
