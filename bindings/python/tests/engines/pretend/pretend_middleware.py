"""A fault for an API server, which a client asks for with the header `x-block-the-loop`."""

import time
from typing import Any


def write_access_log() -> None:
    time.sleep(1)


class BlockingLog:
    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if b"x-block-the-loop" in dict(scope.get("headers", ())):
            write_access_log()
        await self._app(scope, receive, send)
