"""Wraps an async generator in another, which has no `yield from` to do it with."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Awaitable, Callable
    from contextlib import AbstractContextManager
    from typing import Any

    Items = AsyncGenerator[Any, Any]
    Drive = Callable[[Awaitable[Any]], Awaitable[Any]]


def forwarding(begin: Callable[..., AbstractContextManager[tuple[Items, Drive]]]) -> Callable[..., Items]:
    """`begin` takes the call's arguments. It gives the inner generator, and what each resumption of that goes through."""

    async def run(*args: Any, **kwargs: Any) -> Items:
        with begin(*args, **kwargs) as (items, drive):
            resumption = _first_resumption(items)
            while True:
                try:
                    item = await drive(resumption)
                except StopAsyncIteration:
                    return
                try:
                    resumption = items.asend((yield item))
                except BaseException as error:  # noqa: BLE001
                    resumption = items.athrow(error)

    return run


def _first_resumption(items: Items) -> Awaitable[Any]:
    """Starts it unseen by the event loop, which at its end would close it and its wrapper at the same time."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return items.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
