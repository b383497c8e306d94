"""A scripted model that speaks all four APIs, streamed and not. It honours output caps, as a provider does."""

import json
from dataclasses import dataclass, field, replace

from scripted_model import ScriptedModel, events_of, verdicts_on


@dataclass
class Turn:
    text: str = "scripted"
    calls: list = field(default_factory=list)  # of (name, arguments); text for arguments makes a custom tool call
    input: int | None = 10  # None for a token in every two bytes
    output: int = 10
    cached: int = 0


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def anthropic(turn, ids, cut):
    calls = [{"type": "tool_use", "id": next(ids), "name": name, "input": given} for name, given in turn.calls]
    usage = {"input_tokens": turn.input - turn.cached, "cache_read_input_tokens": turn.cached}
    reply = {
        "id": next(ids),
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [{"type": "text", "text": turn.text}, *calls],
        "stop_reason": "max_tokens" if cut else "tool_use" if calls else "end_turn",
        "usage": {**usage, "output_tokens": turn.output},
    }
    events = list(events_of(reply))
    events[0]["message"]["usage"] = {**usage, "output_tokens": 1}
    events[-2]["usage"] = {"output_tokens": turn.output}
    return reply, events


def chat(turn, ids, cut):
    head = {"id": next(ids), "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    finish = "length" if cut else "tool_calls" if turn.calls else "stop"
    usage = {"prompt_tokens": turn.input, "completion_tokens": turn.output}
    usage["prompt_tokens_details"] = {"cached_tokens": turn.cached}
    calls, deltas = [], [{"role": "assistant", "content": turn.text}]
    for index, (name, given) in enumerate(turn.calls):
        calls.append({"id": next(ids), "type": "function", "function": {"name": name, "arguments": json.dumps(given)}})
        deltas.append({"tool_calls": [{**calls[-1], "index": index, "function": {"name": name, "arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in halves(json.dumps(given))]
    events = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    events += [{**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}]
    message = {"role": "assistant", "content": turn.text, **({"tool_calls": calls} if calls else {})}
    reply = {**head, "choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}
    return reply, [*events, {**head, "choices": [], "usage": usage}, "[DONE]"]


def responses(turn, ids, cut):
    part = {"type": "output_text", "text": turn.text, "annotations": []}
    items = [{"type": "message", "id": next(ids), "role": "assistant", "status": "completed", "content": [part]}]
    for name, given in turn.calls:
        custom = {"type": "custom_tool_call", "input": given}
        kind = custom if isinstance(given, str) else {"type": "function_call", "arguments": json.dumps(given)}
        items.append({**kind, "id": next(ids), "call_id": next(ids), "name": name, "status": "completed"})
    usage = {"input_tokens": turn.input, "output_tokens": turn.output, "total_tokens": turn.input + turn.output}
    usage["input_tokens_details"] = {"cached_tokens": turn.cached}
    begun = {"id": next(ids), "object": "response", "created_at": 1, "model": "scripted", "output": []}
    reply = {**begun, "status": "incomplete" if cut else "completed", "output": items, "usage": usage}
    reply["incomplete_details"] = {"reason": "max_output_tokens"} if cut else None
    events = [{"type": "response.created", "response": {**begun, "status": "in_progress"}}]
    for index, item in enumerate(items):
        key, stream = {
            "message": ("content", "output_text"),
            "function_call": ("arguments", "function_call_arguments"),
            "custom_tool_call": ("input", "custom_tool_call_input"),
        }[item["type"]]
        place = {"output_index": index, "item_id": item["id"], "content_index": 0}
        events.append({"type": "response.output_item.added", **place, "item": {**item, key: item[key][:0]}})
        for piece in halves(item[key] if index else turn.text):
            events.append({"type": f"response.{stream}.delta", **place, "delta": piece})
        events.append({"type": "response.output_item.done", **place, "item": item})
    events.append({"type": f"response.{reply['status']}", "response": reply})
    return reply, [{**event, "sequence_number": number} for number, event in enumerate(events)]


def gemini(turn, ids, cut):
    usage = {"promptTokenCount": turn.input, "cachedContentTokenCount": turn.cached}
    usage.update(candidatesTokenCount=turn.output - turn.output // 2, thoughtsTokenCount=turn.output // 2)
    text, calls = [{"text": turn.text}], [{"functionCall": {"name": name, "args": given}} for name, given in turn.calls]

    def chunk(parts, **more):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, "index": 0, **more}]}

    finish = {"finishReason": "MAX_TOKENS" if cut else "STOP"}
    last = {**chunk(calls or [{"text": ""}], **finish), "usageMetadata": usage}
    return {**chunk(text + calls, **finish), "usageMetadata": usage}, [chunk(text), last]


DIALECTS = {"/messages": anthropic, "/chat/completions": chat, "/responses": responses, "/models/": gemini}
COUNTS = ["input_tokens", "inputTokens", "totalTokens"]
RESULTS = ('"tool_result"', '"role": "tool"', '_call_output"', '"functionResponse"')


def cap_of(asked):
    caps = [asked.get(name) for name in ("max_tokens", "max_completion_tokens", "max_output_tokens")]
    return min(filter(None, [*caps, asked.get("generationConfig", {}).get("maxOutputTokens"), 1 << 30]))


def sse(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


class Provider(ScriptedModel):
    """Each tool result moves the script on a turn. `pace` may hold up, or change, a stream's events."""

    def __init__(self, key, **place):
        super().__init__(key, [Turn()], **place)
        self.ids = map("id_{}".format, range(1 << 30))
        self.pace = iter
        self.billed = []
        self.count = 10

    @property
    def bodies(self):
        return [json.loads(request.body) for request in self.requests if request.body]

    def choose(self, asked):
        text = json.dumps(asked)
        is_side_question = not asked.get("tools") and "additional_tools" not in text and len(self.script) > 1
        return Turn("{}") if is_side_question else self.script[min(sum(map(text.count, RESULTS)), len(self.script) - 1)]

    def answer(self, handler, request):
        if not any(self.key in value for value in request.headers.values()):
            return handler.send(401, b'{"error": {"message": "no key"}}')
        if request.method == "GET" or "count" in request.path or "/input_tokens" in request.path:
            return handler.send(
                200, json.dumps({**dict.fromkeys(COUNTS, self.count), "data": [], "models": []}).encode()
            )
        asked = json.loads(request.body)
        turn = self.choose(asked)
        cut = turn.output > cap_of(asked)
        turn = replace(turn, input=turn.input or len(request.body) // 2, output=min(turn.output, cap_of(asked)))
        self.billed.append(turn.input + turn.output)
        dialect = next(dialect for path, dialect in DIALECTS.items() if path in request.path)
        reply, events = dialect(turn, self.ids, cut)
        if dialect is anthropic:
            verdicts = verdicts_on(asked, reply["content"])
            reply.update(verdicts)
            events[-2]["delta"].update(verdicts)
        if dialect is chat and not asked.get("stream_options", {}).get("include_usage"):
            del events[-2]
        if asked.get("stream") or "alt=sse" in request.path:
            handler.stream(map(sse, self.pace(events)))
        else:
            handler.send(200, json.dumps(events if ":stream" in request.path else reply).encode())

    def handle_error(self, request, address):
        pass
