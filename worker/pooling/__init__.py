"""Packs inputs into batches and makes vectors or scores of them, knowing neither Redis nor llama.cpp."""
