"""Continuous batching, with no knowledge of Redis or llama.cpp."""
