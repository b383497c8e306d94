"""It should feel like no sandbox."""

import os
import re
import signal
import subprocess

import pytest


@pytest.mark.both_tiers
def test_arguments_pass_exactly(box):
    words = ["", "a b", "--quiet", "--", "*", "$HOME", "line\nbreak", os.fsdecode(b"\xff"), "x" * 100_000]
    done = box.cordon("run", "printf", r"%s\0", *words, text=False)
    assert done.stdout == b"".join(os.fsencode(word) + b"\0" for word in words)
    assert bytes.fromhex(box.json("show")["command_hex"][9]) == b"\xff"


@pytest.mark.both_tiers
def test_streams_are_byte_exact(box):
    data = bytes(range(256)) * 20_000 + b"\x1b]52;c;?\x07"
    done = box.cordon("run", "--quiet", "tee", "/dev/stderr", input=data, text=False)
    assert done.stdout == data and done.stderr == data


def test_stdout_is_the_commands_alone(box):
    done = box.cordon("run", "echo", "hello")
    assert done.stdout == "hello\n"
    assert re.search(rf"role default, isolation {box.tier}( \(.*\) in QEMU)?, network none, gate local", done.stderr)


def test_merged_streams_keep_their_order(box):
    merged = box.sh("for i in $(seq 500); do echo $i; echo $i >&2; done", "--quiet", stderr=subprocess.STDOUT)
    assert merged == "".join(f"{n}\n{n}\n" for n in range(1, 501))


@pytest.mark.parametrize("source", ["printf 'a\\nb\\nc\\n' | {{ {}; }}", "printf 'a\\nb\\nc\\n' >f; {{ {}; }} <f"])
def test_unread_input_is_left_for_the_next_reader(box, source):
    run = f"{box.program} run"
    assert box.host(source.format(f"{run} true; {run} sh -c 'read x; echo got $x'; cat")) == "got a\nb\nc\n"


def test_closed_streams_are_harmless(box):
    box.host(f"{box.program} run sh -c 'cat; echo x' <&- >&- 2>&-")
    assert box.json("show")["outcome"] == "completed"


def test_a_departed_reader_sends_sigpipe(box):
    assert box.host(f"{box.program} run yes | head -n 1") == "y\n"
    assert box.json("show")["exit_code"] == 128 + signal.SIGPIPE


def test_output_that_is_lost_is_an_error(box):
    with open("/dev/full", "w") as full:
        assert "No space left" in box.refusal("run", "echo", "x", stdout=full)


@pytest.mark.parametrize(
    "command, status",
    [
        (["true"], 0),
        (["sh", "-c", "exit 3"], 3),
        (["sh", "-c", "exit 124"], 124),
        (["sh", "-c", "kill -TERM $$"], 143),
        (["sh", "-c", "kill -KILL $$"], 137),
        (["no-such-command"], 127),
        (["./README"], 126),
    ],
)
@pytest.mark.both_tiers("command3-143", "command5-127")
def test_exit_statuses(box, command, status):
    box.cordon("run", *command, status=status)
    record = box.json("show")
    assert (record["outcome"], record["exit_code"]) == ("failed" if status else "completed", status)


def test_a_script_with_windows_line_endings_is_told_so(box):
    box.write("script", "#!/bin/sh\r\necho never\r\n", 0o755)
    assert "CRLF" in box.cordon("run", "./script", status=127).stderr


@pytest.mark.both_tiers
def test_process_settings_are_the_callers(box):
    def settings(prefix):
        script = "umask; ulimit -n; grep -E 'Sig(Blk|Ign)|Cpus_allowed:' /proc/self/status"
        text = box.host(f"umask 077; ulimit -Sn 500; trap '' HUP; {prefix} sh -c \"{script}\"")
        # Signals 32 and 33 are glibc's own, which no program sets. Its posix_spawn, as in make, leaves them ignored.
        return re.sub(r"(?<=SigIgn:\t)\w+", lambda mask: hex(int(mask[0], 16) & ~(3 << 31)), text)

    assert settings(f"{box.program} run") == settings("")


def test_starting_from_a_subdirectory(box):
    box.write("src/deep/file", "x\n")
    box.commit()
    deep = box.project / "src/deep"
    assert box.sh("pwd; cat ../../README; echo y >file", cwd=deep) == f"{deep}\nhello\n"
    assert "+++ b/src/deep/file" in box.cordon("diff").stdout


def test_an_argument_may_name_the_project_by_its_real_path(box):
    assert box.cordon("run", "cat", box.project / "README").stdout == "hello\n"


def test_a_symlinked_project_with_an_odd_name(box):
    odd = box.write(box.home / os.fsdecode(b"a,b:c\\ \xff") / "file", "x\n").parent
    (box.home / "link").symlink_to(odd)
    box.host(f"cd {box.home}/link; {box.program} run sh -c 'echo y >>file'; {box.program} diff; {box.program} apply")
    assert (odd / "file").read_text() == "x\ny\n"


def test_root_works_in_a_users_project(root_box, user_box):
    user_box.write("private", "x\n", 0o600)
    user_box.commit()
    root_box.sh("git status; echo y >>private; mkdir new; echo z >new/file", cwd=user_box.project)
    root_box.cordon("apply", root_box.json("ps")[0]["id"])
    assert user_box.host("cat private new/file; find . ! -uid $(id -u)") == "x\ny\nz\n"


def test_git_knows_the_user(box):
    box.commit()
    box.write(
        box.home / ".gitconfig",
        '[user]\nname = "Ünï \\"Q\\" Z"\n[includeIf "gitdir:~/project/"]\npath = work\n',
    )
    box.write(box.home / "work", "[user]\nemail = work@example.test\n[github]\ntoken = canary\n")
    script = "echo x >>README; git commit -qam change; git log -1 --format='%an <%ae>'; git config -l | grep -c canary"
    assert box.sh(script + " || true") == 'Ünï "Q" Z <work@example.test>\n0\n'


CRASH = "#include <stdlib.h>\nint main(int n, char **v) { char *p = malloc(4); %s }\n"


@pytest.mark.parametrize(
    "script, expected",
    [
        ("cc -fsanitize=address overflow.c -o a && ./a", "heap-buffer-overflow"),
        ("cc -fsanitize=address leak.c -o a && ./a", "detected memory leaks"),
        ("clang -fsanitize=undefined shift.c -o a && ./a", "shift exponent"),
        ("cc -g overflow.c -o a && gdb -q -batch -ex 'break main' -ex run -ex 'print n' ./a", "$1 = 1"),
        ("strace -f -e trace=execve sh -c /bin/true", 'execve("/bin/true"'),
        ("clang -fsanitize=fuzzer,address fuzz.c -o a && ./a -seed=1 -max_total_time=60", "deadly signal"),
        ("script -qc 'tty' /dev/null", "/dev/pts/0"),
        ("awk 'BEGIN { print \"alternatives\" }'", "alternatives"),
    ],
)
def test_tools_work(box, script, expected):
    box.write("overflow.c", CRASH % "return p[3 + n];")
    box.write("leak.c", CRASH % "p = 0; return 0;")
    box.write("shift.c", CRASH % "return 1 << (40 + n);")
    entry = "int LLVMFuzzerTestOneInput(const char *d, long n)"
    box.write("fuzz.c", entry + "{ if (n > 1 && d[0] == 'h' && d[1] == 'i') __builtin_trap(); return 0; }")
    shown = box.sh(f"{{ {script}; }} 2>&1 || true")
    assert expected in shown and "not permitted" not in shown and "not implemented" not in shown


def test_python_runs_in_parallel_and_serves(box):
    program = """
import asyncio, multiprocessing, socket
from multiprocessing import shared_memory
async def main():
    async def serve(reader, writer): writer.write(b"hi"); writer.close()
    await asyncio.start_server(serve, "localhost", 8000)
    streams = [await asyncio.open_connection("localhost", 8000)]
    for path in ("/tmp/socket", "/workspace/socket", "\\0abstract"):
        await asyncio.start_unix_server(serve, path)
        streams.append(await asyncio.open_unix_connection(path))
    child = await asyncio.create_subprocess_exec("true")
    print([await reader.read() for reader, _ in streams].count(b"hi"), await child.wait())
asyncio.run(main())
shared_memory.SharedMemory(create=True, size=10).unlink()
print(multiprocessing.Pool(2).map(abs, [-1, -2]), socket.gethostbyname(socket.gethostname()))
"""
    assert box.python(program) == "4 0\n[1, 2] 127.0.0.1\n"


def test_node_serves_and_spawns(box):
    box.env["PATH"] += ":" + os.path.dirname(os.path.realpath(subprocess.getoutput("command -v node")))
    program = """
const server = require('http').createServer((_, reply) => reply.end('hi')).listen(0, '127.0.0.1', async () => {
    const text = await (await fetch(`http://127.0.0.1:${server.address().port}`)).text();
    const user = require('os').userInfo().username, child = require('child_process').execSync('echo child');
    require('fs').promises.readFile('README')
        .then(file => console.log(text, user, `${child}${file}`)).then(() => process.exit());
})"""
    assert box.cordon("run", "node", "-e", program).stdout == "hi agent child\nhello\n\n"


def test_toolchains_in_the_home_come_without_credentials(box):
    home = box.home
    node = home / ".nvm/versions/node/v1"
    programs = {
        node / "lib/node_modules/tool/cli": "echo nvm",
        home / ".cargo/bin/rustup": 'exec "$RUSTUP_HOME/toolchains/stable/bin/cargo"',
        home / ".rustup/toolchains/stable/bin/cargo": "echo cargo",
        home / ".pyenv/shims/snake": f'exec {home}/.pyenv/libexec/pyenv "$@"',
        home / ".pyenv/libexec/pyenv": 'exec "$PYENV_ROOT/versions/$(cat "$PYENV_ROOT/version")/bin/snake"',
        home / ".pyenv/versions/3/bin/snake": "echo pyenv",
        home / ".local/share/tool/versions/2": "echo linked",
        home / ".local/pipx/venvs/app/bin/app": 'cat "$(dirname "$(readlink -f "$0")")/../lib/data"',
        home / "bin/mine": "echo mine",
    }
    for path, script in programs.items():
        box.write(path, f"#!/bin/sh\n{script}\n", 0o700)
    box.write(home / ".pyenv/version", "3")
    box.write(home / ".local/pipx/venvs/app/lib/data", "pipx\n")
    canaries = """.cargo/credentials.toml .cargo/config.toml .nvm/.npmrc .nvm/versions/node/v1/etc/npmrc .pyenv/token
        .local/share/keyrings/login .local/share/tool/login bin/.env lib/notes .ssh/id_rsa"""
    for name in canaries.split():
        box.write(home / name, "canary")
    box.host(
        f"""mkdir {node}/bin .local/bin; ln -s ../lib/node_modules/tool/cli {node}/bin/tool
        ln -s rustup .cargo/bin/cargo
        ln -s {home}/.local/share/tool/versions/2 .local/bin/linked; ln -s ../pipx/venvs/app/bin/app .local/bin/app
        ln -s ../.ssh/id_rsa bin/key; ln -s .nvm/versions/node/v1 current""",
        cwd=home,
    )
    directories = ["current/bin", ".cargo/bin", ".pyenv/shims", ".local/bin", "bin", "", "missing"]
    box.env["PATH"] = ":".join(str(home / name) for name in directories) + ":/usr/bin:/bin"
    script = f"tool; cargo; snake; linked; app; mine; grep -Rls canary {home} || touch {home}/bin/x"
    assert box.sh(script).split() == ["nvm", "cargo", "pyenv", "linked", "pipx", "mine"]
    assert not (home / "bin/x").exists()


def test_a_virtual_environment_in_the_project(box):
    box.write(".venv/bin/tool", f"#!{box.project}/.venv/bin/python\nprint('venv')\n", 0o755)
    canary = box.write(box.home / "private/bin/program", "#!/bin/sh\necho canary\n", 0o755)
    box.host(f"ln -s /usr/bin/python3 .venv/bin/python; ln -s {canary} .venv/bin/planted")
    box.env["PATH"] = f"{box.project}/.venv/bin:{box.env['PATH']}"
    assert box.cordon("run", "tool").stdout == "venv\n"
    box.cordon("run", "planted", status=127)
