"""An emulated machine with systemd and pure cgroup v2, booted from what scripts/build-guest makes."""

import json
import socket
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

USERS = ("root", "tester")  # in the order of their ports: see tests/guest/init
BOOT_SECONDS = 120
GRACE_SECONDS = 20  # for the guest to report that a script timed out


class GuestError(Exception):
    """The guest did not boot, or stopped answering. It has been closed."""


def host_khz():
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("cpu MHz"):
            return round(float(line.partition(":")[2]) * 1000)
    return 1_000_000


def kernel_arguments():
    return [
        "console=ttyS0 quiet panic=-1 reboot=t",
        # Calibrating the TSC sometimes hangs under emulation.
        f"tsc_early_khz={host_khz()} tsc=reliable",
        "mitigations=off cryptomgr.notests no_timer_check",
        "lsm=landlock,yama,bpf cgroup_no_v1=all",
        "systemd.unit=multi-user.target systemd.show_status=error",
        "systemd.journald.forward_to_console=1 systemd.journald.max_level_console=warning",
    ]


def pack(directory, archive):
    def open_to_all(member):
        member.uid = member.gid = 0
        member.uname = member.gname = "root"
        member.mode = 0o755
        return member

    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT, dereference=True) as tar:
        tar.add(directory, ".", filter=open_to_all)


class Guest:
    """QEMU dies with the thread that made this object."""

    def __init__(self, image_directory, programs_directory):
        self.scratch = tempfile.TemporaryDirectory(prefix="cordon-guest-", dir="/var/tmp")
        self.console_file = Path(self.scratch.name, "console")
        self.qemu = None
        self.ports = {}
        try:
            pack(programs_directory, Path(self.scratch.name, "programs.tar"))
            self._start(Path(image_directory).resolve())
            deadline = time.monotonic() + BOOT_SECONDS
            for user in USERS:
                self._receive(user, deadline)
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _start(self, image):
        Path(self.scratch.name, "root.img").symlink_to(image / "root.img")
        command = [
            *"setpriv --pdeathsig KILL qemu-system-x86_64 -nodefaults -no-user-config -no-reboot".split(),
            *"-M microvm,rtc=on -accel tcg -cpu qemu64,+rdrand -smp 2 -m 1536".split(),
            *"-nic none -display none -serial stdio".split(),
            *("-kernel", image / "kernel", "-initrd", image / "initrd"),
            *("-append", " ".join(kernel_arguments())),
            *"-drive id=root,file=root.img,format=raw,if=none,snapshot=on".split(),
            *"-drive id=programs,file=programs.tar,format=raw,if=none,readonly=on".split(),
            *"-device virtio-blk-device,drive=root -device virtio-blk-device,drive=programs".split(),
            *"-device virtio-serial-device,max_ports=4".split(),
        ]
        far_ends = []
        for user in USERS:
            self.ports[user], far_end = socket.socketpair()
            far_ends.append(far_end)
            command += ["-chardev", f"socket,id={user},fd={far_end.fileno()}"]
            command += ["-device", f"virtserialport,chardev={user}"]
        with self.console_file.open("wb") as console:
            self.qemu = subprocess.Popen(
                command,
                cwd=self.scratch.name,
                env={"PATH": "/usr/local/bin:/usr/bin:/bin", "TMPDIR": self.scratch.name},
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=[far_end.fileno() for far_end in far_ends],
            )
        for far_end in far_ends:
            far_end.close()

    def _receive(self, user, deadline, request=b""):
        port, line = self.ports[user], bytearray()
        try:
            port.settimeout(max(deadline - time.monotonic(), 0.001))
            port.sendall(request)
            while not line.endswith(b"\n"):
                port.settimeout(max(deadline - time.monotonic(), 0.001))
                if not (part := port.recv(1 << 16)):
                    raise ConnectionError("QEMU exited")
                line += part
        except BaseException as error:
            # A late answer would be taken for that of the next script.
            tail = self.console()[-4000:]
            self.close()
            if isinstance(error, OSError):
                raise GuestError(f"No answer from {user}'s login: {error}. The console ends:\n{tail}") from None
            raise
        return json.loads(line)

    def console(self):
        return self.console_file.read_text(errors="replace")

    def run(self, script, user="root", timeout=60):
        """Runs a bash script in the user's login session and home directory, with no input.

        What it leaves in the background lives on. After `timeout` seconds its process group is killed and
        subprocess.TimeoutExpired is raised; the guest stays usable. Output goes to files, so write `>&2`:
        `>/dev/stderr` would truncate them.
        """
        if not self.ports:
            raise GuestError("The guest is closed.")
        request = json.dumps({"script": script, "timeout": timeout}).encode() + b"\n"
        answer = self._receive(user, time.monotonic() + timeout + GRACE_SECONDS, request)
        if answer["timed_out"]:
            raise subprocess.TimeoutExpired(script, timeout, answer["stdout"], answer["stderr"])
        return subprocess.CompletedProcess(script, answer["status"], answer["stdout"], answer["stderr"])

    def close(self):
        if self.qemu:
            self.qemu.kill()
            self.qemu.wait()
        while self.ports:
            self.ports.popitem()[1].close()
        self.scratch.cleanup()
