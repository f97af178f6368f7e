"""An MCP server whose tool `read` returns the file `rows.json` as structured content.

It uses stdio, or HTTP with the argument `http`. There the path `/sse` selects an event stream.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def build_response(message: bytes) -> bytes | None:
    request = json.loads(message)
    if "id" not in request:
        return None
    if request["method"] == "initialize":
        result = json.dumps(
            {
                "protocolVersion": request["params"]["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "rows", "version": "1"},
            }
        )
    elif request["method"] == "tools/list":
        result = json.dumps({"tools": [{"name": "read", "inputSchema": {"type": "object"}}]})
    else:
        result = f'{{"content": [], "structuredContent": {Path("rows.json").read_text()}}}'
    return f'{{"jsonrpc": "2.0", "result": {result}, "id": {json.dumps(request["id"])}}}'.encode()


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        response = build_response(self.rfile.read(int(self.headers["Content-Length"])))
        is_stream = self.path == "/sse"
        self.send_response(202 if response is None else 200)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.end_headers()
        if response is not None:
            self.wfile.write(b"data: " + response + b"\n\n" if is_stream else response)


if sys.argv[1:] == ["http"]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler)
    print(server.server_port, flush=True)
    server.serve_forever()
else:
    for line in sys.stdin.buffer:
        if reply := build_response(line):
            sys.stdout.buffer.write(reply + b"\n")
            sys.stdout.buffer.flush()
