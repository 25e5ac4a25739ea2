"""Handlers for vLLM. The front end, the engine core and the workers may share a process or have one each."""
