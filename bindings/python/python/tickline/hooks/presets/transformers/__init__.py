"""Handlers for transformers: its continuous batching, and the API server of `transformers serve` in front of that."""
