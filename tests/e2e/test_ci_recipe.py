"""examples/ci, as a job would run it."""

import json
from pathlib import Path

import pytest
from box import tree
from scripted_model import Step

EXAMPLES = Path(__file__).parents[2] / "examples"
POLICY = (EXAMPLES / "ci/policy.yaml").read_text()
pytestmark = [pytest.mark.user_only, pytest.mark.container_only]


def job(box, *command, policy=POLICY, **options):
    script = box.write(box.root / "run-agent", (EXAMPLES / "ci/run-agent").read_text(), 0o755)
    arguments = [script, box.write(box.root / "policy.yaml", policy), box.root / "results", *command]
    return box.call(arguments, env={"PATH": f"{box.programs}:{box.env['PATH']}"}, **options)


def results(box):
    return {path.name for path in (box.root / "results").iterdir()}


def test_a_completed_run_leaves_a_patch_and_an_untouched_project(box, model):
    model.script = [Step("Fixing.", "shell", {"command": "echo fixed >README; echo note >/out/notes"}), Step("Done.")]
    box.write("agent.py", (EXAMPLES / "demo/agent.py").read_text())
    box.commit()
    before = tree(box.project, skip=())
    priced = POLICY + "models: {anthropic: {prices: {scripted: {input: 3, output: 15}}}}"
    job(box, "python3", "agent.py", "fix it", policy=priced)
    assert tree(box.project, skip=()) == before
    assert results(box) == {"record.json", "report.html", "audit.jsonl", "out", "changes.patch"}
    assert json.loads((box.root / "results/record.json").read_text())["usage"]["cost"] > 0
    assert (
        box.host(f"git apply {box.root}/results/changes.patch; cat README {box.root}/results/out/notes")
        == "fixed\nnote\n"
    )
    assert "File exists" in job(box, "true", status=125).stderr


@pytest.mark.parametrize("ending, status", [("exit 3", 3), ("head -c 9999 /dev/zero; exit 0", 124)])
def test_any_other_run_fails_the_job(box, model, ending, status):
    job(
        box,
        "sh",
        "-c",
        f"echo x >new; {ending}",
        policy=POLICY.replace("cost: 5", "cost: 5, output: 1k"),
        status=status,
    )
    assert "changes.patch" not in results(box) and "+x" in (box.root / "results/incomplete.patch").read_text()


def test_a_job_without_its_key_says_so(box):
    assert "ANTHROPIC_API_KEY is not set" in job(box, "true", status=125).stderr
    assert results(box) == {"record.json"}


def test_a_policy_that_fails_lint_starts_nothing(box, model):
    assert "egress-wide" in job(box, "true", policy=POLICY + "  network: ['*.example.test']", status=1).stdout
    assert box.json("ps") == []
