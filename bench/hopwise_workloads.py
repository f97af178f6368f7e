"""The workloads that only Hopwise runs: other topologies, large inputs and long histories."""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil

from job import IN_FLIGHT, STEPS, Job, create_item
from stack import Stack, ensure_installed, measure_pss_mib, wait_until
from systems import hopwise
from workloads import Metrics, measure_chain_rate, sample_during

EIGHT_WORKERS = "Chains with 8 workers, steps/s"
COLD_RUN = "`hopwise run` from cold, ms"
COLD_START_RATIO = "(`hopwise run` from cold - 100 ms) / bare nats-server start"
WAITING_MEMORY = "Worker with 5,000 agents waiting on a model, MiB"
FOR_EACH_COST_RATIO = "Cost of an item among 500,000 / among 50,000"
FOR_EACH_PROBE_LATENCY = "Slowest one-step run during those, s"
AGED_RESTART = "Aged: orchestrator killed to the next result, s"
AGED_RATE = "Aged: chain rate / a new system's"

ONE_STEP = Job("chain", 1)


def measure_eight_workers(stack: Stack, scale: float) -> Metrics:
    hopwise.start_system(stack, workers=8)
    return {EIGHT_WORKERS: measure_chain_rate(stack, scale)}


def measure_cluster(stack: Stack, scale: float) -> Metrics:
    hopwise.start_system(stack, servers=3)
    return {"Chains on three servers, steps/s": measure_chain_rate(stack, scale)}


def measure_oldest_server(stack: Stack, scale: float) -> Metrics:
    hopwise.start_system(stack, server="nats-server-2.10")
    return {"Chains on nats-server 2.10, steps/s": measure_chain_rate(stack, scale)}


def measure_payloads(stack: Stack, scale: float) -> Metrics:
    hopwise.start_system(stack)
    metrics = {
        "Chains of 100-byte items, steps/s": measure_chain_rate(stack, scale, 100),
        "Chains of 100 KiB items, steps/s": measure_chain_rate(stack, scale, 100 << 10),
    }
    item = create_item(10 << 20)
    start_time = time.perf_counter()
    if hopwise.run_large(stack, "chain10", item) != item:
        raise ValueError("the output differs from the 10 MiB input")
    return metrics | {"One chain of a 10 MiB item, ms a step": (time.perf_counter() - start_time) * 1000 / STEPS}


def measure_cold_start(stack: Stack, _scale: float) -> Metrics:
    """The server is timed until its port opens, and `hopwise run` until it has exited."""
    stack.env["HOPWISE_NATS_SERVER"] = str(ensure_installed("nats-server"))
    hopwise.get_program_path("hopwise")
    server_times, run_times = [], []
    for index in range(11):
        with Stack("nats") as server:
            start_time = time.perf_counter()
            hopwise.start_servers(server)
            server_times.append(time.perf_counter() - start_time)
        project = stack.directory / str(index)
        project.mkdir()
        start_time = time.perf_counter()
        stdout = hopwise.run_cli(
            stack, "run", hopwise.WORKFLOWS / "chain1.yaml", "--input", '{"a": 1}', directory=project
        )
        run_times.append(time.perf_counter() - start_time)
        if hopwise.get_output(json.loads(stdout)) != {"a": 1}:
            raise ValueError(f"wrong output: {stdout}")
    server_ms, run_ms = statistics.median(server_times) * 1000, statistics.median(run_times) * 1000
    return {"Bare nats-server start, ms": server_ms, COLD_RUN: run_ms, COLD_START_RATIO: (run_ms - 100) / server_ms}


def measure_waiting_agents(stack: Stack, scale: float) -> Metrics:
    count = round(5000 * scale)
    port = stack.start_model(delay=20)
    worker = psutil.Process(hopwise.start_system(stack, concurrency=count).workers[0].popen.pid)

    def are_all_waiting() -> bool:
        return sum(bool(socket.raddr) and socket.raddr.port == port for socket in worker.net_connections()) >= count

    with ThreadPoolExecutor(1) as thread:
        load = thread.submit(stack.run_load, Job("agent"), concurrency=count, runs=count)
        wait_until(f"{count} open model calls", are_all_waiting, 20, poll_interval=0.5)
        memory_mib = measure_pss_mib(worker)
        load.result()
    return {WAITING_MEMORY: memory_mib}


def measure_large_for_each(stack: Stack, scale: float) -> Metrics:
    hopwise.start_system(stack)
    metrics, costs, probe_latencies = {}, [], []

    def sample_latency_and_memory() -> float:
        probe_latencies.append(stack.run_load(ONE_STEP, runs=1).seconds)
        return stack.measure_memory_mib()

    def time_for_each(count: int) -> float:
        items, expected = list(range(count)), [{"id": item} for item in range(count)]
        start_time = time.perf_counter()
        if hopwise.run_large(stack, "wide", {"items": items}) != expected:
            raise ValueError(f"wrong output for {count} items")
        return (time.perf_counter() - start_time) / count

    for count in (50_000, 500_000):
        cost, memory_mib = sample_during(sample_latency_and_memory, partial(time_for_each, round(count * scale)))
        costs.append(cost)
        metrics[f"`for_each` of {count:,}, µs an item"] = cost * 1e6
        metrics[f"`for_each` of {count:,}, peak MiB"] = max(memory_mib)
    return metrics | {FOR_EACH_COST_RATIO: costs[1] / costs[0], FOR_EACH_PROBE_LATENCY: max(probe_latencies)}


def measure_aged_system(stack: Stack, scale: float) -> Metrics:
    """A system with 100,000 runs parked on questions and a million finished."""
    fleet = hopwise.start_system(stack)
    stack.run_load(Job("parked", item_bytes=100), concurrency=IN_FLIGHT, runs=round(100_000 * scale), timeout=1200)
    stack.run_load(Job("chain", 1, item_bytes=100), concurrency=IN_FLIGHT, runs=round(1_000_000 * scale), timeout=3600)
    fleet.orchestrator.stop()
    start_time = time.perf_counter()
    hopwise.start_orchestrator(stack)
    stack.run_load(ONE_STEP, runs=1)
    restart = time.perf_counter() - start_time
    size = {"Aged: memory, MiB": stack.measure_memory_mib(), "Aged: disk, MiB": stack.measure_disk_mib()}
    return {AGED_RESTART: restart, AGED_RATE: measure_rate_ratio(stack, scale), **size}


def measure_rate_ratio(stack: Stack, scale: float) -> float:
    """The chain rate of `stack` over a new system's. They alternate, because the machine's speed drifts."""
    rate_ratios = []
    for _ in range(5):
        aged_rate = measure_chain_rate(stack, scale)
        with Stack("hopwise") as new_stack:
            hopwise.start_system(new_stack)
            rate_ratios.append(aged_rate / measure_chain_rate(new_stack, scale))
    return statistics.median(rate_ratios)


def measure_steady_load(stack: Stack, scale: float) -> Metrics:
    """Six minutes of chains with a short retention. The peaks of the last two thirds should match."""
    stack.env["HOPWISE_RETENTION"] = "10s"
    hopwise.start_system(stack)
    metrics, disk_samples = {}, []

    def sample_resources() -> float:
        disk_samples.append(stack.measure_disk_mib())
        return stack.measure_memory_mib()

    for period in ("first", "second", "last"):
        disk_samples.clear()
        _, memory_mib = sample_during(
            sample_resources, lambda: stack.run_load(Job("chain"), concurrency=IN_FLIGHT, seconds=120 * scale)
        )
        metrics[f"Steady load, {period} third: peak memory, MiB"] = max(memory_mib)
        metrics[f"Steady load, {period} third: peak disk, MiB"] = max(disk_samples)
    return metrics
