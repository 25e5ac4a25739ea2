"""Spans for code that is not changed: from the file that `PROFILING_SYMBOLS_PATH` names, or else from the presets.

`install` runs at the start of every profiled process, so all else is imported only once it is needed.
"""

from __future__ import annotations

import os

from _tickline_startup import PRESETS

from .._imports import when_imported
from ._problems import report

__all__ = ["install"]

_is_installed = False


def install() -> None:
    """Attaches hooks to the modules that are loaded, and to others as they are imported. Never raises."""
    global _is_installed
    if _is_installed:
        return
    _is_installed = True
    try:
        presets = None
        if path := os.environ.get("PROFILING_SYMBOLS_PATH", "").strip():
            from ._setup import use_file

            presets = use_file(path)
        for name in PRESETS if presets is None else presets:
            _use_preset_on_import(name)
    except Exception as error:  # noqa: BLE001
        report("hooks are off", error)


def install_if_configured() -> None:
    """For vLLM, which loads the plugins of every installed package, even from a folder whose `.pth` files are not run."""
    if any(name.startswith(("TICKLINE", "SERVICE_PROF_CONFIG_PATH", "PROFILING_SYMBOLS_PATH")) for name in os.environ):
        install()


def _use_preset_on_import(name: str) -> None:
    def use(_module: object) -> None:
        from ._setup import use_preset

        use_preset(name)

    when_imported(name, use)
