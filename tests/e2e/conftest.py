import shutil

import openai
import pytest

from tests.support.needs import MODEL
from tests.support.processes import Cluster


@pytest.fixture(scope="package")
def server(model_path, tmp_path_factory):
    """`llamarelay serve` with default settings, on the real model and, if there is one, a real Redis."""
    with Cluster(tmp_path_factory.mktemp("serve")) as cluster:
        options = {"redis_url": cluster.redis().url} if shutil.which("redis-server") else {}
        yield cluster.serve(MODEL, **options)


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client:
        yield client
