"""Pickles a wrapper as its function would be, and keeps the mark."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    Recipe = tuple[Callable[..., Any], tuple[Any, ...]]
    """A function that makes the wrapper again, and its arguments."""


def reduce(recipe: Recipe, wrapper: object) -> str | Recipe:
    """By name where that leads to the wrapper. Otherwise by the recipe, which holds the function and its mark."""
    module, name = getattr(wrapper, "__module__", None), getattr(wrapper, "__qualname__", None)
    if module and name and _find(module, name) is wrapper and not _is_sent_by_value(module, sys._getframe().f_back):
        return str(name)
    return recipe


def _find(module: str, name: str) -> object:
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _is_sent_by_value(module: str, caller: FrameType | None) -> bool:
    """Whether the caller is cloudpickle, or a copy of it such as Ray's, and expects the receiver to lack the module."""
    package = str(caller.f_globals.get("__package__")) if caller else ""
    if not package.endswith("cloudpickle"):
        return False
    registered: set[str] = getattr(sys.modules.get(package), "list_registry_pickle_by_value", set)()
    return module == "__main__" or any(f"{module}.".startswith(f"{name}.") for name in registered)
