"""Asks torch for its stream, without importing it or making it set CUDA up."""

import sys


def current_stream() -> tuple[int, int] | None:
    """Its handle and its device."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized() or torch.version.hip:
        return None
    device: int = torch._C._cuda_getDevice()
    # What the kernels of `torch.compile` call. The public way makes a stream object, which takes microseconds.
    return torch._C._cuda_getCurrentRawStream(device), device
