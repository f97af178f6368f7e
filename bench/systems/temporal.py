"""Temporal's development server on SQLite with full syncs and its rate limits lifted. Production uses other stores."""

import asyncio
import os
import uuid
from datetime import timedelta

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from job import Item, Job, RunFunction
from stack import Stack, ensure_installed, find_free_port, wait_for_port

# A workflow fails with 2,000 activities pending.
FANOUT_WINDOW = 500
PRAGMAS = ["journal_mode=WAL", "synchronous=FULL", "cache_size=-65536"]
RATE_LIMITS = [
    "frontend.rps",
    "frontend.namespaceRPS",
    "frontend.namespaceCount",
    "frontend.persistenceMaxQPS",
    "history.rps",
    "history.persistenceMaxQPS",
    "history.transferProcessorMaxPollRPS",
    "matching.rps",
    "matching.persistenceMaxQPS",
]
SETTINGS = [
    *(f"{limit}=100000" for limit in RATE_LIMITS),
    "system.enableActivityEagerExecution=true",
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
]


@activity.defn
async def echo(item: Item) -> Item:
    return item


async def run_step(item: Item) -> Item:
    return await workflow.execute_activity(echo, item, start_to_close_timeout=timedelta(seconds=120))


@workflow.defn(name="chain")
class Chain:
    @workflow.run
    async def run(self, size: int, item: Item) -> Item:
        for _ in range(size):
            item = await run_step(item)
        return item


@workflow.defn(name="fanout")
class Fanout:
    @workflow.run
    async def run(self, size: int, item: Item) -> int:
        semaphore = asyncio.Semaphore(FANOUT_WINDOW)

        async def run_item(index: int) -> Item:
            async with semaphore:
                return await run_step({**item, "id": index})

        return len({result["id"] for result in await asyncio.gather(*map(run_item, range(size)))})


def start_system(stack: Stack) -> None:
    port = find_free_port()
    (stack.directory / "db").mkdir()
    stack.env |= {"BENCH_URL": f"127.0.0.1:{port}", "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    stack.spawn(
        "server",
        ensure_installed("temporal"),
        *f"server start-dev --db-filename=db/t.db --headless --ip=127.0.0.1 --port={port} --log-level=error".split(),
        *(f"--sqlite-pragma={pragma}" for pragma in PRAGMAS),
        *(f"--dynamic-config-value={setting}" for setting in SETTINGS),
    )
    wait_for_port(port)
    stack.start_worker()
    stack.start_client("load")
    stack.run_load(Job("chain", 1), runs=1)


async def connect_client() -> Client:
    # The port opens before the service behind it does.
    for _ in range(50):
        try:
            return await Client.connect(os.environ["BENCH_URL"])
        except RuntimeError:
            await asyncio.sleep(0.2)
    raise TimeoutError("Temporal's frontend did not start")


def run_worker() -> None:
    async def serve() -> None:
        await Worker(
            await connect_client(),
            task_queue="bench",
            workflows=[Chain, Fanout],
            activities=[echo],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_cached_workflows=2000,
            max_concurrent_workflow_tasks=500,
            max_concurrent_activities=1000,
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(16),
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(16),
        ).run()

    uvloop.run(serve())


async def connect() -> RunFunction:
    client = await connect_client()

    async def execute_run(job: Job, item: Item) -> object:
        return await client.execute_workflow(job.kind, args=[job.size, item], id=str(uuid.uuid4()), task_queue="bench")

    return execute_run
