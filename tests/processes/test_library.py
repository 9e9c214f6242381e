"""A library with real children, on llama.cpp and a real Redis."""

import asyncio

import httpx
import psutil

from tests.support.chat import exactly, until, whole
from tests.worker.models.builders import write_checkpoint


async def test_a_killed_child_is_replaced_and_the_prompt_cache_outlives_an_unload(cluster, tmp_path):
    write_checkpoint(tmp_path / "tiny")
    config = tmp_path / "models.toml"
    config.write_text(
        'max_loaded = 1\nthreads = 1\n[models.a]\nsource = "tiny"\n[models.b]\nsource = "tiny"\n'
    )
    cluster.redis()
    env = {"HF_HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    library = cluster.llamarelay("worker", "--config", config, "--redis-url", cluster.redis_url, env=env)
    family = psutil.Process(library.popen.pid)
    async with httpx.AsyncClient(base_url=cluster.api().url, timeout=90) as client:

        async def is_offered():
            return (await client.get("/v1/models/a")).is_success

        await until(is_offered)
        long = exactly(8, "word " * 40, model="a")
        first = await whole(client, long)
        (child,) = [
            each for each in family.children() if any(".gguf" in part.path for part in each.memory_maps())
        ]
        waiting = asyncio.create_task(whole(client, exactly(8, model="a")))
        child.kill()
        assert (await waiting).tokens[1] == 8
        assert (await whole(client, long)).tokens == first.tokens
        assert (await whole(client, exactly(8, model="b"))).tokens[1] == 8
        assert (await whole(client, long)).cached_tokens > first.tokens[0] // 2
    children = family.children()
    library.kill()
    survivors = psutil.wait_procs(children, timeout=20)[1]
    assert children and all(each.status() == psutil.STATUS_ZOMBIE for each in survivors)
    assert "Traceback" not in library.log
