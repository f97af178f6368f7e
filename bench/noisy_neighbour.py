"""The latency of small runs beside each heavy input, on one orchestrator and one worker under memory limits."""

import math
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, partial

from heavy_inputs import HEAVY_INPUTS, ROWS_FILE, Load
from job import Job
from report import format_number, format_table
from stack import BENCH_DIRECTORY, Stack, print_progress, read_response
from systems import hopwise
from workloads import Metrics, Workload

PROBES_PER_SECOND = 100
IDLE_SECONDS = 10
# Gives a p99 enough samples if the load ends sooner.
MIN_LOAD_SECONDS = 2
LOAD_TIMEOUT = 120
MAX_P99_RATIO = 10
MAX_P99_MILLIS = 250

REPORT_HEADER = [
    *("Beside", "p99, ms", "/ idle", "Max, ms", "Orchestrator, MiB", "Worker, MiB"),
    *("Seconds", "The heavy runs", "Died", ""),
]
# One row for each measured case, including those that failed.
report_rows: list[list[str]] = []


@dataclass
class Measurement:
    p99_millis: float
    max_millis: float
    load_seconds: float
    outcome: str
    errors: list[str]


def start_system(stack: Stack) -> hopwise.Fleet:
    stack.start_model()
    stack.env["BENCH_MODEL_URL"] += "/roles"
    hopwise.enable_metrics(stack)
    fleet = hopwise.start_system(
        stack,
        has_memory_limits=True,
        models={"limited": hopwise.build_model_config(stack) | {"rate": {"requests_per_minute": 1800}}},
        tools={"rows": {"command": ["cat", ROWS_FILE], "idempotent": True}},
    )
    hopwise.run_cli(stack, "deploy", *hopwise.ISOLATION_WORKFLOWS.iterdir())
    stack.run_load(Job("chain"), concurrency=10, runs=10)
    stack.stop_clients()
    return fleet


def start_load(load: Load) -> Future[str]:
    """Uses a daemon thread, which can be abandoned after a timeout or a process's death."""
    future: Future[str] = Future()

    def execute_load() -> None:
        try:
            future.set_result(load())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=execute_load, daemon=True).start()
    return future


def measure_beside(stack: Stack, load: Load, scale: float, min_seconds: float) -> Measurement:
    command = (sys.executable, BENCH_DIRECTORY / "child.py", "probe", max(10, PROBES_PER_SECOND * min(scale, 1)))
    probe = stack.spawn("load", *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE).popen
    read_response(probe, 60)
    start_time, future, errors = time.perf_counter(), start_load(load), []
    while not future.done() and not stack.list_exited_programs() and time.perf_counter() < start_time + LOAD_TIMEOUT:
        time.sleep(0.02)
    load_seconds = time.perf_counter() - start_time
    if not future.done() or future.exception():
        errors.append(str(future.exception() if future.done() else "the heavy runs did not end"))
    outcome = "WRONG" if errors else future.result()
    time.sleep(max(0, min_seconds - load_seconds))
    print(file=probe.stdin, flush=True)
    response = read_response(probe, 60)
    millis = sorted(latency * 1000 for latency in response["latencies"])
    p99_millis = millis[math.ceil(len(millis) * 0.99) - 1]
    return Measurement(p99_millis, millis[-1], load_seconds, outcome, errors + response["errors"])


@cache
def measure_idle_p99(scale: float) -> float:
    with Stack("hopwise") as stack:
        start_system(stack)
        idle = measure_beside(stack, lambda: "", scale, max(MIN_LOAD_SECONDS, IDLE_SECONDS * scale))
    if idle.errors:
        raise RuntimeError(f"on the idle system: {idle.errors}")
    report_rows.append(["Nothing", format_number(idle.p99_millis), "1", format_number(idle.max_millis), *[""] * 6])
    return idle.p99_millis


def measure_case(name: str, stack: Stack, scale: float) -> Metrics:
    label, prepare_load = HEAVY_INPUTS[name]
    idle_p99 = measure_idle_p99(scale)
    print_progress(f"{name}: {label}")
    fleet = start_system(stack)
    measured = measure_beside(stack, prepare_load(stack, scale), scale, MIN_LOAD_SECONDS)
    ratio, exited_programs = measured.p99_millis / idle_p99, stack.list_exited_programs()
    is_fast = ratio <= MAX_P99_RATIO or measured.p99_millis < MAX_P99_MILLIS
    verdict = "FAILED" if measured.errors or exited_programs else "met" if is_fast else "MISSED"
    peaks = [process.read_peak_memory_mib() for process in (fleet.orchestrator, *fleet.workers)]
    figures = [measured.p99_millis, ratio, measured.max_millis, *peaks, measured.load_seconds]
    row = [label, *map(format_number, figures), measured.outcome, ", ".join(exited_programs) or "none", verdict]
    report_rows.append(row)
    print_progress("; ".join(f"{title} {cell}" for title, cell in zip(REPORT_HEADER[1:], row[1:], strict=True)))
    if verdict == "FAILED":
        raise RuntimeError("; ".join(exited_programs + measured.errors))
    return {f"{label}: small runs' p99 / idle p99": ratio}


def format_report() -> str:
    target = (
        f"Small runs' p99 must be within {MAX_P99_RATIO}x of idle or under {MAX_P99_MILLIS} ms. Memory is the peak."
    )
    return f"{format_table(REPORT_HEADER, report_rows)}{target}\n" if report_rows else ""


WORKLOADS: dict[str, Workload] = {f"beside-{name}": partial(measure_case, name) for name in HEAVY_INPUTS}
