"""What the API server and the schedulers must agree on about requests."""

from __future__ import annotations

from typing import Any

import tickline


def is_health_check(request_id: str) -> bool:
    return request_id.startswith("HEALTH_CHECK")


def end(request: tickline.Request, reason: dict[str, Any] | None) -> None:
    """`reason` is a finish reason as JSON. An abort has a status code unless the client asked for it."""
    if not reason or reason["type"] != "abort":
        request.finished()
    elif reason.get("status_code"):
        request.failed()
    else:
        request.cancelled()
