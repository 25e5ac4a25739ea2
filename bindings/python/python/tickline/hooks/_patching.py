"""Finds the functions that a hook names in a module, and puts their wrappers in their place."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from functools import WRAPPER_ASSIGNMENTS, cached_property
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, cast

from .._imports import matches
from .._natures import is_wrapper
from .._wrapping import own_attributes
from ._calls import Function
from ._file import Hook
from ._problems import HookError, report, warn
from ._routing import hooked

_HOOKS = "_tickline_hooks"
"""A wrapper's attribute: its hooks, each with the classes that it is limited to."""


def attach(hook: Hook, module: ModuleType) -> bool:
    """Returns whether the module has the symbol."""
    *classes, name = hook.path.split(".")
    is_found = False
    for owner in _owners(module, classes):
        holder = next((it for it in owner.__mro__ if name in vars(it)), None) if classes else owner
        if holder is None or not (classes or hasattr(owner, name)):
            continue
        # A wildcard does not reach out to what its modules merely import or inherit.
        if "*" in hook.symbol and not matches(hook.module, _home(holder if classes else getattr(owner, name))):
            continue
        is_found = True
        try:
            if classes:
                _patch_method(hook, holder, name, owner)
            else:
                _patch_function(hook, owner, name)
        except Exception as error:  # noqa: BLE001
            report_not_hooked(hook, error)
    return is_found


def report_not_hooked(hook: Hook, problem: str | Exception) -> None:
    report(f"{hook}: not hooked", problem)
    warn(f"{hook.symbol} is not hooked", problem, hook.requests)


def _home(value: object) -> str:
    return str(getattr(value, "__module__", ""))


def _owners(scope: Any, classes: list[str]) -> Iterator[Any]:
    if not classes:
        yield scope
        return
    pattern, *inner = classes
    if "*" in pattern:
        found = [value for name, value in list(vars(scope).items()) if matches(pattern, name)]
    else:
        found = [getattr(scope, pattern, None)]
    for value in found:
        # `isinstance` would ask a lazy proxy for its class, and so wake it.
        if issubclass(type(value), type):
            yield from _owners(value, inner)


def _patch_method(hook: Hook, holder: type, name: str, named: type) -> None:
    """An inherited method is wrapped where it is defined: a copy in the subclass would change what `super` finds."""
    member = vars(holder)[name]
    replacement: object
    if isinstance(member, staticmethod):
        replacement = staticmethod(_wrap(hook, member.__func__))
    elif isinstance(member, BuiltinFunctionType):
        replacement = staticmethod(_wrap(hook, member))
    elif isinstance(member, classmethod):
        replacement = classmethod(_wrap(hook, member.__func__, named, holder))
    elif isinstance(member, property) and member.fget:
        replacement = member.getter(_wrap(hook, member.fget, named, holder))
    elif isinstance(member, cached_property):
        member.func = _wrap(hook, member.func, named, holder)
        return
    elif hasattr(type(member), "__get__"):
        replacement = _wrap(hook, member, named, holder)
    else:
        raise HookError(f"it is a {type(member).__name__}, not a method")
    setattr(holder, name, replacement)


def _patch_function(hook: Hook, module: ModuleType, name: str) -> None:
    function = getattr(module, name)
    if hook in _hooks_of(function):
        return
    if _is_pickled_as_global(function):
        wrapper = _wrap(hook, _copy(function) if type(function) is FunctionType else function)
        _keep_picklable(function, wrapper)
    else:
        wrapper = _wrap(hook, function)
    setattr(module, name, wrapper)
    _rebind_imports(function, wrapper)


def _is_pickled_as_global(function: object) -> bool:
    found = getattr(sys.modules.get(_home(function)), getattr(function, "__qualname__", ""), None)
    return found is function and hasattr(function, "__dict__")


def _keep_picklable(function: Function, wrapper: Function) -> None:
    """A reference that is out of reach, such as one in a registry, must still pickle, but its name now leads to the wrapper."""
    if hasattr(function, "_unhooked"):
        return
    name = function.__qualname__
    own_attributes(wrapper).update(_unhooked=function, __qualname__=name)
    if is_wrapper(function):
        own_attributes(function)["__qualname__"] = f"{name}._unhooked"
    else:
        function.__qualname__ = f"{name}._unhooked"


def _copy(function: FunctionType) -> FunctionType:
    """It keeps the name that error messages show."""
    copy = FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    for name in (*WRAPPER_ASSIGNMENTS, "__kwdefaults__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    # From Python 3.14 on, the loop copies only annotations that are evaluated lazily.
    if getattr(function, "__annotate__", None) is None:
        copy.__annotations__ = function.__annotations__
    return copy


def _rebind_imports(function: Function, wrapper: Function) -> None:
    """Reaches each `from module import function` that has already run."""
    for name, module in sys.modules.copy().items():
        if issubclass(type(module), ModuleType) and name.partition(".")[0] != "tickline":
            # `vars` would make a lazily loaded module load.
            namespace = object.__getattribute__(module, "__dict__")
            namespace.update({key: wrapper for key, value in namespace.copy().items() if value is function})


def _wrap(hook: Hook, function: Any, named: type | None = None, holder: type | None = None) -> Function:
    """`named` is the class in the symbol, and `holder` the one that defines the method."""
    if not (inspect.isroutine(function) or hasattr(function, "__wrapped__")) or isinstance(function, type):
        raise HookError(f"it is a {type(function).__name__}, not a function")
    hooks = _hooks_of(function)
    if hook in hooks:
        if (classes := hooks[hook]) and named:
            classes.add(named)
        return cast(Function, function)
    classes = {named} if named and named is not holder else None
    wrapper = hooked(function, hook, classes)
    own_attributes(wrapper)[_HOOKS] = hooks | {hook: classes}
    return wrapper


def _hooks_of(function: Function) -> dict[Hook, set[type] | None]:
    """Those beneath another decorator count too."""
    return getattr(inspect.unwrap(function, stop=lambda layer: hasattr(layer, _HOOKS)), _HOOKS, {})
