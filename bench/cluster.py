"""Measures a flow on Kubernetes beside bare Jobs. Usage, inside scripts/in-cluster: cluster.py BUILD-DIRECTORY"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import Result, World

PARALLEL = 8
FEW, MANY = 20, 200


@dataclass
class Cost:
    seconds: float
    own_memory: int  # KiB, of the flow's process
    all_memory: int  # KiB, with its supervisors and their kubectl
    calls: float  # this and the rest are for each item
    processor: float
    stored: float


def kubectl(*words: str, given: str | None = None) -> str:
    return subprocess.run(["kubectl", *words], input=given, text=True, check=True, capture_output=True).stdout


def await_empty_cluster() -> None:
    while kubectl("get", "jobs,pods", "--output=name"):
        time.sleep(1)


def bare_job(number: int) -> None:
    container = {"name": "bare", "image": "localhost/cordon:latest", "imagePullPolicy": "Never", "command": ["true"]}
    spec = {"ttlSecondsAfterFinished": 10, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": f"bare-{number}"}, "spec": spec}
    kubectl("create", "--validate=false", "--filename=-", given=json.dumps(job))
    kubectl("wait", "--for=condition=complete", "--timeout=10m", f"job/bare-{number}")


def bare_jobs(count: int) -> float:
    await_empty_cluster()
    began = time.monotonic()
    with ThreadPoolExecutor(PARALLEL) as pool:
        list(pool.map(bare_job, range(count)))
    return time.monotonic() - began


def memory(pid: int) -> list[int]:
    """The proportional set size of a process, and then of each of its descendants."""
    try:
        size = re.search(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return [0]
    return [int(size[1]) if size else 0] + [one for child in children for one in memory(int(child))]


def flow(world: World, project: Path, count: int) -> Cost:
    stages = {
        "list": {"role": "discovery", "command": f"cd /out; seq {count} | xargs touch"},
        "work": {"role": "discovery", "command": ["true"], "each": "list"},
    }
    policy, log = world.root / "policy.yaml", world.root / "requests"
    flows = {"bench": {"limits": {"parallel_runs": PARALLEL}, "stages": stages}}
    policy.write_text(json.dumps({"version": 1, "flows": flows}))
    log.write_text("")
    world.env["CORDON_STATE_DIR"] = state = str(world.root / f"state-{count}")
    await_empty_cluster()
    began, before, samples = time.monotonic(), os.times(), []
    command = [world.cordon, "flow", "--policy", str(policy), "--on", "kubernetes"]
    with open(world.root / "said", "w") as said:
        process = world.start(command, project, stderr=said)
    while process.poll() is None:
        samples.append(memory(process.pid))
        time.sleep(0.25)
    seconds, after = time.monotonic() - began, os.times()
    if process.returncode != 0:
        raise RuntimeError((world.root / "said").read_text())
    return Cost(
        seconds,
        max(sample[0] for sample in samples),
        max(sum(sample) for sample in samples),
        log.read_text().count('"Response" verb=') / (count + 1),
        (after.children_user + after.children_system - before.children_user - before.children_system) / (count + 1),
        int(world.run(["du", "-sk", f"{state}/runs"], project).split()[0]) / (count + 1),
    )


def measure(world: World) -> list[Result]:
    wrapper = world.root / "bin/kubectl"  # at this level, kubectl logs each request that it makes
    wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("kubectl")} -v=6 "$@" 2>>{world.root}/requests\n')
    wrapper.chmod(0o755)
    world.env.update(PATH=f"{wrapper.parent}:{world.env['PATH']}", KUBECONFIG=os.environ["KUBECONFIG"])
    project = world.repository("project")
    few, many, bare = flow(world, project, FEW), flow(world, project, MANY), bare_jobs(MANY)

    def level(name: str, small: float, large: float, unit: str) -> Result:
        return Result(f"{name}, {MANY} / {FEW} items", f"{large:.1f} / {small:.1f}{unit}", large / small, 1.25)

    return [
        Result(f"{MANY} items / {MANY} bare Jobs", f"{many.seconds:.0f} s / {bare:.0f} s", many.seconds / bare, 2),
        level("memory of the flow", few.own_memory / 1024, many.own_memory / 1024, " MiB"),
        level("with its children", few.all_memory / 1024, many.all_memory / 1024, " MiB"),
        level("API calls for each", few.calls, many.calls, ""),
        Result("processor time at home, for each item", "", many.processor, None, " s"),
        Result("stored at home, for each item", "", many.stored, None, " KiB"),
    ]


def main(build: Path) -> int:
    with tempfile.TemporaryDirectory(prefix="cordon-bench-", dir="/var/tmp") as scratch:
        os.chmod(scratch, 0o755)
        world = World(Path(scratch, "world"), build, os.geteuid())
        results = measure(world)
    for result in results:
        result.show(world.label)
    return any(result.missed for result in results)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
