import pytest


@pytest.fixture
async def client(stack):
    """A pod with one scripted worker behind it."""
    await stack.worker()
    return await stack.api()


@pytest.fixture
def anthropic():
    """The SDK takes seconds to import, so a process that only collects its tests does without."""
    import anthropic

    return anthropic
