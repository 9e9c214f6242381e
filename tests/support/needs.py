"""What some layers of the suite need, and what happens without it."""

import os

import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def missing(reason):
    """Skip, except in CI, where a skipped layer would pass unseen."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
