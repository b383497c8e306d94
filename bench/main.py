"""Measures cordon beside its peers, in one run. Usage: main.py BUILD-DIRECTORY [BENCHMARK...]"""

import os
import sys
import tempfile
from pathlib import Path

import bounds
import calls
import egress
import gate
import gateway
import machine
import pinned
import proof
import startup
from harness import ORDINARY_ID, World

BENCHMARKS = [startup.start, startup.start_beside_others, startup.start_under_systemd]
BENCHMARKS += [startup.copy_start, startup.large_project, startup.build, startup.memory]
BENCHMARKS += [pinned.snapshot_start, pinned.snapshot_sharing, machine.vm_start, machine.vm_memory, machine.vm_many]
BENCHMARKS += [machine.vm_host_share, machine.vm_after_edit]
BENCHMARKS += [calls.harness_commands, calls.harness_files, calls.harness_idle]
BENCHMARKS += [bounds.kill_switch, bounds.history, bounds.overshoot]
BENCHMARKS += [egress.tunnel, egress.download, egress.small_request, egress.streams]
BENCHMARKS += [
    gateway.model_stream,
    gateway.model_request,
    gateway.budget_share,
    gate.review,
    gate.sharing,
    gate.diff_memory,
    proof.replays,
]


def main(build: Path, only: list[str]) -> int:
    names = [benchmark.__name__ for benchmark in BENCHMARKS]
    if set(only) - set(names):
        sys.exit(f"The benchmarks are: {' '.join(names)}")
    missed = 0
    with tempfile.TemporaryDirectory(prefix="cordon-bench-", dir="/var/tmp") as scratch:
        os.chmod(scratch, 0o755)
        users = [ORDINARY_ID, 0] if os.geteuid() == 0 else [os.geteuid()]
        worlds = [World(Path(scratch, str(uid)), build, uid) for uid in users]
        for benchmark in BENCHMARKS:
            for world in worlds if not only or benchmark.__name__ in only else []:
                for result in benchmark(world):
                    missed += result.missed
                    result.show(world.label)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
