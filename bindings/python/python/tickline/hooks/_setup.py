"""Arranges for a file's hooks to attach when their modules are imported, and reports those that cannot."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.util import find_spec
from itertools import accumulate, pairwise
from pathlib import Path
from types import ModuleType

from _tickline_startup import PRESETS
from packaging.version import InvalidVersion, Version

from .._imports import matches, when_imported
from .._native import log
from .._process import program
from ._file import Hook, SymbolsFile
from ._patching import attach, report_not_hooked
from ._problems import HookError, report, warn

_THEIR_PACKAGES = ("ms_service_profiler.", "msserviceprofiler.", "ms_service_metric.")
_FRAMEWORKS = {"vllm_ascend": "vllm"}
"""Plugins whose entries give the versions of their framework."""
_ALREADY_READ = "_TICKLINE_SYMBOLS_PATH"
"""Tells child processes that the file's faults have been reported."""
_IS_THE_PROGRAM = "the module is run as the program, and only those that are imported can be hooked"

_found: set[str] = set()


def use_file(name: str) -> list[str] | None:
    """Returns the presets that the file asks for, or None if it cannot be read."""
    if program() == "tickline":
        return []
    path = Path(name).expanduser().absolute()
    is_first = os.environ.get(_ALREADY_READ) != str(path)
    # A child may start in another directory.
    os.environ["PROFILING_SYMBOLS_PATH"] = os.environ[_ALREADY_READ] = str(path)
    try:
        file = SymbolsFile(path)
    except HookError as error:
        if is_first:
            log(f"PROFILING_SYMBOLS_PATH: {error}; only the presets apply")
        return None
    for problem in file.problems if is_first else ():
        log(problem)
    presets = set(file.presets)
    for hook in file.hooks:
        if hook.handler and hook.handler.startswith(_THEIR_PACKAGES):
            # Our handlers for vLLM work together, so the whole preset stands in for any one of theirs.
            if "vllm" in hook.handler:
                presets.add("vllm")
                if any(it.symbol == hook.symbol for it in preset("vllm").hooks):
                    continue
            hook = replace(hook, handler=None)
        _watch(hook)
        if is_first:
            atexit.register(_report_if_unreachable, hook, os.getpid())
    return sorted(presets)


def use_preset(name: str) -> None:
    oldest, sign_of_serving = PRESETS[name]
    if (version := _version(name)) is None or Version(version.base_version) >= Version(oldest):
        for hook in preset(name).hooks:
            _watch(hook)
        return

    def say_so(_module: object) -> None:
        subject, problem = f"{name} {version} is not profiled", f"the preset follows {oldest} and later"
        report(subject, problem)
        warn(subject, problem, spoils_requests=False)

    when_imported(sign_of_serving, say_so)


@cache
def preset(name: str) -> SymbolsFile:
    return SymbolsFile(Path(__file__).parent / "presets" / f"{name}.yaml")


def _watch(hook: Hook) -> None:
    if hook.module == "__main__":
        return _miss(hook, _IS_THE_PROGRAM)
    when_imported(hook.module, partial(_attach, hook))
    for package, module in pairwise(accumulate(hook.module.split("."), "{}.{}".format)):
        if "*" not in module:
            when_imported(package, partial(_expect_module, hook, module))


def _attach(hook: Hook, module: ModuleType) -> None:
    if not _fits_version(hook):
        return
    if attach(hook, module):
        _found.add(hook.symbol)
    elif "*" not in hook.module:
        _miss(hook, f"the module has no {hook.path}")


def _expect_module(hook: Hook, name: str, package: ModuleType) -> None:
    if name not in sys.modules and not PathFinder.find_spec(name, getattr(package, "__path__", [])):
        _miss(hook, f"there is no module {name}")


def _report_if_unreachable(hook: Hook, pid: int) -> None:
    """Only at the end is it known that `sys.path` will not lead to a package, or that a wildcard will not match."""
    if hook.symbol in _found or pid != os.getpid():
        return
    package = hook.module.partition(".")[0]
    if hook.module == program().removesuffix(".py"):
        _miss(hook, _IS_THE_PROGRAM)
    elif "*" in hook.module and any(matches(hook.module, name) for name in sys.modules.copy()):
        _miss(hook, f"no module that this process imported has {hook.path}")
    elif "*" not in package and package not in (*_FRAMEWORKS, *sys.modules) and not find_spec(package):
        _miss(hook, f"this process found no module {package}")


def _miss(hook: Hook, why: str) -> None:
    if _fits_version(hook):
        report_not_hooked(hook, why)


def _fits_version(hook: Hook) -> bool:
    if hook.min_version is None and hook.max_version is None:
        return True
    package = hook.module.partition(".")[0]
    version = _version(_FRAMEWORKS.get(package, package))
    return version is None or (hook.min_version or version) <= version <= (hook.max_version or version)


def _version(package: str) -> Version | None:
    text = getattr(sys.modules.get(package), "__version__", None)
    if not isinstance(text, str):
        from importlib import metadata

        with suppress(metadata.PackageNotFoundError):
            text = metadata.version(package)
    try:
        # A build such as 0.9.1+cpu is 0.9.1, and not later.
        return Version(Version(str(text)).public)
    except InvalidVersion:
        return None
