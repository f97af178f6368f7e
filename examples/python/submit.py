"""Submits a run and prints its result: submit.py WORKFLOW ID JSON. Repeating it with the same id is safe."""

import asyncio
import contextlib
import json
import sys
from typing import Any

from nats.js.errors import NotFoundError

from connection import NAMESPACE, connect


async def submit_run(workflow: str, run_id: str, value: object) -> dict[str, Any]:
    async with await connect() as nats:
        jetstream = nats.jetstream()
        subject = f"{NAMESPACE}.result.{workflow}.{run_id}"
        results = await nats.subscribe(subject)
        # Once this returns, the run will end in a result.
        headers = {"Nats-Msg-Id": run_id}
        await jetstream.publish(f"{NAMESPACE}.submit.{workflow}", json.dumps(value).encode(), headers=headers)
        while True:
            # The stream has the result if it came before the subscription, or during a reconnect.
            with contextlib.suppress(NotFoundError):
                stored = await jetstream.get_last_msg(f"{NAMESPACE}_RESULTS", subject, direct=True)
                return json.loads(stored.data or b"")
            with contextlib.suppress(TimeoutError):
                return json.loads((await results.next_msg(timeout=5)).data)


if __name__ == "__main__":
    workflow, run_id, text = sys.argv[1:]
    result = asyncio.run(submit_run(workflow, run_id, json.loads(text)))
    print(json.dumps(result))
    sys.exit(result["status"] != "succeeded")
