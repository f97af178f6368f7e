"""DBOS on PostgreSQL, with steps run in two application processes: five times the rate of its queues."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

from job import IN_FLIGHT, Item, Job, RunFunction
from stack import Stack


@DBOS.step()
def echo(item: Item) -> Item:
    return item


@DBOS.step()
async def echo_async(item: Item) -> Item:
    return item


@DBOS.workflow()
def chain(size: int, item: Item) -> Item:
    for _ in range(size):
        item = echo(item)
    return item


@DBOS.workflow()
async def fanout(size: int, item: Item) -> int:
    results = await asyncio.gather(*(echo_async({**item, "id": i}) for i in range(size)))
    return len({result["id"] for result in results})


def start_system(stack: Stack) -> None:
    stack.start_postgres()
    for _ in range(2):
        stack.start_client("worker")


def launch_dbos() -> None:
    database = {"system_database_url": os.environ["BENCH_URL"], "sys_db_pool_size": 20}
    DBOS(config={"name": "bench", "log_level": "ERROR", "executor_id": str(os.getpid()), **database})
    DBOS.listen_queues([])
    DBOS.launch()


async def connect() -> RunFunction:
    threads = ThreadPoolExecutor(IN_FLIGHT)
    await asyncio.to_thread(launch_dbos)

    async def execute_run(job: Job, item: Item) -> object:
        if job.kind == "fanout":
            return await fanout(job.size, item)
        return await asyncio.get_running_loop().run_in_executor(threads, chain, job.size, item)

    return execute_run
