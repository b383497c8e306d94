"""Bases that the tests make for themselves: root file systems, images, a registry and a signed apt repository."""

import functools
import gzip
import hashlib
import io
import json
import os
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
from email.utils import formatdate
from pathlib import Path

from servers import Web

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
BASICS = (
    "sh",
    "cat",
    "chmod",
    "cp",
    "env",
    "id",
    "ln",
    "ls",
    "mkdir",
    "mv",
    "readlink",
    "rm",
    "sleep",
    "stat",
    "touch",
)
OCI = "application/vnd.oci.image."
TAG = "org.opencontainers.image.ref.name"


def sha256(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def entry(name, data=b"", **fields):
    """A member of a tar archive: a file, unless `fields` for its TarInfo say otherwise."""
    data = data if isinstance(data, bytes) else data.encode()
    info = tarfile.TarInfo(name)
    for field, value in {"size": len(data), "mtime": 1_600_000_000, **fields}.items():
        setattr(info, field, value)
    return info, data


def directory(name, **fields):
    return entry(name, **{"type": tarfile.DIRTYPE, "mode": 0o755, **fields})


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=str(target))


def tar(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


@functools.cache
def system(*more):
    """The entries of a small system: this machine's basic programs and `more`, with their libraries."""
    programs = {name: shutil.which(name, path="/usr/bin:/bin:/usr/sbin:/sbin") for name in BASICS + more}
    needs = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True).stdout
    files = {path.lstrip("/"): path for path in re.findall(r"(/\S+) \(0x", needs)}
    files.update({f"usr/bin/{name}": path for name, path in programs.items()})
    entries = [directory(name) for name in ("etc", "usr", "usr/bin", "usr/lib", "usr/lib64")]
    entries += [symlink(name, f"usr/{name}") for name in ("bin", "lib", "lib64")]
    return (*entries, *(entry(name, Path(path).read_bytes(), mode=0o755) for name, path in sorted(files.items())))


def rootfs(*entries, programs=()):
    """That system and `entries`, as a tar archive."""
    return tar(*system(*programs), *entries)


def compress(data, how):
    if how == "zstd":
        return subprocess.run(["zstd", "-1"], input=data, capture_output=True, check=True).stdout
    return gzip.compress(data, 1, mtime=0) if how == "gzip" else data


class Layout:
    """An OCI layout in memory. Descriptors are plain dictionaries, which a test may spoil."""

    def __init__(self):
        self.blobs, self.manifests = {}, []

    def blob(self, kind, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.blobs[sha256(data)] = data
        return {"mediaType": OCI + kind, "digest": sha256(data), "size": len(data)}

    def image(self, *layers, env=(), compression="gzip", architecture=ARCHITECTURE, diff_ids=None):
        """Returns the descriptor of the manifest. Each layer is a tar archive."""
        machine = {"os": "linux", "architecture": architecture}
        contents = {"type": "layers", "diff_ids": diff_ids or list(map(sha256, layers))}
        config = self.blob("config.v1+json", {**machine, "config": {"Env": list(env)}, "rootfs": contents})
        kind = "layer.v1.tar" + (f"+{compression}" if compression else "")
        layers = [self.blob(kind, compress(layer, compression)) for layer in layers]
        manifest = {"schemaVersion": 2, "mediaType": OCI + "manifest.v1+json", "config": config, "layers": layers}
        return {**self.blob("manifest.v1+json", manifest), "platform": machine}

    def index(self, *manifests):
        return self.blob(
            "index.v1+json", {"schemaVersion": 2, "mediaType": OCI + "index.v1+json", "manifests": manifests}
        )

    def tag(self, descriptor, name="latest"):
        """Lists an image or an index at the top, and returns its digest."""
        self.manifests.append({**descriptor, "annotations": {TAG: name}})
        return descriptor["digest"]

    def files(self):
        return {
            "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
            "index.json": json.dumps({"schemaVersion": 2, "manifests": self.manifests}).encode(),
            **{"blobs/" + digest.replace(":", "/"): data for digest, data in self.blobs.items()},
        }

    def write(self, box, path, mode=0o644):
        for name, data in self.files().items():
            box.write(path / name, data, mode)
        return path

    def archive(self):
        return tar(*(entry(name, data) for name, data in self.files().items()))


class Registry(Web):
    """Serves a layout's images for pulling, under any name."""

    def __init__(self, layout, tls):
        self.layout = layout
        super().__init__(tls)

    def answer(self, handler, request):
        wanted = request.path.rpartition("/")[2]
        tags = {one["annotations"][TAG]: one["digest"] for one in self.layout.manifests}
        data = self.layout.blobs.get(tags.get(wanted, wanted)) if wanted else b"{}"
        if data is None:
            return handler.send(404, b"{}")
        kind = json.loads(data)["mediaType"] if "/manifests/" in request.path else "application/octet-stream"
        handler.send(200, data, {"Content-Type": kind})


class Repository:
    """A directory for apt, with one suite, signed by a key that is thrown away. Serve `path` with Web.files."""

    def __init__(self, path, suite="bookworm"):
        self.path, self.suite, self.records = path, suite, []
        (path / "pool").mkdir(parents=True)

    def borrow(self, mirror):
        """Takes in the packages that scripts/build-mirror downloaded."""
        (self.path / "debs").symlink_to(Path(mirror, "debs").resolve())
        self.records.append(Path(mirror, "Packages").read_text().strip() + "\n")

    def add(self, name, version="1.0", files=(), postinst=None):
        """Builds a package. `files` are entries, directories included."""
        control = f"Package: {name}\nVersion: {version}\nArchitecture: all\n"
        control += "Maintainer: Test <test@example.test>\nDescription: for a test\n"
        scripts = [entry("./postinst", "#!/bin/sh -e\n" + postinst, mode=0o755)] if postinst else []
        members = {"debian-binary": b"2.0\n", "control.tar": tar(entry("./control", control), *scripts)}
        data = b"!<arch>\n"
        for member, body in {**members, "data.tar": tar(*files)}.items():
            data += f"{member:16}{0:<12}{0:<6}{0:<6}{100644:<8}{len(body):<10}`\n".encode() + body
        file = f"pool/{name}_{version}_all.deb"
        (self.path / file).write_bytes(data)
        self.records.append(f"{control}Filename: {file}\nSize: {len(data)}\nSHA256: {sha256(data)[7:]}\n")

    def publish(self):
        """Writes the lists, signs them with a new key, and returns that key as a keyring."""
        top, name = self.path / "dists" / self.suite, f"main/binary-{ARCHITECTURE}/Packages"
        packages = "\n".join(self.records).encode()
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(packages)
        release = f"Suite: {self.suite}\nCodename: {self.suite}\nDate: {formatdate(usegmt=True)}\nComponents: main\n"
        release += f"Architectures: {ARCHITECTURE}\nSHA256:\n {sha256(packages)[7:]} {len(packages)} {name}\n"
        with tempfile.TemporaryDirectory() as home:
            options = {"env": {"PATH": os.defpath, "GNUPGHOME": home}, "check": True, "capture_output": True}

            def gpg(*arguments, **more):
                return subprocess.run(["gpg", "--batch", "--passphrase=", *arguments], **options, **more).stdout

            try:
                gpg("--quick-generate-key", "test@example.test", "ed25519", "sign", "never")
                (top / "InRelease").write_bytes(gpg("--clearsign", input=release.encode()))
                return gpg("--export")
            finally:
                subprocess.run(["gpgconf", "--kill", "gpg-agent"], **options)
