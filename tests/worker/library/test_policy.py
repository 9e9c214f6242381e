from dataclasses import replace

import pytest

from shared.settings import WorkerSettings
from tests.support.tiny import write_model
from worker.library.config import ModelConfig
from worker.library.policy import TURN_S, Memory, Resident, Room, Wish, victims_for
from worker.library.sizing import budget_of, size_up
from worker.models import fetch
from worker.plan.facts import Device, Machine


def resident(name, size=4, ready_s=100, **fields):
    return Resident(name, Memory(size, 0), ready_s, **fields)


def victims(residents, size=4, waited_s=0, is_urgent=True, max_loaded=None):
    found = victims_for(
        Wish(Memory(size, 0), waited_s, is_urgent), residents, Room(Memory(10, 0), max_loaded)
    )
    return found and [victim.name for victim in found]


def test_the_least_recently_used_gives_way_and_no_more_than_must():
    old, new = resident("old", 1, idle_s=9), resident("new", 7, idle_s=1)
    assert victims([new, old], size=2) == []
    assert victims([new, old], size=2, max_loaded=2) == victims([new, old], size=3) == ["old"]
    assert victims([new, old], size=9) == ["new"]
    assert victims([new, old], size=99) == ["old", "new"]


def test_a_busy_model_keeps_its_place_for_one_turn():
    busy = [resident("first", ready_s=30), resident("second", ready_s=20, idle_s=0.1)]
    assert victims(busy, waited_s=TURN_S - 1) is None
    assert victims([busy[0], replace(busy[1], idle_s=0)], waited_s=TURN_S) == ["first"]
    for unripe in [
        resident("new", 9, ready_s=1),
        resident("slow", 9, load_s=60),
        resident("loading", 9, None),
    ]:
        assert victims([unripe], waited_s=200) is None


def test_batches_give_way_at_once_and_take_only_unused_room():
    assert victims([resident("batch", 9, only_batches=True)]) == ["batch"]
    assert victims([resident("chat", 9, idle_s=TURN_S - 1)], waited_s=999, is_urgent=False) is None
    assert victims([resident("chat", 9, idle_s=TURN_S)], is_urgent=False) == ["chat"]


@pytest.mark.parametrize("architecture", ["qwen3", "gemma3", "lfm2"])
def test_a_model_leaves_a_gpu_to_others_and_a_common_context_is_only_a_ceiling(tmp_path, architecture):
    write_model(tmp_path / "m.gguf", architecture)
    machine = Machine(16 * 10**9, (Device("CUDA0", 2 * 10**9, 2 * 10**9),))
    sized = size_up(
        fetch(str(tmp_path / "m.gguf")), ModelConfig("m", "", WorkerSettings(context=9999)), machine
    )
    assert (sized.context, sized.settings.kv_tokens) == (4096, 16 * 1024)
    assert sized.memory.vram_bytes > 0 and sized.settings.cache_disk_mb > 0
    room = Room(budget_of(machine), None)
    assert room.holds([sized.memory] * 2) and not room.holds([sized.memory] * 4)
