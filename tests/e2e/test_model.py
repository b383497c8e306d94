"""The model route, and invariant 3."""

import json
import os
import signal
import ssl
import subprocess
import threading

import pytest
from box import KEY, descendants, proxy_of, status_of, tree
from scripted_model import ScriptedModel, Step

CLIENT = """
import http.client, json, os, socket, sys, urllib.parse
base, token = urllib.parse.urlsplit(os.environ["ANTHROPIC_BASE_URL"]), os.environ["ANTHROPIC_API_KEY"]
connection = http.client.HTTPConnection(base.netloc)
def send(path="/v1/messages", method="POST", body=b'{"messages": []}', **headers):
    connection.request(method, base.path + path, body, {"x-api-key": token, **headers})
    return connection.getresponse()
def show(*arguments, **options):
    reply = send(*arguments, **options)
    print(reply.status, reply.read().decode().strip(), flush=True)
"""


def ask(box, program, *flags, **options):
    return box.python(CLIENT + program, *(flags or ("--model", "anthropic")), **options)


def start(box, program):
    box.write("client.py", CLIENT + program)
    return box.start("exec python3 client.py", "--model", "anthropic")


def test_the_token_is_swapped_for_the_key(box, model):
    program = "print(token); show('/v1/messages?beta=true', **{'anthropic-beta': 'x', 'Authorization': 'mine'}); show()"
    token, first, second = ask(box, program).splitlines()
    assert first.startswith("200") and second.startswith("200") and KEY not in token
    request = model.requests[0]
    assert (request.path, request.body) == ("/v1/messages?beta=true", b'{"messages": []}')
    assert request.headers["x-api-key"] == KEY and request.headers["anthropic-beta"] == "x"
    assert token not in str(request.headers) and "authorization" not in request.headers
    assert box.json("show")["usage"]["requests"] == 2

    assert ask(box, f"show(**{{'x-api-key': {token!r}}})").startswith("401")
    assert len(model.requests) == 2


def test_the_key_is_nowhere_inside(box, model):
    script = "env; cat /proc/*/environ /proc/*/cmdline 2>&1; grep -rs made-up /etc /tmp /run ~ . ; true"
    assert KEY not in box.sh(f"set +e; {script}", "--model", "anthropic")
    assert KEY not in str(tree(box.state))
    for flags in (["--env", "ANTHROPIC_API_KEY"], ["--env", f"OTHER=x{KEY}"], ["echo", KEY]):
        refusal = box.refusal("run", "--model", "anthropic", *flags, "true")
        assert "real key" in refusal and KEY not in refusal


def test_an_echoed_key_is_scrubbed(box, model):
    def answer(handler, request):
        if request.method == "GET":
            handler.send(401, KEY.encode(), {"X-Echo": KEY, "Set-Cookie": "session=1"})
        else:
            handler.stream(iter([b'data: {"type": "a' + KEY[:9].encode(), KEY[9:].encode() + b'z"}\n\n']))

    model.answer = answer
    shown = ask(box, "show(); r = send('/v1/models', 'GET', None); print(r.getheaders(), r.read())")
    assert f"a{'*' * len(KEY)}z" in shown and "x-echo" in shown
    assert KEY not in shown and "session" not in shown


def test_only_the_model_can_be_reached(box, model):
    program = f"""
show('/v1/files'); show('/v1/messages/batches'); show('/v1/messages/../files'); show(method='DELETE')
for line in ('CONNECT 127.0.0.1:{model.server_port}', 'GET {model.url}/v1/models', 'GET /openai/v1/models'):
    with socket.create_connection((base.hostname, base.port)) as raw:
        raw.sendall(f'{{line}} HTTP/1.1\\r\\nHost: x\\r\\nx-api-key: {{token}}\\r\\n\\r\\n'.encode())
        print(raw.recv(100).split()[1].decode())
show(Host='elsewhere.example.test')"""
    assert [line[:3] for line in ask(box, program).splitlines()] == ["403"] * 5 + ["400", "403", "200"]
    assert [request.headers["host"] for request in model.requests] == [f"127.0.0.1:{model.server_port}"]


def test_a_redirect_is_not_followed(box, model):
    model.answer = lambda handler, _: handler.send(307, b"", {"Location": f"{model.url}/elsewhere"})
    assert ask(box, "show()") == "307 \n" and len(model.requests) == 1


def test_replies_stream(box, model):
    seen = threading.Event()

    def pieces():
        yield b'data: {"type": "first"}\n\n'
        yield b'data: {"type": "%s"}\n\n' % (b"second" if seen.wait(20) else b"late")

    model.answer = lambda handler, _: handler.stream(pieces())
    process = start(box, "r = send(); print(r.readline(), flush=True); print(r.read())")
    seen.set()
    assert "second" in process.communicate()[0]


def test_large_bodies_and_many_clients(box, model):
    model.answer = lambda handler, request: handler.send(200, request.body)
    program = """
import threading, time
def whole(text): return b'{"system":"%s"}' % str(text).encode()
big = whole(os.urandom(10 << 20).hex())
reply = send(body=big); time.sleep(0.3)
assert reply.read() == big
assert send(body=iter([b'{"system":', b'"chunked"}'])).read() == whole('chunked')
def one(n):
    c = http.client.HTTPConnection(base.netloc)
    c.request('POST', base.path + '/v1/messages', whole(n), {'x-api-key': token})
    answers.append(c.getresponse().read() == whole(n))
answers = []
threads = [threading.Thread(target=one, args=(n,)) for n in range(50)]
[t.start() for t in threads]; [t.join() for t in threads]
print(answers.count(True))
show(body=bytes(65 << 20))"""
    count, too_large = ask(box, program).splitlines()
    assert count == "50" and too_large.startswith("413")


def test_a_broken_reply_does_not_look_whole(box, model):
    def answer(handler, _):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: 100\r\n\r\n")
        handler.close_connection = True

    model.answer = answer
    assert ask(box, "try: show()\nexcept http.client.IncompleteRead: print('cut')") == "cut\n"


def test_the_proxy_is_a_confined_process(box, model):
    process = box.start("echo ready; exec sleep 60", "--model", "anthropic")
    assert len(descendants(process.pid)) == 2  # not until it is needed

    process = start(box, "show(); import time; time.sleep(60)")
    proxy = proxy_of(process.pid)
    status = status_of(proxy)
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapEff"], 16)) == ("2", "1", 0)
    assert "0" not in status["Uid"].split()
    assert os.stat(f"/proc/{proxy}/environ").st_uid == 0  # it cannot be traced by its own user

    os.kill(proxy, signal.SIGKILL)
    assert process.wait(20) == 125
    assert box.json("show")["outcome"] == "crashed"


@pytest.fixture
def tls_model(box):
    """A model with a certificate for localhost, from an authority that nobody trusts."""
    key, certificate = box.root / "tls.key", box.root / "tls.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 2"
    names = ["-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = ScriptedModel(KEY, [Step("over TLS")], context)
    box.env["MY_KEY"] = KEY
    yield server
    server.close()


@pytest.mark.parametrize(
    "host, ca, status",
    [("localhost", "ca: tls.pem", 200), ("localhost", "", 502), ("127.0.0.1", "ca: tls.pem", 502)],
)
def test_tls_is_verified(box, tls_model, host, ca, status):
    model = f"api: anthropic, url: 'https://{host}:{tls_model.server_port}', key: {{env: MY_KEY}}, {ca}"
    policy = box.policy(f"models: {{main: {{{model}}}}}\ndefaults: {{models: [main]}}")
    done = box.cordon("run", "--policy", policy, "python3", "-c", CLIENT + "show()")
    assert done.stdout.startswith(str(status))
    assert len(tls_model.requests) == (status == 200)
    assert status == 200 or "certificate" in done.stderr


@pytest.mark.parametrize("source", ["{file: key.txt}", "{command: [cat, ROOT/key.txt]}"])
def test_keys_come_from_files_and_commands(box, model, source):
    box.write(box.root / "key.txt", KEY + "\r\n")
    del box.env["ANTHROPIC_API_KEY"]
    key = source.replace("ROOT", str(box.root))
    policy = box.policy(f"models: {{main: {{api: anthropic, url: '{model.url}/', key: {key}}}}}")
    assert ask(box, "show()", "--policy", policy, "--model", "main").startswith("200")


def test_the_usual_key_goes_to_no_other_server(box, model):
    policy = box.policy(f"models: {{local: {{api: anthropic, url: '{model.url}'}}}}")
    assert ask(box, "show()", "--policy", policy, "--model", "local").startswith("401")
    assert "x-api-key" not in model.requests[0].headers


def test_each_api_gets_its_variables(box, model):
    model.answer = lambda handler, _: handler.send(200, b"{}")
    box.env.update(OPENAI_BASE_URL=model.url + "/v1", GOOGLE_GEMINI_BASE_URL=model.url + "/base")
    box.env.update(OPENAI_API_KEY="made-up-openai-key", GEMINI_API_KEY="made-up-gemini-key")
    program = """import os, urllib.request as web
e = os.environ
web.urlopen(web.Request(e['OPENAI_BASE_URL'] + '/responses', b'{}', {'Authorization': 'Bearer ' + e['OPENAI_API_KEY']}))
query = '?key=' + e['GEMINI_API_KEY'] + '&alt=sse'
web.urlopen(e['GOOGLE_GEMINI_BASE_URL'] + '/v1beta/models/m:generateContent' + query, b'{}')
"""
    box.python(program, "--model", "openai", "--model", "gemini")
    openai, gemini = model.requests
    assert (openai.path, openai.headers["authorization"]) == ("/v1/responses", "Bearer made-up-openai-key")
    assert gemini.path == "/base/v1beta/models/m:generateContent?alt=sse"
    assert gemini.headers["x-goog-api-key"] == "made-up-gemini-key"


def test_a_profile_grants_its_model_unless_the_policy_lists_them(box, model):
    agent = box.write(box.root / "tools/claude", "#!/bin/sh\necho ${ANTHROPIC_BASE_URL##*/}; cat ~/.claude.json", 0o755)
    name, settings = box.cordon("run", agent).stdout.split("\n", 1)
    assert name == "anthropic" and json.loads(settings)["hasCompletedOnboarding"]
    declared = f"models: {{mine: {{api: anthropic, url: '{model.url}'}}}}\n"
    assert box.cordon("run", "--policy", box.policy(declared), agent).stdout.startswith("mine\n")
    listed = box.policy(declared + "defaults: {models: []}")
    assert box.cordon("run", "--policy", listed, agent).stdout.startswith("\n")
