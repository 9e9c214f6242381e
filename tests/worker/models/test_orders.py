"""/api/pull and /api/delete, from the official client to a stand-in for the hub."""

import ollama
import pytest

from shared.errors import StartupError
from tests.api.http.test_named_keys import add
from tests.worker.models.builders import write_gguf
from worker.models.find import pull


async def test_a_pulled_model_is_offered_until_it_is_deleted(stack, hub, home, monkeypatch):
    for name, value in {"HF_HOME": home, "HF_HUB_CACHE": home / "hub", "HF_ENDPOINT": hub.url}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    hub.lists_sizes = False
    await stack.library(allow_pull=True)
    http = await stack.api(allow_pull=True)
    async with ollama.AsyncClient(str(http.base_url), verify=False) as client:
        *_, progress, last = [part async for part in await client.pull("hf.co/org/m:Q4_K_M", stream=True)]
        size = sum((hub.root / f"org/m/{name}-Q4_K_M.gguf").stat().st_size for name in ("m", "mmproj"))
        assert (progress.completed, progress.total, last.status) == (size, size, "success")
        assert [model.model for model in (await client.list()).models] == ["org/m:Q4_K_M"]
        assert (await client.delete("org/m:Q4_K_M")).status == "success"
        assert (await client.list()).models == [] and not list(home.rglob("*.gguf"))
        with pytest.raises(ollama.ResponseError, match="has not been pulled"):
            await client.delete("org/m:Q4_K_M")
        with pytest.raises(ollama.ResponseError, match="has no Q2_K"):
            await client.pull("org/m:Q2_K")


async def test_both_are_off_by_default_and_take_no_path(stack):
    closed, opened = await stack.api(), await stack.api(allow_pull=True)
    for method, path in [("POST", "/api/pull"), ("DELETE", "/api/delete")]:
        assert (await closed.request(method, path, json={"model": "org/m"})).status_code == 403
        assert (await opened.request(method, path, json={"model": "org/m"})).status_code == 503
        for name in ["/models/m.gguf", "../org/m", "org/..", "~/m", "org/m:../x", "a/b/c", "llama3", ""]:
            assert (await opened.request(method, path, json={"model": name})).status_code == 400


def test_a_pull_never_reads_a_folder_of_the_same_name(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_gguf(tmp_path / "private/model/m.gguf")
    with pytest.raises(StartupError, match="no such repo"):
        pull("private/model")


async def test_with_keys_both_need_the_admin_right(stack):
    client = await stack.api(allow_pull=True, require_key=True)
    for headers, status in [(await add(stack, "ann"), 403), (await add(stack, "boss", admin=True), 503)]:
        for method, path in [("POST", "/api/pull"), ("DELETE", "/api/delete")]:
            assert (
                await client.request(method, path, json={"model": "org/m"}, headers=headers)
            ).status_code == status
