"""The functions that record. `implement` replaces each with native code; only `torch.compile` runs the bodies here."""

from __future__ import annotations

from contextlib import nullcontext

from ._wrapping import implement

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, SupportsIndex

    from ._native import Level, Span


class _Traced:
    """A span inside a compiled graph, where there is no moment at which to record it."""

    def __bool__(self) -> bool:
        return False

    def record(self, key: str, value: object) -> None: ...

    def requests(self, members: Iterable[object]) -> None: ...

    def batch(self, scheduled: object, /, decode_tokens: int = 1) -> None: ...


def _traced() -> Any:
    return nullcontext(_Traced())


@implement
def span(name: str, /, *, domain: str = "", level: Level = "normal", **fields: object) -> Span:
    """A span that lasts for a `with`, which may hold an `await`.

    A field is a `str`, a `bool`, an `int`, a `float` or a NumPy scalar. `None` is left out, and of anything else only the
    name of its type is recorded.
    """
    traced: Span = _traced()
    return traced


@implement
def device_span(
    name: str, /, *, stream: object = None, domain: str = "", level: Level = "normal", **fields: object
) -> Span:
    """A span that is timed on the GPU too, without waiting for it.

    `stream` is a `torch.cuda.Stream` or a CUDA stream's handle, and by default torch's current one. Where torch is not using
    CUDA, it is a plain span.
    """
    traced: Span = _traced()
    return traced


@implement
def step(name: str, number: SupportsIndex, /, **fields: object) -> Span:
    """One turn of a server's loop, for a `with`. Its number decides whether sampling keeps the spans inside it."""
    traced: Span = _traced()
    return traced


@implement
def event(name: str, /, *, domain: str = "", level: Level = "normal", **fields: object) -> None:
    """Marks a moment."""


@implement
def counter(name: str, value: object, /, *, domain: str = "", level: Level = "normal") -> None:
    """Sets a number that is drawn as a curve."""
