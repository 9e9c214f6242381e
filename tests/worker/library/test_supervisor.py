"""Loading on demand, with scripted workers for children."""

import asyncio

import pytest

from shared.process.shutdown import cancel_all
from tests.support.chat import PATH, ask, exactly, midway, until, whole
from tests.support.tiny import write_model


@pytest.fixture
def config(tmp_path, stack):
    """Writes the config file."""
    stack.timers = stack.timers.scaled(0.4)
    write_model(tmp_path / "m.gguf", "qwen3")

    def write(top="", names="abc", **tables):
        models = (f'[models.{name}]\nsource = "m.gguf"\n{tables.get(name, "")}\n' for name in names)
        (tmp_path / "models.toml").write_text("\n".join([top, *models]))
        return tmp_path / "models.toml"

    return write


async def says(client, model):
    reply = await whole(client, ask("say hi", model=model))
    return reply.text if reply.status == 200 else reply.error["message"]


async def names(client):
    return [model["id"] for model in (await client.get("/v1/models")).json()["data"]]


async def test_the_least_recently_used_model_makes_room(stack, config):
    host = await stack.library(config=config("max_loaded = 2"))
    client = await stack.api()
    listed = (await client.get("/v1/models")).json()["data"]
    assert [(model["id"], model["context_length"]) for model in listed] == [(name, 4096) for name in "abc"]
    assert host.loads == []
    for name in "aba":
        assert await says(client, name) == "hi"
        await asyncio.sleep(0.3)
    assert await says(client, "c") == "hi"
    assert (host.loads, host.loaded, host.most_at_once) == (["a", "b", "c"], ["a", "c"], 2)


async def test_memory_sets_the_room_and_interleaved_requests_are_grouped(stack, config):
    host = await stack.library(config=config("cache_ram_mb = 1000"), host_bytes=2 * 10**9)
    client = await stack.api()
    assert await asyncio.gather(*(says(client, name) for name in "abc" * 5)) == ["hi"] * 15
    assert (sorted(host.loads), host.most_at_once) == (["a", "b", "c"], 1)


async def test_a_busy_model_neither_starves_another_nor_has_an_answer_cut(stack, config, monkeypatch):
    monkeypatch.setattr("worker.library.policy.TURN_S", 0.1)
    monkeypatch.setattr("worker.library.policy._TURN_IN_LOADS", 0)
    host = await stack.library(config=config("max_loaded = 1"), step_s=0.005)
    client = await stack.api()
    lengths, other = [], None

    async def keep_busy():
        while not (other and other.done()):
            lengths.append((await whole(client, exactly(60, model="a"))).tokens[1])

    clients = [asyncio.create_task(keep_busy()) for _ in range(3)]
    await until(lambda: lengths)
    other = asyncio.create_task(says(client, "b"))
    await asyncio.gather(*clients)
    assert (other.result(), set(lengths), host.most_at_once) == ("hi", {60}, 1)


async def test_a_model_waits_for_no_long_answer_while_another_is_idle(stack, config):
    host = await stack.library(config=config("max_loaded = 2"), step_s=0.05)
    client = await stack.api()
    assert await says(client, "b") == "hi"
    endless, _ = await midway(client, exactly(3000, model="a"), chunks=2)
    host.library.models["a"].unload("its turn is over")
    assert await asyncio.wait_for(says(client, "c"), 30) == "hi"
    assert (host.loaded, host.most_at_once, endless.done()) == (["a", "c"], 2, False)
    await cancel_all([endless])


async def test_idle_models_unload_unless_a_client_keeps_them_alive(stack, config):
    host = await stack.library(config=config("idle_unload = 0.3"))
    client = await stack.api()
    await client.post("/api/generate", json={"model": "a", "keep_alive": -1})
    await says(client, "b")
    await until(lambda: host.loaded == ["a"])
    (loaded,) = (await client.get("/api/ps")).json()["models"]
    assert loaded["name"] == "a:latest" and loaded["expires_at"] > "2100" and loaded["size"] > 10**8
    await client.post("/api/generate", json={"model": "a", "keep_alive": 0})
    await until(lambda: not host.loaded)


async def test_a_model_that_cannot_load_fails_its_requests_and_is_tried_again(
    stack, config, tmp_path, monkeypatch
):
    (tmp_path / "bad.gguf").write_text("<html>")
    path = config(names="a")
    path.write_text(path.read_text() + '[models.bad]\nsource = "bad.gguf"')
    host = await stack.library(config=path)
    host.unloadable.add("a")
    client = await stack.api()
    assert "is not a GGUF file" in await says(client, "bad")
    assert [await says(client, "a") for _ in range(2)] == [
        "The model 'a' cannot be loaded: out of memory."
    ] * 2
    assert host.loads == ["a"]
    host.unloadable.clear()
    monkeypatch.setattr("worker.library.model.RETRY_S", 0)
    await until(lambda: not host.library.models["a"].failure)
    assert await says(client, "a") == "hi"


async def test_an_edit_reloads_only_what_it_must_and_a_removed_model_is_a_404(stack, config):
    host = await stack.library(config=config(), step_s=0.01)
    client = await stack.api()
    assert [await says(client, name) for name in "ab"] == ["hi", "hi"]
    running = asyncio.create_task(whole(client, exactly(200, model="c")))
    await stack.until_jobs(waiting=0, running=1)
    config(names="ab", a='aliases = ["new"]', b="slots = 2")

    async def is_in_force():
        return await names(client) == ["a", "b", "new"]

    await until(is_in_force)
    assert (await client.post(PATH, json=ask(model="c"))).status_code == 404
    assert [await says(client, name) for name in ("new", "b")] == ["hi", "hi"]
    assert (host.loads, host.children[-1].settings.slots) == (["a", "b", "c", "b"], 2)
    assert (await running).tokens[1] == 200
    await until(lambda: "c" not in host.library.models)
    assert await names(client) == ["a", "b", "new"]


async def test_in_a_fleet_one_worker_loads_and_another_steps_in_for_one_that_cannot(stack, config):
    hosts = [await stack.library(config=config()) for _ in range(2)]
    client = await stack.api()
    assert await asyncio.gather(*(says(client, "a") for _ in range(8))) == ["hi"] * 8
    assert hosts[0].loads + hosts[1].loads == ["a"]
    for host, name in zip(hosts, "bc", strict=True):
        host.unloadable.add(name)
    assert [await says(client, name) for name in "bc"] == ["hi", "hi"]
    assert "c" in hosts[0].loaded and "b" in hosts[1].loaded


async def test_a_second_copy_loads_when_the_first_stays_full(stack, config, monkeypatch):
    monkeypatch.setattr("worker.library.supervisor._CROWDED_S", 0.1)
    hosts = [await stack.library(config=config(), step_s=0.03) for _ in range(2)]
    client = await stack.api()
    replies = await asyncio.gather(*(whole(client, exactly(80, model="a")) for _ in range(6)))
    assert {reply.tokens[1] for reply in replies} == {80}
    assert [host.loads for host in hosts] == [["a"], ["a"]]


async def test_a_load_that_was_killed_is_tried_twice_more(stack, config):
    host = await stack.library(config=config())
    host.unloadable, host.is_killing = {"a"}, True
    assert "cannot be loaded" in await says(await stack.api(), "a")
    assert host.loads == ["a"] * 3
