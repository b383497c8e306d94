"""The Python package, as it is installed from its wheel, and Inspect with its provider."""

import json
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
from box import KEY, wait_for
from scripted_model import Step, tool_results

TOP = Path(__file__).parents[2]
PRELUDE = """
import asyncio, errno, os, cordon, unittest
raises = unittest.TestCase().assertRaises
"""


@pytest.fixture
def python(box, harness_python):
    def run(program, **options):
        command = [harness_python, "-W", "error", "-c", PRELUDE + textwrap.dedent(program)]
        return box.call(command, **options).stdout

    box.env["CORDON_PROGRAM"] = box.program
    return run


@pytest.mark.both_tiers
def test_commands_files_and_the_gate(box, python):
    python(
        r"""
        descriptors = os.listdir("/proc/self/fd")
        with cordon.Sandbox(role="default", env={"A": "b"}, limits={"wall_time": 600, "memory": "1G"}) as box:
            done = box.exec("echo $A $B; echo err >&2; cat; exit 3", input="in", env={"B": "c"})
            assert (done.exit_code, done.stdout, done.stderr, done.timed_out) == (3, "b c\nin", "err\n", False)
            assert box.exec(["sleep", "30"], timeout=0.1).timed_out
            assert box.exec(["no-such-program"]).exit_code == 127
            long = box.exec("seq 100000", max_output=13)
            assert long.truncated and long.stdout == "99999\n100000\n"
            large = os.urandom(3 << 20)
            box.write_file("/tmp/a/b/large", large)
            assert box.read_bytes("/tmp/a/b/large") == large
            box.write_file("new.txt", "é\r\n")
            assert box.read_file("new.txt") == "é\r\n" and "Pid" in box.read_file("/proc/1/status")
            raises(FileNotFoundError, box.read_file, "missing")
            raises(IsADirectoryError, box.read_file, "/tmp")
            raises(OSError, box.write_file, "/usr/new", large)
            raises(OSError, box.read_bytes, "/tmp/a/b/large", max_bytes=100)
            raises(ValueError, box.exec, "a\0b")
            raises(ValueError, box.exec, "true", timeout="5m")
            assert "+é" in box.diff() and box.record()["outcome"] == "running"
            with box.fork() as other:
                other.write_file("new.txt", "other")
                assert box.read_file("new.txt") == "é\r\n" and other.record()["from"] == box.id
        assert box.record()["outcome"] == "completed"
        raises(cordon.SandboxEnded, box.exec, "true")
        assert os.listdir("/proc/self/fd") == descriptors
        """
    )


def test_output_streams_while_the_command_runs(python):
    python(
        r"""
        with cordon.Sandbox() as box:
            pieces = []
            def listen(text):
                pieces.append(text)
                box.write_file("heard", "")
            done = box.exec(r"printf 'a\303'; until [ -e heard ]; do sleep .01; done; printf '\251'", on_stdout=listen)
            assert pieces == ["a", "é"] and done.stdout == "aé"
        """
    )


def test_each_way_to_fail_has_its_exception(box, python):
    policy = box.policy("defaults: {tools: {deny: [write_file]}}")
    python(
        f"""
        with cordon.Sandbox(policy={policy!r}, limits={{"tool_calls": 2}}) as box:
            raises(cordon.Refused, box.write_file, "a", "b")
            box.exec("true")
            for _ in range(2):
                with raises(cordon.LimitReached) as caught:
                    box.exec("true")
                assert caught.exception.limit == "tool_calls"

        with raises(cordon.LimitReached), cordon.Sandbox(limits={{"idle_time": 0.05}}) as box:
            while box.record()["outcome"] == "running":
                pass

        with raises(KeyError), cordon.Sandbox() as box:
            raise KeyError
        assert box.record()["outcome"] == "killed"

        with raises(cordon.CordonError) as caught:
            cordon.Sandbox(role="nobody")
        assert "nobody" in str(caught.exception)
        del os.environ["CORDON_PROGRAM"]
        with raises(cordon.ProgramMissing) as caught:
            cordon.Sandbox()
        assert "make install" in str(caught.exception)
        """
    )


def test_a_hook_reads_the_input_and_a_repeat_is_the_same_input(box, python):
    hook = box.write(box.root / "hook", "#!/bin/sh\ngrep -q forbidden && exit 2; exit 0", 0o755)
    policy = box.policy(f"defaults: {{hooks: {{tool_call: [{hook}]}}, limits: {{repeats: 1}}}}")
    python(
        f"""
        with cordon.Sandbox(policy={policy!r}) as box:
            raises(cordon.Refused, box.exec, ["sh"], input="touch forbidden")
            raises(cordon.Refused, box.exec, ["sh"], env={{"ENV": "forbidden"}})
            raises(cordon.Refused, box.write_file, "file", "forbidden")
            box.exec(["cat"], input="one")
            box.exec(["cat"], input="two")
            raises(cordon.LimitReached, box.exec, ["cat"], input="two")
        """
    )


def test_a_harness_that_crashes_leaves_nothing_running(box, python):
    python("box = cordon.Sandbox(); box.spawn('sleep 300'); os.kill(os.getpid(), 9)", status=-9)
    assert wait_for(lambda: box.json("show")["outcome"] == "killed")


def test_asyncio_runs_calls_side_by_side_and_cancels_them(python):
    python(
        """
        async def main():
            async with cordon.AsyncSandbox() as box:
                meet = "touch /tmp/{}; until [ $(ls /tmp/[0-9]* | wc -l) = 20 ]; do sleep .05; done; echo {}"
                done = await asyncio.gather(*(box.exec(meet.format(n, n)) for n in range(20)))
                assert [int(one.stdout) for one in done] == list(range(20))
                begun = asyncio.Event()
                task = asyncio.create_task(box.exec("setsid sleep 300 & echo; wait", on_stdout=lambda _: begun.set()))
                await begun.wait()
                task.cancel()
                await box.exec("while pgrep -x sleep; do :; done")
                await box.write_file("file", "x" * 1_000_000)
                async with await box.fork() as other:
                    assert len(await other.read_file("file")) == 1_000_000
            assert (await box.record())["outcome"] == "completed"
        asyncio.run(main())
        """
    )


@pytest.mark.both_tiers
def test_a_cancelled_write_leaves_the_old_file(python):
    python(
        """
        async def main():
            async with cordon.AsyncSandbox() as box:
                await box.exec("echo old >kept; chmod 755 kept")
                for name in ("kept", "new"):
                    task = asyncio.create_task(box.write_file(name, bytes(50 << 20)))
                    await asyncio.sleep(0)
                    task.cancel()
                    await asyncio.wait([task])
                await box.exec("while ls -A | grep -q -e cordon-write -e new; do :; done")
                assert await box.read_file("kept") == "old\\n"
                await box.write_file("kept", "#!/bin/sh\\necho ran")
                assert (await box.exec("./kept")).stdout == "ran\\n"
        asyncio.run(main())
        """
    )


def test_values_stay_out_of_ps_and_the_record_is_there_at_close(box, python):
    python(
        f"""
        import json, pathlib, subprocess
        record = pathlib.Path({str(box.root / "record")!r})
        with cordon.Sandbox(env=dict(WORD="canary" + "-value"), arguments=["--record", str(record)]) as box:
            assert box.exec("echo $WORD").stdout == "canary-value\\n"
            assert "canary" + "-value" not in subprocess.getoutput("ps -ww -o args -C cordon")
            assert box.exec("wc -c <<E; echo $#\\n" + "x" * 500_000 + "\\nE\\n").stdout == "500001\\n0\\n"
        assert json.loads(record.read_text())["outcome"] == "completed"
        """
    )


def test_it_installs_from_a_git_url(tmp_path, harness_python):
    shutil.copytree(TOP / "python", tmp_path / "clone/python")
    env = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
    commit = "git init -q && git add -A && git -c user.name=t -c user.email=t@example.test commit -qm start"
    subprocess.run(commit, shell=True, cwd=tmp_path / "clone", env=env, check=True)
    url = f"git+file://{tmp_path}/clone#subdirectory=python"
    install = ["-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "--target", tmp_path / "site", url]
    subprocess.run([harness_python, *install], env=env, check=True)
    subprocess.run(
        ["/usr/bin/python3", "-S", "-c", "import cordon; cordon.Sandbox"], cwd=tmp_path / "site", env=env, check=True
    )
    assert (tmp_path / "site/cordon/py.typed").exists()
    assert "Requires-Dist" not in next(tmp_path.glob("site/cordon-*/METADATA")).read_text()


@pytest.mark.user_only
def test_the_loop_in_the_manual(box, python, harness_python, sdks, model):
    (loop,) = [
        text
        for text in re.findall(r"```python\n(.*?)```", (TOP / "docs/harness.md").read_text(), re.S)
        if "anthropic" in text
    ]
    assert len(loop.splitlines()) <= 30
    model.script = [Step("Looking.", "bash", {"command": "env; echo fixed >>README"}), Step("It is done.")]
    done = box.call([harness_python, "-c", loop, "Fix the README."], env={"PYTHONPATH": str(sdks)})
    assert "It is done." in done.stdout
    results = json.dumps(tool_results(json.loads(model.requests[-1].body)))
    assert "CORDON_RUN" in results and KEY not in results
    assert "+fixed" in box.cordon("diff").stdout and box.json("show")["outcome"] == "completed"


SELF_CHECK = """
import json
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv

async def main():
    provider, failures = registry_find_sandboxenv("cordon"), {}

    async def check(name):
        sandboxes = await provider.sample_init("check", None, {})
        try:
            await getattr(self_check, name)(sandboxes["default"])
        except Exception as error:
            failures[name] = repr(error)
        await provider.sample_cleanup("check", None, sandboxes, False)

    room = asyncio.Semaphore(AT_ONCE)
    async def in_turn(name):
        async with room:
            await check(name)
    await asyncio.gather(*map(in_turn, self_check.__all__))
    print(json.dumps([len(self_check.__all__), failures]))
asyncio.run(main())
"""


@pytest.mark.user_only
def test_inspects_own_self_check(box, harness_python):
    program = PRELUDE + SELF_CHECK.replace("AT_ONCE", "2" if box.tier == "vm" else "8")
    done = box.call([harness_python, "-c", program], env={"CORDON_PROGRAM": box.program}, timeout=900)
    count, failures = json.loads(done.stdout)
    assert count >= 44
    assert set(failures) == {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}, failures
    assert all("SandboxUserUnsupportedError" in why for why in failures.values())
    assert all(name in (TOP / "docs/harness.md").read_text() for name in failures)


TASK = """
import anyio
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash
from cordon.inspect import Config

def answer(messages, *_):
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("mockllm", messages[-1].text)
    else:
        output = ModelOutput.for_tool_call("mockllm", "bash", {"command": messages[-1].text})
    output.usage = ModelUsage()
    return output

arrived = []

@solver
def all_at_once():
    async def solve(state, _):
        arrived.append(state)
        while len(arrived) < 50:
            await anyio.sleep(0.01)
        return state
    return solve

samples = [
    Sample("cat flag; ls", target=f"flag-{n}-flag\\nnote", files={"flag": f"flag-{n}-"}, setup="touch note")
    for n in range(49)
] + [Sample("yes", target="nothing")]
plan = [all_at_once(), use_tools(bash()), generate()]
task = Task(samples, solver=plan, scorer=includes(), sandbox=("cordon", Config(limits={"output": "1M"})))
model = get_model("mockllm/model", custom_outputs=answer)
(log,) = eval(task, model=model, max_samples=50, max_sandboxes=50, display="none", log_dir="../logs")
assert log.status == "success", log.error
assert [sample.scores["includes"].value for sample in log.samples] == ["C"] * 49 + ["I"], log.samples[0].messages
assert "output limit" in log.samples[-1].limit.reason
"""


@pytest.mark.container_only
@pytest.mark.user_only
def test_an_inspect_task_with_fifty_samples_at_once(box, harness_python):
    box.call([harness_python, "-c", TASK], env={"CORDON_PROGRAM": box.program}, timeout=300)
    records = [box.json("show", path.name) for path in (box.state / "runs").iterdir()]
    assert sorted(record["outcome"] for record in records) == ["completed"] * 49 + ["limit"]
    assert {record["changeset"]["state"] for record in records} <= {"discarded", "empty"}


ROUGH_TASK = """
import anyio
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import solver
from inspect_ai.tool import ToolError
from inspect_ai.util import sandbox
from cordon.inspect import Config

@solver
def act():
    async def solve(state, _):
        await sandbox().write_file("work", "done")
        if state.input == "loop":
            while True:
                await sandbox().exec(["true"])
        if state.input == "odd":
            for path in ("/dev/null", "", "work/below"):
                with raises(ToolError):
                    await sandbox().read_file(path)
        if state.input == "late":
            await sandbox().exec(["sh", "-c", "(sleep 0.1; head -c 9M /dev/zero >/tmp/large) >/dev/null 2>&1 &"])
            while (await sandbox().as_type(CordonSandbox).box.record())["outcome"] == "running":
                await anyio.sleep(0.05)
        return state
    return solve

@scorer(metrics=[accuracy()])
def look():
    async def score(state, _):
        if state.input == "late":
            return Score(value=True)
        done = await sandbox().exec(["cat", "work"])
        return Score(value=done.stdout == "done", explanation=repr(done))
    return score

samples = [Sample(text) for text in ("loop", "odd", "late")]
task = Task(samples, solver=act(), scorer=look(), sandbox=("cordon", Config(limits={"tool_calls": 9, "disk": "4M"})))
(log,) = eval(task, model="mockllm/model", display="none", log_dir="../logs")
assert log.status == "success", log.error
for sample in log.samples:
    assert sample.scores["look"].value, (sample.input, sample.scores)
    assert sample.limit or sample.input != "loop"
"""


@pytest.mark.container_only
@pytest.mark.user_only
def test_no_sample_can_fail_the_whole_evaluation(box, harness_python):
    program = PRELUDE + "from cordon.inspect import CordonSandbox" + ROUGH_TASK
    box.call([harness_python, "-c", program], env={"CORDON_PROGRAM": box.program}, timeout=120)
