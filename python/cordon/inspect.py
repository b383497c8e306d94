"""The sandbox provider `cordon`, for Inspect. Only Inspect imports this module, through the package's entry point."""

import errno
import functools
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, overload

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

from . import AsyncSandbox, LimitReached, Options, Refused, SandboxEnded
from ._sandbox import _awaitable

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


@sandboxenv(name="cordon")
class CordonSandbox(SandboxEnvironment):
    def __init__(self, box: AsyncSandbox, keeps_changes: bool) -> None:
        super().__init__()
        self.box, self._keeps_changes = box, keeps_changes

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
            finally:
                if not sandbox._keeps_changes:
                    await _awaitable(sandbox.box._cordon)("discard", sandbox.box.id)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """A sandbox ends with the process that made it, so none is left to find."""
        if id:
            subprocess.run([str(Options().resolved().program), "kill", id], check=True)

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        _check_user(user)
        return SandboxConnection(type="cordon", command=f"cordon exec {self.box.id} -- bash")

    @contextmanager
    def _translated(self, user: str | None) -> Iterator[None]:
        """A limit ends the sample, as one of Inspect's own does. A refusal is an error that the model reads."""
        _check_user(user)
        try:
            yield
        except LimitReached as error:
            # Without a source that lies outside the tool call, Inspect would only tell the model, and go on.
            raise LimitExceededError("custom", value=0, limit=0, message=str(error), source=time_limit(None)) from error
        except SandboxEnded as error:
            raise SandboxUnavailableError(str(error)) from error
        except Refused as error:
            raise PermissionError(errno.EPERM, str(error)) from error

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
        with self._translated(user):
            try:
                done = await self.box.exec(
                    cmd, input=input, cwd=cwd, env=env, timeout=timeout or None, max_output=limit
                )
            except (FileNotFoundError, NotADirectoryError) as error:
                return ExecResult(False, 126, "", f"cannot start in {cwd}: {error.strerror}")
        if done.timed_out:
            message = f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(message, done.stdout + done.stderr, reason="command")
        if done.launch_error == errno.EACCES:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        if done.truncated:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, done.stdout + done.stderr)
        return ExecResult(done.exit_code == 0, done.exit_code, done.stdout, done.stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with self._translated(user):
            try:
                await self.box.write_file(file, contents)
            except OSError as error:
                raise PermissionError(error.errno, error.strerror, file) if error.errno == errno.EROFS else error

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str:
        ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes:
        ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        with self._translated(user):
            try:
                contents = await self.box.read_bytes(file, max_bytes=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
            except OSError as error:
                if error.errno == errno.EFBIG:
                    raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from error
                raise
        return contents.decode() if text else contents
