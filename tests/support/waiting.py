"""Waiting on a condition, with a deadline that only a failing test reaches."""

import asyncio
import time

DEADLINE = 60
POLL = 0.01


def until(condition, what="the condition"):
    deadline = time.monotonic() + DEADLINE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(POLL)
    return result


async def eventually(condition, what="the condition"):
    return await asyncio.to_thread(until, condition, what)
