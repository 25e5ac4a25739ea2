"""Reads a symbols file. A fault costs only the entry, or the part of it, that holds it."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import yaml
from _tickline_startup import PRESETS
from packaging.version import InvalidVersion, Version

from ._expressions import parse
from ._problems import HookError

if TYPE_CHECKING:
    from .._native import Level

_KEYS = (
    *("symbol", "handler", "name", "domain", "min_version", "max_version", "attributes", "caller_filter"),
    *("level", "device", "stream", "always", "requests", "preset"),
    # msServiceProfiler's keys that mean nothing here.
    *("trace", "need_locals"),
)
_LEVELS = {it.lower(): it for it in ("core", "normal", "detail", "verbose", "L0", "L1", "L2", "L3")}
_SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_SYMBOL = re.compile(r"(?P<module>[\w*]+(?:\.[\w*]+)*)\s*:\s*(?P<path>(?:[\w*]+\.)*\w+)")


@dataclass(frozen=True)
class Attribute:
    name: str
    text: str


@dataclass(frozen=True)
class Hook:
    """One entry. Those that would record the same are equal, whichever symbol led to the function."""

    module: str = field(compare=False)
    path: str = field(compare=False)
    place: str = field(compare=False)
    min_version: Version | None = field(compare=False)
    max_version: Version | None = field(compare=False)
    name: str
    domain: str
    level: Level
    handler: str | None
    attributes: tuple[Attribute, ...]
    caller: str | None
    device: bool
    stream: Attribute | None
    always: bool
    requests: bool

    @property
    def symbol(self) -> str:
        return f"{self.module}:{self.path}"

    def __str__(self) -> str:
        return f"{self.place}: {self.symbol}"


class _Entry(dict[Hashable, Any]):
    line = 0
    repeated: tuple[str, ...] = ()


class _Loader(yaml.SafeLoader):
    """Keeps lines, and leaves scalars as they were typed: the version 0.10 is not the number 0.1."""

    def construct_entry(self, node: yaml.MappingNode) -> _Entry:
        keys = [str(key.value) for key, _ in node.value]
        entry = _Entry(self.construct_mapping(node, deep=True))
        entry.line = node.start_mark.line + 1
        entry.repeated = tuple(key for key in keys if keys.count(key) > 1)
        return entry


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.construct_entry)
for _tag in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.yaml_constructors["tag:yaml.org,2002:str"])


class SymbolsFile:
    """Raises HookError if the file cannot be read at all."""

    def __init__(self, path: Path) -> None:
        self.hooks: list[Hook] = []
        self.presets: list[str] = []
        self.problems: list[str] = []
        entries = _load(path)
        for number, entry in enumerate(entries, 1):
            self._place = f"{path}:{entry.line}" if isinstance(entry, _Entry) else f"{path}, entry {number}"
            try:
                self._add(entry)
            except HookError as error:
                self._note(f"{error}; the entry is left out")
        if not entries:
            self.problems.append(f"{path} has no entries, so nothing is hooked")

    def _note(self, problem: str) -> None:
        self.problems.append(f"{self._place}: {problem}")

    def _add(self, entry: object) -> None:
        if not isinstance(entry, _Entry):
            raise HookError("expected `- symbol: module:function`, with a space after the first colon")
        self._check_keys(entry, _KEYS)
        if preset := _text(entry, "preset"):
            self.presets.append(_choice("preset", preset, PRESETS))
            if "symbol" not in entry:
                return
        symbol = _text(entry, "symbol")
        if symbol is None:
            raise HookError("there is no `symbol`")
        if not (parts := _SYMBOL.fullmatch(symbol)):
            raise HookError(f"`{symbol}` is not module:function or module:Class.method, with no `*` in the last name")
        stream = _text(entry, "stream")
        hook = Hook(
            module=parts["module"],
            path=parts["path"],
            place=self._place,
            min_version=_version(entry, "min_version"),
            max_version=_version(entry, "max_version"),
            name=_text(entry, "name") or parts["path"].rpartition(".")[2],
            domain=_text(entry, "domain") or "Default",
            level=cast("Level", _LEVELS[_choice("level", _text(entry, "level") or "normal", _LEVELS)]),
            handler=self._handler(_text(entry, "handler")),
            attributes=tuple(self._attributes(entry.get("attributes") or [])),
            caller=_text(entry, "caller_filter"),
            device=_switch(entry, "device"),
            stream=_attribute("stream", stream) if stream else None,
            always=_switch(entry, "always"),
            requests=_switch(entry, "requests"),
        )
        self.hooks.append(hook)

    def _check_keys(self, entry: _Entry, known: Collection[str]) -> None:
        if entry.repeated:
            raise HookError(f"`{entry.repeated[0]}` is given twice (is a `-` missing?)")
        for key in map(str, entry):
            if key not in known:
                close = get_close_matches(key.lower(), known, n=1)
                self._note(f"`{key}` is not a key" + (f" (is it `{close[0]}`?)" if close else ""))

    def _handler(self, text: str | None) -> str | None:
        if text is None or ":" in text:
            return text
        if text.lower() != "timer":
            self._note(f"the handler `{text}` is not module:function, so this is a plain span")
        return None

    def _attributes(self, items: object) -> Iterator[Attribute]:
        for item in items if isinstance(items, list) else [items]:
            try:
                if isinstance(item, _Entry):
                    self._check_keys(item, ("name", "expr"))
                    if (name := _text(item, "name")) and (text := _text(item, "expr")):
                        yield _attribute(name, text)
                        continue
                raise HookError("an attribute needs `name` and `expr`")
            except HookError as error:
                self._note(f"{error}; the attribute is left out")


def _load(path: Path) -> list[object]:
    try:
        documents = [it for it in yaml.load_all(path.read_bytes(), _Loader) if it is not None]
    except OSError as error:
        raise HookError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        raise HookError(f"{path}{_explain(error)}") from None
    except yaml.YAMLError as error:
        raise HookError(f"{path}: {str(error).splitlines()[0]} (save the file as UTF-8)") from None
    return [entry for it in documents for entry in (it if isinstance(it, list) else [it])]


def _explain(error: yaml.MarkedYAMLError) -> str:
    mark, problem = error.problem_mark, ", ".join(filter(None, (error.context, error.problem)))
    if mark is None:
        return f": {problem}"
    # An editor hides these blanks, and the parser may notice one only on the next line.
    nearby = (mark.buffer or "").splitlines()[max(mark.line - 1, 0) : mark.line + 1]
    odd = next((line for line in nearby if re.search(r"[^\S ]", line)), None)
    return f":{mark.line + 1}: {problem}" + (f" (YAML takes plain spaces, not tabs or others: {odd!r})" if odd else "")


def _text(entry: _Entry, key: str) -> str | None:
    value = entry.get(key)
    if value is not None and not isinstance(value, str):
        raise HookError(f"`{key}` must be one value, not a list or a map")
    return (value or "").strip() or None


def _choice(key: str, text: str, choices: Collection[str]) -> str:
    if text.lower() not in choices:
        raise HookError(f"`{key}` is `{text}`, and must be one of {', '.join(choices)}")
    return text.lower()


def _switch(entry: _Entry, key: str) -> bool:
    return _SWITCHES[_choice(key, _text(entry, key) or "false", _SWITCHES)]


def _version(entry: _Entry, key: str) -> Version | None:
    text = _text(entry, key)
    try:
        return Version(text) if text else None
    except InvalidVersion:
        raise HookError(f"`{key}` is `{text}`, which is not a version such as 0.9.1") from None


def _attribute(name: str, text: str) -> Attribute:
    try:
        # It is compiled again for each function that it is read from.
        parse(text, lambda: None)
    except HookError as error:
        raise HookError(f"{name}: `{text}`: {error}") from None
    return Attribute(name, text)
