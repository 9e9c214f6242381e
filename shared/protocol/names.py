"""How models are named on the hub, and by Ollama's users."""

import re

HUB_NAME = re.compile(r"(?!.*\.\.)(\w[\w.-]*/\w[\w.-]*)(?::(\w[\w.-]*))?", re.ASCII)
"""A repo, and perhaps a quant."""
LATEST = ":latest"
"""The tag that Ollama's clients add to a name that has none."""


def untagged(name: str) -> str:
    """Without what Ollama puts around the name of a Hugging Face repo."""
    return name.removesuffix(LATEST).removeprefix("hf.co/").removeprefix("huggingface.co/")
