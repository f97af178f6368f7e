"""Validates `[api, "request" or "event", value]` rows on stdin against the official SDKs' types.

Prints a JSON list with each row's validation error, or null.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

from anthropic.types import RawMessageStreamEvent, message_create_params
from openai.types.chat import ChatCompletionChunk, completion_create_params
from openai.types.responses import ResponseStreamEvent, response_create_params
from pydantic import TypeAdapter, ValidationError

ADAPTERS: dict[tuple[str, str], TypeAdapter[Any]] = {
    ("openai-chat", "request"): TypeAdapter(completion_create_params.CompletionCreateParamsStreaming),
    ("openai", "request"): TypeAdapter(response_create_params.ResponseCreateParamsStreaming),
    ("anthropic", "request"): TypeAdapter(message_create_params.MessageCreateParamsStreaming),
    ("openai-chat", "event"): TypeAdapter(ChatCompletionChunk),
    ("openai", "event"): TypeAdapter(ResponseStreamEvent),
    ("anthropic", "event"): TypeAdapter(RawMessageStreamEvent),
}


def materialize_iterators(value: Any) -> Any:
    """Pydantic validates an `Iterable` field only when it is iterated."""
    if isinstance(value, dict):
        return {key: materialize_iterators(item) for key, item in value.items()}
    if isinstance(value, list | Iterator):
        return [materialize_iterators(item) for item in value]
    return value


def validate_row(api: str, kind: str, value: Any) -> str | None:
    try:
        accepted = materialize_iterators(ADAPTERS[api, kind].validate_python(value))
    except ValidationError as error:
        return str(error)
    # Validation drops the keys that a type does not declare, which the API would reject.
    return f"only these keys are declared: {accepted}" if kind == "request" and accepted != value else None


json.dump([validate_row(*row) for row in json.load(sys.stdin)], sys.stdout)
