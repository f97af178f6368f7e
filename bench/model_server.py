"""A mock model server for streamed Chat Completions: `model_server.py HOST PORT`.

It calls `echo` twice, then answers with the text that the tool returned. Under the base URL
`/SECONDS`, the first reply takes that long, and under `/SECONDS/v1/roles` it uses `model_roles.py`.
There it answers 503 while its working directory has a file named `outage`.
It uses raw sockets because it shares the cores with the system being measured.
"""

import asyncio
import json
import os
import re
import sys
from typing import Any

import model_roles

TOOL_TURNS = 2
OUTAGE_RESPONSE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n"
CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


def create_reply(messages: list[dict[str, Any]], turn: int) -> tuple[dict[str, Any], str]:
    prompt = next(message["content"] for message in messages if message["role"] == "user")
    if turn > 0 and prompt not in messages[-1]["content"]:
        return {"content": "The tool's result is missing."}, "stop"
    if turn == TOOL_TURNS:
        return {"content": prompt}, "stop"
    function = {"name": "echo", "arguments": json.dumps({"turn": turn, "text": prompt})}
    return {"tool_calls": [{"index": 0, "id": f"call_{turn}", "type": "function", "function": function}]}, "tool_calls"


def encode_response(delta: dict[str, Any], finish_reason: str) -> bytes:
    chunks = [
        {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": finish_reason}]},
        {"choices": [], "usage": {"prompt_tokens": 300, "completion_tokens": 300, "total_tokens": 600}},
    ]
    body = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"]).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while length := CONTENT_LENGTH.search(header := await reader.readuntil(b"\r\n\r\n")):
            messages = json.loads(await reader.readexactly(int(length[1])))["messages"]
            if b"/roles/" in header and os.path.exists("outage"):
                writer.write(OUTAGE_RESPONSE)
                continue
            turn = sum(message["role"] == "tool" for message in messages)
            if turn == 0 and (delay := float(header.split(b"/")[1])):
                await asyncio.sleep(delay)
            reply_function = model_roles.create_reply if b"/roles/" in header else create_reply
            writer.write(encode_response(*reply_function(messages, turn)))
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    finally:
        writer.close()


async def serve_model(host: str, port: int) -> None:
    await (await asyncio.start_server(handle_connection, host, port, backlog=8192)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve_model(sys.argv[1], int(sys.argv[2])))
