"""The workloads that Hopwise and its peers share. Each gets a stack on empty state and returns named metrics."""

import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from job import IN_FLIGHT, STEPS, Job
from stack import LoadResult, Stack, ensure_installed, wait_until

Metrics = dict[str, float]
# The second argument scales durations and counts, for a quick trial.
Workload = Callable[[Stack, float], Metrics]
T = TypeVar("T")

LOAD_SECONDS = 10
CHAIN_RATE = "Chains of 10 steps, steps/s"
STEP_LATENCY = "One chain alone, ms a step"
FANOUT_TIME = "Fan-out of 10,000, s"
AGENT_RATE = "Agent tasks of 3 turns, tasks/s"
IDLE_MEMORY = "Memory when idle, MiB"
LOADED_MEMORY = "Memory under the chain load, MiB"


def start_system(stack: Stack) -> None:
    import_module(f"systems.{stack.system}").start_system(stack)


def sample_during(read_sample: Callable[[], float], operation: Callable[[], T]) -> tuple[T, list[float]]:
    """Runs `operation`, and calls `read_sample` every second and at its end."""
    samples = []
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(operation)
        while wait([future], timeout=1).not_done:
            samples.append(read_sample())
    return future.result(), [*samples, read_sample()]


def run_saturating_load(stack: Stack, job: Job, scale: float) -> LoadResult:
    stack.run_load(job, concurrency=20, runs=20)
    return stack.run_load(job, concurrency=IN_FLIGHT, seconds=LOAD_SECONDS * scale)


def measure_chain_rate(stack: Stack, scale: float, item_bytes: int = 1024) -> float:
    return run_saturating_load(stack, Job("chain", item_bytes=item_bytes), scale).runs_per_second * STEPS


def measure_chain(stack: Stack, scale: float) -> Metrics:
    start_system(stack)
    time.sleep(2)
    idle_memory = stack.measure_memory_mib()
    rate, memory = sample_during(stack.measure_memory_mib, lambda: measure_chain_rate(stack, scale))
    return {CHAIN_RATE: rate, IDLE_MEMORY: idle_memory, LOADED_MEMORY: max(memory)}


def measure_latency(stack: Stack, _scale: float) -> Metrics:
    start_system(stack)
    stack.run_load(Job("chain"), runs=5)
    return {STEP_LATENCY: statistics.median(stack.run_load(Job("chain"), runs=300).latencies) * 1000 / STEPS}


def measure_fanout(stack: Stack, scale: float) -> Metrics:
    start_system(stack)
    return {FANOUT_TIME: stack.run_load(Job("fanout", round(10_000 * scale)), runs=1, timeout=120).seconds}


def measure_agents(stack: Stack, scale: float) -> Metrics:
    stack.start_model()
    start_system(stack)
    return {AGENT_RATE: run_saturating_load(stack, Job("agent"), scale).runs_per_second}


def measure_fsyncs(stack: Stack, _scale: float) -> Metrics:
    """Runs one chain at a time, so that group commit cannot share an fsync between runs."""
    start_system(stack)
    stack.run_load(Job("chain"), runs=1)
    trace_file, servers, runs = stack.directory / "strace.log", stack.get_processes("server"), 5
    options = ["-qq", "-f", "-e", "trace=fsync,fdatasync", "-o", str(trace_file), *(f"-p{p.pid}" for p in servers)]

    def is_attached() -> bool:
        threads = (thread for server in servers for thread in Path(f"/proc/{server.pid}/task").iterdir())
        return all("TracerPid:\t0\n" not in (thread / "status").read_text() for thread in threads)

    with subprocess.Popen([ensure_installed("strace"), *options]) as tracer:
        try:
            wait_until("strace", is_attached, 10)
            stack.run_load(Job("chain"), runs=runs)
        finally:
            tracer.terminate()
    return {"Fsyncs a step, one chain alone": trace_file.read_text().count("sync(") / (runs * STEPS)}
