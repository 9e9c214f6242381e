import shutil

import openai
import pytest

from benchmarks.stand_ins import Size, write_stand_in
from tests.support.needs import MODEL
from tests.support.processes import Cluster, ForkingCluster


def serve(cluster, model, **options):
    if shutil.which("redis-server"):
        options["redis_url"] = cluster.redis().url
    return cluster.serve(model, **options)


@pytest.fixture(scope="package")
def server(model_path, tmp_path_factory):
    """`llamarelay serve` with default settings, on the real model and, if there is one, a real Redis."""
    with Cluster(tmp_path_factory.mktemp("serve")) as cluster:
        yield serve(cluster, MODEL)


@pytest.fixture(scope="package")
def stand_in_server(donor, tmp_path_factory):
    """The real model's tokenizer and template on tiny random weights, where only a reply's shape counts."""
    with ForkingCluster(tmp_path_factory.mktemp("stand-in")) as cluster:
        path = cluster.folder / "llama.gguf"
        write_stand_in(path, "llama", Size(64, layers=2), donor)
        yield serve(cluster, path, name=MODEL, context=8192)


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client:
        yield client
