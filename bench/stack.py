"""The processes of one system, started on empty state on loopback and measured from outside."""

import contextlib
import json
import math
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import psutil

from job import Job

BENCH_DIRECTORY = Path(__file__).resolve().parent
# A `load` process only submits and checks runs, so its memory is not counted.
Role = Literal["server", "worker", "load"]


@cache
def ensure_installed(name: str) -> Path:
    """The path of a program or its directory, which is installed on first use."""
    completed = subprocess.run(
        [BENCH_DIRECTORY / "run", "--install", name], stdout=subprocess.PIPE, text=True, check=True
    )
    return Path(completed.stdout.strip())


def wait_until(
    description: str, condition: Callable[[], object], timeout: float = 60, poll_interval: float = 0.02
) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {description}")
        time.sleep(poll_interval)


def print_progress(message: str) -> None:
    print(f"{time.strftime('%X')} {message}", file=sys.stderr, flush=True)


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for_port(port: int, poll_interval: float = 0.02) -> None:
    def is_open() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(f"port {port}", is_open, poll_interval=poll_interval)


def measure_pss_mib(process: psutil.Process) -> float:
    """Unlike RSS, PSS counts memory that processes share only once."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.memory_full_info().pss / 2**20
    return 0


@dataclass
class Process:
    role: Role
    popen: subprocess.Popen[str]
    stop_signal: signal.Signals
    name: str
    is_stopped: bool = False

    def read_peak_memory_mib(self) -> float:
        """The kernel's high-water mark of resident memory, or NaN after the process has exited."""
        with contextlib.suppress(OSError):
            if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.popen.pid}/status").read_text()):
                return int(match[1]) / 1024
        return math.nan

    def stop(self) -> None:
        self.is_stopped = True
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, self.stop_signal)
            self.popen.wait()


@dataclass
class LoadResult:
    latencies: list[float]
    seconds: float

    @property
    def runs_per_second(self) -> float:
        return len(self.latencies) / self.seconds


class Stack:
    def __init__(self, system: str) -> None:
        self.system = system
        # /tmp is avoided, because it is often a tmpfs, where an fsync costs nothing.
        self.directory = Path(tempfile.mkdtemp(prefix=f"hopwise-bench-{system}-", dir="/var/tmp"))
        self.directory.chmod(0o711)
        product_prefixes = ("NATS_", "HOPWISE_", "OTEL_", "RUST_LOG")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(product_prefixes)}
        self.processes: list[Process] = []
        self.clients: list[subprocess.Popen[str]] = []

    def __enter__(self) -> "Stack":
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        for process in reversed(self.processes):
            process.stop()
        for entry in self.directory.iterdir():
            shutil.rmtree(entry, ignore_errors=True)
        if exception_type:
            print(f"logs are in {self.directory}", file=sys.stderr)
        else:
            shutil.rmtree(self.directory)
        # Otherwise the next system's fsyncs would wait behind this one's deletions.
        os.sync()

    def spawn(self, role: Role, *command: object, stop: signal.Signals = signal.SIGKILL, **options: Any) -> Process:
        with (self.directory / f"{len(self.processes)}-{role}.log").open("w") as log:
            options = {"stdout": log, "stderr": log, "cwd": self.directory, "env": self.env, **options}
            popen = subprocess.Popen(
                [str(argument) for argument in command], text=True, start_new_session=True, **options
            )
        self.processes.append(Process(role, popen, stop, Path(str(command[0])).name))
        return self.processes[-1]

    def start_worker(self) -> None:
        self.spawn("worker", sys.executable, BENCH_DIRECTORY / "child.py", "worker", self.system)

    def start_client(self, role: Role) -> None:
        """`role` is `worker` for a library that runs its steps in the calling process."""
        command = (sys.executable, BENCH_DIRECTORY / "child.py", "client", self.system)
        self.clients.append(self.spawn(role, *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE).popen)
        read_response(self.clients[-1], 60)

    def stop_clients(self) -> None:
        for process in self.processes:
            if process.popen in self.clients:
                process.stop()
        self.clients.clear()

    def list_exited_programs(self) -> list[str]:
        """The servers and workers that have exited by themselves."""
        return [
            f"{process.name} (exit code {process.popen.returncode})"
            for process in self.processes
            if process.role != "load" and not process.is_stopped and process.popen.poll() is not None
        ]

    def require_no_exit(self) -> None:
        if programs := self.list_exited_programs():
            raise RuntimeError(f"exited: {', '.join(programs)}")

    def start_model(self, delay: float = 0) -> int:
        port = find_free_port()
        self.spawn("load", sys.executable, BENCH_DIRECTORY / "child.py", "model", port)
        self.env["BENCH_MODEL_URL"] = f"http://127.0.0.1:{port}/{delay}/v1"
        wait_for_port(port)
        return port

    def start_postgres(self) -> None:
        programs, data, port = ensure_installed("postgres"), self.directory / "postgres", find_free_port()
        # PostgreSQL refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        data.mkdir()
        shutil.chown(data, user or os.geteuid())
        initdb: list[str | Path] = [programs / "initdb", "-N", "-A", "trust", "-E", "UTF8", "-U", "postgres", data]
        subprocess.run(initdb, user=user, cwd=data, check=True, capture_output=True)
        settings = (
            f"--listen_addresses=127.0.0.1 --port={port} --unix_socket_directories= --fsync=on "
            "--synchronous_commit=on --max_connections=200 --shared_buffers=512MB --max_wal_size=4GB"
        )
        self.spawn("server", programs / "postgres", "-D", data, *settings.split(), user=user, stop=signal.SIGQUIT)
        is_ready = [str(programs / "pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port)]
        wait_until("PostgreSQL", lambda: subprocess.run(is_ready).returncode == 0)
        self.env["BENCH_URL"] = f"postgresql://postgres@127.0.0.1:{port}/postgres"

    def run_load(
        self, job: Job, concurrency: int = 1, runs: int = 10**9, seconds: float = 1e9, timeout: float = 300
    ) -> LoadResult:
        """Keeps `concurrency` runs in flight until `runs` have started or `seconds` have elapsed, then waits."""
        clients = self.clients[:concurrency]
        request = {
            "job": asdict(job),
            "concurrency": concurrency // len(clients),
            "runs": runs // len(clients),
            "seconds": seconds,
        }
        for client in clients:
            print(json.dumps(request), file=client.stdin, flush=True)
        responses = [read_response(client, timeout) for client in clients]
        return LoadResult(
            [latency for response in responses for latency in response["latencies"]],
            max(response["seconds"] for response in responses),
        )

    def get_processes(self, *roles: Role) -> list[psutil.Process]:
        root_processes = [
            psutil.Process(p.popen.pid) for p in self.processes if p.role in roles and p.popen.poll() is None
        ]
        return [
            process
            for root_process in root_processes
            for process in [root_process, *root_process.children(recursive=True)]
        ]

    def measure_memory_mib(self) -> float:
        return sum(map(measure_pss_mib, self.get_processes("server", "worker")))

    def measure_disk_mib(self) -> float:
        usage = subprocess.run(["du", "-sk", "--exclude=*.log", self.directory], capture_output=True, text=True)
        return int(usage.stdout.split()[0]) / 1024


def read_response(client: subprocess.Popen[str], timeout: float) -> dict[str, Any]:
    assert client.stdout
    if not select.select([client.stdout], [], [], timeout)[0]:
        raise TimeoutError(f"not finished in {timeout:g} s")
    if line := client.stdout.readline():
        return json.loads(line)
    raise RuntimeError("the client failed")
