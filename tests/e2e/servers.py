"""Servers on loopback, for the proxy to reach."""

import random
import socket
import socketserver
import ssl
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def make_certificate(directory, name, hosts="DNS:*.example.test"):
    """A new authority, NAME.pem, and a server's context with a certificate from it."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    script = f"""{new} -subj /CN={name} -addext keyUsage=keyCertSign -keyout {name}.key -out {name}.pem
        {new} -subj /CN=server -CA {name}.pem -CAkey {name}.key -addext basicConstraints=CA:FALSE \\
            -addext 'subjectAltName={hosts}' -keyout {name}-server.key -out {name}-server.pem"""
    subprocess.run(["sh", "-ec", script], cwd=directory, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / f"{name}-server.pem", directory / f"{name}-server.key")
    return context


def spare_address():
    """For a server on a fixed port, when tests run side by side."""
    return ".".join(["127", *(str(random.SystemRandom().randrange(1, 255)) for _ in range(3))])


class Serving:
    daemon_threads = True
    request_queue_size = 256
    connections = 0

    def begin(self):
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def verify_request(self, request, address):
        self.connections += 1
        return True

    def handle_error(self, request, address):
        pass

    def close(self):
        self.shutdown()
        self.server_close()


class Page(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def read_body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = SimpleNamespace(method=self.command, path=self.path, headers=headers, body=self.read_body())
        self.server.requests.append(request)
        if self.server.files:
            self.directory = self.server.files
            super().do_GET()
        else:
            self.server.answer(self, request)

    do_POST = do_PUT = do_DELETE = do_TRACE = do_GET

    def send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Web(Serving, ThreadingHTTPServer):
    """Notes each request. It serves `files` if that is set, and otherwise asks `answer`."""

    def __init__(self, tls=None, address=("127.0.0.1", 0)):
        super().__init__(address, Page)
        self.requests, self.files = [], None
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.begin()

    def server_bind(self):  # without the lookup of its own name
        socketserver.TCPServer.server_bind(self)

    def answer(self, handler, request):
        handler.send(200, request.body or b"page\n")


class Raw(Serving, socketserver.ThreadingTCPServer):
    """Calls `talk` with each connection."""

    allow_reuse_address = True

    def __init__(self, talk, address=("127.0.0.1", 0)):
        super().__init__(address, lambda connection, *_: talk(connection))
        self.begin()


def copy(source, sink):
    try:
        while piece := source.recv(65536):
            sink.sendall(piece)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        pass


def echo(connection):
    connection.sendall(b"welcome\n")
    copy(connection, connection)


class OuterProxy(Raw):
    """A company's proxy. Whatever the name, it goes to that port on loopback."""

    def __init__(self):
        self.heads = []
        super().__init__(self.talk)

    def talk(self, client):
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            head += client.recv(1) or b"\r\n\r\n"
        self.heads.append(head.decode())
        method, target, _ = head.decode().split(" ", 2)
        if method != "CONNECT":  # as error pages do, this shows the request
            return client.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + head)
        with socket.create_connection(("127.0.0.1", int(target.split(":")[1]))) as server:
            client.sendall(b"HTTP/1.0 200 Connection established\r\n\r\n")
            threading.Thread(target=copy, args=(client, server), daemon=True).start()
            copy(server, client)


class NameServer(Serving, socketserver.UDPServer):
    """Answers from `zone`, a map of names to lists of IPv4 addresses, and notes what it is asked."""

    def __init__(self, zone):
        self.zone, self.asked = zone, []
        super().__init__((spare_address(), 53), self.answer)
        self.begin()

    def answer(self, request, client, _):
        query, at, labels = request[0], 12, []
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode())
            at += 1 + size
        name = ".".join(labels)
        self.asked.append(name)
        found = self.zone.get(name, []) if query[at + 2] == 1 else []
        head = query[:2] + bytes([0x81, 0x80 if name in self.zone else 0x83, 0, 1, 0, len(found), 0, 0, 0, 0])
        records = [b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(address) for address in found]
        request[1].sendto(head + query[12 : at + 5] + b"".join(records), client)
