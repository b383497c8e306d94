"""Each kind of base, and the archives that are refused."""

import json
import os
import socket
import struct
import tarfile
from pathlib import Path

import pytest
from box import status_of, tree, wait_for
from images import Layout, Registry, Repository, compress, directory, entry, hard_link, rootfs, sha256, symlink, tar
from servers import Web, make_certificate

MIRROR = Path(__file__).parents[2] / "build-mirror"
WRONG = sha256(b"something else")


def use(box, base, **more):
    """Returns the flags that name a policy with this base."""
    environment = {"base": {key: str(value) for key, value in base.items()}, **more}
    return "--policy", box.policy(f"environment: {json.dumps(environment)}")


def prepare(box, base, **more):
    flags = use(box, base, **more)
    box.cordon("prepare", *flags)
    return flags


def refusal(box, base, *flags, **more):
    result = box.cordon("prepare", *use(box, base, **more), *flags, status=None)
    assert result.returncode and not list(box.root.glob("**/cordon.lock")), result.stderr
    return result.stderr


def lock(box):
    return json.loads(next(box.root.glob("**/cordon.lock")).read_text())


def archive(box, data):
    return {"rootfs": box.write(box.root / "base.tar", data)}


def layout_of(box, layout, tag=""):
    return {"image": f"oci:{layout.write(box, box.root / 'layout', 0o600)}{tag}"}


def one_image(*layers, **options):
    layout = Layout()
    return layout, layout.tag(layout.image(*layers, **options))


@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
def test_a_root_file_system(box, compression):
    data = compress(rootfs(entry("etc/name", "small\n")), compression)
    flags = prepare(box, {**archive(box, data), "digest": sha256(data)})
    assert box.sh("cat /etc/name; [ ! -e /usr/bin/python3 ]", *flags) == "small\n"
    assert lock(box)["base"]["digest"] == sha256(data)


def test_a_changed_archive_is_unpacked_again(user_box):
    for text in ("one", "two"):
        flags = prepare(user_box, archive(user_box, rootfs(entry("etc/name", text))))
        assert user_box.sh("cat /etc/name", *flags) == text


def test_what_becomes_of_entries(box):
    entries = [
        directory("x/shut", mode=0, mtime=77),
        entry("x/shut/file", "a", mode=0, pax_headers={"mtime": "5.123456789"}),
        entry("x/set-id", mode=0o6755),
        hard_link("x/twin", "x/set-id"),
        entry("x/device", type=tarfile.CHRTYPE),
        entry("x/fifo", type=tarfile.FIFOTYPE),
        entry("x/.wh.twin", pax_headers={"SCHILY.xattr.user.overlay.whiteout": "y"}),
        symlink("absolute", "/x/shut"),
        entry("absolute/through", "b"),
        entry("/x/rooted", "c"),
    ]
    flags = prepare(box, archive(box, rootfs(*entries)))
    script = """cd /x; ls -A; stat -c '%a %Y' shut; stat -c '%a %.9Y' shut/file; stat -c %a set-id
        [ twin -ef set-id ]; cat shut/file shut/through rooted"""
    assert box.sh(script, *flags).split() == ".wh.twin rooted set-id shut twin 700 77 400 5.123456789 755 abc".split()
    assert not [path for path in box.state.glob("**/.wh.twin") if os.listxattr(path)]


def test_the_lock_lists_the_packages_of_a_base(user_box):
    dpkg = "Package: kept\nStatus: install ok installed\nVersion: 1:2\n\n"
    dpkg += "Package: gone\nStatus: deinstall ok config-files\nVersion: 3\n"
    entries = [
        entry("var/lib/dpkg/status", dpkg),
        entry("lib/apk/db/installed", "P:musl\nV:1.2\n\nP:odd \x1b name\nV:1\n"),
        entry("var/lib/pacman/local/bash-5/desc", "%NAME%\nbash\n\n%VERSION%\n5-1\n"),
        entry("opt/a/six-1.dist-info/METADATA", "Name: six\nVersion: 1.16\n\nName: prose\n"),
        entry("opt/b/six-1.dist-info/METADATA", "Name: six\nVersion: 1.16\n"),
        entry("opt/node_modules/@scope/pad/package.json", '{"name": "@scope/pad", "version": "2.0"}'),
    ]
    prepare(user_box, archive(user_box, rootfs(*entries)))
    expected = [
        "apk musl 1.2",
        "apk odd???name 1",
        "dpkg kept 1:2",
        "npm @scope/pad 2.0",
        "pacman bash 5-1",
        "pip six 1.16",
    ]
    assert lock(user_box)["packages"] == expected


def docker_archive(*layers, env=(), diff_ids=None):
    """As `docker save` writes it, with each layer behind a link. Returns the digest too."""
    contents = {"diff_ids": diff_ids or list(map(sha256, layers))}
    config = json.dumps({"config": {"Env": env}, "rootfs": contents}).encode()
    names = [f"{number}/layer.tar" for number in range(len(layers))]
    entries = [entry("manifest.json", json.dumps([{"Config": "c.json", "Layers": names}])), entry("c.json", config)]
    for name, layer in zip(names, layers):
        entries += [symlink(name, f"../{sha256(layer)}"), entry(sha256(layer), layer)]
    return tar(*entries), sha256(config)


def registry_for(box, serve, layout):
    server = serve(Registry(layout, make_certificate(box.root, "ca")))
    rule = {"host": "registry.example.test", "port": server.port, "address": "127.0.0.1", "ca": "ca.pem"}
    return f"docker://registry.example.test:{server.port}/some/image", {"network": [rule]}


@pytest.mark.parametrize("transport", ["oci", "oci-archive", "docker-archive", "docker"])
def test_an_image_with_its_whiteouts_and_environment(box, serve, transport):
    lower = rootfs(
        *(entry(f"x/{name}") for name in "kept gone tree/deep/file opaque/old opaque/both/old flip/in".split())
    )
    upper = ["x/.wh.gone", "x/.wh.tree", "x/opaque/both/new", "x/opaque/.wh..wh..opq", "x/own", "x/.wh.own", "x/flip"]
    layers, env, more = (lower, tar(*map(entry, upper))), ["FROM_IMAGE=a b"], {}
    layout, digest = one_image(*layers, env=env, compression={"oci": "zstd", "docker": "gzip"}.get(transport))
    if transport == "oci":
        base = layout_of(box, layout)
    elif transport == "docker":
        name, more = registry_for(box, serve, layout)
        base = {"image": name + ":latest"}
    else:
        data, digest = (layout.archive(), digest) if transport == "oci-archive" else docker_archive(*layers, env=env)
        base = {"image": f"{transport}:{box.write(box.root / 'image.tar', data)}"}
    flags = prepare(box, {**base, "digest": digest}, **more)
    shown = box.sh('cd /x; ls -A . opaque opaque/both; [ -f flip ]; echo "$FROM_IMAGE"', *flags)
    assert shown.split() == ".: flip kept opaque own opaque: both opaque/both: new a b".split()
    assert lock(box)["base"]["digest"] == digest


def test_tags_and_platforms_choose_the_image(user_box):
    box, layout = user_box, Layout()
    foreign = layout.image(tar(entry("name")), architecture="other")
    native = layout.image(rootfs(entry("name", "native")))
    layout.tag(foreign, "foreign")
    layout.tag(layout.image(tar(entry("name"))), "old")
    layout.tag(layout.index(foreign, layout.index(native)), "new")
    assert "several images" in refusal(box, layout_of(box, layout))
    assert "no image with the tag 'none'" in refusal(box, layout_of(box, layout, ":none"))
    assert "no image for linux/" in refusal(box, layout_of(box, layout, ":foreign"))
    assert box.sh("cat /name", *prepare(box, layout_of(box, layout, ":new"))) == "native"
    assert lock(box)["base"]["digest"] == native["digest"]


def test_a_registry_is_out_of_reach_offline(user_box, serve):
    name, more = registry_for(user_box, serve, one_image(rootfs())[0])
    assert "--offline cannot reach" in refusal(user_box, {"image": name}, "--offline", **more)


def test_a_base_must_have_the_digest_in_the_policy(user_box):
    for base in (archive(user_box, rootfs()), layout_of(user_box, one_image(rootfs())[0])):
        assert f"the policy asks for {WRONG}" in refusal(user_box, {**base, "digest": WRONG})


@pytest.mark.parametrize("blob", ["config", "layer", "manifest"])
def test_a_blob_must_match_its_digest(user_box, blob):
    layout, _ = one_image(tar(entry("file")), compression=None)
    digest = list(layout.blobs)[["config", "layer", "manifest"].index(blob)]
    layout.blobs[digest] = layout.blobs[digest][:-1] + b" "
    assert "does not match its digest" in refusal(user_box, layout_of(user_box, layout))


def test_sizes_and_contents_must_be_as_an_image_states(user_box):
    box, layer = user_box, tar(entry("file"))
    layout, _ = one_image(layer)
    layout.manifests[0]["size"] += 1
    assert "the size that the image states" in refusal(box, layout_of(box, layout))
    assert "contents do not match" in refusal(box, layout_of(box, one_image(layer, diff_ids=[WRONG])[0]))
    path = box.write(box.root / "image.tar", docker_archive(layer, diff_ids=[WRONG])[0])
    assert "contents do not match" in refusal(box, {"image": f"docker-archive:{path}"})


def test_a_layout_leads_to_no_file_outside_it(box):
    layout, _ = one_image(rootfs())
    base, blobs = layout_of(box, layout), box.root / "layout/blobs"
    blobs.symlink_to(blobs.rename(box.root / "elsewhere"))
    assert "behind a link" in refusal(box, base)
    layout.manifests[0]["digest"] = "sha256:../../../policy.yaml"
    assert "not a SHA-256 digest" in refusal(box, layout_of(box, layout))


UP = "../" * 20
ESCAPES = {
    "dots": lambda out: ([entry(f"{UP}{out}/canary")], "'..' would lead out"),
    "absolute link": lambda out: ([symlink("way", out), entry("way/canary")], "entry way/canary: the link way"),
    "relative link": lambda out: (
        [symlink("way", f"{UP}{out}"), entry("way/canary")],
        "entry way/canary: the link way",
    ),
    "looping link": lambda out: ([symlink("way", "way"), entry("way/canary")], "entry way/canary: the link way"),
    "hard link": lambda out: ([hard_link("twin", f"{UP}{out}/canary")], "entry twin: it is a hard link"),
    "absolute hard link": lambda out: ([hard_link("twin", f"{out}/canary")], "entry twin: it is a hard link"),
    "hard link by a link": lambda out: ([symlink("way", out), hard_link("twin", "way/canary")], "it is a hard link"),
    "whiteout by a link": lambda out: ([symlink("way", out), entry("way/.wh.canary")], "the link way"),
    "whiteout of the parent": lambda out: ([entry(".wh...")], "the whiteout names nothing"),
}


@pytest.mark.parametrize("escape", ESCAPES)
def test_an_archive_that_escapes_is_refused(user_box, escape):
    canary = user_box.write(user_box.root / "outside/canary", "alive")
    entries, reason = ESCAPES[escape](canary.parent)
    assert reason in refusal(user_box, layout_of(user_box, one_image(tar(*entries))[0]))
    assert canary.read_text() == "alive" and canary.stat().st_nlink == 1


def test_a_file_replaces_a_link_and_is_not_written_through_it(user_box):
    canary = user_box.write(user_box.root / "canary", "alive")
    flags = prepare(user_box, archive(user_box, rootfs(symlink("file", canary), entry("file", "new"))))
    assert user_box.sh("cat /file", *flags) == "new" and canary.read_text() == "alive"


SPARSE = {"GNU.sparse.size": str(1 << 30), "GNU.sparse.numblocks": "1", "GNU.sparse.map": "0,1"}
DEEP = "/".join("d" * 200)
EXCESSES = {
    "bytes": lambda: (tar(entry("zeros", bytes(2 << 20))), "entry zeros: the archive expands to more than 1 MiB"),
    "holes": lambda: (tar(entry("holes", "x", pax_headers=SPARSE)), "entry holes: the archive expands"),
    "entries": lambda: (tar(*[entry("empty")] * 5000), "entry empty: the archive expands"),
    "padding": lambda: (tar(entry("file")) + bytes(10 << 20), "expands to more than"),
    "depth": lambda: (tar(entry("d/" * 300 + "file")), "directories deep"),
    "depth by a link": lambda: (tar(directory(DEEP), symlink("in", DEEP), entry(f"in/{DEEP}")), "directories deep"),
    "length": lambda: (tar(entry(("n" * 200 + "/") * 25 + "file")), "longer than"),
    "compressions": lambda: (compress(tar(entry("file")), "gzip"), "compressed more than once"),
    "truncation": lambda: (tar(entry("file", bytes(9000)))[:5000], "entry file: Truncated"),
}


@pytest.mark.parametrize("excess", EXCESSES)
def test_an_archive_beyond_the_bounds_is_refused(user_box, excess):
    data, reason = EXCESSES[excess]()
    limit = "2M" if "depth" in excess else "1M"
    assert reason in refusal(user_box, archive(user_box, compress(data, "gzip")), limits={"disk": limit})


class Helper:
    """cordon-archive, started as src/common/protocol/archive.h describes."""

    UNPACK, PACK, LIST = 0, 2, 3

    def __init__(self, box, job, path, file):
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        program = Path(box.program).with_name("cordon-archive")
        start = f'exec "$0" 3<"$1" 4{">" if job == self.PACK else "<"}"$2"'
        with theirs:
            self.process = box.popen(["sh", "-c", start, program, path, file], stdin=theirs)
        self.channel.send(struct.pack("IiQIiII512s", 2, 0, 1 << 30, job, -1, 0, 0, b""))

    def error(self):
        with self.channel:
            reply = self.channel.recv(4096)
        return reply[12:].partition(b"\0")[0].decode() if reply else "no reply"


@pytest.mark.container_only
def test_the_helper_is_confined_before_it_reads(box):
    box.host("mkdir into; mkfifo silent")
    with open(box.project / "silent", "r+b", buffering=0), Helper(box, Helper.UNPACK, "into", "silent").channel:
        wait_for(lambda: status_of(box.started[-1].pid).get("Seccomp_filters") > status_of("self")["Seccomp_filters"])
        status = status_of(box.started[-1].pid)
    assert status["NoNewPrivs"] == "1" and int(status["CapPrm"], 16) == 0 and "0" not in status["Uid"].split()


def test_the_helper_reads_only_the_databases_of_a_host(user_box):
    user_box.write("host/canary", "Package: canary\nVersion: 1\n")
    user_box.host("mkdir -p host/var/lib/dpkg/status.d; ln -s /canary host/var/lib/dpkg/status.d/link")
    assert "cannot read var/lib/dpkg/status.d/link" in Helper(user_box, Helper.LIST, "host", "/dev/null").error()


def test_a_packed_tree_comes_back_the_same(user_box):
    box, odd = user_box, "e\u0301\udcff" + "n" * 150
    box.write(f"before/{odd}/.wh.file", "text", 0o751)
    box.host("mkdir after; cd before; ln */.wh.file twin; ln -s e* link; mkdir -m 1777 empty")
    for job, path, file in (Helper.PACK, "before", "a"), (Helper.UNPACK, "after", "a"), (Helper.PACK, "after", "b"):
        assert Helper(box, job, path, file).error() == ""
    before, after = box.project / "before", box.project / "after"
    assert tree(before) == tree(after) and (after / "twin").stat().st_nlink == 2
    assert all((before / path).lstat().st_mtime_ns == (after / path).lstat().st_mtime_ns for path in tree(before))
    assert (box.project / "a").read_bytes() == (box.project / "b").read_bytes()


@pytest.fixture
def debian(user_box, serve):
    """A mirror, with the base and the network that lead to it."""
    if not (MIRROR / "built").exists():
        pytest.skip("Debian's packages are not downloaded: run scripts/build-mirror build-mirror")
    repository, server = Repository(user_box.root / "mirror"), serve(Web())
    repository.borrow(MIRROR)
    postinst = (
        "adduser --system --group greeter; chown greeter /srv/greeting; policy-rc.d greeter start || echo $? >/srv/rc"
    )
    repository.add("greeter", "1.5", [directory("./srv"), entry("./srv/greeting", "hello\n")], postinst)
    server.files = str(repository.path)
    keyring = user_box.write(user_box.root / "keyring.gpg", repository.publish())
    base = {"debian": "bookworm", "mirror": f"http://mirror.example.test:{server.port}", "keyring": keyring}
    return repository, base, [{"host": "mirror.example.test", "port": server.port, "address": "127.0.0.1"}]


def test_a_debian_base_installs_packages(user_box, debian):
    box, (_, base, network) = user_box, debian
    setup = ["apt-get update && apt-get install -y greeter"]
    flags = prepare(box, base, network=network, setup=setup)
    script = "cat /srv/greeting /srv/rc; readlink /bin; dpkg --audit; test -s /etc/ssl/certs/ca-certificates.crt"
    assert box.sh(script, *flags).split() == ["hello", "101", "usr/bin"]
    assert "dpkg greeter 1.5" in lock(box)["packages"]

    # The digest is that of the packages, so it can be worked out from the mirror.
    names = {line.split()[1] for line in lock(box)["packages"]}
    debs = [path for path in (MIRROR / "debs").iterdir() if path.name.partition("_")[0] in names]
    assert "/debs/dpkg_" in str(lock(box)["downloads"])
    digests = sorted(sha256(path.read_bytes())[7:] + "\n" for path in debs)
    assert lock(box)["base"]["digest"] == sha256("".join(digests).encode())


def test_a_mirror_must_be_signed_by_the_keyring(user_box, debian):
    repository, base, network = debian
    repository.publish()
    assert "NO_PUBKEY" in refusal(user_box, base, "--verbose", network=network)
