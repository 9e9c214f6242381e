"""Packs inputs into batches and turns them into vectors, with no knowledge of Redis or llama.cpp."""
