"""Hopwise with default settings: nats-server, one orchestrator and workers, driven through the public subjects."""

import asyncio
import json
import os
import resource
import subprocess
import urllib.request
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nats
from nats.aio.msg import Msg

from job import Item, Job, RunFunction
from stack import BENCH_DIRECTORY, Process, Role, Stack, ensure_installed, find_free_port, wait_for_port, wait_until

WORKFLOWS = BENCH_DIRECTORY / "workflows"
ISOLATION_WORKFLOWS = WORKFLOWS / "isolation"
# The limits of deploy/kubernetes.
MEMORY_LIMITS_MIB = {"hopwise-orchestrator": 2048, "hopwise-worker": 1024}
SERVER_ENV = BENCH_DIRECTORY.parent / "deploy/nats/server.env"


@dataclass
class Fleet:
    servers: list[Process]
    orchestrator: Process
    workers: list[Process]


def get_program_path(name: str) -> Path:
    return Path(os.environ.get("HOPWISE_BIN_DIR") or ensure_installed("hopwise")).resolve() / name


def start_servers(stack: Stack, count: int = 1, server: str = "nats-server") -> list[Process]:
    ports = [(find_free_port(), find_free_port()) for _ in range(count)]
    routes = ", ".join(f"nats://127.0.0.1:{route}" for _, route in ports)
    default_variables = (line.split("=") for line in SERVER_ENV.read_text().splitlines() if not line.startswith("#"))
    env = dict(default_variables) | stack.env
    processes = []
    for index, (port, route) in enumerate(ports):
        config = f"server_name: n{index}\nlisten: 127.0.0.1:{port}\n"
        config += f"jetstream {{ store_dir: n{index}, sync_interval: always }}\n"
        if count > 1:
            config += f"cluster {{ name: bench, listen: 127.0.0.1:{route}, routes: [{routes}] }}\n"
        (stack.directory / f"n{index}.conf").write_text(config)
        processes.append(stack.spawn("server", ensure_installed(server), "-c", f"n{index}.conf", env=env))
        wait_for_port(port, poll_interval=0.0005)
    stack.env["NATS_URL"] = ",".join(f"nats://127.0.0.1:{port}" for port, _ in ports)
    return processes


def start_service(stack: Stack, role: Role, program: str, *arguments: str, has_memory_limit: bool) -> Process:
    """With `has_memory_limit`, the process is told its limit and aborts if it allocates more."""
    limit_mib = MEMORY_LIMITS_MIB[program]
    env = stack.env | ({"HOPWISE_MAX_MEMORY_MIB": str(limit_mib)} if has_memory_limit else {})
    process = stack.spawn(role, get_program_path(program), *arguments, env=env)
    if has_memory_limit:
        resource.prlimit(process.popen.pid, resource.RLIMIT_DATA, (limit_mib << 20, limit_mib << 20))
    return process


def start_orchestrator(stack: Stack, has_memory_limit: bool = False) -> Process:
    """It serves metrics if `enable_metrics` has been called."""
    arguments = ["--listen", address] if (address := stack.env.get("BENCH_METRICS_ADDRESS")) else []
    return start_service(stack, "server", "hopwise-orchestrator", *arguments, has_memory_limit=has_memory_limit)


def enable_metrics(stack: Stack) -> None:
    stack.env["BENCH_METRICS_ADDRESS"] = f"127.0.0.1:{find_free_port()}"


def wait_for_metric(stack: Stack, series: str, expected: int) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def has_expected_value() -> bool:
        with opener.open(f"http://{stack.env['BENCH_METRICS_ADDRESS']}/metrics") as response:
            return f"{series} {expected}" in response.read().decode().splitlines()

    wait_until(f"{series} to be {expected}", has_expected_value, poll_interval=0.1)


def build_model_config(stack: Stack) -> dict[str, Any]:
    return {"api": "openai-chat", "base_url": stack.env["BENCH_MODEL_URL"], "model": "mock"}


def start_system(
    stack: Stack,
    workers: int = 1,
    servers: int = 1,
    server: str = "nats-server",
    has_memory_limits: bool = False,
    **worker_config: Any,
) -> Fleet:
    if "BENCH_MODEL_URL" in stack.env:
        worker_config.setdefault("models", {})["default"] = build_model_config(stack)
    (stack.directory / "worker.yaml").write_text(json.dumps(worker_config))
    fleet = Fleet(
        start_servers(stack, servers, server),
        start_orchestrator(stack, has_memory_limits),
        [
            start_service(
                stack, "worker", "hopwise-worker", "--config", "worker.yaml", has_memory_limit=has_memory_limits
            )
            for _ in range(workers)
        ],
    )
    wait_until("the orchestrator", lambda: run_cli(stack, "runs", check=False))
    run_cli(stack, "deploy", *WORKFLOWS.glob("*.yaml"))
    stack.start_client("load")
    stack.run_load(Job("chain", 1), runs=1)
    return fleet


def call_cli(
    stack: Stack, *arguments: str | Path, directory: Path | None = None, as_json: bool = True
) -> subprocess.CompletedProcess[str]:
    command = [get_program_path("hopwise"), *arguments, *(["--json"] if as_json else [])]
    return subprocess.run(
        command, env=stack.env, cwd=directory or stack.directory, capture_output=True, text=True, timeout=600
    )


def run_cli(
    stack: Stack, *arguments: str | Path, check: bool = True, directory: Path | None = None, as_json: bool = True
) -> str:
    completed = call_cli(stack, *arguments, directory=directory, as_json=as_json)
    if completed.returncode and check:
        raise RuntimeError(f"hopwise {arguments[0]} failed: {completed.stdout:.500}{completed.stderr[-2000:]}")
    return "" if completed.returncode else completed.stdout


def run_large(stack: Stack, workflow: str, value: object) -> object:
    """Runs a workflow through the command line, which stores values larger than a message as blobs."""
    file = stack.directory / f"{uuid.uuid4()}.json"
    file.write_text(json.dumps(value))
    return get_output(json.loads(run_cli(stack, "submit", workflow, "--input", f"@{file}", "--wait")))


def get_output(result: dict[str, Any]) -> object:
    if result["status"] != "succeeded":
        raise RuntimeError(f"a run did not succeed: {result!r:.1000}")
    return result["output"]


async def connect() -> RunFunction:
    connection = await nats.connect(os.environ["NATS_URL"].split(","), reconnect_time_wait=0.05)
    pending_runs: dict[str, asyncio.Future[dict[str, Any]]] = {}

    async def resolve_pending_run(message: Msg) -> None:
        body = json.loads(message.data)
        if future := pending_runs.pop(body["run"], None):
            future.set_result(body)

    await connection.subscribe("hopwise.result.>", cb=resolve_pending_run)
    await connection.subscribe("hopwise.question.>", cb=resolve_pending_run)

    async def execute_run(job: Job, item: Item) -> object:
        run_id = uuid.uuid4().hex
        future = pending_runs[run_id] = asyncio.get_running_loop().create_future()
        workflow = f"chain{job.size}" if job.kind == "chain" else job.kind
        value = {"size": job.size, "item": item} if job.kind == "fanout" else item
        headers = {"Nats-Msg-Id": run_id}
        await connection.publish(f"hopwise.submit.{workflow}", json.dumps(value).encode(), headers=headers)
        body = await future
        return None if "question" in body else get_output(body)

    return execute_run
