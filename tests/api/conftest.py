import pytest


@pytest.fixture
async def client(stack):
    """A pod with one scripted worker behind it."""
    await stack.worker()
    return await stack.api()
