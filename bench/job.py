"""The jobs that every system runs, and their expected outputs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

STEPS = 10
IN_FLIGHT = 200

Item = dict[str, Any]
# chain: `size` sequential steps, each returning its input. fanout: `size` such steps in parallel.
# agent: one task of three model calls. parked: a run that stops at a question.
Kind = Literal["chain", "fanout", "agent", "parked"]


def create_item(size: int) -> Item:
    """About `size` bytes of JSON that compress poorly."""
    word_count = max(1, (size - 42) // 9)
    return {"id": 0, "role": "assistant", "text": " ".join(f"{i * 2654435761 % 2**32:08x}" for i in range(word_count))}


@dataclass(frozen=True)
class Job:
    kind: Kind
    size: int = STEPS
    item_bytes: int = 1024

    def get_expected_output(self, item: Item) -> object:
        return {"chain": item, "fanout": self.size, "agent": item["text"], "parked": None}[self.kind]


# Executes one run and returns its output.
RunFunction = Callable[[Job, Item], Awaitable[object]]
