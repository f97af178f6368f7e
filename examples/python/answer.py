"""Answers a question and prints the verdict: answer.py ID NAME JSON.

The JSON is {"approve": true}, {"approve": false} or {"value": ...}. A question's id is in its
message on hopwise.question.<workflow>.<id>, and in `hopwise questions`.
"""

import asyncio
import json
import sys
from typing import Any

from connection import NAMESPACE, connect


async def answer_question(question_id: str, name: str, decision: dict[str, Any]) -> dict[str, Any]:
    async with await connect() as nats:
        verdicts = await nats.subscribe(f"{NAMESPACE}.verdict.{question_id}")
        await nats.jetstream().publish(
            f"{NAMESPACE}.answer.{question_id}", json.dumps({**decision, "by": name}).encode()
        )
        # The answer is stored. The verdict reports whether it was valid and was the first answer.
        return json.loads((await verdicts.next_msg(timeout=30)).data)


if __name__ == "__main__":
    question_id, name, text = sys.argv[1:]
    verdict = asyncio.run(answer_question(question_id, name, json.loads(text)))
    print(json.dumps(verdict))
    sys.exit(bool(verdict["refused"]))
