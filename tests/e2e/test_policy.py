"""The layers of a policy, its ceiling, `explain`, and the schema."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

TOP = Path(__file__).parents[2]
SCHEMA = json.loads((TOP / "data/policy.schema.json").read_text())

LAYERED = """defaults:
  limits: {wall_time: 1h, memory: 1G, processes: 50}
  network: [a.example.test]
  hide: ['*.a']
  env: {A: a, B: a}
roles:
  mine:
    limits: {memory: 2G, processes: 60}
    network: [{host: b.example.test, methods: [GET], paths: ['/docs/**']}]
    hide: ['*.b']
    env: {B: b}
"""


def settings(box, *flags):
    return [(row["key"], row["value"], row["origin"].split("/")[-1]) for row in box.json("explain", *flags)["settings"]]


def test_layers_combine_and_explain_says_where_each_value_is_from(user_box):
    flags = ["--policy", user_box.policy(LAYERED), "--role", "mine", "--limit", "processes=70", "--allow", "c.test"]
    rows = settings(user_box, *flags)
    assert [row for row in rows if row[0] in ("network", "hide", "env")] == [
        ("network", "b.example.test:443, only GET on /docs/**", "policy.yaml:10:15"),
        ("network", "c.test:443", "--allow"),
        ("hide", "*.a", "policy.yaml:5:10"),
        ("hide", "*.b", "policy.yaml:11:12"),
        ("env", "A=a", "policy.yaml:6:9"),
        ("env", "B=b", "policy.yaml:12:11"),
    ]
    assert {
        ("limits.wall_time", "1h", "policy.yaml:3:23"),
        ("limits.memory", "2 GiB", "policy.yaml:9:22"),
        ("limits.processes", "70", "--limit"),
        ("gate", "local", "built in"),
    } <= set(rows)
    assert user_box.sh("echo $A$B", *flags) == "ab\n"
    assert user_box.events()[0]["policy"] == user_box.json("explain", *flags)["policy"]
    assert re.search(r"limits.processes +70 +# --limit", user_box.cordon("explain", *flags).stdout)


@pytest.mark.parametrize(
    "question, answer",
    [
        ("--host b.example.test", "in part: by the rule b.example.test:443"),
        ("--host https://B.example.test/docs/x?y", "yes: by the rule"),
        ("--host https://b.example.test/docs/x --method post", "no: on b.example.test:443, this role is allowed only"),
        ("--host https://b.example.test/docs/../x", "no: "),
        ("--host a.example.test", "no: no network rule of this role allows a.example.test:443. To allow it: --allow"),
        ("--path README", "read and write: it is in the workspace"),
        ("--path /workspace/sub/x.b", "no: sub/x.b matches the hide pattern *.b"),
        ("--path sub/.env", "no: sub/.env is hidden, as a secret"),
        ("--path ../.gitconfig", "no: nothing grants"),
        ("--path ../corpus/x --read ../corpus", "read: "),
        ("--path /usr/bin/env", "read: it is in /usr"),
        ("--path /etc/shadow", "no: nothing grants"),
        ("--path /out/x", "read and write: "),
        ("--tool Bash", "yes: "),
    ],
)
def test_explain_answers_questions(user_box, question, answer):
    for name in ("sub/x.b", "sub/.env", "../corpus/x"):
        user_box.write(name, "")
    flags = ["--policy", user_box.policy(LAYERED), "--role", "mine", *question.split()]
    assert f": {answer}" in user_box.cordon("explain", *flags, status=int(answer.startswith("no"))).stdout


CEILING = """version: 1
models: {company: {api: openai, url: 'https://models.example.test'}}
defaults:
  nested: false
  limits: {wall_time: 1h, memory: 1G}
  models: [company, anthropic]
  network: ['*.example.test', {host: tracker.test, methods: [GET]}]
  read: [/usr/share]
  hide: ['*.private']
  env: {SITE: here}
roles:
  audited: {gate: none}
audit: {command: [sh, -c, 'cat >>ROOT/collected']}
"""


@pytest.fixture
def capped(box):
    box.etc("cordon/policy.yaml", CEILING.replace("ROOT", str(box.root)))
    return box


def test_defaults_are_lowered_to_the_ceiling_and_its_restrictions_add_up(capped):
    capped.write("x.private", "canary")
    flags = ["--policy", capped.policy("roles: {audited: {}}"), "--role", "audited", "--limit", "wall_time=10m"]
    flags += ["--allow", "a.example.test", "--read", "/usr/share/doc", "--model", "company"]
    assert capped.sh("ls; echo $SITE", *flags).split() == ["README", "here"]
    record = capped.json("show")
    assert (record["limits"]["wall_time"], record["limits"]["memory"], record["gate"]) == (600, 1 << 30, "none")
    assert record["principal"] in (capped.root / "collected").read_text()
    assert ("limits.memory", "1 GiB", "policy.yaml:5:35") in settings(capped)


def test_a_ceiling_raises_nothing(user_box):
    user_box.etc("cordon/policy.yaml", "version: 1\ndefaults: {limits: {memory: 500T}}")
    user_box.sh("true")
    assert user_box.json("show")["limits"]["memory"] < 100 << 40


@pytest.mark.user_only
@pytest.mark.parametrize(
    "policy, flags",
    [
        ("", "--limit wall_time=2h"),
        ("defaults: {limits: {memory: none}}", ""),
        ("defaults: {nested: true}", ""),
        ("roles: {audited: {gate: local}}", "--role audited"),
        ("", "--allow other.test"),
        ("", "--allow tracker.test"),
        ("defaults: {network: [{host: a.example.test, address: 10.0.0.1}]}", ""),
        ("defaults: {ports: [{from: sandbox, port: 22}]}", ""),
        ("proxy: http://other.test:3128", ""),
        ("", "--read /usr/lib"),
        ("", "--read /usr/share/../lib"),
        ("", "--env SITE=there"),
        ("", "--model gemini"),
        ("models: {company: {url: 'https://other.test'}}", ""),
        ("models: {anthropic: {url: 'https://other.test'}}", "--model anthropic"),
        ("audit: {command: ['true']}", ""),
    ],
)
def test_nothing_exceeds_the_ceiling(capped, policy, flags):
    assert "ceiling" in capped.refusal("run", "--policy", capped.policy(policy), *flags.split(), "true")


@pytest.mark.parametrize("text, mode", [("version: 1\nlimts: {}", 0o644), ("version: 1", 0o666), ("version: 1", 0o600)])
def test_a_ceiling_that_cannot_be_used_stops_runs_but_not_the_kill_switch(user_box, text, mode):
    user_box.etc("cordon/policy.yaml", text, mode)
    assert "ceiling cannot be used" in user_box.refusal("run", "true")
    user_box.cordon("kill", "--all")


@pytest.mark.parametrize(
    "text, words",
    [
        ("roles: {a: {netwrok: []}}", "2:13: unknown key 'netwrok'\n        Did you mean 'network'?"),
        ("roles: {a: {}, a: {}}", "2:16: duplicate key 'a'"),
        ("roles: {a/b: {}}", "a role's name"),
        ("roles: {Discovery: {}}", "Did you mean 'discovery'?"),
        ("defaults: {limits: {wall_time: 10 mni}}", "Did you mean '10 min'?"),
        ("defaults: {hide: [~/project/x]}", "would hide nothing"),
        ("proxy: {except: ['not a host']}", "not a host name"),
        ("roles: {a: {capability: biuld}}", "2:25: capability is read, build or poc, not 'biuld'"),
        ("roles: {a: {nested: yes}}", "nested is false or true, not 'yes'"),
        ("roles: {a: {gate: merge}}", "none, local or propose"),
        ("roles: {a: {emulation: yes}}", "emulation is deny or allow, not 'yes'"),
        ("environment: {base: hots}", "a base is one of"),
        ("defaults: {network: ['https://a.test']}", "not a URL"),
        ("defaults: {network: ['*']}", "a wildcard is"),
        ("defaults: {network: ['*.com']}", "too wide"),
        ("defaults: {network: [*.a.test]}", "in quotes"),
        ("defaults: {network: [{host: a.test, methods: []}]}", "would allow nothing"),
        ("defaults: {network: [{host: a.test, paths: [issues]}]}", "with a slash first"),
        ("defaults: {network: [{host: a.test, address: b.test}]}", "is not an address"),
        ("defaults: {network: [{host: '*.a.test', credential: {header: A, key: {env: A}}}]}", "one host"),
        ("defaults: {network: [{host: a.test, credential: {header: A, key: {env: A}}}]}", "A is not set"),
        ("defaults: {ports: [{from: sandbox, port: 28787}]}", "is the proxy's"),
        ("proxy: http://me:canary@a.test", "password"),
        ("defaults:\u00a0{}", "non-breaking space"),
        ("defaults: {hide: [\u201c*.key\u201d]}", "curly quote"),
        ("```", "Markdown fence"),
    ],
)
def test_mistakes_are_named(user_box, text, words):
    refusal = user_box.refusal("run", "--policy", user_box.policy(text), "true")
    assert words in refusal and "policy.yaml:" in refusal and "canary" not in refusal


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_means_the_same(user_box, encoding):
    clean = user_box.policy("defaults: {limits: {wall_time: 10m, disk: 2GB}, network: [a.test], gate: none}")
    text = "version: 1\r\nroles:\r\n  x: &x {limits: {wall_time: 10 min, disk: 2 GB}, network: [A.Test.]}\r\n"
    saved = user_box.write("saved.yaml", (text + "defaults: {<<: *x, gate: None}").encode(encoding))
    assert (
        user_box.json("explain", "--policy", saved)["policy"] == user_box.json("explain", "--policy", clean)["policy"]
    )


@pytest.mark.parametrize(
    "definition, place",
    [
        (None, "?"),
        ("role", "defaults: {?}"),
        ("model", "models: {m: {?}}"),
        ("key", "models: {m: {key: {?}}}"),
        ("rule", "defaults: {network: [{?}]}"),
        ("credential", "defaults: {network: [{host: a, credential: {?}}]}"),
        ("forward", "defaults: {ports: [{?}]}"),
        ("proxy", "proxy: {?}"),
        ("audit", "audit: {?}"),
        ("environment", "environment: {?}"),
        ("base", "environment: {base: {?}}"),
        ("step", "environment: {setup: [{?}]}"),
        ("service", "services: {a: {?}}"),
        ("ready", "services: {a: {command: a, ready: {?}}}"),
        ("flow", "flows: {a: {?}}"),
        ("stage", "flows: {a: {stages: {a: {?}}}}"),
        ("target", "targets: {a: {?}}"),
        ("fuzz", "targets: {a: {run: a, fuzz: {?}}}"),
        ("limits", "defaults: {limits: {?}}"),
    ],
)
def test_the_schema_has_the_keys_that_cordon_reads(user_box, definition, place):
    parts = {None: SCHEMA, **SCHEMA["definitions"], **SCHEMA["definitions"]["role"]["properties"]}
    refusal = user_box.refusal("explain", "--policy", user_box.policy(place.replace("?", "zzzzzzzz: 1")))
    assert refusal.rsplit(": ", 1)[1].rstrip(".\n").split(", ") == list(parts[definition]["properties"])


def test_the_manuals_policies_are_valid(user_box):
    user_box.cordon("init")
    manual = "".join(path.read_text() for path in [TOP / "README.md", *TOP.glob("docs/*.md")])
    texts = re.findall(r"```yaml\n(version: 1\n(?!api:).*?)```", manual, re.S)
    assert texts
    for included in (user_box.home / "policies/company.yaml", "policy/flows.yaml"):
        user_box.write(included, "version: 1\n")
    for text in [*texts, (user_box.project / "cordon.yaml").read_text()]:
        jsonschema.validate(yaml.safe_load(text), SCHEMA)
        user_box.cordon("explain", "--policy", user_box.write("one.yaml", text))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"version": 1, "roles": {"a": {"network": [{"hots": "a"}]}}}, SCHEMA)
