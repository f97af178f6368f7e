"""A copy of deploy/ that is started with Compose and controlled with the `hopwise` command."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

TESTS_DIRECTORY = Path(__file__).resolve().parent
DEPLOY_DIRECTORY = TESTS_DIRECTORY.parent
T = TypeVar("T")


def run_command(*command: object, **options: Any) -> str:
    completed = subprocess.run(
        [str(argument) for argument in command], capture_output=True, text=True, timeout=900, **options
    )
    if completed.returncode:
        raise RuntimeError(f"{command} failed:\n{completed.stdout[-2000:]}{completed.stderr[-2000:]}")
    return completed.stdout


def inspect_container(container: str) -> dict[str, Any]:
    return json.loads(run_command("docker", "inspect", container))[0]


def wait_until(description: str, condition: Callable[[], T], timeout: float = 300) -> T:
    """Polls until `condition` returns a truthy value, retrying on `RuntimeError` and `OSError`."""
    deadline, last_error = time.monotonic() + timeout, None
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except (RuntimeError, OSError) as error:
            last_error = error
        time.sleep(0.2)
    raise TimeoutError(f"waited {timeout:g} s for {description}") from last_error


def find_free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


class Deployment:
    def __init__(self, *overlays: str) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="hopwise-containers-"))
        shutil.copytree(DEPLOY_DIRECTORY, self.directory, ignore=shutil.ignore_patterns("secrets"), dirs_exist_ok=True)
        shutil.copy(TESTS_DIRECTORY / "worker.yaml", self.directory)
        shutil.copytree(DEPLOY_DIRECTORY.parent / "bench", self.directory / "bench")
        (self.directory / "ledger").mkdir()
        (self.directory / "ledger").chmod(0o777)

        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("NATS_U", "HOPWISE_"))}
        self.env |= {
            "NATS_PORT": find_free_port(),
            "PROMETHEUS_PORT": find_free_port(),
            "OTEL_EXPORTER_OTLP_ENDPOINT": "",
        }
        self.env["COMPOSE_PROJECT_NAME"] = f"hopwise-test-{uuid.uuid4().hex[:8]}"
        self.env["COMPOSE_FILE"] = ":".join(["compose.yaml", *overlays, "tests/compose.test.yaml"])
        self.network = f"{self.env['COMPOSE_PROJECT_NAME']}_default"
        has_plugin = subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0
        self.compose_command = "docker compose" if has_plugin else "docker-compose"
        self.executor = ThreadPoolExecutor(max_workers=16)
        self.run_shell("./credentials")

    def __enter__(self) -> "Deployment":
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if exception_type:
            print(self.run_compose("logs --no-color --tail 20"))
        self.run_compose("--profile monitoring --profile backup down --volumes --timeout 1")
        self.executor.shutdown(wait=False)
        shutil.rmtree(self.directory)

    def run_shell(self, command: str) -> str:
        return run_command("sh", "-ec", command, cwd=self.directory, env=self.env)

    def run_compose(self, arguments: str) -> str:
        return self.run_shell(f"{self.compose_command} {arguments}")

    def start_services(self, workers: int = 1) -> None:
        self.scale_workers(workers)
        wait_until("the orchestrator", lambda: self.run_cli("runs") is not None)
        self.run_cli("deploy", *(TESTS_DIRECTORY / "workflows").iterdir())

    def scale_workers(self, workers: int) -> None:
        self.run_compose(f"up --detach --no-build --scale worker={workers}")

    def list_containers(self, service: str) -> list[str]:
        return self.run_compose(f"ps -q {service}").split()

    def read_login(self, role: str) -> dict[str, str]:
        return dict(line.split("=") for line in (self.directory / f"secrets/{role}.env").read_text().split())

    def run_cli(self, *arguments: object, role: str = "operator", may_fail: bool = False) -> Any:
        env = {**self.read_login(role), "NATS_URL": f"nats://127.0.0.1:{self.env['NATS_PORT']}"}
        command = [os.environ["HOPWISE"], *map(str, arguments), "--json"]
        if may_fail:
            return subprocess.run(command, capture_output=True, cwd=self.directory, env=env, timeout=900)
        return json.loads(run_command(*command, cwd=self.directory, env=env))

    def submit_orders(self, orders: list[str]) -> Future[list[dict[str, Any]]]:
        """Submits one run per order, idempotently. The future resolves to the rows with their results."""
        (self.directory / "orders.jsonl").write_text("".join(json.dumps({"order": order}) + "\n" for order in orders))

        def submit() -> list[dict[str, Any]]:
            completed = self.run_cli(
                "submit", "order", "--each", "orders.jsonl", "--out", "results.jsonl", may_fail=True
            )
            if completed.returncode:
                print(completed.stderr.decode()[-1000:], file=sys.stderr)
            return [json.loads(line) for line in (self.directory / "results.jsonl").read_text().splitlines()]

        return self.executor.submit(submit)

    def count_charges(self) -> Counter[str]:
        """The number of calls of the non-idempotent tool for each order, from the tool's own ledger."""
        ledger = self.directory / "ledger/calls"
        lines = ledger.read_text().split("\n")[:-1] if ledger.exists() else []
        return Counter(json.loads(line)["order"] for line in lines if line)

    def wait_for_charges(self, count: int) -> None:
        wait_until(f"{count} charges", lambda: len(self.count_charges()) >= count)
