"""Lets llama.cpp's threads spin while they have their cores to themselves, and sleep while they do not.

The threads meet at hundreds of barriers in a step. Spinning there is the fastest way to wait, until a thread
has to share its core: then the others spin away a whole time slice at each barrier, and a step takes a
hundred times as long. ggml's own thread pool only ever spins. OpenMP's spin count is fixed when it loads,
but it spins 100 times instead of 300,000 while it has more threads than the machine has CPUs. So a team of
idle threads is a switch, which works in the middle of a step too.
"""

import contextlib
import ctypes
import logging
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from worker.llama.ggml import library

logger = logging.getLogger(__name__)

_TASKS = Path("/proc/self/task")
_INTERVAL_S = 0.2
# In cores. One busy process beside us keeps about 0.9 waiting, whether our threads spin or sleep.
_CONTENDED = 0.4
_HOLD_S = 1.0
_PAUSE_SOFT = 1

Times = dict[str, tuple[int, int]]
"""For each thread, the nanoseconds that it has run, and that it has waited for a core."""


@contextlib.contextmanager
def adaptive_spinning(threads: int) -> Iterator[None]:
    is_set_by_operator = "GOMP_SPINCOUNT" in os.environ or "OMP_WAIT_POLICY" in os.environ
    if threads == 1 or is_set_by_operator or not hasattr(library, "GOMP_parallel"):
        yield
        return
    stop = threading.Event()
    watcher = threading.Thread(target=_watch, args=(threads, stop), name="spinning", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stop.set()
        watcher.join()


def dismiss_team() -> None:
    """Ends this thread's OpenMP threads until it computes again, so that those of another may spin."""
    if hasattr(library, "omp_pause_resource_all"):
        library.omp_pause_resource_all(_PAUSE_SOFT)


def waiting_cores(before: Times, after: Times, threads: int, elapsed_s: float) -> float:
    """How many of llama.cpp's threads, which are the busiest, were waiting for a core on average."""
    spent = [
        (ran - before[task][0], waited - before[task][1])
        for task, (ran, waited) in after.items()
        if task in before
    ]
    return sum(waited for _, waited in sorted(spent, reverse=True)[:threads]) / 1e9 / elapsed_s


def _watch(threads: int, stop: threading.Event) -> None:
    is_sleeping, sleep_until = False, 0.0
    before, then = _read_times(), time.monotonic()
    with contextlib.ExitStack() as team:
        while not stop.wait(_INTERVAL_S):
            after, now = _read_times(), time.monotonic()
            # Some kernels and sandboxes keep no such times. There, sleeping is the safe way to wait.
            waiting = waiting_cores(before, after, threads, now - then) if after else threads
            before, then = after, now
            if waiting >= _CONTENDED:
                sleep_until = now + _HOLD_S
            if is_sleeping != (now < sleep_until):
                is_sleeping = not is_sleeping
                logger.debug("threads %s at barriers", "sleep" if is_sleeping else "spin")
                if is_sleeping:
                    team.enter_context(_idle_team())
                else:
                    team.close()


def _read_times() -> Times:
    times = {}
    for task in os.listdir(_TASKS) if _TASKS.is_dir() else ():
        # The thread may have ended.
        with contextlib.suppress(OSError), open(f"{_TASKS}/{task}/schedstat", "rb", buffering=0) as file:
            ran, waited, _ = map(int, file.read().split())
            if ran:
                times[task] = ran, waited
    return times


@contextlib.contextmanager
def _idle_team() -> Iterator[None]:
    """OpenMP keeps a team's threads, asleep, for as long as the thread that started it lives."""
    dismissed = threading.Event()

    def lead() -> None:
        nothing = ctypes.cast(library.omp_get_thread_num, ctypes.c_void_p)
        library.GOMP_parallel(nothing, None, library.omp_get_num_procs() + 1, 0)
        dismissed.wait()

    threading.Thread(target=lead, name="idle-team", daemon=True).start()
    try:
        yield
    finally:
        dismissed.set()
