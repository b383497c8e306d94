"""A stand-in for a model. It is no AI: it speaks Anthropic's Messages API, and plays back a fixed script."""

import json
import ssl
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


@dataclass
class Step:
    """One reply: some words, and perhaps a call to a tool."""

    text: str
    tool: str | None = None
    arguments: Json = field(default_factory=dict)


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes


def tool_results(request: Json) -> list[Json]:
    blocks = [block for turn in request["messages"] if isinstance(turn["content"], list) for block in turn["content"]]
    return [block for block in blocks if block["type"] == "tool_result"]


def verdicts_on(request: Json, content: list[Json]) -> Json:
    """The members that answer a request's `safeguards`. A call is flagged if its input has the word "dangerous"."""
    verdicts = {
        block["id"]: {"type": "evaluated", "outcome": "flagged", "explanation": "[Scripted Danger]"}
        if "dangerous" in json.dumps(block["input"])
        else {"type": "evaluated", "outcome": "not_flagged"}
        for block in content
        if block["type"] == "tool_use"
    }
    status = {"type": "available", "tool_uses": verdicts}
    results = [{"type": safeguard["type"], "status": status} for safeguard in request.get("safeguards", [])]
    return {"safeguard_results": results} if results else {}


def reply_to(request: Json, script: list[Step]) -> Json:
    """Each tool result moves the script one step on. A request that offers no tools is a side question."""
    number = len(tool_results(request))
    step = script[min(number, len(script) - 1)] if request.get("tools") else Step("scripted")
    content: list[Json] = [{"type": "text", "text": step.text}]
    if step.tool:
        content.append({"type": "tool_use", "id": f"toolu_{number}", "name": step.tool, "input": step.arguments})
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": request.get("model", "scripted"),
        "content": content,
        "stop_reason": "tool_use" if step.tool else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 10, "output_tokens": 10},
        **verdicts_on(request, content),
    }


def events_of(reply: Json) -> Iterator[Json]:
    ending = {key: reply[key] for key in ("stop_reason", "safeguard_results") if key in reply}
    head = {key: value for key, value in reply.items() if key not in ending}
    yield {"type": "message_start", "message": {**head, "content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        start: Json
        if block["type"] == "text":
            start, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": reply["usage"]}
    yield {"type": "message_stop"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: "ScriptedModel"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        self.server.requests.append(request)
        self.server.answer(self, request)

    do_GET = do_POST

    def send(self, status: int, body: bytes, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def stream(self, pieces: Iterator[bytes]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        pass


class ScriptedModel(ThreadingHTTPServer):
    """Listens on loopback, and answers only requests that carry `key`."""

    request_queue_size = 128

    def __init__(
        self, key: str, script: list[Step], tls: ssl.SSLContext | None = None, port: int = 0, host: str = "127.0.0.1"
    ) -> None:
        super().__init__((host, port), Handler)
        self.key = key
        self.script = script
        self.requests: list[Request] = []
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def script_for(self, asked: Json) -> list[Step]:
        return self.script

    def answer(self, handler: Handler, request: Request) -> None:
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if request.headers.get("x-api-key", bearer) != self.key:
            error = {"type": "authentication_error", "message": "invalid x-api-key"}
            handler.send(401, json.dumps({"type": "error", "error": error}).encode())
        elif "count_tokens" in request.path:
            handler.send(200, b'{"input_tokens": 10}')
        elif (asked := json.loads(request.body)).get("stream"):
            events = events_of(reply_to(asked, self.script_for(asked)))
            handler.stream(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events)
        else:
            handler.send(200, json.dumps(reply_to(asked, self.script_for(asked))).encode())

    def close(self) -> None:
        self.shutdown()
        self.server_close()
