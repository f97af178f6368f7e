"""An orchestrator with 1,000,000 runs parked on a question and 100,000 dead letters, each with its own 10 KiB."""

import base64
import json
import os
import random
import time
from collections.abc import Iterator
from functools import cache
from typing import Any

import psutil

from features import assert_equal, write_file
from hopwise_workloads import ONE_STEP, measure_rate_ratio
from job import Item
from raw_client import exchange_messages
from stack import Process, Stack, measure_pss_mib, print_progress
from systems import hopwise
from workloads import Metrics

PARKED_PEAK_MEMORY = "Parked: orchestrator's peak memory, MiB"
PARKED_RESTART = "Parked: orchestrator killed to the next result, s"
PARKED_RATE = "Parked: chain rate / a new system's"

MEMORY_TARGET_MIB = 512
# That of deploy/kubernetes.
MEMORY_LIMIT_MIB = 2048
INPUT_BYTES = 10 << 10
RUNS_IN_FLIGHT = 2000
SAMPLE_SIZE = 100
PROGRESS_INTERVAL = 10


@cache
def create_text_pool() -> str:
    return base64.b64encode(random.Random(0).randbytes(48 << 20)).decode()


def create_input(index: int) -> Item:
    """Nearby inputs share no text, so neither compression nor deduplication makes them smaller."""
    offset = index * (INPUT_BYTES + 1) % (len(create_text_pool()) - INPUT_BYTES)
    return {"id": index, "text": create_text_pool()[offset : offset + INPUT_BYTES]}


def submit_runs(
    stack: Stack, orchestrator: Process, workflow: str, count: int, response_kind: str
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each run's index with its question or result, and checks that every run has one."""
    messages = ((f"hopwise.submit.{workflow}", f"{workflow}-{index}", create_input(index)) for index in range(count))
    has_response = bytearray(count)
    start_time = reported_time = time.perf_counter()
    responses = exchange_messages(stack, messages, f"hopwise.{response_kind}.{workflow}.*", RUNS_IN_FLIGHT)
    for response_count, response in enumerate(responses, 1):
        index = int(response["run"].removeprefix(f"{workflow}-"))
        has_response[index] = True
        yield index, response
        if (now := time.perf_counter()) > reported_time + PROGRESS_INTERVAL or response_count == count:
            reported_time, rate = now, response_count / (now - start_time)
            peak_mib = orchestrator.read_peak_memory_mib()
            print_progress(f"{workflow}: {response_count:,} of {count:,}, {rate:,.0f}/s, peak {peak_mib:,.0f} MiB")
    assert_equal(sum(has_response), count)


def select_sample(count: int) -> set[int]:
    return {0, count - 1, *random.Random(0).sample(range(count), min(count, SAMPLE_SIZE))}


def answer_questions(stack: Stack, question_ids: dict[int, str]) -> None:
    answers = ((f"hopwise.answer.{id}", id, {"approve": True, "by": "bench"}) for id in question_ids.values())
    results = exchange_messages(stack, answers, "hopwise.result.approval.*", SAMPLE_SIZE)
    expected = {f"approval-{index}": {"approved": True, "input": create_input(index)} for index in question_ids}
    assert_equal({result["run"]: hopwise.get_output(result) for result in results}, expected)


def replay_dead_letters(stack: Stack, indexes: set[int]) -> None:
    hopwise.run_cli(
        stack, "deploy", write_file(stack, "yaml", "name: late", 'steps: { copy: { value: "{{ input }}" } }')
    )
    for index in indexes:
        hopwise.run_cli(stack, "dlq", "replay", "--run", f"late-{index}")
        result = json.loads(hopwise.run_cli(stack, "result", f"late-{index}", "--wait"))
        assert_equal(hopwise.get_output(result), create_input(index))


def measure_parked_runs(stack: Stack, scale: float) -> Metrics:
    parked_count, dead_letter_count = max(1, round(1_000_000 * scale)), max(1, round(100_000 * scale))
    # The target is not enforced, so that an orchestrator that exceeds it is measured.
    stack.env["HOPWISE_MAX_MEMORY_MIB"] = os.environ.get("HOPWISE_MAX_MEMORY_MIB", str(MEMORY_LIMIT_MIB))
    stack.env["HOPWISE_MAX_OPEN_RUNS"] = str(2 * (parked_count + dead_letter_count) + 100_000)
    hopwise.enable_metrics(stack)
    orchestrator = hopwise.start_system(stack).orchestrator
    hopwise.run_cli(stack, "deploy", hopwise.ISOLATION_WORKFLOWS / "approval.yaml")
    # The client would parse every question.
    stack.stop_clients()

    start_time, sample = time.perf_counter(), select_sample(parked_count)
    for _, result in submit_runs(stack, orchestrator, "late", dead_letter_count, "result"):
        assert_equal(result["reason"], "unknown_workflow")
    questions = submit_runs(stack, orchestrator, "approval", parked_count, "question")
    question_ids = {index: question["id"] for index, question in questions if index in sample}
    metrics = {
        "Parked: runs loaded a second": (parked_count + dead_letter_count) / (time.perf_counter() - start_time),
        "Parked: orchestrator's memory when loaded, MiB": measure_pss_mib(psutil.Process(orchestrator.popen.pid)),
    }

    stack.start_client("load")
    first_peak_mib = orchestrator.read_peak_memory_mib()
    orchestrator.stop()
    start_time = time.perf_counter()
    orchestrator = hopwise.start_orchestrator(stack)
    stack.run_load(ONE_STEP, runs=1)
    metrics[PARKED_RESTART] = time.perf_counter() - start_time
    print_progress(f"restarted; comparing chain rates. So far: {metrics}")
    metrics[PARKED_RATE] = measure_rate_ratio(stack, scale)

    print_progress(f"chain rate ratio {metrics[PARKED_RATE]:.2f}; answering and replaying a sample")
    hopwise.wait_for_metric(stack, "hopwise_runs_open", parked_count)
    hopwise.wait_for_metric(stack, "hopwise_dead_letters", dead_letter_count)
    answer_questions(stack, question_ids)
    replay_dead_letters(stack, select_sample(dead_letter_count))
    stack.require_no_exit()
    return metrics | {
        PARKED_PEAK_MEMORY: max(first_peak_mib, orchestrator.read_peak_memory_mib()),
        "Parked: orchestrator's final memory, MiB": measure_pss_mib(psutil.Process(orchestrator.popen.pid)),
        "Parked: disk, MiB": stack.measure_disk_mib(),
    }
