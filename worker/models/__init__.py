"""From the MODEL that an operator types to a whole GGUF file on disk."""

from worker.models.find import ModelFile, fetch, model_name

__all__ = ["ModelFile", "fetch", "model_name"]
