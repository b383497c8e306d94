"""History from run to run. A script stands in for the agent; test_interactive.py has the real ones."""

import subprocess

import pytest
from box import KEY, wait_for

PROFILE = """version: 1
api: openai
history: {files: [.a/log/*.jsonl, .a/*.txt], database: .a/db, tables: [said, counted], without: [said.setting]}
scratch: [.a/cache]
"""
SQL = """import os, sqlite3, sys
database = sqlite3.connect(os.path.expanduser("~/.a/db"), isolation_level=None)
database.executescript("pragma journal_mode = wal; create table if not exists said (id text primary key, setting);"
    "create table if not exists counted (id integer primary key, text); create table if not exists rules (rule)")
for statement in sys.argv[1:]:
    print(*database.execute(statement), flush=True)
os._exit(0)  # as if it had been killed, with its log not written back
"""
START = 'mkdir -p ~/.a/log; cd ~/.a; sql() { python3 /workspace/sql.py "$@"; }; '


@pytest.fixture(autouse=True)
def agent(box):
    box.env["OPENAI_API_KEY"] = KEY
    box.write("sql.py", SQL)
    for name in ("a", "b"):
        box.write(box.home / f".config/cordon/profiles/{name}.yaml", PROFILE)


def run(box, script, *flags, agent="a", **options):
    return box.sh(START + script, "--agent", agent, *flags, **options)


def hold(box, script, *flags):
    """Runs the script, and goes on until its input ends."""
    script = f"{START} {{ {script}; }} >/dev/null; {box.flush}; echo done; cat"
    return box.start(script, "--agent", "a", *flags, stdin=subprocess.PIPE)


@pytest.mark.both_tiers(who=["user", "root"])
def test_history_and_only_history_lasts(box):
    box.write(box.home / "private", "canary\n")
    run(box, f"""echo one >log/x.jsonl; echo note >n.txt; echo hook >settings.json; echo m >log/memory.md; touch cache
        ln -s {box.home}/private log/link.jsonl; mkfifo log/pipe.jsonl; chmod 0 log/x.jsonl log""")  # fmt: skip
    assert not (box.run_directory() / "home/.a/cache").exists()
    assert run(box, "echo two >>log/x.jsonl; find . -mindepth 1 | sort") == "./log\n./log/x.jsonl\n./n.txt\n"
    assert not (box.run_directory() / "home/.a/n.txt").exists()
    assert run(box, "cat log/x.jsonl n.txt") == "one\ntwo\nnote\n"


def test_each_project_role_and_agent_has_its_own(box):
    run(box, "echo one >log/x.jsonl")
    other = box.write(box.home / "other/file", "").parent
    assert (
        run(box, "ls log", cwd=other)
        == run(box, "ls log", agent="b")
        == run(box, "ls log", "--role", "discovery")
        == ""
    )
    assert run(box, "ls log", "--clean") == "x.jsonl\n"


def test_a_run_takes_nothing_out_and_adds_no_torn_line(box):
    run(box, "echo one >log/x.jsonl; echo two >log/y.jsonl; echo note >n.txt")
    run(box, "rm log/y.jsonl; printf 'three\\ntor' >log/x.jsonl; : >n.txt")
    assert run(box, "cat log/* n.txt") == "one\nthree\ntwo\nnote\n"


def test_parallel_runs_add_to_one_text(box):
    run(box, "echo start >n.txt")
    for one in [hold(box, f"echo {name} >>n.txt; printf '{{}}' >log/x.jsonl") for name in "ab"]:
        one.communicate("")
    assert run(box, "cat n.txt log/x.jsonl") == "start\na\nb\n{}\n"


def test_parallel_runs_lose_nothing(box):
    run(box, "echo start >log/x.jsonl; echo start >n.txt; sql \"insert into said values ('start', 0)\"")
    script = "echo N >>log/x.jsonl; echo N >log/N.jsonl; echo N >n.txt; sql \"insert into said values ('N', 0)\""
    runs = [hold(box, script.replace("N", name)) for name in "abcd"]
    for one in runs:
        one.stdin.close()
    assert [one.wait() for one in runs] == [0] * 4
    assert run(box, "head -1 log/x.jsonl; sort log/x.jsonl; cat log/[a-d].jsonl").split() == [
        "start",
        *"abcd",
        "start",
        *"abcd",
    ]
    assert run(box, "sql 'select count(*) from said'") == "(5,)\n"
    assert sorted(path.read_text() for path in box.state.glob("conversations/*/*/a/home/.a/n.txt*")) == [
        *map("{}\n".format, [*"abcd", "start"])
    ]


@pytest.mark.both_tiers
def test_a_database_keeps_only_its_history(box):
    run(box, """sql "insert into said values ('hello', 'canary')" "insert into rules values ('canary')" \\
        "create trigger canary after insert on said begin insert into rules values (1); end" """)  # fmt: skip
    assert (
        run(box, "grep -c canary db || :; sql 'select * from said' 'select * from rules'") == "0\n('hello', None)\n\n"
    )


@pytest.mark.parametrize(
    "script, cause",
    [
        ("echo nonsense-and-more >db", "not a database"),
        ("truncate -s 200M log/big.jsonl", "mostly holes"),
        ("sql 'drop table said' \"create table said (id, setting default 'x')\"", "has a value built in"),
    ],
)
def test_what_cannot_be_kept_is_named_and_costs_nothing_else(box, script, cause):
    run(box, "sql \"insert into said values ('old', 0)\"")
    said = box.cordon("run", "--agent", "a", "sh", "-ec", f"{START} echo one >log/x.jsonl; {script}").stderr
    assert cause in said and "cordon run --from" in said
    assert run(box, "cat log/x.jsonl; sql 'select id from said'") == "one\n('old',)\n"


def test_rows_under_the_same_number_stay_with_their_run(box):
    first, second = (
        hold(box, f"sql \"insert into counted (text) values ('{name}')\"", "--name", name) for name in "xy"
    )
    first.communicate("")
    assert "under the same numbers" in second.communicate("")[1]
    assert run(box, "sql 'select text from counted'") == "('x',)\n"
    assert box.json("show", "y")["id"] in box.json("gc", "--older-than", "0s")["unapplied"]
    assert run(box, "sql 'select text from counted'", "--from", "y") == "('y',)\n"


@pytest.mark.both_tiers("discard")
@pytest.mark.parametrize("then", ["run", "discard"])
def test_it_survives_the_supervisors_death(box, then):
    supervisor = hold(box, "echo one >log/x.jsonl", "--name", "lost")
    if box.tier == "vm":
        box.cordon("exec", "lost", "sleep", "3")  # the guest seals a file a moment after it is closed
    supervisor.kill()
    wait_for(lambda: box.json("show", "lost")["outcome"] == "lost")
    if then == "discard":
        box.cordon("discard", "lost")
    elif box.tier == "vm":
        box.cordon("diff", "lost")  # which reads the guest's disk
    assert run(box, "cat log/x.jsonl") == "one\n"


def test_only_gc_with_its_flag_removes_it(box):
    run(box, "echo one >log/x.jsonl; touch /workspace/new")
    box.cordon("discard", box.json("show")["id"])
    box.cordon("gc", "--older-than", "0s", "--unapplied", "--yes")
    assert "--yes" in box.refusal("gc", "--older-than", "0s", "--conversations")
    assert box.json("gc", "--conversations", "--yes")["conversations"] == []
    assert box.json("gc", "--older-than", "0s", "--conversations", "--dry-run")["conversations"] == [
        f"default/a in {box.project}"
    ]
    assert run(box, "cat log/x.jsonl") == "one\n"
    box.cordon("gc", "--older-than", "0s", "--conversations", "--yes")
    assert run(box, "ls log") == ""


def test_old_history_comes_when_it_is_named(box):
    for name in ("11111111", "22222222", "33333333"):
        run(box, f"yes | head -c 3000000 >log/{name}.jsonl")
    command = ["run", "--agent", "a", "--limit", "disk=11M", "sh", "-c", "ls ~/.a/log"]
    result = box.cordon(*command)
    assert result.stdout == "33333333.jsonl\n" and "2 older files of history" in result.stderr
    assert box.cordon(*command, "--resume=11111111").stdout == "11111111.jsonl\n33333333.jsonl\n"
