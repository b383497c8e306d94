"""An interactive shell on a pseudo-terminal, with an emulator that keeps what a user would see."""

import fcntl
import os
import re
import select
import struct
import termios
import time

import pyte
from box import wait_for


class Screen(pyte.Screen):
    """It answers no questions, some of which pyte would fail on."""

    def report_device_status(self, *parameters, **more):
        pass

    def report_device_attributes(self, *parameters, **more):
        pass


class Terminal:
    def __init__(self, box, rows=30, columns=100):
        self.master, self.slave = os.openpty()
        os.fchown(self.slave, box.uid, -1)
        self.timeout = 40 * box.slowness
        self.raw = b""
        self.screen = Screen(columns, rows)
        self.stream = pyte.ByteStream(self.screen)
        self.resize(rows, columns)
        path = f"{os.path.dirname(box.program)}:{box.env['PATH']}"
        self.shell = box.popen(
            ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"],
            env={"TERM": "xterm-256color", "PS1": "prompt> ", "PATH": path},
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
        )
        self.seen = 0
        self.expect("prompt> ")

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def modes(self):
        return termios.tcgetattr(self.slave)

    def type(self, text):
        os.write(self.master, text.encode())

    def read(self):
        while select.select([self.master], [], [], 0)[0]:
            piece = os.read(self.master, 65536)
            self.raw += piece
            self.stream.feed(re.sub(rb"\033\[[<=>][0-9;]*[a-z]|\033\[\?[0-9]*\$?[pu]|\033\[[0-9] q", b"", piece))
        return self.raw

    def until(self, condition):
        try:
            wait_for(lambda: self.read() and condition(), self.timeout)
        except AssertionError:
            raise AssertionError(f"timed out; the screen has:\n{self.text()}") from None

    def expect(self, text):
        """Waits for text that comes after what was last expected, and returns all that led up to it."""
        self.until(lambda: text.encode() in self.raw[self.seen :])
        start, self.seen = self.seen, self.raw.index(text.encode(), self.seen) + len(text.encode())
        return self.raw[start : self.seen]

    def settle(self):
        """Waits until what the screen says has stopped changing."""
        shown, since = None, 0

        def is_still():
            nonlocal shown, since
            if self.text() != shown:
                shown, since = self.text(), time.monotonic()
            return time.monotonic() > since + 0.7

        self.until(is_still)

    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display)

    def status(self):
        """Waits for the prompt, and returns the last command's exit status."""
        self.expect("prompt> ")
        self.type("echo status=$?=\n")
        return int(self.expect("prompt> ").split(b"status=")[-1].split(b"=")[0])

    def close(self):
        os.close(self.master)
        os.close(self.slave)
