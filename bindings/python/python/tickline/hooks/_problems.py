"""Says once what went wrong, and keeps it from the program."""

from __future__ import annotations

from .. import _native

_reported: set[str] = set()


class HookError(Exception):
    """A fault whose message is all that the user needs."""


def report(subject: str, problem: str | BaseException) -> None:
    """Logs a subject's first problem."""
    if subject not in _reported:
        _reported.add(subject)
        _native.log(f"{subject}: {describe(problem)}")


def warn(subject: str, problem: str | BaseException, spoils_requests: bool) -> None:
    """Has the report show a problem. An exception's message may hold a user's text, so only its type is recorded."""
    _native.warn(
        f"{subject}: {problem if isinstance(problem, str | HookError) else type(problem).__name__}", spoils_requests
    )


def describe(problem: str | BaseException) -> str:
    if isinstance(problem, str | HookError):
        return str(problem)
    # An exception's other arguments may be tensors, whose text would wait for the device.
    text = str(problem) if all(isinstance(it, str | int) for it in problem.args) else ""
    return " ".join(f"{type(problem).__name__}: {text}".split()).removesuffix(":")
