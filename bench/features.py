"""Each feature at a usual size and at ten times that, to show work that grows faster than its input."""

import asyncio
import json
import time
import uuid
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import nats

from stack import Stack, wait_until
from systems import hopwise
from workloads import Metrics, Workload

WORKFLOWS = hopwise.WORKFLOWS / "features"
# Exercises a feature at one size, checks the output, and returns the measured seconds.
Trial = Callable[[Stack, int], float]


def assert_equal(actual: object, expected: object) -> None:
    if actual != expected:
        raise ValueError(f"expected {expected!r:.200}, got {actual!r:.500}")


def time_command(stack: Stack, *arguments: str, as_json: bool = True) -> tuple[Any, float]:
    start_time = time.perf_counter()
    stdout = hopwise.run_cli(stack, *arguments, as_json=as_json)
    seconds = time.perf_counter() - start_time
    return json.loads(stdout) if as_json else stdout, seconds


def write_file(stack: Stack, extension: str, *lines: str) -> str:
    name = f"{uuid.uuid4().hex}.{extension}"
    (stack.directory / name).write_text("\n".join(lines) + "\n")
    return name


def build_submit_arguments(workflow: str, size: int, **extra_input: str) -> list[str]:
    """The CLI arguments that start the run `WORKFLOW-SIZE`."""
    return ["submit", workflow, "--id", f"{workflow}-{size}", "--input", json.dumps({"size": size, **extra_input})]


def create_run_trial(workflow: str, output: Callable[[int], object]) -> Trial:
    def run_trial(stack: Stack, size: int) -> float:
        result, seconds = time_command(stack, *build_submit_arguments(workflow, size), "--wait")
        assert_equal(hopwise.get_output(result), output(size))
        return seconds

    return run_trial


def create_items_trial(workflow: str, output: Callable[[int], object]) -> Trial:
    return create_run_trial(workflow, lambda size: [output(item) for item in range(size)])


def time_batch(stack: Stack, workflow: str, rows: str, outputs: list[Any]) -> float:
    _, seconds = time_command(stack, "submit", workflow, "--each", rows, "--out", f"{rows}.out")
    lines = map(json.loads, (stack.directory / f"{rows}.out").read_text().splitlines())
    assert_equal([hopwise.get_output(line["result"]) for line in sorted(lines, key=lambda line: line["row"])], outputs)
    return seconds


def get_routed_output(item: int) -> object:
    return {"scene": "classified" if item % 2 else "matched", "output": {"id": item}}


def time_debate(stack: Stack, size: int) -> float:
    workflow = (WORKFLOWS / "debate.yaml").read_text().replace("rounds: 1", f"rounds: {size}")
    hopwise.run_cli(stack, "deploy", write_file(stack, "yaml", workflow))
    # The opening statements and the verdict each increment the counter too.
    return create_run_trial("debate", lambda rounds: rounds + 2)(stack, size)


def time_keyed_memory(stack: Stack, size: int) -> float:
    rows = write_file(stack, "jsonl", *(json.dumps({"key": f"key-{size}", "id": row}) for row in range(size)))
    return time_batch(stack, "keyed", rows, [str(row) for row in range(size)])


def time_locks(stack: Stack, size: int) -> float:
    seconds = create_items_trial("locks", lambda item: {"id": item})(stack, size)
    [step] = time_command(stack, "show", f"locks-{size}")[0]["steps"]
    spans = sorted(
        (dispatch["started"], dispatch["ended"]) for item in step["children"] for dispatch in item["task"]["dispatches"]
    )
    assert_equal(sum(ended <= started for (_, ended), (started, _) in pairwise(spans)), size - 1)
    return seconds


def time_questions(stack: Stack, size: int) -> float:
    """Answers over NATS, because one CLI command per question would measure process startup."""

    async def answer_questions(questions: list[dict[str, Any]]) -> None:
        async with await nats.connect(stack.env["NATS_URL"]) as connection:
            for question in questions:
                body = {"by": "bench", "value": int(question["question"].split()[-1])}
                await connection.publish(f"hopwise.answer.{question['id']}", json.dumps(body).encode())
            await connection.flush()

    hopwise.run_cli(stack, *build_submit_arguments("questions", size))
    wait_until("the questions", lambda: len(time_command(stack, "questions")[0]) == size, poll_interval=0.1)
    start_time = time.perf_counter()
    asyncio.run(answer_questions(time_command(stack, "questions")[0]))
    result, _ = time_command(stack, "result", f"questions-{size}", "--wait")
    seconds = time.perf_counter() - start_time
    assert_equal(hopwise.get_output(result), list(range(size)))
    return seconds


def time_replay(stack: Stack, size: int, missing_file: str) -> float:
    """Waits for `size` dead letters, removes their cause and replays them."""
    wait_until("the dead letters", lambda: len(time_command(stack, "dlq", "list")[0]) == size, 300, poll_interval=0.1)
    (stack.directory / missing_file).write_text("repaired")
    command_result, seconds = time_command(stack, "dlq", "replay", "--all")
    assert_equal(command_result["count"], size)
    return seconds


def time_run_replay(stack: Stack, size: int) -> float:
    file = uuid.uuid4().hex
    hopwise.run_cli(stack, *build_submit_arguments("dead-letters", size, file=file), "--wait", check=False)
    replay_seconds = time_replay(stack, size, file)
    result, completion_seconds = time_command(stack, "result", f"dead-letters-{size}", "--wait")
    assert_equal(hopwise.get_output(result), ["repaired"] * size)
    return replay_seconds + completion_seconds


def time_batch_replay(stack: Stack, size: int) -> float:
    file = uuid.uuid4().hex
    rows = write_file(stack, "jsonl", *[json.dumps({"size": 1, "file": file})] * size)
    submit = partial(
        hopwise.run_cli, stack, "submit", "dead-letters", "--each", rows, "--out", f"{rows}.out", check=False
    )
    submit()
    replay_seconds = time_replay(stack, size, file)
    start_time = time.perf_counter()
    submit(check=True)
    completion_seconds = time.perf_counter() - start_time
    time_batch(stack, "dead-letters", rows, [["repaired"]] * size)
    return replay_seconds + completion_seconds


def time_check(stack: Stack, size: int) -> float:
    steps = (f'  s{step}: {{ tool: echo, with: "{{{{ steps.s{step - 1} }}}}" }}' for step in range(1, size))
    file = write_file(stack, "yaml", "name: long", "limits: { hops: 100000 }", "steps:", "  s0: { tool: echo }", *steps)
    [check_result], seconds = time_command(stack, "check", file)
    assert_equal((check_result["valid"], check_result["diagnostics"]), (True, []))
    return seconds


def create_rows(size: int) -> list[dict[str, Any]]:
    return [{"id": row, "text": f"Row {row}, with a comma"} for row in range(size)]


def time_csv_batch(stack: Stack, size: int) -> float:
    rows = create_rows(size)
    return time_batch(
        stack, "rows", write_file(stack, "csv", "id,text", *(f'{r["id"]},"{r["text"]}"' for r in rows)), rows
    )


def time_jsonl_batch(stack: Stack, size: int) -> float:
    rows = create_rows(size)
    return time_batch(stack, "rows", write_file(stack, "jsonl", *map(json.dumps, rows)), rows)


def complete_run(stack: Stack, size: int) -> str:
    create_items_trial("items", lambda item: str(item + 1))(stack, size)
    return f"items-{size}"


def time_show(stack: Stack, size: int) -> float:
    text, seconds = time_command(stack, "show", complete_run(stack, size), "--all", as_json=False)
    assert_equal(text.count(" counter "), size)
    return seconds


def time_record(stack: Stack, size: int) -> float:
    recording, seconds = time_command(stack, "record", complete_run(stack, size))
    outputs = {task["prompt"]: task["end"]["output"] for task in recording["tasks"].values()}
    assert_equal(outputs, {str(item): str(item + 1) for item in range(size)})
    return seconds


# Maps a workload name to its label, trial and sizes.
FEATURES: dict[str, tuple[str, Trial, list[int]]] = {
    "review-rounds": ("Review, rounds of one step", create_run_trial("rounds", lambda size: size), [100, 1000]),
    "review-items": (
        "Review, items sent back at once",
        create_items_trial("review", lambda i: str(i + 2)),
        [500, 5000],
    ),
    "route": ("Route, items of one run", create_items_trial("route", get_routed_output), [1000, 10_000]),
    "delegates": ("Delegations of one supervisor", create_items_trial("delegates", lambda i: i + 1), [500, 5000]),
    "handoffs": ("Handoffs of one step", create_run_trial("handoffs", lambda size: size), [100, 1000]),
    "debate": ("Debate, rounds", time_debate, [100, 1000]),
    "blackboard": ("Memory, writes and reads in one run", create_items_trial("blackboard", str), [500, 5000]),
    "keyed-memory": ("Memory, runs that write and search one key", time_keyed_memory, [500, 5000]),
    "locks": ("Waiters on one lock", time_locks, [300, 3000]),
    "children": ("Children of one run", create_items_trial("children", lambda i: {"id": i}), [2000, 20_000]),
    "turns": ("Turns of one agent", create_run_trial("turns", lambda size: size), [100, 1000]),
    "questions": ("Questions of one run answered", time_questions, [1000, 10_000]),
    "replay-run": ("Dead letters of one run replayed", time_run_replay, [1000, 10_000]),
    "replay-batch": ("Dead letters of a batch replayed", time_batch_replay, [1000, 10_000]),
    "check": ("`hopwise check`, steps", time_check, [100, 1000, 10_000]),
    "batch-csv": ("Batch, rows of CSV", time_csv_batch, [5000, 50_000]),
    "batch-jsonl": ("Batch, rows of JSON Lines", time_jsonl_batch, [5000, 50_000]),
    "show": ("`hopwise show --all`, items", time_show, [1000, 10_000]),
    "record": ("`hopwise record`, items", time_record, [1000, 10_000]),
}


def measure_feature(label: str, run_trial: Trial, sizes: list[int], stack: Stack, scale: float) -> Metrics:
    stack.start_model()
    stack.env["BENCH_MODEL_URL"] += "/roles"
    hopwise.start_system(stack, tools={"files": {"folder": {"path": "."}}})
    hopwise.run_cli(stack, "deploy", *WORKFLOWS.iterdir())
    # Warm-up, so that one-time costs do not understate the growth ratio.
    run_trial(stack, 1)
    scaled_size = max(2, round(sizes[0] * scale))
    seconds = {size: run_trial(stack, scaled_size * size // sizes[0]) for size in sizes}
    metrics = {f"{label}: {size:,}, s": seconds[size] for size in sizes}
    for smaller_size, larger_size in pairwise(sizes):
        metrics[f"{label}: growth to {larger_size:,}"] = (seconds[larger_size] / larger_size) / (
            seconds[smaller_size] / smaller_size
        )
    return metrics


WORKLOADS: dict[str, Workload] = {name: partial(measure_feature, *feature) for name, feature in FEATURES.items()}
