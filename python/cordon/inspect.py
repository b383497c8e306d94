"""The sandbox provider `cordon`, for Inspect. Only Inspect imports this module, through the package's entry point."""

import asyncio
import errno
import functools
import logging
import os
import subprocess
import tempfile
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar, overload

from inspect_ai.log import transcript
from inspect_ai.tool import ToolError
from inspect_ai.util import (
    ExecResult,
    LimitExceededError,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
    time_limit,
)
from pydantic import BaseModel, ConfigDict

from . import AsyncSandbox, CordonError, LimitReached, Options, Refused, SandboxEnded
from ._sandbox import _awaitable

T = TypeVar("T")
USERS = (None, "agent", "1000")  # the sandbox's only one


class Config(BaseModel):
    """As cordon.Options. Without a `project`, each sample starts in an empty directory, and its files are not kept."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    role: str | None = None
    policy: str | None = None
    isolation: str | None = None
    project: str | None = None
    limits: dict[str, str | float] = {}
    env: dict[str, str] = {}
    allow: list[str] = []
    read: list[str] = []
    arguments: list[str] = []

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


@functools.cache
def _empty_project() -> "tempfile.TemporaryDirectory[str]":
    """Not the task's directory, which may hold the answers and the logs."""
    return tempfile.TemporaryDirectory(prefix="cordon-inspect-")


def _check_user(user: str | None) -> None:
    if user not in USERS:
        raise SandboxUserUnsupportedError(f"a sandbox of cordon's has one user, agent, and cannot act as {user}")


def _is_scoring() -> bool:
    return any(event.event == "span_begin" and event.type == "scorers" for event in transcript().events)


def _translate(error: Exception) -> Exception:
    """A limit ends the sample, as one of Inspect's own does. What else a model can cause is an error that it reads."""
    translated: Exception = ToolError(str(error))
    if isinstance(error, LimitReached):
        # Without a source that lies outside the tool call, Inspect would only tell the model, and go on.
        translated = LimitExceededError("custom", value=0, limit=0, message=str(error), source=time_limit(None))
    elif isinstance(error, SandboxEnded):
        translated = SandboxUnavailableError(str(error))
    elif isinstance(error, Refused):
        translated = PermissionError(errno.EPERM, str(error))
    elif isinstance(error, OSError) and error.errno == errno.EROFS:
        translated = PermissionError(error.errno, error.strerror, error.filename)
    elif isinstance(error, OSError) and error.errno == errno.EFBIG:
        translated = OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
    return translated


@sandboxenv(name="cordon")
class CordonSandbox(SandboxEnvironment):
    def __init__(self, box: AsyncSandbox, keeps_changes: bool) -> None:
        super().__init__()
        self.box, self._keeps_changes = box, keeps_changes
        self._ended: AsyncSandbox | None = None  # the sample's own, once `box` is a fork for its scorers
        self._forking = asyncio.Lock()

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return Config(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        settings = (config if isinstance(config, BaseModel) else Config(policy=config)).model_dump()
        project = settings.pop("project")
        box = await AsyncSandbox(project=project or _empty_project().name, **settings).start()
        return {"default": cls(box, keeps_changes=bool(project))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            sandbox = environment.as_type(CordonSandbox)
            try:
                await (sandbox.box.kill() if interrupted else sandbox.box.close())
            except SandboxEnded as error:  # after the sample's last call
                logging.getLogger(__name__).warning("%s", error)
            finally:
                fork = [sandbox.box] if sandbox._ended else []
                for box in fork + ([] if sandbox._keeps_changes else [sandbox._ended or sandbox.box]):
                    await _awaitable(box._cordon)("discard", box.id)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """A sandbox ends with the process that made it, so none is left to find."""
        if id:
            subprocess.run([str(Options().resolved().program), "kill", id], check=True)

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        _check_user(user)
        return SandboxConnection(type="cordon", command=f"cordon exec {self.box.id} -- bash")

    async def _use_fork_if_ended(self, call: Callable[[AsyncSandbox], Awaitable[T]]) -> T:
        """A sample that reached a limit is scored all the same, on a copy of its files."""
        box = self.box
        try:
            return await call(box)
        except LimitReached:
            if not _is_scoring() or (self._ended and box is not self._ended):
                raise
        async with self._forking:
            if not self._ended:
                await _awaitable(box._cordon)("wait", "--json", box.id, check=False)
                self._ended, self.box = box, await box.fork()
        return await call(self.box)

    async def _call(self, user: str | None, call: Callable[[AsyncSandbox], Awaitable[T]]) -> T:
        _check_user(user)
        try:
            return await self._use_fork_if_ended(call)
        except (FileNotFoundError, IsADirectoryError, PermissionError):
            raise
        except (CordonError, OSError, UnicodeEncodeError) as error:
            raise _translate(error) from error

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        try:
            done = await self._call(
                user,
                lambda box: box.exec(cmd, input=input, cwd=cwd, env=env, timeout=timeout or None, max_output=limit),
            )
        except (FileNotFoundError, ToolError) as error:
            return ExecResult(False, 126, "", str(error))
        if done.timed_out:
            message = f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(message, done.stdout + done.stderr, reason="command")
        if done.launch_error == errno.EACCES:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        if done.truncated:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, done.stdout + done.stderr)
        return ExecResult(done.exit_code == 0, done.exit_code, done.stdout, done.stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        await self._call(user, lambda box: box.write_file(file, contents))

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str:
        ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes:
        ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        contents = await self._call(user, lambda box: box.read_bytes(file, max_bytes=limit))
        return contents.decode() if text else contents
