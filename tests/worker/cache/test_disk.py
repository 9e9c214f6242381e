"""A directory that is damaged, full, slow or read-only costs time, never an answer."""

import errno
import os
import stat
import threading
import time

import pytest

from tests.support.conversations import chat, files_in, store_in, text
from tests.support.engine import tokens_of
from tests.support.stepper import Stepper, each_memory
from worker.cache.directory import Directory
from worker.cache.keys import Keys
from worker.cache.ram import Entry
from worker.cache.search import Query, search

JOB = chat(text(1000, 0), "Go.")


def run(folder, memory="plain", job=JOB):
    stepper = Stepper(memory=memory, store=store_in(folder, write_through=True))
    (log,) = stepper.run(job)
    stepper.engine.close()
    return tokens_of(log), log[-1].cached_tokens


@each_memory
@pytest.mark.parametrize("damage", ["cut", "empty", "flip", "swap", "delete"])
def test_a_damaged_file_is_a_miss_and_is_written_again(memory, damage, tmp_path):
    answer, _ = run(tmp_path, memory)
    first, second = sorted(path for path in files_in(tmp_path) if path.parent.name == "256")[:2]
    data = first.read_bytes()
    flipped = data[:99] + bytes([data[99] ^ 1]) + data[100:]
    first.unlink()
    if damage != "delete":
        first.write_bytes(
            {"cut": data[:-16], "empty": b"", "flip": flipped, "swap": second.read_bytes()}[damage]
        )
    again, cached = run(tmp_path, memory)
    assert again == answer and cached <= 512
    assert run(tmp_path, memory)[1] > 1000


@each_memory
def test_a_prompt_that_stays_in_ram_gets_back_the_files_that_a_sweep_has_deleted(memory, tmp_path):
    store = store_in(tmp_path, write_through=True)
    stepper = Stepper(memory=memory, store=store)
    stepper.run(JOB)
    store.disk.flush(10)
    for path in files_in(tmp_path):
        path.unlink()
    stepper.run(chat(text(1000, 0), text(300, 1)))
    store.disk.flush(10)
    assert run(tmp_path, memory)[1] >= 1000
    stepper.engine.close()


def test_each_swept_prompt_is_mended_but_not_again_and_again(tmp_path):
    store = store_in(tmp_path, write_through=True)
    stepper = Stepper(store=store)
    prompts = [text(1000, 0), text(1000, 5)]

    def cached_after_a_sweep_and_a_use(seed):
        store.disk.flush(10)
        for path in files_in(tmp_path):
            path.unlink()
        for prompt in prompts:
            stepper.run(chat(prompt, text(300, seed)))
            store.disk.flush(10)
        return [run(tmp_path, job=chat(prompt, "Go."))[1] >= 768 for prompt in prompts]

    for prompt in prompts:
        stepper.run(chat(prompt, "Go."))
    assert cached_after_a_sweep_and_a_use(1) == [True, True]
    assert cached_after_a_sweep_and_a_use(2) == [False, False]
    stepper.engine.close()


def test_files_are_private_and_their_names_say_nothing(tmp_path):
    run(tmp_path, job=chat(text(1000, 0), "Go.", tenant="../secret"))
    paths = list(tmp_path.rglob("*"))
    assert paths and {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600, 0o700}
    assert not any("secret" in str(path.relative_to(tmp_path)) for path in paths)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_takes_no_writes_is_reported_once_and_still_read(code, tmp_path, monkeypatch, caplog):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    answer, _ = run(tmp_path)
    before = files_in(tmp_path)
    monkeypatch.setattr(os, "replace", fail)
    assert run(tmp_path, job=chat(text(1000, 1), "Go."))[0]
    assert caplog.text.count(os.strerror(code)) == 1 and set(files_in(tmp_path)) == set(before)
    again, cached = run(tmp_path)
    assert again == answer and cached > 1000


@each_memory
@pytest.mark.parametrize("call", ["has", "read", "write"])
def test_a_disk_that_hangs_stalls_no_answer(memory, call, tmp_path, monkeypatch):
    answer, _ = run(tmp_path, memory)
    let_go = threading.Event()
    monkeypatch.setattr("worker.cache.disk.PATIENCE_S", 0.02)
    monkeypatch.setattr(Directory, call, lambda *_: let_go.wait() and None)
    stepper = Stepper(memory=memory, store=store_in(tmp_path, write_through=True))
    logs = stepper.run(JOB, *(chat(text(600, n), "Go.") for n in range(1, 4)))
    let_go.set()
    assert tokens_of(logs[0]) == answer and all(len(tokens_of(log)) == 8 for log in logs)


def key_of(number):
    return Keys("", [number]).at(1, "cells")


def test_workers_keep_one_directory_within_its_size_by_dropping_the_least_recently_used(tmp_path):
    workers, now = [Directory(tmp_path, 10_000, 3600) for _ in range(2)], time.time_ns()
    for number in range(60):
        workers[number % 2].write(key_of(number), bytes(296), now + number)
        workers[0].touch(key_of(0), now + number)
        assert sum(path.stat().st_size for path in files_in(tmp_path)) <= 11_000
    assert [workers[0].has(key_of(number)) for number in (0, 1, 59)] == [True, False, True]


def test_a_sweep_passes_over_a_folder_that_another_worker_has_just_removed(tmp_path, monkeypatch):
    directory, other = (Directory(tmp_path, 10_000, 3600) for _ in range(2))
    scandir = os.scandir
    gone, kept = key_of(0), Keys("other", [1]).at(1, "cells")
    for key in (gone, kept):
        directory.write(key, bytes(296), time.time_ns())

    def remove_first(folder):
        if os.fspath(folder).endswith(gone.parent):
            other.remove(gone)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", remove_first)
    directory.sweep()
    assert directory.size_bytes == 300 and directory.has(kept) and not directory.has(gone)


def test_old_files_go_and_other_peoples_stay(tmp_path):
    directory = Directory(tmp_path, 10_000, 3600)
    (tmp_path / "notes.txt").write_text("mine")
    directory.write(key_of(0), b"old", time.time_ns() - 3601 * 10**9)
    directory.write(key_of(1), b"new", time.time_ns())
    directory.sweep()
    assert [directory.read(key_of(n)) for n in range(2)] == [None, b"new"] and len(files_in(tmp_path)) == 2


def test_a_file_of_format_1_opens(tmp_path):
    path = tmp_path / "v1/4dbdc20f9603eebcf414d166126ef7da/2/511516d82b40ddbff41c868ab5371c9f.cells"
    path.parent.mkdir(parents=True)
    path.write_bytes(bytes.fromhex("b82ecb13") + b"state")
    assert (
        Directory(tmp_path, 100, 60).read(Keys("model\0key", list(range(258))).at(258, "cells")) == b"state"
    )


def test_a_lookup_asks_no_more_with_10000_entries_than_with_100():
    """All entries branch off the same prefix, as conversations on one system prompt do."""
    prefix = list(range(600))

    def questions(entries):
        store, asked = store_in(), []
        keys = store.keys("key", prefix)
        for end in (256, 512, 600):
            store.put(Entry(keys.at(end, "cells"), b"x", True))
        for number in range(entries):
            other = store.keys("key", prefix + [1000 + number] * 100)
            store.put(Entry(other.at(601 + number % 100, "cells"), b"x", True))

        def has(key):
            asked.append(key)
            return store.in_ram(key) is not None

        query = Query(store.keys("key", prefix + [7] * 200), 799, 0, 0, needs_checkpoint=False)
        assert search(query, has, store.ram.offsets).length == 600
        return len(asked)

    assert questions(10_000) == questions(100)
