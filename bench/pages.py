"""Stores 100,000 runs, then times `hopwise runs`, `hopwise show` and the requests of each dashboard page."""

import json
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlencode

from job import IN_FLIGHT, Job
from stack import Stack, find_free_port, wait_for_port, wait_until
from systems import hopwise
from workloads import Metrics

RUN_COUNT, ITEM_COUNT, QUESTION_COUNT, DEAD_LETTER_COUNT = 100_000, 10_000, 1000, 1000
REPEATS = 20
TOKEN = secrets.token_hex(16)
SLOWEST_PAGE = "Slowest page or command with 100,000 stored runs, ms"


def get_json(port: int, path: str) -> Any:
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", f"/api/{path}", headers={"Authorization": f"Bearer {TOKEN}"})
    with connection.getresponse() as response:
        if response.status != 200:
            raise RuntimeError(f"{path}: {response.status} {response.read().decode()}")
        return json.load(response)


def load_page(port: int, stages: list[list[str]]) -> None:
    """As in a browser, the requests of a stage are concurrent, and the stages are sequential."""
    with ThreadPoolExecutor() as threads:
        for paths in stages:
            list(threads.map(partial(get_json, port), paths))


def submit_run(stack: Stack, workflow: str, run: str, value: object) -> None:
    (stack.directory / "input.json").write_text(json.dumps(value))
    hopwise.run_cli(stack, "submit", workflow, "--id", run, "--input", "@input.json", "--wait")


def store_runs(stack: Stack, port: int, scale: float) -> None:
    """Stores the queried runs first, so that they are the oldest."""
    run_count, question_count, dead_letter_count = (
        max(1, round(count * scale)) for count in (RUN_COUNT, QUESTION_COUNT, DEAD_LETTER_COUNT)
    )
    submit_run(stack, "chain10", "chain", {"text": "ten steps"})
    submit_run(stack, "agent", "agent", {"text": "three model calls"})
    submit_run(stack, "wide", "wide", {"items": list(range(ITEM_COUNT))})

    (stack.directory / "broken.yaml").write_text("name: broken\nsteps: { call: { tool: missing, with: {} } }\n")
    (stack.directory / "rows.jsonl").write_text("{}\n" * dead_letter_count)
    hopwise.run_cli(stack, "deploy", "broken.yaml")
    hopwise.run_cli(stack, "submit", "broken", "--each", "rows.jsonl", "--batch", "broken")
    for job, count in [(Job("parked", item_bytes=100), question_count), (Job("chain", 1, item_bytes=100), run_count)]:
        stack.run_load(job, concurrency=min(IN_FLIGHT, count), runs=count, timeout=1200)

    expected_counts = {"questions": question_count, "letters": dead_letter_count}
    wait_until(f"{expected_counts}", lambda: get_json(port, "attention") == expected_counts, poll_interval=0.5)
    if not get_json(port, f"runs?offset={run_count}")["runs"]:
        raise RuntimeError(f"fewer than {run_count} runs are stored")


def list_page_requests(port: int, scale: float) -> dict[str, list[list[str]]]:
    """The requests that each page in cli/dashboard/assets/pages sends when it opens."""

    def list_run_requests(run: str) -> list[list[str]]:
        return [[f"runs/{run}"], [f"runs/{run}/values", f"attention?run={run}"]]

    def list_step_requests(run: str, path: str, *extra_paths: str, **paging: int) -> list[list[str]]:
        step = f"runs/{run}/step?{urlencode({'path': path, **paging})}"
        return [[step], [f"runs/{run}/values?{urlencode({'path': path})}", *extra_paths]]

    task = get_json(port, "runs/agent/step?path=call")["step"]["task"]
    return {
        "Runs": [["runs", "workflows"]],
        "Runs, last page": [[f"runs?offset={round(RUN_COUNT * scale)}", "workflows"]],
        "Runs, a filter that only the oldest passes": [["runs?workflow=chain10", "workflows"]],
        "A run of 10 steps": list_run_requests("chain"),
        "A run of 10,000 items": list_run_requests("wide"),
        "The last page of those items": list_step_requests("wide", "each", offset=ITEM_COUNT - 50),
        "A transcript": list_step_requests("agent", "call", f"transcripts/{task['queue']}/{task['id']}"),
        "Questions": [["questions"]],
        "Dead letters": [["letters"]],
        "Queues and workers": [["fleet"]],
        "The top bar's counts": [["attention"]],
    }


def measure_max_latency_ms(action: Callable[[], object]) -> float:
    """Includes the first, cold call, because users see its latency."""
    latencies = []
    for _ in range(REPEATS):
        start_time = time.perf_counter()
        action()
        latencies.append(time.perf_counter() - start_time)
    return max(latencies) * 1000


def measure_pages(stack: Stack, scale: float) -> Metrics:
    stack.start_model()
    hopwise.start_system(stack)
    port = find_free_port()
    stack.env["HOPWISE_UI_TOKEN"] = TOKEN
    stack.spawn("load", hopwise.get_program_path("hopwise"), "ui", "--listen", f"127.0.0.1:{port}")
    wait_for_port(port)
    store_runs(stack, port, scale)

    metrics = {}
    # Without `--json`, with which `show` would print every item's values.
    for command in ["runs", "runs --workflow chain10", "show chain", "show wide"]:
        metrics[f"`hopwise {command}`, ms"] = measure_max_latency_ms(
            partial(hopwise.run_cli, stack, *command.split(), as_json=False)
        )
    for page, stages in list_page_requests(port, scale).items():
        metrics[f"Dashboard: {page}, ms"] = measure_max_latency_ms(partial(load_page, port, stages))
    return metrics | {SLOWEST_PAGE: max(metrics.values())}
