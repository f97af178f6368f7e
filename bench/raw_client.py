"""A minimal NATS client for bulk loads. nats-py would take much of a core from the system being measured."""

import json
import select
import socket
import time
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

from stack import Stack

# The longest wait for the next response.
RECEIVE_TIMEOUT = 120

# A subject, a message id and a JSON payload.
Message = tuple[str, str, object]


def encode_message(subject: str, message_id: str, value: object) -> bytes:
    headers, payload = f"NATS/1.0\r\nNats-Msg-Id: {message_id}\r\n\r\n".encode(), json.dumps(value).encode()
    return b"HPUB %b %d %d\r\n%b%b\r\n" % (subject.encode(), len(headers), len(headers + payload), headers, payload)


def wait_for_data(stack: Stack, connection: socket.socket, deadline: float) -> None:
    while not select.select([connection], [], [], 1)[0]:
        stack.require_no_exit()
        if time.monotonic() > deadline:
            raise TimeoutError(f"no response for {RECEIVE_TIMEOUT} s")


def exchange_messages(
    stack: Stack, messages: Iterable[Message], response_subject: str, window: int, responses_per_message: int = 1
) -> Iterator[dict[str, Any]]:
    """Publishes `messages`, at most `window` ahead of their responses, and yields each JSON response."""
    url, unsent = urlsplit(stack.env["NATS_URL"]), iter(messages)
    with socket.create_connection((url.hostname, url.port or 4222)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(b'CONNECT {"verbose":false,"headers":true}\r\nSUB %b 1\r\n' % response_subject.encode())
        pending_count, partial_line, response_time = 0, b"", time.monotonic()
        while True:
            while pending_count < window * responses_per_message and (message := next(unsent, None)):
                connection.sendall(encode_message(*message))
                pending_count += responses_per_message
            if pending_count <= 0:
                return
            wait_for_data(stack, connection, response_time + RECEIVE_TIMEOUT)
            if not (received := connection.recv(1 << 20)):
                raise ConnectionError("nats-server closed the connection")
            # A payload is one line of JSON, and no protocol line starts with a brace.
            *lines, partial_line = (partial_line + received).split(b"\r\n")
            for line in lines:
                if line.startswith(b"{"):
                    pending_count, response_time = pending_count - 1, time.monotonic()
                    yield json.loads(line)
                elif line == b"PING":
                    connection.sendall(b"PONG\r\n")
                elif line.startswith(b"-ERR"):
                    raise ConnectionError(line.decode())
