"""What `tickline.pth` runs as Python starts. It is outside the package, so that it can leave that unloaded.

A pod's variables reach all its Python processes, and most of those are not the server.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

PRESETS = {
    "sglang": ("1.0", "sglang.srt.server_args"),
    "transformers": ("5.27", "transformers.c*.serv*"),
    "vllm": ("0.16", "vllm.engine.arg_utils"),
}
"""By the package whose import loads it: the oldest release that it follows, and the modules that only a server imports."""

_has_started = False


def start() -> None:
    """Python may run a `.pth` file twice."""
    global _has_started
    if _has_started:
        return
    _has_started = True
    if os.environ.get("TICKLINE_RUN") or os.environ.get("PROFILING_SYMBOLS_PATH"):
        _install_hooks()
    elif os.environ.get("SERVICE_PROF_CONFIG_PATH") or os.environ["TICKLINE"].strip().lower() not in _OFF:
        sys.meta_path.insert(0, _EngineFinder())


_OFF = ("0", "false", "no", "off")


def _install_hooks() -> None:
    try:
        import tickline.hooks
    except ImportError as error:
        print("tickline: hooks are off:", error, file=sys.stderr)
    else:
        tickline.hooks.install()


class _EngineFinder:
    """Installs the hooks just before a package with a preset is imported."""

    _has_installed = False

    def find_spec(self, name: str, _path: object, _target: object = None) -> "ModuleSpec | None":
        if name not in PRESETS or self._has_installed:
            return None
        self._has_installed = True
        _install_hooks()
        # The hooks' own finder has come too late for this search, so it begins again.
        from importlib.util import find_spec

        return find_spec(name)
