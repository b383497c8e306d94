"""The usual tools use the proxy without being told to, and so do an outer proxy and forwarded ports."""

import base64
import json
import socket
import zipfile

import pytest
from box import KEY, wait_for
from servers import OuterProxy, Raw, echo
from test_egress import rule, rules

PUBLISH = """mkdir -p site/apt site/simple/tiny site/npm deb/DEBIAN package
git init -q source; git -C source commit -q --allow-empty -m from-git
git clone -q --bare source site/repo.git; git -C site/repo.git update-server-info
printf 'Package: tiny\\nVersion: 1\\nArchitecture: all\\nMaintainer: none\\nDescription: none\\n' >deb/DEBIAN/control
dpkg-deb -b deb site/apt/tiny.deb; cd site/apt
{ cat ../../deb/DEBIAN/control; echo Filename: ./tiny.deb; stat -c 'Size: %s' tiny.deb
  echo SHA256: $(sha256sum <tiny.deb | cut -d' ' -f1); } >Packages; cd ../..
echo '{"name": "tiny", "version": "1.0.0"}' >package/package.json; echo 'console.log("from-npm")' >package/index.js
tar czf site/npm/tiny.tgz package; echo from-fetch >site/page
"""

FETCH = """cd /tmp; git clone -q URL/repo.git; git -C repo log --format=%s
python3 -m pip install -q --disable-pip-version-check --target lib --index-url URL/simple tiny
PYTHONPATH=lib python3 -c 'import tiny'
npm install --silent --fetch-retries=0 --no-audit --no-update-notifier --registry URL/npm tiny
node -e 'require("tiny")'
node -e 'fetch("URL/page").then(r => r.text()).then(t => console.log(t.trim()))'
node -e 'fetch("https://other.example.test/").catch(e => console.log("refused"))'
mkdir -p apt/lists/partial; echo 'deb [trusted=yes] URL/apt ./' >apt/sources; : >apt/status
apt="apt-get -qq -o Dir::Etc::SourceList=/tmp/apt/sources -o Dir::State=/tmp/apt -o Dir::Cache=/tmp/apt"
apt="$apt -o Dir::State::status=/tmp/apt/status"
$apt update >&2; $apt download tiny >&2; ls tiny*.deb
"""


@pytest.mark.parametrize(
    "server, more", [("web", ""), ("tls_web", "ca: ca.pem"), ("tls_web", "ca: ca.pem, methods: [GET]")]
)
@pytest.mark.user_only
def test_git_pip_npm_fetch_and_apt(box, request, node, server, more):
    web = request.getfixturevalue(server)
    box.env["PATH"] = f"{node}:{box.env['PATH']}"
    box.host(PUBLISH, cwd=box.root)
    web.files = site = box.root / "site"
    with zipfile.ZipFile(site / "simple/tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('from-pip')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    version = {"name": "tiny", "version": "1.0.0", "dist": {"tarball": f"{web.url}/npm/tiny.tgz"}}
    (site / "npm/tiny").write_text(json.dumps({"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}))
    trusted = [] if web.tls else ["--env", "PIP_TRUSTED_HOST=site.example.test"]
    shown = box.sh(FETCH.replace("URL", web.url), *rules(box, rule(web, more)), *trusted)
    assert shown.split() == ["from-git", "from-pip", "from-npm", "from-fetch", "refused", "tiny_1_all.deb"]


def test_an_outer_proxy_carries_everything_and_its_authority_is_trusted(box, tls_web, serve):
    outer, port = serve(OuterProxy()), tls_web.port
    box.env.update(LOGIN="user:made-up-password", MY_KEY=KEY)
    more = f"""  models: [main]
proxy: {{url: 'http://127.0.0.1:{outer.port}', ca: ca.pem, key: {{env: LOGIN}}}}
models: {{main: {{api: anthropic, url: 'https://model.example.test:{port}', key: {{env: MY_KEY}}}}}}"""
    lines = [f"a.example.test:{port}", f"{{host: b.example.test, port: {port}, methods: [GET]}}", "c.example.test:80"]
    script = f"""curl -sS https://a.example.test:{port}/ https://b.example.test:{port}/ http://c.example.test/x
        curl -sS -H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/v1/models; env
        curl -s --noproxy '' http://localhost:{port}/"""
    shown = box.sh(script, *rules(box, *lines, f"localhost:{port}", more=more))
    login = base64.b64encode(b"user:made-up-password").decode()
    assert shown.count("page\n") == 3 and login not in shown and "made-up-password" not in shown
    assert "leads to a loopback" in shown
    targets = [
        f"a.example.test:{port}",
        f"b.example.test:{port}",
        "http://c.example.test/x",
        f"model.example.test:{port}",
    ]
    assert [head.split()[1] for head in outer.heads] == targets
    assert all(f"Basic {login}" in head for head in outer.heads)


def test_the_users_proxy_variables_are_followed(user_box, serve):
    outer = serve(OuterProxy())
    user_box.env.update(HTTPS_PROXY=f"me:p%40ss@127.0.0.1:{outer.port}", NO_PROXY=".direct.test")
    script = "curl -s http://a.example.test/ http://a.direct.test/"
    user_box.sh(script, *rules(user_box, "a.example.test:80", "a.direct.test:80"))
    assert len(outer.heads) == 1 and base64.b64encode(b"me:p@ss").decode() in outer.heads[0]
    user_box.sh(script, *rules(user_box, "a.example.test:80", more="proxy: none"))
    assert len(outer.heads) == 1
    user_box.sh(script, *rules(user_box, "a.example.test:80", more="proxy: {except: [b.test]}"))
    assert len(outer.heads) == 2


@pytest.mark.both_tiers
def test_ports_are_forwarded_in_both_directions(box, serve):
    outside, neighbour = serve(Raw(echo)), serve(Raw(echo))
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        ports = f"{{from: sandbox, port: 25, to: {outside.port}}}, {{from: host, port: {port}, to: 8000}}"
        flags = ["--policy", box.policy(f"defaults: {{ports: [{ports}]}}")]
        assert f"cannot listen on port {port}" in box.refusal("run", *flags, "true")
    box.write(
        "both.py",
        f"""import socket
server = socket.create_server(("127.0.0.1", 8000))
assert socket.socket().connect_ex(("127.0.0.1", {neighbour.port}))
print(socket.create_connection(("127.0.0.1", 25)).recv(8), flush=True)
for _ in range(20):
    with server.accept()[0] as connection:
        connection.sendall(connection.recv(9).upper())
input()""",
    )
    process = box.start("exec python3 both.py", *flags, stdin=-1)
    clients = [socket.create_connection(("127.0.0.1", port), 20) for _ in range(20)]
    for client in clients:
        client.sendall(b"in")
    assert [client.recv(9) for client in clients] == [b"IN"] * 20
    assert socket.socket().connect_ex(("127.0.0.2", port))
    process.communicate("\n")
    assert process.returncode == 0 and wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", port)))
    kinds = [event["kind"] for event in box.events() if event["event"] == "request"]
    assert kinds == ["port_out"] + ["port_in"] * 20 and box.json("show")["usage"]["upload"] == 40
