"""The steps of an engine that may schedule a batch while earlier ones are still on the device."""

from __future__ import annotations

from collections import deque
from typing import Any

import tickline

from .._problems import HookError

# Far more than any pipeline has stages.
_MOST_IN_FLIGHT = 256


class Steps:
    """A step belongs to the batch whose output it ends with, and begins when the batch before it has been collected.

    So a step takes as long as its batch keeps the engine waiting, whenever that batch was scheduled. Batches are counted
    while nothing records too, which keeps their numbers equal in all processes.
    """

    __slots__ = ("_collected", "_replica", "in_flight", "step")

    def __init__(self, replica: int | None = None) -> None:
        self.step: tickline.Span | None = None
        self.in_flight: deque[tuple[Any, int]] = deque()
        self._collected = 0
        self._replica = replica

    def begin(self) -> None:
        """Begins the step of the oldest batch in flight, or else of the one that is about to be scheduled."""
        self.step = step = tickline.step("step", self._collected, replica=self._replica).__enter__()
        if step and self.in_flight:
            step.batch(*self.in_flight[0])

    def launch(self, scheduled: Any, decode_tokens: int) -> None:
        """A batch has been scheduled. The arguments are those of `Span.batch`."""
        in_flight = self.in_flight
        in_flight.append((scheduled, decode_tokens))
        if self.step is None:
            self.begin()
        elif len(in_flight) == 1:
            self.step.batch(scheduled, decode_tokens)
        elif len(in_flight) > _MOST_IN_FLIGHT:
            self.end()
            raise HookError("the engine collects its batches in code that is not hooked")

    def collect(self) -> None:
        """The output of the oldest batch has been processed."""
        self.end()
        if not self.in_flight:
            raise HookError("the engine schedules its batches in code that is not hooked")
        self.in_flight.popleft()
        self._collected += 1

    def end(self) -> None:
        if (step := self.step) is not None:
            self.step = None
            step.__exit__(None, None, None)
