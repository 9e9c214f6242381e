"""A folder's projector reaches the processes that are given only the model's file, and their plans."""

import pytest

from cli.serve import memory_plan
from shared.errors import StartupError
from shared.settings import LibrarySettings, WorkerSettings
from tests.support.seeing import write_seeing_model
from worker.library.config import parse_config
from worker.library.sizing import size_up
from worker.models import fetch
from worker.plan.facts import Machine

CONFIG = b"""
models.found = {source = "m"}
models.named = {source = "m/tiny.gguf", mmproj = "m/mmproj-F32.gguf"}
models.without = {source = "m", mmproj = "none"}
models.file = {source = "m/tiny.gguf"}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_seeing_model(tmp_path_factory.mktemp("library") / "m", "gemma3")


def test_a_library_offers_sizes_and_passes_on_each_models_projector(folder):
    models = parse_config(CONFIG, folder.parent / "models.toml", LibrarySettings()).models.values()
    found, named, without, file = (size_up(fetch(each.source), each, Machine(10**10)) for each in models)
    projector = folder / "mmproj-F32.gguf"
    assert [each.card.sees for each in (found, named, without, file)] == [True, True, False, False]
    assert found.settings.mmproj == named.settings.mmproj == str(projector)
    assert found.memory.ram_bytes > without.memory.ram_bytes


def test_serve_names_each_workers_projector_and_gives_one_file_to_no_two_models(folder):
    files, projector = (
        {"a": fetch(str(folder)), "b": fetch(str(folder / "tiny.gguf"))},
        folder / "mmproj-F32.gguf",
    )
    workers = memory_plan.plan(files, WorkerSettings(gpu_layers=0))
    assert [worker.settings.mmproj for worker in workers] == [str(projector), None]
    with pytest.raises(StartupError, match="--mmproj FILE is for one chat model"):
        memory_plan.plan(files, WorkerSettings(gpu_layers=0, mmproj=str(projector)))
