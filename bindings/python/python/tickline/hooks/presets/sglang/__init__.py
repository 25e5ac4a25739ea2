"""Handlers for SGLang: its tokenizer manager, which is in the API server, and its schedulers."""
