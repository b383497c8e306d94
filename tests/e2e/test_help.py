"""Help and the manual, which are read from the commands' tables."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

TOP = Path(__file__).parents[2]
USAGE_ERRORS = re.compile("has no option|needs a value|takes no value|is given twice|did not expect|' needs |form is")


@pytest.fixture
def commands(user_box):
    described = json.loads(user_box.cordon("__describe").stdout)
    listed = user_box.cordon("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    assert [command["name"] for command in described] == [line.split()[0] for line in listed.splitlines()]
    return described


@pytest.fixture
def manual(pytestconfig):
    def render(page):
        command = ["man", "--warnings", "--no-hyphenation", "-l", Path(pytestconfig.getoption("build"), "man", page)]
        env = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "MANWIDTH": "300"}
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        assert done.stderr == ""
        return done.stdout

    return render


def test_every_command_has_examples_that_parse(user_box, commands):
    """With no state to be had, each example gets past its arguments and no further."""
    nowhere = {"CORDON_STATE_DIR": "/proc/none"}
    assert USAGE_ERRORS.search(user_box.refusal("diff", "--nonsense", env=nowhere))
    for command in commands:
        assert command["examples"], f"{command['name']} has no example"
        shown = user_box.cordon(command["name"], "--help").stdout
        for example in command["examples"]:
            assert f"  # {example['help']}\n  {example['line']}\n" in shown
            words = shlex.split(re.split(" [>|] ", example["line"])[0])
            assert words[:2] == ["cordon", command["name"]]
            done = user_box.cordon(*words[1:], env=nowhere, status=None)
            assert not USAGE_ERRORS.search(done.stderr), example["line"]


def test_the_manual_has_every_command_option_and_example(commands, manual):
    text = manual("cordon.1")
    for command in commands:
        section = re.split(r"\n {0,3}\S", text.split(f"\n   {command['name']}\n")[1])[0]
        assert command["summary"] in section
        for option in command["options"]:
            assert f"--{option['name']} {option['value'] or ''}".strip() + "\n" in section and option["help"] in section
        assert all(example["line"] in section for example in command["examples"])


def test_the_manual_has_every_key_of_the_policy_and_a_valid_example(user_box, manual):
    text, keys = manual("cordon.yaml.5"), set()
    schema = (TOP / "data/policy.schema.json").read_text()
    json.loads(schema, object_hook=lambda node: keys.update(node.get("properties", ())) or node)
    assert len(keys) > 100 and keys == set(re.findall(r"^ {7}(?:\S+\.)?(\w+): ", text, re.M))
    example = text.split("\nEXAMPLE\n")[1].split("\nSEE ALSO")[0]
    assert (
        "docs.example.org"
        in user_box.cordon("explain", "--role=patching", "--policy", user_box.write("p", example)).stdout
    )
