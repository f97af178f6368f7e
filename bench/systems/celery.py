"""Celery with late acks and two solo workers, on Redis with `appendfsync always`."""

import asyncio
import json
import os
import uuid

import redis.asyncio
from celery import Celery, chain, chord

from job import Item, Job, RunFunction
from stack import Stack, ensure_installed, find_free_port, wait_for_port

URL = os.environ.get("BENCH_URL")
app = Celery("bench", broker=URL, backend=URL)
app.conf.update(
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    worker_prefetch_multiplier=128,
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
)


@app.task(name="echo")
def echo(item: Item) -> Item:
    return item


@app.task(name="join")
def join(results: list[Item]) -> int:
    return len({result["id"] for result in results})


def start_system(stack: Stack) -> None:
    port = find_free_port()
    (stack.directory / "redis").mkdir()
    settings = f"--bind 127.0.0.1 --port {port} --dir redis --appendonly yes --appendfsync always"
    stack.spawn("server", ensure_installed("redis-server"), *settings.split())
    wait_for_port(port)
    stack.env["BENCH_URL"] = f"redis://127.0.0.1:{port}/0"
    for _ in range(2):
        stack.start_worker()
    stack.start_client("load")
    stack.run_load(Job("chain", 2), concurrency=10, runs=10)


def run_worker() -> None:
    options = "--pool=solo --concurrency=1 --loglevel=ERROR --without-gossip --without-mingle --without-heartbeat"
    app.worker_main(["worker", f"--hostname={uuid.uuid4().hex}@localhost", *options.split()])


async def connect() -> RunFunction:
    # One subscription to the result backend's channel replaces 200 blocking get() calls.
    results = redis.asyncio.from_url(URL, socket_timeout=None).pubsub(ignore_subscribe_messages=True)
    await results.psubscribe("celery-task-meta-last-*")
    pending_runs: dict[str, asyncio.Future[object]] = {}

    async def receive_results() -> None:
        async for message in results.listen():
            meta = json.loads(message["data"])
            if future := pending_runs.pop(meta["task_id"], None):
                future.set_result(meta["result"])

    listener = asyncio.create_task(receive_results())

    async def execute_run(job: Job, item: Item) -> object:
        if listener.done():
            listener.result()
        final_task_id = f"last-{uuid.uuid4()}"
        future = pending_runs[final_task_id] = asyncio.get_running_loop().create_future()
        if job.kind == "fanout":
            chord([echo.s({**item, "id": i}) for i in range(job.size)], join.s()).apply_async(task_id=final_task_id)
        else:
            chain(echo.s(item), *(echo.s() for _ in range(job.size - 1))).apply_async(task_id=final_task_id)
        return await future

    return execute_run
