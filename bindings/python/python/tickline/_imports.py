"""Calls back when a module has been imported, without importing it.

This is loaded at the start of every Python process that is being profiled, so it imports next to nothing.
"""

from __future__ import annotations

import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Callback = Callable[[ModuleType], object]

_watches: list[tuple[str, Callback]] = []
_executing: set[str] = set()


def when_imported(pattern: str, callback: Callback) -> None:
    """Runs `callback(module)` after each execution of a module whose name matches, and now for those already loaded.

    A `*` in the pattern stands for any text, dots included. A callback that raises is logged, and the import goes on.
    """
    _watches.append((pattern, callback))
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    for name, module in sys.modules.copy().items():
        if module is None or not matches(pattern, name):
            continue
        spec = getattr(module, "__spec__", None)
        if spec is None or not getattr(spec, "_initializing", False):
            _call(callback, name, module)
        elif name not in _executing:
            _call_when_initialized(callback, spec)


def matches(pattern: str, name: str) -> bool:
    """Whether `name` fits a pattern in which `*` stands for any text."""
    if "*" not in pattern:
        return pattern == name
    first, *middle, last = pattern.split("*")
    if not name.startswith(first):
        return False
    rest = name[len(first) :]
    for part in filter(None, middle):
        _, found, rest = rest.partition(part)
        if not found:
            return False
    return rest.endswith(last)


def _call(callback: Callback, name: str, module: ModuleType) -> None:
    try:
        callback(module)
    except Exception as error:  # noqa: BLE001
        from ._native import log

        log(f"could not attach to {name}: {type(error).__name__}: {error}")


def _call_when_initialized(callback: Callback, spec: ModuleSpec) -> None:
    """Waits for an import that began before anyone watched it. Its only sign of ending is a flag on the spec."""
    before = type(spec)

    def set_attribute(self: ModuleSpec, key: str, value: object) -> None:
        before.__setattr__(self, key, value)
        if key == "_initializing" and not value:
            self.__class__ = before
            if (module := sys.modules.get(self.name)) is not None:
                _call(callback, self.name, module)

    spec.__class__ = type(before.__name__, (before,), {"__setattr__": set_attribute})


class _Loader:
    """Stands in for a spec's loader until the module is executed, and then puts the real one back."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec: Any = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._loader)

    def exec_module(self, module: ModuleType) -> None:
        name = self._spec.name
        if self._spec.loader is self:
            self._spec.loader = self._loader
        if getattr(module, "__loader__", None) is self:
            module.__loader__ = self._loader
        _executing.add(name)
        try:
            self._loader.exec_module(module)
        finally:
            _executing.discard(name)
        # A module may put another object in its own place, as transformers does.
        module = sys.modules.get(name, module)
        for pattern, callback in _watches.copy():
            if matches(pattern, name):
                _call(callback, name, module)


class _Finder:
    def __init__(self) -> None:
        # Other libraries' finders delegate in the same way, and would hand the search back to this one.
        self._searching: set[tuple[int, str]] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        search = (get_ident(), name)
        if search in self._searching or not any(matches(pattern, name) for pattern, _ in _watches):
            return None
        self._searching.add(search)
        try:
            for finder in sys.meta_path.copy():
                find = getattr(finder, "find_spec", None)
                spec: ModuleSpec | None = find(name, path, target) if find else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._searching.discard(search)


_finder = _Finder()
