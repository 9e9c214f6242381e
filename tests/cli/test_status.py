import json

import httpx

from tests.support.batches import sayings, submit
from tests.support.chat import SCRIPTED, ask, until, whole
from tests.support.processes import run_llamarelay


def status(*arguments):
    return run_llamarelay("status", *arguments)


def test_it_shows_models_and_workers_as_text_and_as_json(cluster):
    url, name = cluster.redis().url, "[bold]org/" + "long-" * 30 + ":smile:"
    assert "No model is known" in status("--redis-url", url).stdout
    cluster.worker(name=name, slots=3, context=512)

    (model,) = json.loads(status("--redis-url", url, "--json").stdout)["models"]
    (worker,) = model["workers"]
    assert (model["name"], model["jobs"], worker["slots"], worker["draining"]) == (name, 0, 3, False)
    assert [line.split() for line in status("--redis-url", url).stdout.splitlines()] == [
        ["MODEL", "CONTEXT", "WORKERS", "SLOTS", "RUNNING", "WAITING"],
        [name, "512", "1", "0/3", "0", "0"],
        [],
        ["WORKER", "MODEL", "STATE", "SLOTS", "KV", "TOKENS", "PREEMPTIONS"],
        [worker["id"], name, "idle", "0/3", "0/1536", "0", "0"],
        [],
        ["CACHE", "PREFILLED", "POOL-HITS", "RAM-HITS", "DISK-HITS", "POOL", "RAM-MB", "DISK-MB"],
        [worker["id"], "0", "0", "0", "0", "0/1536", "0/10", "off"],
    ]


async def test_it_shows_where_prompt_tokens_came_from(cluster):
    url = cluster.redis().url
    cluster.worker(cache_dir=cluster.folder / "prompts", cache_disk_mb=50)
    async with httpx.AsyncClient(base_url=cluster.api().url, verify=False) as client:
        first, second = [await whole(client, ask("say Hi")) for _ in range(2)]
    computed = 2 * first.tokens[0] - second.cached_tokens

    def cache_row():
        row = status("--redis-url", url).stdout.splitlines()[-1].split()
        return row if row[1] == str(computed) else None

    row = await until(cache_row)
    assert (row[2:5], row[-1]) == ([str(second.cached_tokens), "0", "0"], "0/50")


async def test_it_shows_the_lines_of_batches_apart(cluster):
    url = cluster.redis().url
    async with httpx.AsyncClient(base_url=cluster.api(declare_model=SCRIPTED).url) as client:
        await submit(client, sayings(3))
    await until(lambda: cluster.command("KEYS", "*lines*"))
    rows = [line.split() for line in status("--redis-url", url).stdout.splitlines()]
    assert rows[1:] == [
        [SCRIPTED, "-", "0", "0/0", "0", "0"],
        [],
        ["BATCHES", "RUNNING", "WAITING"],
        [SCRIPTED, "0", "3"],
    ]


def test_without_a_url_it_says_where_else_to_look():
    result = status()
    assert result.returncode == 1 and "--redis-url" in result.stderr and "GET /status" in result.stderr
