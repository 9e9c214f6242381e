import asyncio
import ctypes

import pytest

from shared.settings import WorkerSettings
from tests.support.chat import until
from tests.support.seeing import write_seeing_model
from worker.llama import spinning
from worker.loading.load import load
from worker.models import fetch

SECOND = 10**9
needs_openmp = pytest.mark.skipif(
    not hasattr(spinning.library, "GOMP_parallel"), reason="llama.cpp has no OpenMP here"
)


def threads():
    return {path.name for path in spinning._TASKS.iterdir()}


def test_only_the_waits_of_the_busiest_threads_count():
    before = {"engine": (0, 0), "helper": (0, 0), "event loop": (0, 0)}
    after = {"engine": (SECOND, SECOND // 2), "helper": (SECOND, 0), "event loop": (9, SECOND), "new": (5, 5)}
    assert spinning.waiting_cores(before, after, threads=2, elapsed_s=2) == 0.25


@needs_openmp
async def test_an_idle_team_outnumbers_the_cpus_only_while_threads_wait_for_cores(monkeypatch):
    waiting = [0.0]
    for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(spinning, "_INTERVAL_S", 0.005)
    monkeypatch.setattr(spinning, "_HOLD_S", 0.01)
    monkeypatch.setattr(spinning, "_read_times", lambda: {"engine": (1, 1)})
    monkeypatch.setattr(spinning, "waiting_cores", lambda *_: waiting[0])
    with spinning.adaptive_spinning(2):
        usual = threads()
        await asyncio.sleep(0.03)
        assert threads() <= usual
        waiting[0] = 0.9
        await until(lambda: len(threads() - usual) > spinning.library.omp_get_num_procs())
        waiting[0] = 0.1
        await until(lambda: threads() <= usual)


@needs_openmp
async def test_a_dismissed_team_ends():
    spinning.dismiss_team()
    usual, nothing = threads(), ctypes.cast(spinning.library.omp_get_thread_num, ctypes.c_void_p)
    spinning.library.GOMP_parallel(nothing, None, 3, 0)
    team = threads() - usual
    spinning.dismiss_team()
    assert len(team) == 2
    await until(lambda: not team & threads())


@needs_openmp
async def test_loading_a_model_leaves_no_team_behind(tmp_path):
    file = fetch(str(write_seeing_model(tmp_path, "llama")))
    spinning.dismiss_team()
    usual = threads()
    with load(file, WorkerSettings(threads=3, slots=1, cache_disk_mb=0, gpu_layers=0, mmproj="none")):
        await until(lambda: len(threads() - usual) <= 1)  # The one that watches for waits.
