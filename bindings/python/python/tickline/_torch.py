"""Asks torch for its stream, without importing it or making it set CUDA up."""

import sys


def current_stream() -> int | None:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized() or torch.version.hip:
        return None
    # What the kernels of `torch.compile` call. The public way makes a stream object, which takes microseconds.
    stream: int = torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice())
    return stream
