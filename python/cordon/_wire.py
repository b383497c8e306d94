"""One call over a run's socket, as src/trusted/exec/call.h defines it."""

import array
import enum
import fcntl
import os
import select
import socket
import struct
from collections.abc import Callable, Iterable
from typing import NamedTuple

PROTOCOL = 1
RUN_CALL, CALL_ENDED = 2007, 2008
HEADER = struct.Struct("=Ii")
RESULT = struct.Struct("=IiiIQ24s")
ERROR = struct.Struct("=i1024s768s")
MAX_INPUT = 256 << 10
PIPE_BYTES = 1 << 20
CHUNK = 64 << 10

Sink = Callable[[bytes | memoryview], object]


class End(enum.IntEnum):
    EXITED = 0
    TIMED_OUT = 1
    IN_BACKGROUND = 2
    REFUSED = 3
    FAILED = 4
    CUT_SHORT = 5


class Answer(NamedTuple):
    end: int
    exit_code: int = 0
    launch_error: int = 0
    number: int = 0
    sent: int = 0
    limit: str = ""
    errno: int = 0
    reason: str = ""


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


def _read_answer(message: bytes) -> Answer:
    kind = HEADER.unpack_from(message)[0] if message else 0
    if kind == CALL_ENDED:
        end, exit_code, launch_error, number, sent, limit = RESULT.unpack_from(message, HEADER.size)
        errno, reason, _ = ERROR.unpack_from(message, HEADER.size + RESULT.size)
        return Answer(end, exit_code, launch_error, number, sent, _text(limit), errno, _text(reason))
    return Answer(End.CUT_SHORT)


def encode_fields(fields: Iterable[tuple[str, object]]) -> bytes:
    parts = [os.fsencode(f"{name}={value}") for name, value in fields if value is not None]
    if any(b"\0" in part for part in parts):
        raise ValueError("embedded null byte in a command, a path or a variable")
    return b"\0".join(parts) + b"\0\0"


def _widen(pipe: int) -> None:
    try:
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    except PermissionError:  # the user has many large pipes already; this one is only slower
        pass


class Call:
    """It never waits longer than `advance` is told to. Closing it kills a command that is still going."""

    def __init__(self) -> None:
        self.answer: Answer | None = None
        self.events = select.epoll()
        self._channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._sinks: dict[int, Sink] = {}
        self._stdin = self._stdout = -1
        self._unsent = memoryview(b"")
        self._received = 0
        self._buffer: memoryview | None = None  # once stdout has proved long

    def start(self, path: str, fields: bytes, data: bytes, sinks: Iterable[Sink]) -> None:
        """`sinks` are none, or those for stdout and stderr."""
        theirs = [os.memfd_create("cordon")]
        try:
            os.write(theirs[0], fields + data if len(data) <= MAX_INPUT else fields)
            if len(data) > MAX_INPUT:
                reader, self._stdin = os.pipe()
                theirs.append(reader)
                os.set_blocking(self._stdin, False)
                _widen(self._stdin)
                self._unsent = memoryview(data)
                self.events.register(self._stdin, select.EPOLLOUT)
            for sink in sinks:
                reader, writer = os.pipe()
                theirs.append(writer)
                self._sinks[reader] = sink
                self.events.register(reader, select.EPOLLIN)
            self._stdout = next(iter(self._sinks), -1)
            self._send(path, theirs)
        except (FileNotFoundError, ConnectionError):
            self.answer = Answer(End.CUT_SHORT)
        finally:
            for fd in theirs:
                os.close(fd)

    def _send(self, path: str, fds: list[int]) -> None:
        # A socket's path may have only 107 bytes, so it is reached through a descriptor.
        handle = os.open(path, os.O_PATH)
        try:
            self._channel.connect(f"/proc/self/fd/{handle}")
        finally:
            os.close(handle)
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))
        self._channel.sendmsg([HEADER.pack(RUN_CALL, PROTOCOL)], [rights], socket.MSG_NOSIGNAL)
        self.events.register(self._channel, select.EPOLLIN)

    def _drop(self, fd: int) -> None:
        self.events.unregister(fd)
        os.close(fd)

    def _write(self) -> None:
        try:
            written = os.write(self._stdin, self._unsent)
        except BlockingIOError:
            return
        except BrokenPipeError:
            written = len(self._unsent)
        self._unsent = self._unsent[written:]
        if not self._unsent:
            self._drop(self._stdin)
            self._stdin = -1

    def _read(self, fd: int) -> None:
        data = self._buffer[: os.readv(fd, [self._buffer])] if self._buffer else os.read(fd, CHUNK)
        if not data:
            del self._sinks[fd]
            self._drop(fd)
            return
        if fd == self._stdout:
            self._received += len(data)
            if self._received >= CHUNK and not self._buffer:
                self._buffer = memoryview(bytearray(PIPE_BYTES // 4))
                _widen(fd)
        self._sinks[fd](data)

    def _hear(self) -> None:
        self.events.unregister(self._channel)
        try:
            self.answer = _read_answer(self._channel.recv(4096))
        except ConnectionError:
            self.answer = Answer(End.CUT_SHORT)

    def advance(self, timeout: float) -> bool:
        """Returns whether the call is over. `events` is readable when there is something to do."""
        ready = self.events.poll(0 if self.answer and not self._is_short() else timeout, 4)
        while ready:
            for fd, _ in ready:
                if fd == self._stdin:
                    self._write()
                elif fd in self._sinks:
                    self._read(fd)
                else:
                    self._hear()
            ready = self.events.poll(0, 4) if self.answer and self._sinks else []
        if self._is_short() and self._stdout not in self._sinks:
            self.answer = Answer(End.CUT_SHORT)
        return self.answer is not None and not self._is_short()

    def _is_short(self) -> bool:
        """From a guest, the last of a file may come after the answer."""
        return self.answer is not None and self.answer.end == End.EXITED and self._received < self.answer.sent

    def close(self) -> None:
        self._channel.close()  # first, so that half an input cannot pass for all
        for fd in [*self._sinks, self._stdin]:
            if fd >= 0:
                os.close(fd)
        self.events.close()
