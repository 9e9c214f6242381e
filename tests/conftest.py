import asyncio
import gc
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import gguf
import pytest
from huggingface_hub import constants as hub
from hypothesis import is_hypothesis_test, settings

from shared.errors import StartupError
from tests.support.needs import EMBEDDING_MODEL, MODEL, REACH_THE_HUB, RERANK_MODEL, SEEING_MODEL, missing
from tests.support.processes import Cluster, QuickCluster
from tests.support.stack import Stack

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
for name in [name for name in os.environ if name.startswith("LLAMARELAY_")]:
    del os.environ[name]
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["LLAMARELAY_THREADS"] = "1"  # The cores are shared out among the tests instead.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make a million objects that live to the end, which each garbage collection would walk."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    """llama-cpp-python opens these on import, and Python would warn of them after the last test."""
    if utils := sys.modules.get("llama_cpp._utils"):
        utils.outnull_file.close()
        utils.errnull_file.close()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = set(item.fixturenames)
        if fixtures & {"model_path", "embedding_model_path"} or item.nodeid.startswith("tests/e2e/"):
            item.add_marker(pytest.mark.model)
        if fixtures & {"cluster", "reference", "page"} or is_hypothesis_test(item.obj):
            item.add_marker(pytest.mark.slow)
    # Files that wait go first, so that others compute meanwhile. Those that start programs wait the most.
    for fixture in ("stack", "cluster"):
        waiting = {item.path for item in items if fixture in item.fixturenames}
        items.sort(key=lambda item: item.path not in waiting)


@pytest.fixture(scope="session", autouse=True)
def _spare_the_users_folders(tmp_path_factory):
    """No test may write to the user's own state or cache. The hub's cache stays where it is."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", hub.HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _finish_closing_connections():
    """A test's loop may end before a closed connection has let its socket go, and a later test is blamed.

    A connection that nobody has closed still fails with its warning.
    """
    close = asyncio.SelectorEventLoop.close

    def finish_and_close(loop):
        closing = [each for each in loop._transports.values() if each.is_closing() and each._sock]
        if closing and not loop.is_closed():
            for transport in closing:
                transport.abort()
            loop.run_until_complete(asyncio.sleep(0))
        close(loop)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(asyncio.SelectorEventLoop, "close", finish_and_close)
        yield


@pytest.fixture(scope="session", autouse=True)
def _keep_pods_in_this_process_light():
    """A pod would tune the allocator for all later tests, and uvicorn would sleep 0.2 s at each one's end."""
    brisk = SimpleNamespace(**vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 5)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shared.process.tuning._GLIBC", None)
        patch.setattr("uvicorn.server.asyncio", brisk)
        yield


@pytest.fixture(scope="module", autouse=True)
def _keep_collections_short():
    """What a file leaves behind, such as an SDK that it has imported, is not walked again."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def reference():
    """The folder of other people's templates and of the contract check, which lies beside the checkout."""
    path = Path(__file__).parents[2] / "shared"
    if not (path / "contract").is_dir():
        missing(
            "no ../shared", "put the reference folder, which is not in this repository, beside the checkout"
        )
    return path


@pytest.fixture(scope="session")
def model_path():
    return _fetch(MODEL)


@pytest.fixture(scope="session")
def donor(model_path):
    """The real model, whose tokenizer and template a stand-in borrows. Reading it takes seconds."""
    return gguf.GGUFReader(model_path)


@pytest.fixture(scope="session")
def embedding_model_path():
    return _fetch(EMBEDDING_MODEL)


@pytest.fixture(scope="session")
def rerank_model_path():
    return _fetch(RERANK_MODEL)


@pytest.fixture(scope="session")
def seeing_model_path():
    return _fetch(SEEING_MODEL)


def _fetch(model):
    from worker.models import fetch

    try:
        return fetch(model).path
    except StartupError as error:
        missing(f"{model} could not be fetched: {error}", REACH_THE_HUB)


@pytest.fixture(scope="session")
def _redis(tmp_path_factory):
    """One for all stacks of this process, if there is a redis-server. fakeredis takes far longer over Lua."""
    with Cluster(tmp_path_factory.mktemp("redis")) as cluster:
        if shutil.which("redis-server"):
            cluster.redis(save="")
        yield cluster


@pytest.fixture
async def stack(_redis):
    if _redis.redis_url:
        _redis.command("FLUSHALL")
    stack = Stack(_redis.redis_url)
    yield stack
    await stack.close()


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with QuickCluster(tmp_path) as cluster:
        yield cluster
        for process in cluster.processes:
            print(f"--- {process.command}\n{process.log[-3000:]}")  # pytest shows it after a failure.
