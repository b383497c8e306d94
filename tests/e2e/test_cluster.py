"""Flows on a real Kubernetes cluster of two nodes. `make test-cluster` starts one, and runs these."""

import json
import os
import shutil
import signal
import subprocess
import threading

from pathlib import Path

import pinning
import pytest
from box import KEY, descendants, signal_all, wait_for
from providers import Provider, Turn
from script import FlowModel
from servers import make_certificate
from test_flow import flow, output, runs, stage

pytestmark = [pytest.mark.cluster, pytest.mark.container_only]

TOP = Path(__file__).parents[2]
SERVER = "192.0.2.254"  # this machine, to the pods
PATIENCE = 180
FOREVER = "echo begun >made; echo ready; while :; do sleep 1; done # canary-of-the-cluster"
ON = ("--on", "kubernetes")


def kubectl(*arguments, namespace="audit"):
    command = ["kubectl", f"--namespace={namespace}", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def listed(kind):
    return json.loads(kubectl("get", kind, "-o", "json"))["items"]


@pytest.fixture(scope="module")
def access(scratch):
    """A kubectl and its configuration, for a user who has only the role that ships."""
    kubectl("delete", "namespace", "audit", "--ignore-not-found")
    kubectl("create", "namespace", "audit")
    kubectl("apply", "-f", TOP / "data/kubernetes-rbac.yaml")
    kubectl("create", "serviceaccount", "auditor")
    kubectl("create", "rolebinding", "cordon", "--role=cordon", "--serviceaccount=audit:auditor")
    kubectl("create", "secret", "generic", "keys", f"--from-literal=ANTHROPIC_API_KEY={KEY}")
    settings = json.loads(kubectl("config", "view", "--flatten", "-o", "json"))
    settings["users"][0]["user"] = {"token": kubectl("create", "token", "auditor", "--duration=3h").strip()}
    settings["contexts"][0]["context"]["namespace"] = "audit"
    directory = scratch / "kubectl"
    directory.mkdir()
    shutil.copy(shutil.which("kubectl"), directory)
    (directory / "config").write_text(json.dumps(settings))
    return {"PATH": f"{directory}:/usr/bin:/bin", "KUBECONFIG": str(directory / "config")}


@pytest.fixture
def home(make_box, access, request):
    box = make_box(getattr(request, "param", "user"))
    box.env.update(access)
    yield box
    box.close()
    wait_for(lambda: not listed("jobs,pods"), PATIENCE)


def policy(box, limits=None, top="", cluster=None, **stages):
    flows = {"job": {"limits": limits or {}, "stages": stages}}
    return box.policy(
        f"{top}\ncluster: {json.dumps({'secrets': ['keys'], **(cluster or {})})}\nflows: {json.dumps(flows)}"
    )


def with_model(box, serve, kind=Provider, *more):
    """Serves a model to the pods, and returns it with the lines for the policy. Home has no key."""
    server = serve(kind(KEY, *more, tls=make_certificate(box.root, "ca", f"IP:{SERVER}"), host=SERVER))
    box.write("asker.py", Path(__file__).with_name("asker.py").read_text())
    prices = {"scripted": {"input": 3, "output": 15}}
    model = {"url": server.url, "ca": str(box.root / "ca.pem"), "key": {"env": "ANTHROPIC_API_KEY"}, "prices": prices}
    return server, f"models: {json.dumps({'anthropic': model})}\n"


def asking(program):
    return ["python3", "-Buc", "from asker import *\n" + program]


def start(box, path):
    """Returns the flow's process and its first run, once that has said it is ready."""
    process = box.popen([box.program, "flow", "--policy", path, "--json", *ON])

    def ready():
        assert process.poll() is None, process.stderr.read()
        return [run for run in box.json("ps") if "ready" in output(box, run)]

    return process, wait_for(ready, PATIENCE)[0]


def sandboxes():
    """The nodes' processes can be seen from here."""
    return subprocess.run(
        ["pgrep", "-f", "^/bin/sh .*canary-of-the-cluster|^sh .*canary-of-the-cluster"], capture_output=True
    ).stdout


def ended(process, status):
    out, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, err
    return json.loads(out)


def test_doctor_tries_a_pod(home):
    report = home.json("doctor", *ON, "--policy", policy(home, one=stage("true")))
    assert [(one["name"], one["status"]) for one in report["checks"]] == [
        ("kubectl", "ok"),
        ("rights", "ok"),
        ("pod", "ok"),
    ]
    report = home.json(
        "doctor", *ON, "--policy", policy(home, cluster={"namespace": "default"}, one=stage("true")), status=1
    )
    assert "create jobs" in report["checks"][-1]["detail"] and "kubernetes-rbac.yaml" in report["checks"][-1]["remedy"]
    keyless = policy(home, top="defaults: {models: [anthropic, openai]}", one=stage("true"))
    assert "OPENAI_API_KEY" in json.dumps(home.json("doctor", *ON, "--policy", keyless, status=1)["checks"][-1])


@pytest.mark.parametrize("home", ["user", "root"], indirect=True)
def test_changes_and_results_come_back_to_the_gate_and_secrets_stay(home):
    home.write(".env", "TOKEN=canary-secret-of-the-project\n")
    home.write("doomed/file", "old\n")
    home.write("notes/private", "canary-secret-of-the-role\n")
    home.commit()
    first = """test ! -e .env; test ! -e notes/private
        test -z "$(git show HEAD:.env HEAD:notes/private | grep canary)"; test -z "$(git status -s)"
        echo more >>README; rm -r doomed; ln -s README link; git commit -qam one
        echo a >/out/a; echo kept >~/state; echo said"""
    stages = {
        "first": stage(["sh", "-ec", first], "default"),
        "second": stage(
            ["sh", "-ec", "cat ~/state README; git log --format=%s; echo two >new"], "default", **{"from": "first"}
        ),
        "third": stage('cat "$CORDON_ITEM" /in/first/a; ! touch x', each="first"),
    }
    top = "defaults: {hide: [notes/private], checks: ['test -L link'], limits: {memory: 300M, cpus: 1}}"
    record = flow(home, policy(home, top=top, **stages), *ON)
    first, second, third = (runs(record, name)[0] for name in stages)
    assert [output(home, run) for run in (first, second, third)] == [
        "said\n",
        "kept\nhello\nmore\none\nstart\n",
        "a\na\n",
    ]
    shown = home.json("show", second["id"])
    assert shown["origin"]["node"] in ("node1", "node2") and shown["checks"] == "passed" and not shown["layers_dropped"]
    assert {"landlock", "seccomp", "network_namespace", "no_capabilities"} <= set(shown["layers"])
    home.cordon("verify", record["id"])
    home.cordon("report", record["id"], "--output", home.root / "page.html")
    home.cordon("apply", second["id"], "--yes")
    assert sorted(os.listdir(home.project)) == [".env", ".git", "README", "link", "new", "notes"]
    assert not list((home.state / "flows" / record["id"]).glob("parcel*"))


def test_what_cannot_travel_is_named_and_costs_nothing_else(home):
    home.host("echo only-copy >notes")
    odd = "mv notes huge; truncate -s 100G huge ~/image; mkfifo pipe; touch new"
    stages = {"odd": stage(odd, "default"), "results": stage("touch new; truncate -s 100G /out/huge", "default")}
    record = flow(home, policy(home, **stages), *ON, status=125)
    odd, results = (runs(record, name)[0] for name in stages)
    assert (results["outcome"], results["pending_files"]) == ("error", 1) and "/out/huge" in results["reason"]
    assert odd["outcome"] == "completed" and home.json("show", odd["id"])["changeset"]["withheld"] == 2
    assert "home/image" in home.cordon("log", odd["id"]).stdout
    home.cordon("apply", odd["id"], "--yes", status=None)
    assert sorted(os.listdir(home.project)) == ["README", "new", "notes"]


def test_a_resumption_goes_where_the_flow_went_before(home):
    flow(home, policy(home, one=stage("false")), *ON, status=1)
    settings = json.loads(Path(home.env["KUBECONFIG"]).read_text())
    settings["contexts"].append({"name": "other", "context": {**settings["contexts"][0]["context"], "namespace": "no"}})
    home.env["KUBECONFIG"] = str(home.write("../config", json.dumps({**settings, "current-context": "other"})))
    record = flow(home, None, "--resume", status=1)
    assert (
        record["cluster"] == {"context": "rig", "namespace": "audit"} and runs(record, "one")[0]["outcome"] == "failed"
    )
    home.write("../config", "{}")
    record = flow(home, policy(home, one=stage("true")), "--resume", "--on", "here")
    assert "cluster" not in record and "cannot remove the Jobs" in home.last.stderr


def test_a_worktree_on_a_snapshot(home):
    home.commit()
    home.host("git worktree add -q ../side")
    home.project = home.home / "side"
    flows = {
        "job": {
            "stages": {
                "one": stage(
                    [
                        "sh",
                        "-ec",
                        "cat built /pinned .git; test ! -e /usr/bin/gcc; ls /run/cordon/git/HEAD; echo x >new",
                    ],
                    "default",
                )
            }
        }
    }
    pinning.prepare(home, f"flows: {json.dumps(flows)}", setup=["echo in-project >built; echo in-root >/pinned"])
    (run,) = runs(flow(home, None, *ON), "one")
    assert output(home, run).startswith("in-project\nin-root\ngitdir: ")
    assert [one["path"] for one in home.json("diff", run["id"])["changes"]] == ["new"]


def test_the_pod_has_no_privilege_and_the_key_is_nowhere_but_in_its_proxy(home, serve):
    model, top = with_model(home, serve)
    program = "show('messages'); os.system('env; cat /proc/1/environ; ls /var/run/secrets /state')\n"
    program += "print('ready'); os.system('sleep 600')"
    top += "defaults: {models: [anthropic], env: {PLAIN: canary-of-the-policy}, limits: {memory: 300M, cpus: 1}}"
    process, run = start(home, policy(home, top=top, one=stage(asking(program))))
    (job,), (pod,) = listed("jobs"), listed("pods")
    (container,) = pod["spec"]["containers"]
    assert [volume["name"] for volume in pod["spec"]["volumes"]] == ["state", "tmp"] and not pod["spec"]["hostUsers"]
    assert (
        container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        and "privileged" not in container["securityContext"]
    )
    assert container["resources"] == {
        "limits": {"cpu": "1250m", "memory": "812Mi"},
        "requests": {"cpu": "1", "memory": "364Mi"},
    }
    assert "canary-of" not in json.dumps(job) and KEY not in json.dumps([job, pod]) + kubectl(
        "logs", pod["metadata"]["name"]
    )
    assert "in a pod" in home.refusal("exec", run["id"], "true")
    home.cordon("kill", run["id"])
    ended(process, 137)
    assert output(home, run).startswith("[200") and "canary-of-the-policy" in output(home, run)
    assert [event["reported_by"] for event in home.events("request", "reply")] == ["pod", "pod"]
    assert subprocess.run(["grep", "-r", KEY, home.state]).returncode == 1 and len(model.billed) == 1


def test_approvals_hooks_and_tool_limits_are_decided_at_home(home, serve):
    model, top = with_model(home, serve)
    model.script = [Turn(calls=[("deploy", {"to": "production"})])]
    hook = home.write(home.root / "hook", f"#!/bin/sh\ncat >>{home.root}/seen\n", 0o755)
    top += f"defaults: {{models: [anthropic], tools: {{ask: [deploy]}}, hooks: {{tool_call: [[{hook}]]}}}}"
    path = policy(home, {"tool_calls": 2}, top, one=stage(asking("for _ in range(3): show('messages')")))
    process = home.popen([home.program, "flow", "--policy", path, "--json", *ON])
    home.cordon("approve", home.waiting(PATIENCE)["id"], "--yes")
    home.cordon("deny", home.waiting(PATIENCE)["id"])
    record = ended(process, 124)
    replies = output(home, runs(record, "one")[0]).splitlines()
    assert ["tool_use" in reply and "production" in reply for reply in replies[:2]] == [True, False]
    assert record["limit"] == "tool_calls" and (home.root / "seen").read_text().count("production") == 2


def test_the_example_finds_proves_and_fixes_across_both_nodes(home, serve):
    _, models = with_model(home, serve, FlowModel, [])
    shutil.copytree(TOP / "examples/find-and-fix/project", home.project, dirs_exist_ok=True)
    shutil.copy(TOP / "examples/demo/agent.py", home.project)
    text = (
        (home.project / "cordon.yaml")
        .read_text()
        .replace("claude, --dangerously-skip-permissions, -p,", "python3, agent.py,")
    )
    home.write("cordon.yaml", text + models + "cluster: {secrets: [keys]}")
    subprocess.run(["chown", "-R", f"{home.uid}:{home.uid}", home.project], check=True)
    record = home.json("flow", "--policy", "cordon.yaml", "--allow-emulation", *ON, timeout=1800)
    assert sorted(run["checks"] for run in runs(record, "patch")) == ["failed", "passed"]
    assert sorted(one["state"] for one in home.json("findings")) == ["open", "patched"]
    every = [home.json("show", name) for name in os.listdir(home.state / "runs")]
    assert {run["origin"]["node"] for run in every} == {"node1", "node2"}
    risky = [run for run in every if run["role"] not in ("discovery", "reporting") and run["command"] != ["true"]]
    assert len(risky) > 4 and {(run["isolation"], run["accelerator"]) for run in risky} == {("vm", "tcg")}
    home.cordon("verify", record["id"])


def test_a_proof_of_concept_is_never_downgraded(home):
    (run,) = runs(flow(home, policy(home, one=stage("echo ran", "validation")), *ON, status=125), "one")
    assert run["outcome"] == "error" and "KVM" in run["reason"] and not output(home, run)


@pytest.mark.parametrize(
    "cluster, words",
    [
        ({"node_selector": {"no/such": "label"}, "start_timeout": "8s"}, "node affinity/selector"),
        ({"runtime_class": "missing", "start_timeout": "8s"}, 'RuntimeClass "missing" not found'),
        ({"kvm_resource": "example.test/kvm", "start_timeout": "8s"}, "Insufficient example.test/kvm"),
        ({"image": "Not:a:name"}, "InvalidImageName"),
    ],
)
def test_a_pod_that_never_starts_is_an_error_that_says_why(home, cluster, words):
    (run,) = runs(flow(home, policy(home, cluster=cluster, one=stage("true", "patching")), *ON, status=125), "one")
    assert run["outcome"] == "error" and words in run["reason"]


@pytest.mark.parametrize("how", ["deleted", "evicted"])
def test_a_pod_that_is_taken_away_is_lost(home, how):
    process, run = start(home, policy(home, one=stage(FOREVER, "default")))
    name = home.json("show", run["id"])["origin"]["pod"]
    if how == "deleted":
        kubectl("delete", "pod", name, "--wait=false")
    else:
        eviction = home.write(
            home.root / "eviction",
            json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}),
        )
        kubectl("create", "--raw", f"/api/v1/namespaces/audit/pods/{name}/eviction", "-f", eviction)
    (run,) = runs(ended(process, 1), "one")
    assert run["outcome"] == "lost" and how in run["reason"] and output(home, run) == "ready\n"
    home.cordon("verify", run["id"])


def test_a_pod_that_is_cut_off_stops_by_itself_and_its_lease_is_spent(home, serve):
    model, top = with_model(home, serve)
    arrived, released = threading.Event(), threading.Event()
    model.pace = lambda events: arrived.set() or released.wait(PATIENCE) and events
    ask = "from asker import *; show('messages', body('messages', cap=5000), stream=True)"
    command = ["sh", "-c", f'python3 -Bc "{ask}" & {FOREVER}']
    process, run = start(
        home, policy(home, {"tokens": 100000}, top + "defaults: {models: [anthropic]}", one=stage(command, "default"))
    )
    assert arrived.wait(PATIENCE) and sandboxes()
    node = home.json("show", run["id"])["origin"]["node"]
    subprocess.run(["ip", "link", "set", node, "down"], check=True)
    try:
        wait_for(lambda: not sandboxes(), 30)
        record = ended(process, 1)
    finally:
        subprocess.run(["ip", "link", "set", node, "up"], check=True)
        released.set()
    assert runs(record, "one")[0]["outcome"] == "lost" and node in runs(record, "one")[0]["reason"]
    assert record["usage"]["tokens"] == home.json("show", run["id"])["usage"]["tokens"] > 5000


@pytest.mark.parametrize("switch", ["kill", "halt"])
def test_the_kill_switch_reaches_the_pod_without_its_supervisor(home, switch):
    process, run = start(home, policy(home, one=stage(FOREVER, "default")))
    assert sandboxes()
    if switch == "halt":
        for pid in descendants(process.pid)[:1] + [process.pid]:
            os.kill(pid, signal.SIGSTOP)
    home.cordon(*(["halt"] if switch == "halt" else ["kill", run["flow"]["id"]]))
    wait_for(lambda: not sandboxes(), 30)
    for pid in [*descendants(process.pid), process.pid] if switch == "halt" else []:
        os.kill(pid, signal.SIGCONT)
    (run,) = runs(ended(process, 137), "one")
    assert run["outcome"] == "killed" and (switch == "halt" or run["pending_files"] == 1)


def test_a_resumption_repeats_no_finished_run_and_leaves_nothing(home):
    stages = {
        "first": stage("echo a >/out/a"),
        "second": stage(f'test -n "$GO" || {{ {FOREVER}\n}}', "default", each="first"),
    }
    process, run = start(home, policy(home, **stages))
    family = [process.pid, *descendants(process.pid)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        signal_all(family, number)
    wait_for(lambda: not sandboxes(), 30)
    (before,) = home.json("flow", "--list")
    record = flow(home, policy(home, top="defaults: {env: {GO: 'yes'}}", **stages), "--resume")
    assert runs(record, "first")[0]["id"] == runs(before, "first")[0]["id"] and not listed("jobs")
    assert runs(record, "second")[0]["earlier"] == [run["id"]] and home.json("show", run["id"])["outcome"] == "lost"
    assert home.json("show", runs(record, "second")[0]["id"])["origin"]["kind"] == "kubernetes"


def test_one_budget_holds_across_the_pods(home, serve):
    model, top = with_model(home, serve)
    model.script = [Turn(input=100, output=1000)]
    stages = {
        "list": stage("cd /out; touch a b c d"),
        "spend": stage(asking("while show('messages', body('messages', cap=1000)) == 200: pass"), each="list"),
    }
    path = policy(home, {"tokens": 40000, "parallel_runs": 4}, top + "defaults: {models: [anthropic]}", **stages)
    record = flow(home, path, *ON, status=124)
    assert not any("warning" in run for run in runs(record, "spend"))
    assert record["limit"] == "tokens" and {run["outcome"] for run in runs(record, "spend")} == {"limit"}
    assert 36000 < sum(model.billed) == record["usage"]["tokens"] <= 40000
