"""A loopback server that speaks OpenAI's chat completions and Anthropic's messages, streamed or not.

with ProviderServer(lambda request: call("answer", names=["a"])) as server:
    server.install(monkeypatch)
    ...  # use "openai:any" or "anthropic:any", then look at server.requests
"""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-loopback-0123456789"


@dataclass
class Request:
    """A request in either format. A message has `role` (user, assistant or tool), `text` and `calls`."""

    provider: str
    model: str
    system: str
    messages: list[dict]
    tools: dict[str, dict]
    """Each tool's JSON schema, by name."""
    must_call: str | None
    body: dict
    headers: dict

    @property
    def text(self):
        return "\n".join([self.system, *(message["text"] for message in self.messages)])

    @property
    def results(self):
        return [message["text"] for message in self.messages if message["role"] == "tool"]


@dataclass
class Reply:
    """A script may return a plain string for `Reply(text)`."""

    text: str = ""
    calls: list[tuple[str, dict | str]] = field(default_factory=list)
    """Names with their arguments. In OpenAI's format a string is sent as it is, so it can be broken JSON."""
    stop: str | None = None
    """`length`, `context` or `refusal`."""
    fault: str | None = None
    """`hang` never answers, `cut` drops the connection halfway, and `garbled` sends half as if it were all."""
    tokens: tuple[int, int] | None = None
    """Input and output. By default, characters divided by four."""


@dataclass
class Failure:
    status: int
    message: str = "trouble"
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


def call(tool, /, **arguments):
    return Reply(calls=[(tool, arguments)])


def in_turn(*replies):
    """A script that gives these replies in order, and then the last one for ever."""
    waiting = list(replies)
    return lambda request: waiting.pop(0) if len(waiting) > 1 else waiting[0]


class ProviderServer(ThreadingHTTPServer):
    """`script` takes a Request and returns a Reply, a string or a Failure. What it raises is raised again on exit."""

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.requests, self.errors, self.closing = script, [], [], threading.Event()
        url = f"http://127.0.0.1:{self.server_port}"
        self.env = {
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": KEY,
        }

    def install(self, monkeypatch):
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
        if self.errors:
            raise self.errors[0]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        provider = {"/v1/chat/completions": "openai", "/v1/messages": "anthropic"}.get(self.path.split("?")[0])
        if not provider:
            return self.send_error(404)
        request = _normalise(provider, body, {name.lower(): value for name, value in self.headers.items()})
        self.server.requests.append(request)
        try:
            reply = self.server.script(request)
        except Exception as error:
            self.server.errors.append(error)
            reply = Failure(400, "the script failed")
        if isinstance(reply, Failure):
            error = {"type": "error", "error": {"type": "api_error", "message": reply.message}}
            return self._send(reply.status, json.dumps(error), reply.headers)
        reply = Reply(reply) if isinstance(reply, str) else reply
        if reply.fault == "hang":
            return self.server.closing.wait()
        tokens = reply.tokens or (len(json.dumps(body)) // 4, len(f"{reply.text}{reply.calls}") // 4 + 1)
        write = _openai if provider == "openai" else _anthropic
        whole, events = write(request, reply, f"r{len(self.server.requests)}", *tokens)
        if body.get("stream"):
            return self._send(200, "".join(events), {"Content-Type": "text/event-stream"}, reply.fault)
        return self._send(200, json.dumps(whole), {}, reply.fault)

    def _send(self, status, text, headers, fault=None):
        data = text.encode()
        sent = data[: len(data) // 2] if fault else data
        self.send_response(status)
        length = len(data if fault == "cut" else sent)
        for name, value in ({"Content-Type": "application/json", "Content-Length": length} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(sent)

    def log_message(self, *_):
        pass


def _text(content):
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content or [])


def _normalise(provider, body, headers):
    system, messages = _text(body.get("system")), []
    for message in body["messages"]:
        role, content = message["role"], message.get("content")
        if role in ("system", "developer"):
            system += _text(content)
            continue
        blocks = content if isinstance(content, list) else []
        results = [_text(block.get("content")) for block in blocks if block["type"] == "tool_result"]
        messages += [{"role": "tool", "text": text, "calls": []} for text in results]
        calls = [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
        functions = [item["function"] for item in message.get("tool_calls", [])]
        calls += [(function["name"], json.loads(function["arguments"])) for function in functions]
        if _text(content) or not results:
            messages.append({"role": role, "text": _text(content), "calls": calls})
    specs = [tool.get("function", tool) for tool in body.get("tools", [])]
    tools = {spec["name"]: spec.get("parameters", spec.get("input_schema")) for spec in specs}
    choice = body.get("tool_choice")
    must_call = choice.get("function", choice).get("name") if isinstance(choice, dict) else None
    return Request(provider, body["model"], system, messages, tools, must_call, body, headers)


def _pieces(text):
    return [text[start : start + 8] for start in range(0, len(text), 8)]


def _json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _openai(request, reply, reply_id, sent, received):
    calls = [
        {"id": f"call_{reply_id}_{i}", "type": "function", "function": {"name": name, "arguments": _json(arguments)}}
        for i, (name, arguments) in enumerate(reply.calls)
    ]
    refusal = {"refusal": "I cannot help with that."} if reply.stop == "refusal" else {}
    finish = "length" if reply.stop in ("length", "context") else "tool_calls" if calls else "stop"
    message = {"role": "assistant", "content": reply.text or None} | refusal | ({"tool_calls": calls} if calls else {})
    head = {"id": reply_id, "created": 0, "model": request.model}
    usage = {"usage": {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}}
    whole = {"object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": finish}]}
    deltas = [{"role": "assistant", "content": ""} | refusal, *({"content": piece} for piece in _pieces(reply.text))]
    for i, item in enumerate(calls):
        deltas.append({"tool_calls": [item | {"index": i, "function": item["function"] | {"arguments": ""}}]})
        pieces = _pieces(item["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": i, "function": {"arguments": piece}}]} for piece in pieces]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}, {"choices": []} | usage]
    events = [f"data: {json.dumps(head | {'object': 'chat.completion.chunk'} | chunk)}\n\n" for chunk in chunks]
    return head | whole | usage, [*events, "data: [DONE]\n\n"]


def _anthropic(request, reply, reply_id, sent, received):
    blocks = [{"type": "text", "text": reply.text}] if reply.text else []
    blocks += [
        {"type": "tool_use", "id": f"toolu_{reply_id}_{i}", "name": name, "input": arguments}
        for i, (name, arguments) in enumerate(reply.calls)
    ]
    reasons = {"length": "max_tokens", "refusal": "refusal", None: "tool_use" if reply.calls else "end_turn"}
    reasons["context"] = "model_context_window_exceeded"
    stop = {"stop_reason": reasons[reply.stop], "stop_sequence": None}
    usage = {"input_tokens": sent, "output_tokens": received}
    head = {"id": reply_id, "type": "message", "role": "assistant", "model": request.model, "usage": usage}
    events = [("message_start", {"message": head | {"content": [], "usage": usage | {"output_tokens": 0}}})]
    for i, block in enumerate(blocks):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
        else:
            pieces = _pieces(_json(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        events.append(("content_block_start", {"index": i, "content_block": block | empty}))
        events += [("content_block_delta", {"index": i, "delta": delta}) for delta in deltas]
        events.append(("content_block_stop", {"index": i}))
    events += [("message_delta", {"delta": stop, "usage": usage}), ("message_stop", {})]
    lines = [f"event: {kind}\ndata: {json.dumps({'type': kind} | data)}\n\n" for kind, data in events]
    return head | stop | {"content": blocks}, lines
