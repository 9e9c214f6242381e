"""The engine of embedding models and rerankers, which both pool an input into one row of numbers."""
