"""`list` and `rm`."""

import json
import shutil

import pytest
from huggingface_hub import hf_hub_download

from cli.models import list_models, remove_models
from shared.errors import StartupError
from tests.worker.models.builders import write_checkpoint
from worker.models import cache, fetch
from worker.models.pulled import list_pulled, remove


def names():
    return [model.name for model in list_pulled()]


def stored_bytes(home):
    files = [path for path in home.rglob("*") if path.is_file() and not path.is_symlink()]
    return sum(path.stat().st_size for path in files if path.parent.name == "blobs" or path.suffix == ".gguf")


def test_list_shows_name_quant_size_and_last_use(hub, capsys):
    write_checkpoint(hub.root / "org/Plain")
    converted, split = fetch("org/Plain").path, fetch("org/m:Q8_0").path
    cache.note_use(converted)
    capsys.readouterr()
    list_models(as_json=True)
    first, second = json.loads(capsys.readouterr().out)["models"]
    parts = sum(part.stat().st_size for part in split.parent.iterdir())
    assert (first["name"], first["size"], first["last_used"]) == ("org/m:Q8_0", parts, None)
    assert (second["name"], second["quant"], bool(second["last_used"])) == ("org/Plain", "Q8_0", True)
    converted.write_bytes(b"GGUF")
    list_models(as_json=False)
    assert capsys.readouterr().out.splitlines()[2].split()[:2] == ["org/Plain", "damaged"]


def test_rm_frees_a_file_only_with_the_last_name_that_needs_it(hub, home):
    write_checkpoint(hub.root / "org/plain")
    for name in ["org/m", "org/m:Q4_K_M", "org/m:Q8_0", "org/plain", "org/plain:Q8_0"]:
        fetch(name)
    assert remove("org/m").freed_bytes == remove("ORG/plain").freed_bytes == 0
    while left := names():
        downloads, before = len(hub.downloads), stored_bytes(home)
        assert all(fetch(name) for name in left) and len(hub.downloads) == downloads
        assert remove(left[0]).freed_bytes == before - stored_bytes(home) > 0
    assert stored_bytes(home) == 0


def test_pull_and_rm_take_a_name_as_ollama_spells_it(hub):
    for spelled, name in [("hf.co/org/m:Q8_0", "org/m:Q8_0"), ("org/m:latest", "org/m")]:
        assert [fetch(spelled).name] == names() == [name]
        remove(spelled)
    assert names() == []


@pytest.mark.parametrize("other_tool_comes", ["before", "after"])
def test_rm_leaves_what_another_tool_fetched(hub, other_tool_comes, capsys):
    if other_tool_comes == "before":
        hf_hub_download("org/m", "m-Q4_K_M.gguf", revision=hub.commit)
    path = fetch("org/m").path
    if other_tool_comes == "after":
        hf_hub_download("org/m", "m-Q4_K_M.gguf")
    remove_models(["org/m"])
    assert path.is_file() and names() == []
    assert "hf cache rm model/org/m" in capsys.readouterr().out


def test_the_first_releases_cache_is_listed_and_its_downloads_stay(hub):
    write_checkpoint(hub.root / "org/Plain")
    pulled = ["org/m", "org/m:m-Q4_K_M.gguf", "org/m:Q8_0", "org/Plain"]
    paths = [fetch(name).path for name in pulled]
    shutil.rmtree(cache.root() / "downloads")
    for path in cache.root().glob("names/*.name"):
        path.unlink()
    assert names() == pulled
    for name in pulled:
        remove(name)
    assert [path.exists() for path in paths] == [True, True, True, False]


def test_a_folders_conversion_can_be_removed_but_no_path(home, tmp_path):
    folder = write_checkpoint(tmp_path / "mine")
    path = fetch(str(folder)).path
    assert names() == [path.stem]
    for name in (folder, path):
        with pytest.raises(StartupError, match="is not in the cache"):
            remove(str(name))
    remove(path.stem)
    assert not path.exists() and (folder / "config.json").exists()
