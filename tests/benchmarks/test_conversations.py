"""The prompt tokens that the benchmark's conversations cost, through HTTP and on llama.cpp.

The stand-ins are narrow here, but have their full windows and the real tokenizer, so the counts are the same.
"""

import aiohttp
import pytest

from benchmarks.client import drive
from benchmarks.stand_ins import BENCHMARKED, Size, write_stand_in
from benchmarks.workloads import WORKLOADS
from shared.settings import WorkerSettings
from worker.loading.load import load
from worker.models import fetch

MOST_COMPUTED = {"agent": 2400, "team": 4000, "returning": 600}


@pytest.fixture(params=BENCHMARKED)
def model(request, donor, tmp_path):
    write_stand_in(tmp_path / "model.gguf", request.param, Size(64, layers=6), donor)
    settings = WorkerSettings(name="model", kv_tokens=4096, cache_ram_mb=200)
    with load(fetch(str(tmp_path / "model.gguf")), settings) as model:
        yield model


async def test_no_prompt_is_computed_twice(model, stack):
    await stack.worker_for(model)
    client = await stack.api()
    url = f"{client.base_url}/v1"
    async with aiohttp.ClientSession() as session:
        for name, most in MOST_COMPUTED.items():
            workload = WORKLOADS[name]
            _, replies = await drive(
                session, url, "model", workload.bodies("0", 1), workload.clients, converses=True
            )
            measured = replies[workload.unmeasured :]
            assert not [reply.error for reply in replies if reply.error]
            assert sum(reply.prompt_tokens for reply in measured) > 7000
            assert sum(reply.prompt_tokens - reply.cached_tokens for reply in measured) <= most, name
    assert 'tier="ram"' in (await client.get("/metrics")).text and model.store.ram.size_bytes > 0
