"""The tokenizer manager, which records each request's arrival and end, and the chunks of those that are streamed."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

import tickline

from ...._native import Call
from .. import _http
from .._shared import Handling, name_process
from ._requests import end, is_health_check


class _Generation:
    """One call of `generate_request`, which may have several prompts, and several samples of each."""

    def __init__(self, asked: Any) -> None:
        self.asked = asked
        self.sent: dict[str, int] = {}
        """The tokens so far of each sequence that has arrived and not ended."""
        self.whole: tickline.Request | None = None
        """With `n>1`, SGLang gives its sequences unrelated ids, and all of them count as this one request."""
        self.prompt_tokens = 0

    def dispatch(self, tokenized: Any, model: str) -> None:
        prompt_tokens = len(tokenized.input_ids or ())
        if is_health_check(tokenized.rid):
            return
        if getattr(self.asked, "parallel_sample_num", 1) == 1:
            _http.arrive(tickline.Request(tokenized.rid), prompt_tokens, None, model)
        elif tokenized.sampling_params.max_new_tokens == 0:
            # Each prompt is first sent alone, to fill the cache.
            self.prompt_tokens += prompt_tokens
            return
        elif self.whole is None:
            self.whole = tickline.Request(tokenized.rid)
            _http.arrive(self.whole, self.prompt_tokens, None, model)
        self.sent[tokenized.rid] = 0

    def send(self, item: Any) -> None:
        for output in item if isinstance(item, list) else (item,):
            facts = output["meta_info"]
            sequence = facts["id"]
            if sequence not in self.sent:
                continue
            request = self.whole or tickline.Request(sequence)
            # The scheduler counts the tokens of a single sequence that is not streamed.
            if self.whole or getattr(self.asked, "stream", False):
                request.tokens(facts["completion_tokens"] - self.sent[sequence])
                self.sent[sequence] = facts["completion_tokens"]
            if reason := facts["finish_reason"]:
                del self.sent[sequence]
                if not (self.whole and self.sent):
                    end(request, reason)
                    _http.answered()

    def give_up(self, has_failed: bool) -> None:
        for sequence in self.sent:
            request = self.whole or tickline.Request(sequence)
            (request.failed if has_failed else request.cancelled)()


_generation: ContextVar[_Generation | None] = ContextVar("tickline_generation", default=None)


def start(call: Call) -> Handling:
    name_process("api server")
    yield


def start_detokenizer(call: Call) -> Handling:
    name_process("detokenizer")
    yield


def generate(call: Call) -> Handling:
    generation = _Generation(call.arguments["obj"])
    _generation.set(generation)
    call.on_item = generation.send
    try:
        yield
    except BaseException as error:
        # SGLang has no exception of its own for a client that has left.
        generation.give_up(has_failed=isinstance(error, Exception) and "disconnected from the client" not in str(error))
        raise


def dispatch(call: Call) -> Handling:
    if generation := _generation.get():
        tokenized = call.args[1]
        for one in tokenized if isinstance(tokenized, list) else (tokenized,):
            generation.dispatch(one, call.this.served_model_name)
    yield from ()
