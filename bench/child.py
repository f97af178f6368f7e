"""The entry point of a stack's Python processes: `child.py client|worker SYSTEM`, `model PORT` or `probe RATE`.

A client reads one load request per line from stdin, checks the output of every run, and responds on stdout.
"""

import asyncio
import json
import sys
import time
from importlib import import_module
from typing import Any

import uvloop

import model_server
from job import Job, RunFunction, create_item


async def execute_load(run: RunFunction, job: Job, concurrency: int, runs: int, seconds: float) -> dict[str, Any]:
    """Keeps `concurrency` runs in flight until `runs` have started or `seconds` have elapsed."""
    item = create_item(job.item_bytes)
    expected = job.get_expected_output(item)
    latencies: list[float] = []
    run_indexes = iter(range(runs))
    start_time = time.perf_counter()

    async def run_sequentially() -> None:
        for _ in run_indexes:
            started = time.perf_counter()
            if started - start_time > seconds:
                return
            output = await run(job, item)
            if output != expected:
                raise ValueError(f"{job} returned an unexpected output: {output!r:.300}")
            latencies.append(time.perf_counter() - started)

    await asyncio.gather(*(run_sequentially() for _ in range(concurrency)))
    return {"latencies": latencies, "seconds": time.perf_counter() - start_time}


async def run_client(system: str) -> None:
    response_stream, sys.stdout = sys.stdout, sys.stderr
    run = await import_module(f"systems.{system}").connect()
    print("{}", file=response_stream, flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        request = json.loads(line)
        print(
            json.dumps(await execute_load(run, Job(**request.pop("job")), **request)), file=response_stream, flush=True
        )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["client", system]:
            uvloop.run(run_client(system))
        case ["worker", system]:
            import_module(f"systems.{system}").run_worker()
        case ["probe", runs_per_second]:
            uvloop.run(import_module("probe").run_probes(float(runs_per_second)))
        case ["model", port]:
            uvloop.run(model_server.serve_model("127.0.0.1", int(port)))
