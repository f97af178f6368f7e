"""Connects as Hopwise's own programs do, from NATS_URL, NATS_USER and NATS_PASSWORD."""

import os

import nats
from nats.aio.client import Client

NAMESPACE = os.environ.get("HOPWISE_NAMESPACE", "hopwise")


async def connect() -> Client:
    user = os.environ.get("NATS_USER")
    return await nats.connect(
        os.environ.get("NATS_URL", "nats://127.0.0.1:4222").split(","),
        user=user,
        password=os.environ.get("NATS_PASSWORD"),
        # A role may read only the replies under its own name.
        inbox_prefix=f"_INBOX.{user}" if user else "_INBOX",
    )
