"""From a GGUF file to a model in memory, with its draft model and its prompt cache."""
