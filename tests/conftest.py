import os
from pathlib import Path

import pytest
from hypothesis import settings

from shared.errors import StartupError
from tests.support.needs import EMBEDDING_MODEL, MODEL, missing
from tests.support.processes import Cluster
from tests.support.stack import Stack

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
for name in [name for name in os.environ if name.startswith("LLAMARELAY_")]:
    del os.environ[name]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"model_path", "embedding_model_path"} & set(item.fixturenames):
            item.add_marker(pytest.mark.model)


@pytest.fixture(scope="session")
def reference():
    """The folder of other people's templates and of the contract check, which lies beside the checkout."""
    path = Path(__file__).parents[2] / "shared"
    if not (path / "contract").is_dir():
        missing("the reference folder ../shared is absent")
    return path


@pytest.fixture(scope="session")
def model_path():
    return _fetch(MODEL)


@pytest.fixture(scope="session")
def embedding_model_path():
    return _fetch(EMBEDDING_MODEL)


def _fetch(model):
    from worker.models import fetch

    try:
        return fetch(model).path
    except StartupError as error:
        missing(f"{model} could not be fetched: {error}")


@pytest.fixture
async def stack():
    stack = Stack()
    yield stack
    await stack.close()


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster
        for process in cluster.processes:
            print(f"--- {process.command}\n{process.log[-3000:]}")  # pytest shows it after a failure.
