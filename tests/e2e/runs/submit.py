"""Submits JSON with nats-py and prints the result. Usage: WORKFLOW ID JSON"""

import asyncio
import os
import sys

import nats


async def main(workflow, run_id, input_json):
    client = await nats.connect(os.environ["NATS_URL"])
    results = await client.subscribe(f"hopwise.result.{workflow}.{run_id}")
    await client.jetstream().publish(f"hopwise.submit.{workflow}", input_json.encode(), headers={"Nats-Msg-Id": run_id})
    print((await results.next_msg(timeout=50)).data.decode())
    await client.close()


asyncio.run(main(*sys.argv[1:]))
