"""Restate on four partitions, with steps run in its Node endpoint through `ctx.run`: its fastest configuration."""

import json
import os
import platform
import urllib.request
import uuid

import aiohttp

from job import Item, Job, RunFunction
from stack import BENCH_DIRECTORY, Stack, ensure_installed, find_free_port, wait_for_port

CONFIG = """
bind-ip = "127.0.0.1"
advertised-host = "127.0.0.1"
bind-port = {fabric}
listen-mode = "tcp"
default-num-partitions = 4
disable-telemetry = true
disable-prometheus = true
rocksdb-perf-level = "disable"
log-filter = "warn"
[admin]
bind-address = "127.0.0.1:{admin}"
disable-web-ui = true
[ingress]
bind-address = "127.0.0.1:{ingress}"
"""


def start_system(stack: Stack) -> None:
    packages = ensure_installed("restate")
    architecture = "arm64" if platform.machine() == "aarch64" else "x64"
    server = packages / f"node_modules/@restatedev/restate-server-linux-{architecture}/bin/restate-server"
    ingress, admin, endpoint = find_free_port(), find_free_port(), find_free_port()
    (stack.directory / "restate.toml").write_text(CONFIG.format(fabric=find_free_port(), admin=admin, ingress=ingress))
    stack.env |= {"BENCH_URL": f"http://127.0.0.1:{ingress}", "DO_NOT_TRACK": "1"}
    stack.env |= {"RESTATE_LOGGING": "ERROR", "NODE_ENV": "production"}
    stack.spawn("server", server, "--no-logo", "-c", "restate.toml")
    stack.spawn("worker", "node", BENCH_DIRECTORY / "systems/restate.mjs", packages, endpoint)
    for port in (admin, ingress, endpoint):
        wait_for_port(port)
    deployment = json.dumps({"uri": f"http://127.0.0.1:{endpoint}"}).encode()
    request = urllib.request.Request(
        f"http://127.0.0.1:{admin}/deployments", deployment, {"content-type": "application/json"}
    )
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
    stack.start_client("load")
    # This returns once every partition has a leader.
    stack.run_load(Job("chain", 1), concurrency=100, runs=100)


async def connect() -> RunFunction:
    http = aiohttp.ClientSession(os.environ["BENCH_URL"], connector=aiohttp.TCPConnector(limit=0))

    async def execute_run(job: Job, item: Item) -> object:
        request = {"kind": job.kind, "size": job.size, "item": item}
        async with http.post(f"/bench/{uuid.uuid4()}/run", json=request) as response:
            return await response.json()

    return execute_run
