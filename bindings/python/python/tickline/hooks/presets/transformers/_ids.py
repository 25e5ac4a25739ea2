"""`transformers serve` counts its requests from 0 for each model, so an id has to say whose number it is."""

from __future__ import annotations

import os
from zlib import crc32


def suffix(server_pid: int, model: str) -> str:
    """`server_pid` is that of the process which has started the model's."""
    return f"@{crc32(f'{os.uname().nodename} {server_pid} {model}'.encode()):08x}"
