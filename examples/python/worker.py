"""A complete worker for `tool` steps, written from the .proto files alone: worker.py QUEUE.

It keeps no checkpoints, so its tools must be idempotent. Start several processes to run tasks in parallel.
"""

import asyncio
import contextlib
import json
import sys
import time
from collections.abc import Callable

from hopwise.v1.envelope_pb2 import Envelope
from hopwise.v1.task_pb2 import Failure, Lost, Outcome, Success
from nats.aio.msg import Msg

from connection import NAMESPACE, connect

TOOLS: dict[str, Callable[..., object]] = {"shout": lambda text: text.upper()}


def get_unix_millis() -> int:
    return time.time_ns() // 1_000_000


def create_failure(reason: str, message: str, retryable: bool = False) -> Outcome:
    return Outcome(failure=Failure(reason=reason, message=message, retryable=retryable))


async def execute_task(envelope: Envelope) -> Outcome:
    task = envelope.task
    if task.tool.name not in TOOLS:
        return create_failure("unknown_tool", f"this worker runs only {', '.join(TOOLS)}, with arguments under 1 MiB")
    if envelope.hop_count > task.max_hops:
        return create_failure("hop_limit", "the run has used all its hops")
    if 0 < envelope.deadline < get_unix_millis():
        return create_failure("deadline", "the run's deadline has passed")
    try:
        call = asyncio.to_thread(TOOLS[task.tool.name], **json.loads(task.tool.arguments_json))
        return Outcome(success=Success(output_json=json.dumps(await asyncio.wait_for(call, task.timeout / 1000))))
    except Exception as error:
        return create_failure(
            "timeout" if isinstance(error, TimeoutError) else "tool_failed", repr(error), retryable=True
        )


async def handle_message(message: Msg) -> Envelope:
    task, started = Envelope.FromString(message.data), get_unix_millis()
    if message.metadata.num_delivered > 1:
        # The previous worker stopped sending progress acks. The orchestrator decides whether it runs again.
        outcome = Outcome(lost=Lost())
    else:
        execution = asyncio.create_task(execute_task(task))
        while not (await asyncio.wait([execution], timeout=1))[0]:
            await message.in_progress()
        outcome = execution.result()
    outcome.dispatch, outcome.started, outcome.idempotent = int(message.subject.rpartition(".")[2]), started, True
    ids = {"run_id": task.run_id, "task_id": task.task_id, "causation_id": task.message_id}
    return Envelope(format=1, message_id=f"{task.message_id}-outcome", outcome=outcome, **ids)


async def serve_queue(queue: str) -> None:
    jetstream = (await connect()).jetstream()
    tasks = await jetstream.pull_subscribe_bind(queue, f"{NAMESPACE}_TASKS")
    while True:
        with contextlib.suppress(TimeoutError):
            (message,) = await tasks.fetch(1, timeout=5)
            outcome = await handle_message(message)
            # Store first: a crash after an early ack would lose the outcome.
            await jetstream.publish(f"{NAMESPACE}.journal.work.{queue}", outcome.SerializeToString())
            await message.ack()


if __name__ == "__main__":
    asyncio.run(serve_queue(sys.argv[1]))
