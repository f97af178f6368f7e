"""A command tool that forwards its call to the test's mock tool server. Usage: PORT PATH"""

import os
import socket
import sys

port, path = sys.argv[1:]
request_body = sys.stdin.buffer.read()
idempotency_key = os.environ.get("HOPWISE_IDEMPOTENCY_KEY", "")
request_head = (
    f"POST {path} HTTP/1.0\r\nIdempotency-Key: {idempotency_key}\r\nContent-Length: {len(request_body)}\r\n\r\n"
)
with socket.socket() as connection:
    connection.connect(("127.0.0.1", int(port)))
    connection.sendall(request_head.encode() + request_body)
    response_head, _, response_body = connection.makefile("rb").read().partition(b"\r\n\r\n")
succeeded = response_head.split()[1] == b"200"
(sys.stdout if succeeded else sys.stderr).buffer.write(response_body)
sys.exit(0 if succeeded else 1)
