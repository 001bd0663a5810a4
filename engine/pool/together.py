"""Runs a shard's tasks so that none of them can die unseen."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def until_one_fails(*work: Coroutine[Any, Any, Any]) -> None:
    """Returns when all have ended. The first failure cancels the others, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            for one in work:
                group.create_task(one)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
