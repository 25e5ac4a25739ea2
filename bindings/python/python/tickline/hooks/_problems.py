"""Says once what went wrong, and keeps it from the program."""

from __future__ import annotations

from .._native import log

_reported: set[str] = set()


class HookError(Exception):
    """A fault whose message is all that the user needs."""


def report(subject: str, problem: str | BaseException) -> None:
    """Logs a subject's first problem."""
    if subject not in _reported:
        _reported.add(subject)
        log(f"{subject}: {describe(problem)}")


def describe(problem: str | BaseException) -> str:
    if isinstance(problem, str | HookError):
        return str(problem)
    # An exception's other arguments may be tensors, whose text would wait for the device.
    text = str(problem) if all(isinstance(it, str | int) for it in problem.args) else ""
    return " ".join(f"{type(problem).__name__}: {text}".split()).removesuffix(":")


class Reporting:
    """Reports an exception in its block, in place of raising it."""

    def __init__(self, subject: str) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        report(self._subject, error)
        return True
