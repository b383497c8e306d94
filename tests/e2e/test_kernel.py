"""Finding, unpacking and caching the guest's kernel, with tiny made-up ones."""

import fcntl
import gzip
import hashlib
import io
import json
import lzma
import os
import shutil
import struct
import subprocess
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

RELEASE = "6.1.0-9-test"
DAY = 24 * 60 * 60
MODULES = {
    "drivers/virtio/virtio_mmio": "virtio,virtio_ring",
    "drivers/virtio/virtio": "virtio_ring",
    "drivers/virtio/virtio_ring": "",
    "drivers/block/virtio_blk": "virtio",
    "drivers/char/virtio_console": "virtio",
    "crypto/crc32c_generic": "",
    "fs/erofs/erofs": "crc-16",
    "fs/ext4/ext4": "crc_16",
    "fs/overlayfs/overlay": "",
    "fs/xfs/xfs": "",
    "lib/crc-16": "",
    "fs/9p/9p": "9pnet",
    "net/9p/9pnet": "",
    "net/9p/9pnet_virtio": "9pnet,virtio",
}
ORDER = "virtio_ring virtio virtio_mmio virtio_blk virtio_console crc32c_generic crc_16 erofs ext4 overlay".split()
SHARING = ["9pnet", "9p", "9pnet_virtio"]
COMPRESS = {
    "": bytes,
    ".gz": gzip.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout,
}


def elf(segments, sections, body):
    fields = (2, 62, 1, 0, 64, 64, 0, 64, 56, segments, 64, sections, 0)
    return struct.pack("<16sHHIQQQIHHHHHH", b"\x7fELF\2\1\1", *fields) + body


def vmlinux(note=18):
    notes = struct.pack("<III4sI", 4, 4, 1, b"GNU", 0) + struct.pack("<III4sI", 4, 4, note, b"Xen", 0)
    return elf(1, 0, struct.pack("<IIQQQQQQ", 4, 0, 120, 0, 0, len(notes), 0, 4) + notes)


def module(depends, release=RELEASE):
    names, facts = b"\0.modinfo\0", f"depends_not=x\0\0depends={depends}\0vermagic={release} SMP\0".encode()
    table = [(0, 192, len(names)), (1, 192 + len(names), len(facts))]
    return elf(0, 2, b"".join(struct.pack("<I20xQQ24x", *section) for section in table) + names + facts)


def bzimage(inside=vmlinux(), kind=".xz", release=RELEASE):
    payload = COMPRESS[kind](inside) + (b"" if kind == ".gz" else struct.pack("<I", len(inside)))
    setup = bytearray(1024)
    setup[0x1F1] = setup[0x236] = 1
    struct.pack_into("<4sH6xH", setup, 0x202, b"HdrS", 0x20F, 0x100)
    struct.pack_into("<II", setup, 0x248, 0, len(payload))
    struct.pack_into("128s", setup, 0x300, f"{release} (builder) #1".encode())
    return bytes(setup) + payload


def files(kind="", release=RELEASE, without=(), built_in=()):
    top = f"lib/modules/{release}"
    tree = {f"boot/vmlinuz-{release}": bzimage(kind=kind or ".xz", release=release)}
    tree[f"{top}/modules.builtin"] = "".join(f"kernel/{name}.ko\n" for name in built_in).encode()
    for name, depends in MODULES.items():
        if name not in (*without, *built_in):
            tree[f"{top}/kernel/{name}.ko{kind}"] = COMPRESS[kind](module(depends, release))
    return tree


def package(tree, kind=".xz"):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, contents in tree.items():
            entry = tarfile.TarInfo(f"./{name}")
            entry.size = len(contents)
            archive.addfile(entry, io.BytesIO(contents))
    result = b"!<arch>\n"
    for name, contents in (("debian-binary", b"2.0\n"), (f"data.tar{kind}", COMPRESS[kind](data.getvalue()))):
        result += f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(contents):<10}`\n".encode()
        result += contents + b"\n" * (len(contents) % 2)
    return result


def initramfs(kernel):
    """Maps each name to its mode and contents."""
    data, entries, at = Path(kernel["directory"], "initramfs").read_bytes(), {}, 0
    while at < len(data):
        assert data[at : at + 6] == b"070701"
        fields = struct.unpack(">13I", bytes.fromhex(data[at + 6 : at + 110].decode()))
        start = (at + 110 + fields[11] + 3) & ~3
        entries[data[at + 110 : at + 109 + fields[11]].decode()] = (fields[1], data[start : start + fields[6]])
        at = (start + fields[6] + 3) & ~3
    assert entries.popitem()[0] == "TRAILER!!!"
    return entries


def order(kernel):
    return [Path(name).stem[3:] for name in sorted(initramfs(kernel)) if name.startswith("modules/")]


def image(kernel):
    return Path(kernel["directory"], "kernel").read_bytes()


class Host:
    def __init__(self, root):
        self.root, self.shelf, self.env, self.wrapper = root, root / "cache/kernels", {}, []

    def put(self, tree):
        for name, contents in tree.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(contents)

    def ship(self, tree, kind=".xz"):
        self.put({"kernel.deb": package(tree, kind)})

    def run(self):
        command = [*self.wrapper, self.root / "kernel-driver", self.root / "cache"]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=60, umask=0o077)

    def get(self):
        result = self.run()
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout) | {"unpacked": result.stderr.count("unpacking")}

    def refusal(self):
        result = self.run()
        assert result.returncode == 125 and "CORDON_KERNEL" in result.stderr, result.stderr
        return result.stderr

    def age(self, days):
        for entry in self.shelf.iterdir():
            os.utime(entry, (entry.stat().st_mtime - days * DAY,) * 2)


@pytest.fixture
def host(scratch, pytestconfig):
    host = Host(Path(tempfile.mkdtemp(dir=scratch)))
    for name in ("cordon-archive", "tests/kernel-driver"):
        shutil.copy(Path(pytestconfig.getoption("build"), name), host.root)
    host.put({"cordon-guest": b"guest"})
    (host.root / "cache").mkdir()
    return host


@pytest.mark.parametrize("kind", COMPRESS)
def test_a_package_and_an_installed_kernel_give_the_same_bytes(host, kind):
    host.ship(files(kind), kind)
    kernel = host.get()
    assert (kernel["release"], kernel["can_share"], kernel["unpacked"]) == (RELEASE, True, 1)
    assert image(kernel) == vmlinux() and order(kernel) == ORDER + SHARING
    entries = initramfs(kernel)
    assert entries["init"] == (0o100755, b"guest")
    assert entries["dev/console"] == (0o20600, b"")
    assert entries["modules/01-virtio.ko"][1] == module("virtio_ring")
    for key, name in (("image", "kernel"), ("initramfs", "initramfs")):
        path = Path(kernel["directory"], name)
        assert kernel[key] == "blake2b:" + hashlib.blake2b(path.read_bytes(), digest_size=32).hexdigest()
        assert (path.stat().st_mode, path.parent.stat().st_mode) == (0o100644, 0o40755)
        assert path.stat().st_uid == os.geteuid()

    host.put(files(kind))
    host.env["CORDON_KERNEL"] = str(host.root / f"boot/vmlinuz-{RELEASE}")
    installed = host.get()
    assert installed["source"] == host.env["CORDON_KERNEL"]
    assert (installed["image"], installed["initramfs"]) == (kernel["image"], kernel["initramfs"])


def test_modules_may_be_built_in_and_9p_may_be_missing(host):
    host.ship(files(built_in=["drivers/virtio/virtio_ring", "fs/ext4/ext4"], without=["net/9p/9pnet_virtio"]))
    kernel = host.get()
    assert order(kernel) == [name for name in ORDER if name not in ("virtio_ring", "ext4")]
    assert not kernel["can_share"]


def test_a_kernel_without_a_pvh_entry_stays_compressed(host):
    host.ship(files() | {f"boot/vmlinuz-{RELEASE}": bzimage(vmlinux(note=17))})
    assert image(host.get()) == bzimage(vmlinux(note=17))


IMAGE, RING = f"boot/vmlinuz-{RELEASE}", f"lib/modules/{RELEASE}/kernel/drivers/virtio/virtio_ring.ko"
DAMAGE = {
    "neither a Debian package": b"text",
    "has no kernel": package({"usr/share/doc/x": b"x"}),
    "cannot use the kernel": package(files())[:-200],
    "not a bzImage": package(files() | {IMAGE: bzimage(release="6/../x")}),
    "cut short": package(files() | {IMAGE: bzimage()[:-1]}),
    "cannot expand": package(files() | {IMAGE: bzimage()[:-60] + bytes(60)}),
    "lacks the module erofs": package(files(without=["fs/erofs/erofs"])),
    "lacks the module ../x": package(files() | {RING: module("../x")}),
    "depends on itself": package(files() | {RING: module("virtio")}),
    "virtio_ring is damaged": package(files() | {RING: module("")[:-1]}),
    "is for Linux 5.0": package(files() | {RING: module("", "5.0")}),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_an_unusable_kernel_is_refused_and_no_other_is_taken(host, message):
    host.ship(files())
    host.put({"named.deb": DAMAGE[message]})
    host.env["CORDON_KERNEL"] = str(host.root / "named.deb")
    assert message in host.refusal()
    assert not list(host.shelf.iterdir())


def test_a_named_kernel_must_exist_and_have_modules(host):
    host.env["CORDON_KERNEL"] = str(host.root / "boot/bzImage")
    assert "No such file" in host.refusal()
    host.put({"boot/bzImage": bzimage()})
    assert f"no modules in /lib/modules/{RELEASE}" in host.refusal()


def test_the_newest_kernel_of_the_system_that_has_9p_is_taken(host):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    for name in ("boot", "lib/modules", "apt"):
        (host.root / name).mkdir(parents=True)
    script = f"""cd {host.root} && mount --bind boot /boot && mount --bind apt /var/cache/apt/archives &&
        mount -t overlay -o lowerdir=lib:/usr/lib none /usr/lib && mount --bind lib/modules /lib/modules &&
        exec "$@"
    """
    host.wrapper = [shutil.which("unshare"), "--mount", "sh", "-c", script, "sh"]
    assert "a VM needs a kernel" in host.refusal()
    host.put(files(release="6.12.0-1", without=["fs/9p/9p"]) | files(release="6.13.0-1", without=["fs/ext4/ext4"]))
    assert host.get()["release"] == "6.12.0-1"
    assert host.get()["unpacked"] == 0
    host.put({f"apt/linux-image-{RELEASE}_1_amd64.deb": package(files())})
    assert host.get()["release"] == RELEASE
    host.put(files(release="6.9.0-1") | files(release="6.10.0-1"))
    (host.root / "boot/vmlinuz-6.10.0-1").rename(host.root / "lib/modules/6.10.0-1/vmlinuz")
    assert host.get()["source"] == "/lib/modules/6.10.0-1/vmlinuz"


def test_only_what_changed_is_rebuilt(host):
    host.ship(files())
    last = host.get()
    host.put({"cordon-guest": b"another"})
    kernel = host.get()
    assert kernel["unpacked"] == 0 and kernel["initramfs"] != last["initramfs"]
    host.ship(files(release="6.2.0"))
    assert host.get()["release"] == "6.2.0"


def test_ten_at_once_unpack_once_and_a_warm_start_takes_no_lock(host):
    host.ship(files())
    with ThreadPoolExecutor(10) as pool:
        kernels = list(pool.map(lambda _: host.get(), range(10)))
    assert sum(kernel.pop("unpacked") for kernel in kernels) == 1 and kernels == kernels[:1] * 10
    lock = os.open(host.shelf, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    assert host.get()["unpacked"] == 0
    os.close(lock)


def test_the_cache_recovers_from_interruption_and_damage(host):
    host.ship(files())
    host.put({"cache/kernels/draft/unpacked/image": b"half"})
    kernel = host.get()
    for name in ("kernel", "initramfs", "facts.json"):
        os.truncate(Path(kernel["directory"], name), 3)
        assert image(host.get()) == vmlinux() and order(kernel) == ORDER + SHARING
    assert len(list(host.shelf.iterdir())) == 2


def test_entries_go_once_they_have_long_been_unused(host):
    host.ship(files())
    old = Path(host.get()["directory"])
    host.put({"cordon-guest": b"another"})
    host.get()
    for stays in (True, False):
        host.age(10)
        assert host.get()["unpacked"] == 0 and old.exists() == stays
    assert [time.time() - entry.stat().st_mtime < DAY for entry in host.shelf.iterdir()] == [True, True]
