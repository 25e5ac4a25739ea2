"""Stands in for SGLang's kernels, whose wheel needs a GPU. Any of them can be imported, and none can be called."""

from typing import NoReturn


def __getattr__(name: str) -> object:
    def kernel(*_args: object, **_kwargs: object) -> NoReturn:
        raise NotImplementedError(f"the pretend device has no kernel {name}")

    if name.startswith("__"):
        raise AttributeError(name)
    return kernel
