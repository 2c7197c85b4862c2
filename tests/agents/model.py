"""A scripted model on loopback, in the dialects of four providers.

    python model.py SCRIPT REQUESTS COMMAND...

serves while COMMAND runs. SCRIPT is a JSON list of replies, each a text or a [tool, arguments]
call. Each request is appended to the file REQUESTS.
"""

import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8471
URL = f"http://127.0.0.1:{PORT}"
LAST_WORDS = "The script has ended."
RENEWED = {"access_token": "renewed-access", "refresh_token": "renewed-refresh"}


def anthropic(reply, call_id):
    if isinstance(reply, str):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply}
    else:
        block = {"type": "tool_use", "id": call_id, "name": reply[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply[1])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{call_id}", "type": "message", "role": "assistant", "model": "scripted"}
    stop = "end_turn" if isinstance(reply, str) else "tool_use"
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(reply, call_id):
    if isinstance(reply, str):
        content = [{"type": "output_text", "text": reply}]
        item = {"type": "message", "role": "assistant", "content": content}
    elif isinstance(reply[1], str):
        item = {"type": "custom_tool_call", "call_id": call_id, "name": reply[0], "input": reply[1]}
    else:
        item = {"type": "function_call", "call_id": call_id, "name": reply[0]}
        item["arguments"] = json.dumps(reply[1])
    return [
        {"type": "response.created", "response": {"id": call_id}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": call_id}},
    ]


def gemini(reply, call_id):
    part = {"text": reply}
    if not isinstance(reply, str):
        part = {"functionCall": {"id": call_id, "name": reply[0], "args": reply[1]}}
    return [
        {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    ]


def chat(reply, call_id):
    delta, stop = {"role": "assistant", "content": reply}, "stop"
    if not isinstance(reply, str):
        function = {"name": reply[0], "arguments": json.dumps(reply[1])}
        call = {"index": 0, "id": call_id, "type": "function", "function": function}
        delta, stop = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
    frame = {"id": call_id, "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    return [
        {**frame, "choices": [{"index": 0, "delta": delta}]},
        {**frame, "choices": [{"index": 0, "delta": {}, "finish_reason": stop}]},
    ]


DIALECTS = {
    "/messages": anthropic,
    "/responses": responses,
    ":streamGenerateContent": gemini,
    "/chat/completions": chat,
}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        path = self.path.partition("?")[0]
        if path == "/oauth/token":
            return self.answer("application/json", json.dumps(RENEWED))
        dialect = next((found for end, found in DIALECTS.items() if path.endswith(end)), None)
        if dialect is None:
            return self.send_error(404)
        body = json.loads(raw)
        script = self.server.script
        # Agents also ask for titles and summaries, with no tools on offer.
        in_script = body.get("tools") or (script and isinstance(script[0], str))
        reply = script.pop(0) if script and in_script else LAST_WORDS
        if in_script or not script:
            with open(self.server.requests, "a") as log:
                print(json.dumps({"headers": dict(self.headers), "body": body}), file=log)
        if dialect is chat and not body.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", "content": reply}}
            return self.answer("application/json", json.dumps({"choices": [choice]}))
        stream = "".join(
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps(event)}\n\n"
            for event in dialect(reply, f"call_{len(script)}")
        )
        self.answer("text/event-stream", stream + ("data: [DONE]\n\n" if dialect is chat else ""))

    def answer(self, kind, text):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *words):
        pass


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "real agents stay offline"
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Model)
    server.script, server.requests = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2]
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.exit(subprocess.run(sys.argv[3:]).returncode)
