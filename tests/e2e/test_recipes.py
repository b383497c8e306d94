"""Environments from what a project has: a Dockerfile, a devcontainer or an OSS-Fuzz folder."""

import base64
import json

import pytest
from box import KEY
from buggy import Project
from images import Registry, entry, rootfs, tar
from servers import make_certificate
from test_bases import layout_of, lock, one_image, prepare, refusal, registry_for

pytestmark = pytest.mark.container_only

PROGRAMS = ("cp", "dirname", "basename", "chmod", "grep", "tar", "touch")
DOCKERFILE = """# syntax=docker/dockerfile:1
ARG TAG=latest
FROM IMAGE:${TAG} AS only
ARG WORD=plain
ENV SRC=/src GREETING="hello  there" \\
    # a comment in the middle
    PATH=/opt/tools:$PATH
env OLD  two words
WORKDIR $SRC
COPY *.txt 'odd name' $SRC/copied/
COPY --chmod=755 --chown=a:b tool /opt/tools/
COPY folder sub
ADD bundle.tar unpacked/
WORKDIR sub
RUN echo "$WORD ${LATE:-early} $(pwd)" >/src/said && \\
    echo first >/out/one
RUN ["sh", "-c", "cp /out/one /out/two; ls /workspace >/src/seen"]
ENV LATE=late SRC=/other BEFORE=$SRC
USER nobody
CMD ["never"]
"""


def own(box, environment):
    box.write("cordon.yaml", f"version: 1\nenvironment: {json.dumps(environment)}")
    box.cordon("trust", "--yes")


def image(box, *entries, env=()):
    return layout_of(box, one_image(rootfs(*entries, programs=PROGRAMS), env=env)[0])


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n")], ids=["clean", "windows"])
def test_a_dockerfile(box, serve, saved):
    name, more = registry_for(box, serve, one_image(rootfs(programs=PROGRAMS))[0])
    more["network"][0]["ca"] = str(box.root / "ca.pem")
    box.write("docker/Dockerfile", saved(DOCKERFILE.replace("IMAGE", name.removeprefix("docker://"))))
    files = {"a.txt": "a", "odd name": "b", "tool": "echo tool", "folder/c": "c", "bundle.tar": tar(entry("d", "d"))}
    for path, contents in files.items():
        box.write(f"docker/{path}", contents)
    own(box, {"base": {"dockerfile": "docker/Dockerfile", "args": {"WORD": "given"}}, **more})
    assert "Dockerfile:15: RUN echo" in box.cordon("prepare").stderr
    script = "cd /src; cat copied/* sub/c unpacked/d said /opt/out/*; tool; "
    script += 'echo "$GREETING|$OLD|$LATE$BEFORE|$WORD"; ls /out'
    assert box.sh(script) == "abcdgiven early /src/sub\nfirst\nfirst\ntool\nhello  there|two words|late/src|\n"
    assert lock(box)["base"]["name"] == name + ":latest"

    box.write("README", "edited")
    assert all(step["reused"] for step in box.json("prepare")["steps"])
    box.write("docker/Dockerfile", DOCKERFILE.replace("IMAGE", "other"))
    assert "trust" in box.refusal("run", "true")


@pytest.mark.parametrize(
    "line, words",
    [
        ("ONBUILD RUN x", "the instruction ONBUILD is not supported"),
        ("FROM other", "a second FROM"),
        ("RUN --mount=type=secret,id=a x", "the option --mount"),
        ("COPY --from=a b c", "the option --from"),
        ("RUN cat <<EOF", "a here-document"),
        ('ENV A="b', "a quote is not closed"),
    ],
)
def test_an_unsupported_instruction_is_an_error_with_its_line(user_box, line, words):
    user_box.write(user_box.root / "Dockerfile", f"FROM debian\n\nRUN a \\\n b\n{line}\n")
    assert f"Dockerfile:5: {words}" in refusal(user_box, {"dockerfile": "Dockerfile"})


def test_a_devcontainer(user_box):
    box, base = user_box, image(user_box)
    box.write(".devcontainer/Dockerfile", "FROM debian\nARG A\nCOPY README /etc/\nRUN echo $A >/etc/a\n")
    text = """// a comment
{
\t"build": {"dockerfile": "Dockerfile", "context": "..", "args": {"A": "x//y"}}, /* another */
\t"containerEnv": {"WHERE": "${containerWorkspaceFolder}:${containerEnv:SHELL}"},
\t"postCreateCommand": {"one": "cp README /etc/again", "two": ["touch", "/etc/b c"]},
\t"customizations": {"vscode": {"extensions": ["a",],},},
}"""
    box.write(".devcontainer/devcontainer.json", text)
    own(box, {"base": {"devcontainer": ".devcontainer", **base}})
    box.cordon("prepare")
    assert box.sh('cd /etc; cat README a again "b c"; echo ${WHERE%:*}') == "hello\nx//y\nhello\n/workspace\n"
    box.write(".devcontainer/devcontainer.json", '{"image": "a",\n"features": {"ghcr.io/a/b": {}}}')
    assert "devcontainer.json:2:13: 'features' is not supported" in box.refusal("trust", "--yes")


@pytest.mark.vm
@pytest.mark.thorough
def test_an_oss_fuzz_folder_gives_its_targets(make_box):
    """Its base stands in for OSS-Fuzz's, with the same variables and a `compile` that runs build.sh."""
    project = Project(make_box("user", "vm"))
    box = project.box
    compiler = entry("usr/bin/compile", '#!/bin/sh\nsh -eu "$SRC/build.sh"', mode=0o755)
    base = image(box, compiler, entry("src/.keep"), env=["SRC=/src", "OUT=/out"])
    box.write("oss-fuzz/project.yaml", "language: c\nmain_repo: 'https://example.test/a/lib.git'\n")
    recipe = "FROM base-builder\nWORKDIR $SRC\nRUN mkdir lib; echo exit >lib/code\nWORKDIR lib\nCOPY build.sh $SRC/\n"
    box.write("oss-fuzz/Dockerfile", recipe)
    box.write("oss-fuzz/build.sh", "cp code $OUT/lib_fuzzer; chmod +x $OUT/lib_fuzzer; touch $OUT/lib_fuzzer.dict\n")
    box.write("code", "#!/bin/sh\nkill -SEGV $$\n")
    assert "oss-fuzz/project.yaml gives" in project.cordon("init", "--audit").stderr
    policy = (box.project / "cordon.yaml").read_text()
    box.write("cordon.yaml", policy.replace("oss_fuzz: oss-fuzz", f"oss_fuzz: oss-fuzz, image: '{base['image']}'"))
    project.cordon("trust", "--yes")
    assert "cordon prepare" in project.cordon("reproduce", "lib_fuzzer", "README", status=125).stderr
    project.cordon("prepare")
    assert "It has: lib_fuzzer." in project.cordon("reproduce", "other", "README", status=125).stderr
    assert project.replay("lib_fuzzer", "a", flags=["--allow-emulation"])[0]["verdict"] == "crashed"


def test_init_finds_these_files_and_writes_the_audit(user_box):
    Project(user_box)
    user_box.write("Dockerfile", "FROM debian\n")
    user_box.write("$(odd).c", "")
    assert "Dockerfile can be every run's environment" in user_box.cordon("init", "--audit").stderr
    text = (user_box.project / "cordon.yaml").read_text()
    assert "-fsanitize=address,fuzzer -I. fuzz.c parse.c -o" in text and "reproduce: true" in text and "odd" not in text
    user_box.sh("true")
    user_box.write("cordon.yaml", text.replace("# environment", "environment").replace("\n#   ", "\n  "))
    user_box.cordon("trust", "--yes")
    assert "docker://docker.io/library/debian" in user_box.cordon("explain").stdout


def test_what_set_up_leaves_in_out_is_kept(box):
    flags = prepare(box, image(box), setup=["echo a >/out/a; echo b >/out/b", "rm /out/a; cat /out/b >/out/c"])
    assert box.sh("ls /out /opt/out; cat /opt/out/c", *flags).split() == "/opt/out: b c /out: b".split()


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_empty_and_unpadded_layers(user_box, compression):
    whole = tar(entry("etc/name", "abc"))
    unpadded = whole[: whole.index(b"abc") + 3]
    layout, _ = one_image(rootfs(), b"", unpadded, compression=compression)
    assert user_box.sh("cat /etc/name", *prepare(user_box, layout_of(user_box, layout))) == "abc"


class Guarded(Registry):
    login = "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode()

    def answer(self, handler, request):
        given = request.headers.get("authorization")
        if request.path.startswith("/token"):
            return handler.send(*((200, b'{"token": "ticket"}') if given == self.login else (401, b"{}")))
        if given == ("Bearer ticket" if self.scheme == "Bearer" else self.login):
            return super().answer(handler, request)
        realm = f"https://registry.example.test:{self.port}/token"
        handler.send(401, b"{}", {"WWW-Authenticate": f'{self.scheme} realm="{realm}",service="a"'})


@pytest.mark.parametrize("scheme", ["Basic", "Bearer"])
def test_a_pull_logs_in_and_its_sandbox_has_no_password(user_box, serve, scheme):
    server = serve(Guarded(one_image(rootfs())[0], make_certificate(user_box.root, "ca")))
    server.scheme = scheme
    rule = {"host": "registry.example.test", "port": server.port, "address": "127.0.0.1", "ca": "ca.pem"}
    base = {"image": f"docker://registry.example.test:{server.port}/some/image"}
    assert "pull the image" in refusal(user_box, base, network=[rule])
    environment = {"base": {**base, "login": {"user": "me", "key": {"env": "PASSWORD"}}}, "network": [rule]}
    user_box.cordon("prepare", "--policy", user_box.policy(f"environment: {environment}"), env={"PASSWORD": KEY})
    stored = b"".join(path.read_bytes() for path in user_box.state.glob("runs/*/*.json*"))
    assert stored and KEY.encode() not in stored and server.login[6:].encode() not in stored
