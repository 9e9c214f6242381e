"""What some layers of the suite need, and what happens without it."""

import os
import shutil

import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
RERANK_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
SEEING_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"

REMEDY = ". To run it, "
INSTALL_TOOLS = "run scripts/install-test-tools (Debian and Ubuntu), or put these programs on the PATH"
REACH_THE_HUB = "run once with a way to the Hugging Face Hub"


def missing(reason, remedy=None):
    """Skip, except in CI, where a skipped layer would pass unseen."""
    message = f"{reason}{REMEDY}{remedy}" if remedy else reason
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


def need_redis():
    if not shutil.which("redis-server"):
        missing("no redis-server", INSTALL_TOOLS)
