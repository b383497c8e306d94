"""The two kinds of sandbox, which differ only in how they wait."""

import asyncio
import contextlib
import functools
import subprocess
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

from ._operations import Command, Operations, Options, Steps
from ._wire import Call

P = ParamSpec("P")
T = TypeVar("T")


def _perform(step: Call | Command) -> object:
    if isinstance(step, Command):
        null = subprocess.DEVNULL
        return subprocess.run(step.words, cwd=step.directory, env=step.env, stdin=null, capture_output=True)
    while not step.advance(-1):
        pass
    return None


async def _perform_async(step: Call | Command) -> object:
    if isinstance(step, Command):
        pipe, null = subprocess.PIPE, subprocess.DEVNULL
        child = await asyncio.create_subprocess_exec(
            *step.words, cwd=step.directory, env=step.env, stdin=null, stdout=pipe, stderr=pipe
        )
        out, err = await child.communicate()
        return subprocess.CompletedProcess(step.words, await child.wait(), out, err)
    loop, has_news = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(step.events.fileno(), has_news.set)
    try:
        while not step.advance(0):
            has_news.clear()
            await has_news.wait()
    finally:
        loop.remove_reader(step.events.fileno())
    return None


def _blocking(operation: Callable[P, Steps[T]]) -> Callable[P, T]:
    @functools.wraps(operation)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        with contextlib.closing(operation(*args, **kwargs)) as steps:
            try:
                step = next(steps)
                while True:
                    step = steps.send(_perform(step))
            except StopIteration as done:
                value: T = done.value
                return value

    return run


def _awaitable(operation: Callable[P, Steps[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(operation)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        with contextlib.closing(operation(*args, **kwargs)) as steps:
            try:
                step = next(steps)
                while True:
                    step = steps.send(await _perform_async(step))
            except StopIteration as done:
                value: T = done.value
                return value

    return run


class Sandbox(Operations):
    """
    Starts a sandbox, which ends with this process at the latest. The keywords are those of Options. `origin` is a run
    to take the files of. Leaving a `with` closes it, or after an exception kills it.
    """

    def __init__(self, options: Options = Options(), *, origin: str | None = None, **keywords: Any) -> None:
        super().__init__(replace(options, **keywords), origin)
        _blocking(self._start)()

    exec = _blocking(Operations._exec)
    spawn = _blocking(Operations._spawn)
    read_file = _blocking(Operations._read_file)
    read_bytes = _blocking(Operations._read_bytes)
    write_file = _blocking(Operations._write_file)
    diff = _blocking(Operations._diff)
    record = _blocking(Operations._record)
    close = _blocking(Operations._close)
    kill = _blocking(Operations._kill)

    def fork(self, **keywords: Any) -> "Sandbox":
        """Another sandbox, with a copy of this one's workspace, home and /out, and limits of its own."""
        return Sandbox(replace(self.options, name=None), origin=self.id, **keywords)

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self.close() if kind is None or self._ending else self.kill()


class AsyncSandbox(Operations):
    """The same for asyncio. `async with`, or `start`, starts it. Cancelling a call kills its command."""

    def __init__(self, options: Options = Options(), *, origin: str | None = None, **keywords: Any) -> None:
        super().__init__(replace(options, **keywords), origin)

    exec = _awaitable(Operations._exec)
    spawn = _awaitable(Operations._spawn)
    read_file = _awaitable(Operations._read_file)
    read_bytes = _awaitable(Operations._read_bytes)
    write_file = _awaitable(Operations._write_file)
    diff = _awaitable(Operations._diff)
    record = _awaitable(Operations._record)
    close = _awaitable(Operations._close)
    kill = _awaitable(Operations._kill)

    async def start(self) -> "AsyncSandbox":
        starting = asyncio.ensure_future(_awaitable(self._start)())
        try:
            await asyncio.shield(starting)
        except asyncio.CancelledError:
            starting.add_done_callback(
                lambda _: starting.cancelled() or starting.exception() or _blocking(self._kill)()
            )
            raise
        return self

    async def fork(self, **keywords: Any) -> "AsyncSandbox":
        """As Sandbox.fork. It has started when this returns."""
        return await AsyncSandbox(replace(self.options, name=None), origin=self.id, **keywords).start()

    async def __aenter__(self) -> "AsyncSandbox":
        return await self.start()

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        await (self.close() if kind is None or self._ending else self.kill())
