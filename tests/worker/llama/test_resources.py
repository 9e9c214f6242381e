import pytest

from worker.llama.resources import usable_cores, usable_memory


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 8)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
    ],
)
def test_threads_stay_within_the_quota(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path, tmp_path) == cores


def test_memory_stays_within_the_limit(tmp_path):
    (tmp_path / "memory.max").write_text("1048576\n")
    assert usable_memory(tmp_path) == 1048576


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "9000", "memory.stat": "anon 2000\nfile 6000\nactive_anon 1500\n"},
        {
            "memory/memory.limit_in_bytes": "9000",
            "memory/memory.stat": "rss 5\ntotal_rss 2000\ntotal_cache 6000\n",
        },
    ],
)
def test_what_the_containers_processes_hold_is_not_free_but_its_cached_files_are(tmp_path, files):
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_memory(tmp_path) == 7000


def test_efficiency_cores_are_left_out(tmp_path):
    """Three cores with two threads each, and the rest for efficiency."""
    (tmp_path / "cpu_core").mkdir()
    (tmp_path / "cpu_core/cpus").write_text("0-3,4,5\n")
    for cpu in range(6):
        (topology := tmp_path / f"system/cpu/cpu{cpu}/topology").mkdir(parents=True)
        (topology / "thread_siblings_list").write_text(f"{cpu // 2 * 2}-{cpu // 2 * 2 + 1}\n")
    assert usable_cores(tmp_path, tmp_path) == 3
