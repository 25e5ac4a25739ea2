"""Builds the wheel with maturin, after building the `tickline` command for it. maturin makes one or the other."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import maturin
from maturin import get_requires_for_build_sdist, get_requires_for_build_wheel

__all__ = ["build_sdist", "build_wheel", "get_requires_for_build_sdist", "get_requires_for_build_wheel"]

DATA = Path(__file__).with_name("data")


@contextmanager
def _scripts_folder() -> Iterator[Path]:
    """maturin puts what is in it into the wheel, and does nothing at all without it."""
    (DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        yield DATA / "scripts"
    finally:
        shutil.rmtree(DATA)


def build_sdist(folder: str, config_settings: dict[str, Any] | None = None) -> str:
    with _scripts_folder():
        return str(maturin.build_sdist(folder, config_settings))


def _build_command(profile: str) -> str:
    manifest = maturin.get_config().get("manifest-path", "Cargo.toml")
    cargo = ["cargo", "build", "--manifest-path", manifest, "--package", "tickline-cli", "--profile", profile]
    messages = subprocess.check_output([*cargo, "--message-format", "json-render-diagnostics"], text=True)
    (command,) = filter(None, (json.loads(line).get("executable") for line in messages.splitlines()))
    return str(command)


def build_wheel(folder: str, config_settings: dict[str, Any] | None = None, metadata: str | None = None) -> str:
    """`pip wheel -C profile=dev` makes a quick build, and `-C command=PATH` takes a command that is built already."""
    settings = config_settings or {}
    profile = settings.get("profile", "release")
    command = settings.get("command") or _build_command(profile)
    with _scripts_folder() as scripts:
        subprocess.check_call(["strip", "-o", scripts / "tickline", command])
        return str(maturin.build_wheel(folder, {"build-args": f"--profile {profile}"}, metadata))
