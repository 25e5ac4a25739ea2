"""The presets: for each server a symbols file and its handlers. Handlers read only what is in host memory."""
