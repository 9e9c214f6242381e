"""Python processes that start at once: each is forked from a server that has already imported the product.

A new interpreter takes two seconds to import a pod, and the fault tests start more than a hundred.
"""

import atexit
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

_ENTRY_POINTS = "tests.support.entry_points"
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([_ENTRY_POINTS])
# multiprocessing reads an exit status from a pipe, and only one thread can get it.
_LOCK = threading.Lock()


class Fork:
    """Runs `[name, *arguments]` of entry_points.py, with the methods of subprocess.Popen that tests use."""

    def __init__(self, command, *, stdout, stderr, env, cwd):
        self._process = _CONTEXT.Process(target=_run, args=(command, stdout, stderr, env, cwd), daemon=True)
        with _LOCK:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _LOCK:
            return self._process.exitcode

    def wait(self, timeout=60):
        deadline = time.monotonic() + timeout
        while (status := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
            time.sleep(0.01)
        return status

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        with _LOCK:
            self._process.terminate()

    def kill(self):
        with _LOCK:
            self._process.kill()


def _run(command, stdout, stderr, env, cwd):
    for path, stream in ((stdout, sys.stdout), (stderr, sys.stderr)):
        with open(path, "ab") as file:
            os.dup2(file.fileno(), stream.fileno())
        stream.reconfigure(line_buffering=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell ignores it in a background job.
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    name, *arguments = command
    try:
        getattr(importlib.import_module(_ENTRY_POINTS), name)(*arguments)
    finally:
        atexit._run_exitfuncs()  # multiprocessing leaves them out, and one of them sends the last traces.
