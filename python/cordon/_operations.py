"""
What can be done with a sandbox, written once for both kinds of caller. Each operation is a generator. It yields a call
to be finished or a command line to be run, and _sandbox.py does the waiting.
"""

import codecs
import contextlib
import errno
import io
import json
import numbers
import os
import shutil
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from subprocess import CompletedProcess
from typing import Any, NamedTuple, TypeVar

from ._errors import CordonError, LimitReached, ProgramMissing, Refused, SandboxEnded
from ._wire import PROTOCOL, Answer, Call, End, Sink, encode_fields

T = TypeVar("T")
StrPath = str | os.PathLike[str]
Listener = Callable[[str], object]


class Command(NamedTuple):
    words: list[str]
    directory: str
    env: Mapping[str, str] | None


Steps = Generator[Call | Command, Any, T]


@dataclass(frozen=True)
class Options:
    """Each is the option of `cordon create` by that name. `arguments` has any others, as words."""

    role: str | None = None
    policy: StrPath | None = None
    isolation: str | None = None
    name: str | None = None
    limits: Mapping[str, str | float] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    allow: Sequence[str] = ()
    read: Sequence[StrPath] = ()
    arguments: Sequence[str] = ()
    project: StrPath = "."
    program: StrPath | None = None

    def resolved(self) -> "Options":
        """Paths are from the caller's directory as it is now, and not from the project's."""
        if any(isinstance(many, (str, os.PathLike)) for many in (self.allow, self.read, self.arguments)):
            raise TypeError("allow, read and arguments each take a list")
        _check_variables(self.env)
        if not os.path.isdir(self.project):
            raise CordonError(f"the project {os.fspath(self.project)} is not a directory")
        return replace(
            self,
            policy=self.policy and _absolute(self.policy),
            read=[_absolute(path) for path in self.read],
            project=_absolute(self.project),
            program=_find_program(self.program),
        )

    def words(self) -> list[str]:
        pairs = [("role", self.role), ("policy", self.policy), ("isolation", self.isolation), ("name", self.name)]
        pairs += [("limit", f"{name}={_amount(value)}") for name, value in self.limits.items()]
        pairs += [("env", name) for name in self.env]  # a value here would show in ps
        pairs += [*(("allow", host) for host in self.allow), *(("read", path) for path in self.read)]
        return [f"--{name}={value}" for name, value in pairs if value is not None] + list(self.arguments)


def _absolute(path: StrPath) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _check_variables(env: Mapping[str, str]) -> None:
    if not all(isinstance(value, str) for value in env.values()):
        raise TypeError("a variable's value must be a string")
    if any("=" in name for name in env):
        raise ValueError("a variable's name cannot have '=' in it")


def _amount(value: str | float) -> str:
    """A number is in the units of a record: seconds, bytes, dollars or a count."""
    return value if isinstance(value, str) else f"{value:f}".rstrip("0").rstrip(".")


def _find_program(given: StrPath | None) -> str:
    name = os.fspath(given or os.environ.get("CORDON_PROGRAM") or "cordon")
    if found := shutil.which(name):
        return os.path.abspath(found)
    raise ProgramMissing(
        f"the program {name} was not found, and this package only drives it. In a clone of cordon, install it with "
        "'make deps && make && sudo make install'. If it is not on PATH, set CORDON_PROGRAM to its path."
    )


@dataclass(frozen=True)
class Result:
    """What a command did. After a timeout, `exit_code` is 137."""

    exit_code: int
    stdout_bytes: bytes
    stderr_bytes: bytes
    timed_out: bool
    truncated: bool  # only the end of a stream is here
    launch_error: int = 0  # errno, if the program could not be executed

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


class _Tail:
    """The end of a stream."""

    def __init__(self, limit: int, listener: Listener | None) -> None:
        self.data, self.limit, self.listener, self.is_truncated = bytearray(), limit, listener, False
        self.decode = codecs.getincrementaldecoder("utf-8")("replace").decode if listener else None

    def add(self, data: bytes | memoryview) -> None:
        self.data += data
        if len(self.data) > self.limit:
            del self.data[: len(self.data) - self.limit]
            self.is_truncated = True
        if self.listener and self.decode and (text := self.decode(bytes(data), not data)):
            self.listener(text)

    def finish(self) -> bytes:
        self.add(b"")
        head = self.data[:3]  # may be the rest of a character
        return bytes((head.lstrip(bytes(range(0x80, 0xC0))) if self.is_truncated else head) + self.data[3:])


def _as_bytes(data: str | bytes | None) -> bytes:
    return data.encode() if isinstance(data, str) else data or b""


def _command_fields(
    command: str | Sequence[StrPath], cwd: StrPath | None, env: Mapping[str, str] | None, timeout: float | None
) -> list[tuple[str, object]]:
    if timeout is not None and not (isinstance(timeout, numbers.Real) and 0 < timeout < 1e9):
        raise ValueError("a timeout is an int or a float: seconds, more than 0 and less than a billion")
    _check_variables(env or {})
    words = [command] if isinstance(command, str) else [os.fsdecode(word) for word in command]
    return [
        ("tool", "exec"),
        ("line", 1 if isinstance(command, str) else None),
        *[("word", word) for word in words],
        ("cwd", cwd and os.fsdecode(cwd)),
        ("timeout", timeout and max(1, int(timeout * 1e9))),
        *[("env", f"{name}={value}") for name, value in (env or {}).items()],
    ]


class Operations:
    id: str  # the run's, for every other command of cordon's
    directory: str  # in the sandbox, where commands start
    ports: dict[int, int]  # for each port inside, the one on this machine that leads to it

    def __init__(self, options: Options, origin: str | None = None) -> None:
        self.options = options.resolved()
        self._origin = origin
        self._socket = ""
        self._ending: SandboxEnded | None = None  # once a caller has been told
        self._is_closed = False

    def _cordon(self, *words: str, check: bool = True, env: Mapping[str, str] | None = None) -> Steps[bytes]:
        command = Command([str(self.options.program), *words], str(self.options.project), env)
        done: CompletedProcess[bytes] = yield command
        if done.returncode and (check or not done.stdout):
            raise CordonError(done.stderr.decode(errors="replace").removeprefix("cordon: ").strip())
        return done.stdout

    def _start(self) -> Steps[None]:
        if self._socket:
            return
        origin = [f"--from={self._origin}"] if self._origin else []
        words = ["create", "--json", "--quiet", f"--owner={os.getpid()}", *origin, *self.options.words()]
        values = {f"CORDON_ENV_{name}": value for name, value in self.options.env.items()}
        made = json.loads((yield from self._cordon(*words, env={**os.environ, **values} if values else None)))
        self.id, self.directory = made["id"], made["directory"]
        self.ports = {port["to"]: port["port"] for port in made["ports"]}
        if made["protocol"] != PROTOCOL:
            yield from self._kill()
            raise CordonError(
                f"{self.options.program} is another version than this package. Install both from one clone."
            )
        self._socket = os.fsdecode(bytes.fromhex(made["socket_hex"])) if "socket_hex" in made else made["socket"]

    def _ask(
        self, fields: Iterable[tuple[str, object]], data: bytes = b"", sinks: Iterable[Sink] = ()
    ) -> Steps[Answer]:
        if not self._socket:
            raise CordonError("the sandbox has not started: use 'async with', or await its start()")
        with contextlib.closing(Call()) as call:
            call.start(self._socket, encode_fields(fields), data, sinks)
            if not call.answer:
                yield call
            assert call.answer
            return call.answer

    def _explain_end(self, answer: Answer) -> Steps[SandboxEnded | None]:
        """None if it was closed."""
        limit, reason = answer.limit, answer.reason
        if not limit:
            record = json.loads((yield from self._cordon("wait", "--json", self.id, check=False)))
            if record["outcome"] == "completed":
                return None
            limit, reason = record["limit"], record["reason"] or record["outcome"]
        message = f"run {self.id}: {reason}"
        return LimitReached(message, limit) if limit else SandboxEnded(message)

    def _call(
        self, fields: Iterable[tuple[str, object]], data: bytes, sinks: Iterable[Sink], path: StrPath | None
    ) -> Steps[Answer]:
        """`path` is the one that an error of the system's would be about."""
        answer = yield from self._ask(fields, data, sinks)
        if answer.end == End.CUT_SHORT:
            self._ending = (yield from self._explain_end(answer)) or SandboxEnded(f"run {self.id} has been closed")
            raise self._ending
        if answer.end == End.REFUSED:
            raise Refused(answer.reason)
        if answer.end == End.FAILED and answer.errno and path:
            raise OSError(answer.errno, os.strerror(answer.errno), os.fspath(path))
        if answer.end == End.FAILED:
            raise CordonError(answer.reason)
        return answer

    def _exec(
        self,
        command: str | Sequence[StrPath],
        *,
        input: str | bytes | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        max_output: int = 10 << 20,
    ) -> Steps[Result]:
        """
        Runs a line for the shell, or a list of a program and its arguments. `on_stdout` and `on_stderr` get the output
        as it comes. A timeout, in seconds, kills the command and all that it started.
        """
        out, err = _Tail(max_output, on_stdout), _Tail(max_output, on_stderr)
        fields = _command_fields(command, cwd, env, timeout)
        answer = yield from self._call(fields, _as_bytes(input), (out.add, err.add), cwd)
        timed_out, truncated = answer.end == End.TIMED_OUT, out.is_truncated or err.is_truncated
        return Result(answer.exit_code, out.finish(), err.finish(), timed_out, truncated, answer.launch_error)

    def _spawn(
        self,
        command: str | Sequence[StrPath],
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Steps[int]:
        """Starts a command in the background, and returns its number for `cordon log --exec`."""
        answer = yield from self._call([*_command_fields(command, cwd, env, timeout), ("background", 1)], b"", (), cwd)
        if answer.launch_error:
            raise OSError(answer.launch_error, os.strerror(answer.launch_error), command[0])
        return answer.number

    def _read_bytes(self, path: StrPath, *, max_bytes: int = 1 << 30) -> Steps[bytes]:
        """A larger file raises OSError, with errno.EFBIG."""
        contents = io.BytesIO()

        def add(data: bytes | memoryview) -> None:
            if contents.tell() + len(data) > max_bytes:
                raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), os.fspath(path))
            contents.write(data)

        fields = [("tool", "read_file"), ("word", os.fsdecode(path)), ("max_bytes", max_bytes)]
        yield from self._call(fields, b"", (add, len), path)
        return contents.getvalue()

    def _read_file(self, path: StrPath, *, max_bytes: int = 1 << 30) -> Steps[str]:
        """As UTF-8, with its line endings as they are."""
        return (yield from self._read_bytes(path, max_bytes=max_bytes)).decode()

    def _write_file(self, path: StrPath, contents: str | bytes) -> Steps[None]:
        """Makes its directories too."""
        data = _as_bytes(contents)
        fields = [("tool", "write_file"), ("word", os.fsdecode(path)), ("max_bytes", len(data))]
        yield from self._call(fields, data, (len, len), path)

    def _diff(self) -> Steps[str]:
        """The changes to the project so far, as a patch. It does not count as a human's review."""
        return (yield from self._cordon("diff", "--peek", self.id)).decode(errors="surrogateescape")

    def _record(self) -> Steps[dict[str, Any]]:
        """What `cordon show --json` prints."""
        record: dict[str, Any] = json.loads((yield from self._cordon("show", "--json", self.id)))
        return record

    def _close(self) -> Steps[None]:
        """Ends the sandbox as completed. If it had ended otherwise, and no call has raised that yet, this does."""
        if self._is_closed or not self._socket:
            return
        answer = yield from self._ask([("tool", "close")])
        self._is_closed = True
        if answer.end != End.EXITED and (ending := (yield from self._explain_end(answer))) and not self._ending:
            raise ending

    def _kill(self) -> Steps[None]:
        """Ends the sandbox as killed, so that its work does not look finished."""
        if not self._is_closed:
            self._is_closed = True
            yield from self._cordon("kill", self.id)
