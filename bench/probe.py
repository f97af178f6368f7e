"""Submits small runs at a fixed rate until stdin has a line, and then prints their latencies as JSON.

The load is open-loop: a latency counts from the scheduled start, so a stall affects every run that it delays.
"""

import asyncio
import itertools
import json
import os
import sys
import time

import nats
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from job import create_item
from systems.hopwise import get_output

# A run without a result this long after the load has stopped counts with its latency so far.
DRAIN_TIMEOUT = 30
RETRY_DELAY = 0.05


async def run_probes(runs_per_second: float) -> None:
    connection = await nats.connect(os.environ["NATS_URL"])
    jetstream, item = connection.jetstream(), create_item(1024)
    start_times: dict[int, float] = {}
    latencies: list[float] = []
    errors: list[str] = []

    async def record_result(message: Msg) -> None:
        result = json.loads(message.data)
        index = int(result["run"].removeprefix("probe-"))
        if index in start_times:
            latencies.append(time.perf_counter() - start_times.pop(index))
        if result["status"] != "succeeded" or get_output(result) != item | {"id": index}:
            errors.append(f"unexpected result: {result!r:.300}")

    async def submit_run(index: int) -> None:
        payload, headers = json.dumps(item | {"id": index}).encode(), {"Nats-Msg-Id": f"probe-{index}"}
        while index in start_times:
            try:
                await jetstream.publish("hopwise.submit.probe", payload, headers=headers)
                return
            except NatsError:
                await asyncio.sleep(RETRY_DELAY)

    await connection.subscribe("hopwise.result.probe.*", cb=record_result)
    stop_request = asyncio.create_task(asyncio.to_thread(sys.stdin.readline))
    print("{}", flush=True)
    start_time, submissions = time.perf_counter(), []
    for index in itertools.count():
        scheduled_time = start_time + index / runs_per_second
        await asyncio.sleep(scheduled_time - time.perf_counter())
        if stop_request.done():
            break
        start_times[index] = scheduled_time
        submissions.append(asyncio.create_task(submit_run(index)))
    while start_times and time.perf_counter() < scheduled_time + DRAIN_TIMEOUT:
        await asyncio.sleep(RETRY_DELAY)
    if start_times:
        errors.append(f"{len(start_times)} small runs have no result")
    latencies += [time.perf_counter() - started for started in start_times.values()]
    print(json.dumps({"latencies": latencies, "errors": errors[:3]}), flush=True)
