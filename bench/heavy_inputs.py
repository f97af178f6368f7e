"""The heavy inputs of the noisy-neighbour benchmark.

Each function prepares one input and returns its load, which checks the outputs and returns how the runs ended.
"""

import json
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from features import assert_equal, time_batch, write_file
from job import create_item
from raw_client import exchange_messages
from stack import Stack
from systems import hopwise

Load = Callable[[], str]
# The second argument scales the input's size.
HeavyInput = Callable[[Stack, float], Load]

ROWS_FILE = "rows.json"
SIZE_REASONS = ("invalid_input", "invalid_output", "expression_failed", "size_limit")
LIMIT_PATTERN = re.compile(r"limit|MiB|at most|more than|deadline")


def scale_count(count: int, scale: float) -> int:
    return max(2, round(count * scale))


def create_text(size: int) -> str:
    return create_item(size)["text"]


def create_rows(count: int) -> list[dict[str, Any]]:
    """About 35 bytes of JSON each."""
    return [{"id": index, "name": f"row-{index}"} for index in range(count)]


def run_json_command(stack: Stack, *arguments: str) -> Any:
    return json.loads(hopwise.run_cli(stack, *arguments))


def prepare_run(
    stack: Stack, workflow: str, value: object, expected: object, limit_reasons: tuple[str, ...] = ()
) -> Load:
    """The run must return `expected`, or end with one of `limit_reasons` and a message that names the limit."""
    file = write_file(stack, "json", json.dumps(value))

    def execute_run() -> str:
        completed = hopwise.call_cli(stack, "submit", workflow, "--id", file[:-5], "--input", f"@{file}", "--wait")
        result = json.loads(completed.stdout or "{}")
        if "status" not in result:
            raise RuntimeError(f"hopwise submit failed: {completed.stdout:.500}{completed.stderr[-500:]}")
        if result.get("reason") in limit_reasons and LIMIT_PATTERN.search(result["message"]):
            return f"{result['status']}: {result['reason']}"
        assert_equal(hopwise.get_output(result), expected)
        return "succeeded"

    return execute_run


def prepare_batch(stack: Stack, workflow: str, outputs: list[Any]) -> Load:
    rows = write_file(stack, "jsonl", *(json.dumps({"id": index}) for index in range(len(outputs))))

    def execute_batch() -> str:
        time_batch(stack, workflow, rows, outputs)
        return f"{len(outputs):,} rows succeeded"

    return execute_batch


def prepare_repeated_document(stack: Stack, scale: float) -> Load:
    document, questions = create_text(450_000), [f"Q{index}" for index in range(scale_count(5000, scale))]
    expected = sum(len(document) + 1 + len(question) for question in questions)
    value = {"document": document, "questions": questions}
    return prepare_run(stack, "repeated-document", value, expected, SIZE_REASONS)


def prepare_small_objects(stack: Stack, scale: float) -> Load:
    # Each takes 10 bytes with its separator.
    count = scale_count((60 << 20) // 10, scale)
    return prepare_run(stack, "row-count", {"rows": [{"a": 1}] * count}, count, SIZE_REASONS)


def prepare_join(stack: Stack, scale: float) -> Load:
    customers = create_rows(scale_count(8000, scale))
    value = {"customers": customers, "orders": [{"customer": row["id"]} for row in customers]}
    return prepare_run(stack, "join", value, [row["name"] for row in customers], ("deadline",))


def prepare_dead_letters(stack: Stack, scale: float) -> Load:
    count, text = scale_count(1200, scale), create_text(900_000)

    def submit_inputs() -> str:
        messages = (("hopwise.submit.misspelt", f"m{index}", {"id": index, "text": text}) for index in range(count))
        results = exchange_messages(stack, messages, "hopwise.result.misspelt.*", window=16)
        assert_equal(Counter(result["reason"] for result in results), {"unknown_workflow": count})
        return f"{count:,} dead letters"

    return submit_inputs


def prepare_shared_document(stack: Stack, scale: float) -> Load:
    count, document = scale_count(3000, scale), create_text(200 << 10)
    expected = [str(len(f"{index} {document}")) for index in range(count)]
    execute_run = prepare_run(stack, "shared-document", {"size": count, "document": document}, expected)

    def execute_and_show_run() -> str:
        execute_run()
        [run] = run_json_command(stack, "runs", "--workflow", "shared-document")
        assert_equal(hopwise.run_cli(stack, "show", run["id"], "--all", as_json=False).count(" reader "), count)
        return "succeeded"

    return execute_and_show_run


def create_tool_result_input(call_count: int, result_mib: int) -> HeavyInput:
    def prepare_tool_results(stack: Stack, scale: float) -> Load:
        (stack.directory / ROWS_FILE).write_text(json.dumps(create_rows(scale_count((result_mib << 20) // 36, scale))))
        requests = [{"tool": "rows", "arguments": {"call": index}, "expected": "row-1"} for index in range(call_count)]
        return prepare_run(stack, "tool-calls", {"requests": requests}, ["found"] * call_count)

    return prepare_tool_results


def prepare_outage(stack: Stack, scale: float) -> Load:
    execute_batch = prepare_batch(stack, "one-call", [str(index + 1) for index in range(scale_count(2000, scale))])

    def execute_during_outage() -> str:
        marker = stack.directory / "outage"
        marker.touch()
        recovery = threading.Timer(45 * scale, marker.unlink)
        recovery.start()
        try:
            return execute_batch()
        finally:
            recovery.cancel()

    return execute_during_outage


def prepare_rate_limited_batch(stack: Stack, scale: float) -> Load:
    return prepare_batch(stack, "five-calls", [4 + index for index in range(scale_count(250, scale))])


def prepare_locking_batch(stack: Stack, scale: float) -> Load:
    count = scale_count(400, scale)
    execute_batch = prepare_batch(stack, "account-batch", [str(index + 1) for index in range(count)])
    execute_urgent_run = prepare_run(stack, "account-urgent", {"id": count - 1}, {"id": count - 1})

    def execute_both() -> str:
        with ThreadPoolExecutor(1) as thread:
            batch = thread.submit(execute_batch)
            time.sleep(1)
            execute_urgent_run()
            return f"{batch.result()}, and the urgent run"

    return execute_both


def prepare_memory_searches(stack: Stack, scale: float) -> Load:
    def prepare_calls(tool: str, calls: list[tuple[dict[str, str], str]]) -> Load:
        requests = [{"tool": tool, "arguments": arguments, "expected": expected} for arguments, expected in calls]
        return prepare_run(stack, "memory-calls", {"scope": "all", "requests": requests}, ["found"] * len(calls))

    keys, text = [f"note{index}x" for index in range(scale_count(250, scale))], create_text(64_000)
    prepare_calls("notes_write", [({"key": key, "value": f"{key} {text}"}, "") for key in keys])()
    searched_keys = [keys[index % len(keys)] for index in range(scale_count(80, scale))]
    return prepare_calls("notes_search", [({"query": key}, f"{key} {text[:20]}") for key in searched_keys])


def prepare_large_inputs(stack: Stack, scale: float) -> Load:
    text = create_text(scale_count(5 << 20, scale))
    items = [{"id": index, "text": text} for index in range(10)]
    loads = [prepare_run(stack, "chain1", item, item) for item in items]

    def execute_runs() -> str:
        with ThreadPoolExecutor(len(loads)) as threads:
            return f"{len(list(threads.map(lambda load: load(), loads)))} runs succeeded"

    return execute_runs


def prepare_question_lists(stack: Stack, scale: float) -> Load:
    run_count, size = scale_count(1000, scale), 100
    messages = (("hopwise.submit.open-questions", f"q{index}", {"size": size}) for index in range(run_count))
    questions = exchange_messages(stack, messages, "hopwise.question.>", window=20, responses_per_message=size)
    assert_equal(len({question["id"] for question in questions}), run_count * size)

    def list_questions() -> str:
        for index in range(20):
            run_id = f"q{index % run_count}"
            listed = run_json_command(stack, "questions", "--run", run_id)
            assert_equal([question["run"] for question in listed], [run_id] * size)
        assert_equal(len({question["id"] for question in run_json_command(stack, "questions")}), run_count * size)
        return f"{run_count * size:,} questions listed"

    return list_questions


def prepare_wide_values(stack: Stack, scale: float) -> Load:
    count = scale_count(300_000, scale)
    return prepare_run(stack, "wide-values", {"items": list(range(count))}, count * (count - 1))


def create_fan_out_input(workflow: str, size: int) -> HeavyInput:
    def prepare_fan_out(stack: Stack, scale: float) -> Load:
        count = scale_count(size, scale)
        return prepare_run(stack, workflow, {"size": count}, sum(range(count)))

    return prepare_fan_out


def prepare_cancellation(stack: Stack, scale: float) -> Load:
    count = scale_count(50_000, scale)

    def submit_and_cancel() -> str:
        hopwise.run_cli(stack, "submit", "unserved-tasks", "--id", "wide", "--input", json.dumps({"size": count}))
        backlog_metric = 'hopwise_queue_backlog{queue="unserved"}'
        hopwise.wait_for_metric(stack, backlog_metric, count)
        hopwise.run_cli(stack, "cancel", "wide")
        assert_equal(json.loads(hopwise.call_cli(stack, "result", "wide", "--wait").stdout)["status"], "cancelled")
        hopwise.wait_for_metric(stack, backlog_metric, 0)
        return "cancelled"

    return submit_and_cancel


def prepare_timers(stack: Stack, scale: float) -> Load:
    count = scale_count(10_000, scale)
    return prepare_run(stack, "expiring-questions", {"size": count}, ["expired"] * count)


def prepare_sort(stack: Stack, scale: float) -> Load:
    items = random.Random(0).choices(range(10**9), k=scale_count(500_000, scale))
    return prepare_run(stack, "sort", {"items": items}, max(items), SIZE_REASONS)


def prepare_doubling(stack: Stack, scale: float) -> Load:
    count = scale_count(40, scale)
    return prepare_run(stack, "doubling", {"size": count}, 2**count, SIZE_REASONS)


def prepare_validation(stack: Stack, scale: float) -> Load:
    count = scale_count(200_000, scale)
    return prepare_run(stack, "validation", {"rows": create_rows(count)}, count, SIZE_REASONS)


def prepare_long_workflow(stack: Stack, scale: float) -> Load:
    count = scale_count(19_000, scale)
    steps = (f'  s{index}: {{ value: "{{{{ steps.s{index - 1} + 1 }}}}" }}' for index in range(1, count))
    file = write_file(stack, "yaml", "name: long", "steps:", "  s0: { value: 1 }", *steps)
    execute_run = prepare_run(stack, "long", {}, count)

    def deploy_and_execute() -> str:
        hopwise.run_cli(stack, "deploy", file)
        return execute_run()

    return deploy_and_execute


def prepare_long_batch(stack: Stack, scale: float) -> Load:
    return prepare_batch(stack, "chain1", [{"id": index} for index in range(scale_count(20_000, scale))])


def prepare_long_replies(stack: Stack, scale: float) -> Load:
    size = scale_count(4 << 20, scale)
    return prepare_run(stack, "long-replies", {"size": size}, [size] * 8)


# Maps a case's name to its label and its input.
HEAVY_INPUTS: dict[str, tuple[str, HeavyInput]] = {
    "repeated-document": ("A 450 KB document in each of 5,000 items", prepare_repeated_document),
    "small-objects": ("A 60 MiB input of small objects", prepare_small_objects),
    "join": ("A join of two 8,000-row lists, with a 2 s deadline", prepare_join),
    "dead-letters": ("1,200 submissions of 0.9 MB to an unknown workflow", prepare_dead_letters),
    "shared-document": ("3,000 prompts that share 200 KiB, then `show`", prepare_shared_document),
    "tool-result": ("A tool result of 40 MiB", create_tool_result_input(1, 40)),
    "tool-results": ("16 tool results of 6 MiB", create_tool_result_input(16, 6)),
    "outage": ("2,000 rows across a 45 s provider outage", prepare_outage),
    "rate-limit": ("250 rows of 5 calls at 1,800 a minute", prepare_rate_limited_batch),
    "batch-locks": ("400 rate-limited rows with locks", prepare_locking_batch),
    "memory-search": ("80 searches of a 16 MB memory scope", prepare_memory_searches),
    "large-inputs": ("Ten 5 MiB inputs through `echo`", prepare_large_inputs),
    "question-lists": ("Lists of 100,000 open questions", prepare_question_lists),
    "wide-values": ("300,000 `value` items", prepare_wide_values),
    "wide-tasks": ("30,000 tasks at once", create_fan_out_input("wide-tasks", 30_000)),
    "wide-children": ("10,000 child workflows at once", create_fan_out_input("wide-children", 10_000)),
    "cancel": ("A cancel of 50,000 queued tasks", prepare_cancellation),
    "timers": ("10,000 questions that expire together", prepare_timers),
    "sort": ("A sort of 500,000 numbers", prepare_sort),
    "doubling": ("A text that doubles 40 times", prepare_doubling),
    "validation": ("200,000 rows under `uniqueItems` and a pattern", prepare_validation),
    "long-workflow": ("A deploy and a run of 19,000 steps", prepare_long_workflow),
    "batch": ("A batch of 20,000 rows", prepare_long_batch),
    "long-replies": ("Eight model replies of 4 MiB", prepare_long_replies),
}
