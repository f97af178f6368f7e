"""LangGraph with its PostgreSQL checkpointer and `durability="sync"`, in two application processes."""

import itertools
import json
import operator
import os
import uuid
from typing import Annotated, Any, TypedDict

import aiohttp
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from job import STEPS, Item, Job, RunFunction
from stack import Stack

# Each process has several checkpointers, so that one checkpointer's lock is not the bottleneck.
SAVER_COUNT = 10
ECHO = {"name": "echo", "description": "Returns its arguments.", "parameters": {"type": "object"}}


class Chain(TypedDict):
    item: Item


class Fanout(TypedDict):
    size: int
    item: Item
    results: Annotated[list[Item], operator.add]
    count: int


class Conversation(TypedDict):
    messages: Annotated[list[dict[str, Any]], operator.add]


def build_chain() -> StateGraph:
    async def echo(state: Chain) -> Chain:
        return {"item": state["item"]}

    return StateGraph(Chain).add_sequence([(f"s{i}", echo) for i in range(STEPS)]).add_edge(START, "s0")


def build_fanout() -> StateGraph:
    async def echo(item: Item) -> dict[str, list[Item]]:
        return {"results": [item]}

    async def join(state: Fanout) -> dict[str, int]:
        return {"count": len({result["id"] for result in state["results"]})}

    def send_items(state: Fanout) -> list[Send]:
        return [Send("echo", {**state["item"], "id": i}) for i in range(state["size"])]

    graph = StateGraph(Fanout).add_node(echo).add_node(join).add_edge("echo", "join")
    return graph.add_conditional_edges(START, send_items)


def build_agent() -> StateGraph:
    """Calls the model with aiohttp, which costs far less than LangChain's model classes."""
    http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def call_model(state: Conversation) -> Conversation:
        request = {"model": "mock", "stream": True, "tools": [{"type": "function", "function": ECHO}], **state}
        async with http.post(f"{os.environ['BENCH_MODEL_URL']}/chat/completions", json=request) as response:
            chunks = [json.loads(line[6:]) async for line in response.content if line.startswith(b"data: {")]
        return {"messages": [chunks[0]["choices"][0]["delta"]]}

    async def call_tool(state: Conversation) -> Conversation:
        (call,) = state["messages"][-1]["tool_calls"]
        return {"messages": [{"role": "tool", "tool_call_id": call["id"], "content": call["function"]["arguments"]}]}

    graph = (
        StateGraph(Conversation)
        .add_node("model", call_model)
        .add_node("tool", call_tool)
        .add_edge(START, "model")
        .add_edge("tool", "model")
    )
    return graph.add_conditional_edges("model", lambda state: "tool" if "tool_calls" in state["messages"][-1] else END)


def start_system(stack: Stack) -> None:
    stack.env["LANGSMITH_TRACING"] = "false"
    stack.start_postgres()
    for _ in range(2):
        stack.start_client("worker")


async def connect() -> RunFunction:
    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    pool = AsyncConnectionPool(os.environ["BENCH_URL"], min_size=SAVER_COUNT, open=False, kwargs=settings)
    await pool.open(wait=True)
    savers = [AsyncPostgresSaver(pool) for _ in range(SAVER_COUNT)]
    await savers[0].setup()
    graphs = {
        kind: itertools.cycle([graph.compile(checkpointer=saver) for saver in savers])
        for kind, graph in {"chain": build_chain(), "fanout": build_fanout(), "agent": build_agent()}.items()
    }

    async def execute_run(job: Job, item: Item) -> object:
        async def invoke(**state: object) -> dict[str, Any]:
            config = {"configurable": {"thread_id": str(uuid.uuid4())}}
            return await next(graphs[job.kind]).ainvoke(state, config, durability="sync")

        if job.kind == "agent":
            messages = [{"role": "system", "content": "Use the tool."}, {"role": "user", "content": item["text"]}]
            return (await invoke(messages=messages))["messages"][-1]["content"]
        if job.kind == "fanout":
            return (await invoke(size=job.size, item=item))["count"]
        return (await invoke(item=item))["item"]

    return execute_run
