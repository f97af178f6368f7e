"""The mock model's roles in `workflows/*/`. The first word of an agent's instructions selects the function.

A role receives the prompt and the previous tool results, and returns an answer or tool calls.
"""

import json
import re
from collections.abc import Callable
from typing import Any

# A worker accepts at most 1,024 tool calls in one reply.
MAX_CALLS_PER_TURN = 500

ToolCalls = list[tuple[str, dict[str, Any]]]
Role = Callable[[str, list[str]], str | ToolCalls]


def extract_numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]


def count(prompt: str, _results: list[str]) -> str:
    """Returns the highest number plus one, so that an output counts the calls that processed it."""
    return str(max(extract_numbers(prompt)) + 1)


def review(prompt: str, _results: list[str]) -> str:
    draft, expected = extract_numbers(prompt)
    return json.dumps({"approved": draft == expected, "issues": [] if draft == expected else ["Count on."]})


def review_all(prompt: str, _results: list[str]) -> str:
    """Rejects each item that has been incremented only once."""
    issues = [
        {"index": index, "issue": "Count on."}
        for index, item in enumerate(extract_numbers(prompt))
        if item == index + 1
    ]
    return json.dumps({"approved": not issues, "issues": issues})


def classify(_prompt: str, _results: list[str]) -> str:
    return json.dumps({"scene": "classified"})


def delegate(prompt: str, results: list[str]) -> str | ToolCalls:
    tasks = range(len(results), int(prompt))[:MAX_CALLS_PER_TURN]
    calls: ToolCalls = [("delegate_to_counter", {"task": str(number)}) for number in tasks]
    return calls or json.dumps([extract_numbers(result)[0] for result in results])


def hand_off(prompt: str, _results: list[str]) -> str | ToolCalls:
    completed_count, expected = extract_numbers(prompt)
    peer = "handoff_to_ping" if completed_count % 2 else "handoff_to_pong"
    return (
        str(completed_count)
        if completed_count == expected
        else [(peer, {"task": f"{completed_count + 1} of {expected}"})]
    )


def loop(prompt: str, results: list[str]) -> str | ToolCalls:
    completed_count = extract_numbers(results[-1])[0] if results else 0
    return str(completed_count) if completed_count == int(prompt) else [("echo", {"done": completed_count + 1})]


def remember(prompt: str, results: list[str]) -> str | ToolCalls:
    """Writes an entry, then reads it or searches for it, and answers with what it found."""
    operation, number = prompt.split()
    key = f"note{number}x"
    if not results:
        return [("notes_write", {"key": key, "value": number})]
    if len(results) == 1:
        return [("notes_read", {"key": key}) if operation == "read" else ("notes_search", {"query": key})]
    return " ".join(re.findall(r'"value":"(\d+)"', results[-1])) or results[-1]


def measure(prompt: str, _results: list[str]) -> str:
    return str(len(prompt))


def repeat(prompt: str, _results: list[str]) -> str:
    return "x" * int(prompt)


def call(prompt: str, results: list[str]) -> str | ToolCalls:
    """Makes the call that the JSON `prompt` describes, and reports whether its result has the expected text."""
    request = json.loads(prompt)
    if not results:
        return [(request["tool"], request["arguments"])]
    return "found" if request["expected"] in results[0] else results[0][:500]


ROLES: dict[str, Role] = {
    role.__name__: role
    for role in (count, review, review_all, delegate, hand_off, loop, remember, measure, repeat, call)
}


def create_reply(messages: list[dict[str, Any]], turn: int) -> tuple[dict[str, Any], str]:
    # A route's classifier has Hopwise's own instructions.
    role = ROLES.get(messages[0]["content"].split()[0], classify)
    reply = role(messages[1]["content"], [message["content"] for message in messages if message["role"] == "tool"])
    if isinstance(reply, str):
        return {"content": reply}, "stop"
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in reply]
    calls = [
        {"index": index, "id": f"call_{turn + index}", "type": "function", "function": function}
        for index, function in enumerate(functions)
    ]
    return {"tool_calls": calls}, "tool_calls"
