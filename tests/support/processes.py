"""Real processes on loopback: Redis, pods and workers. All of them end with their Cluster."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import redis

from shared.protocol.timers import TIMERS
from tests.support.forks import Fork
from tests.support.needs import need_redis

ROOT = Path(__file__).parents[2]
LLAMARELAY = [sys.executable, "-m", "cli"]


def free_port():
    """It is left in TIME_WAIT, so that a server can bind it but no other test process is handed it."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return probe.getsockname()[1]


def as_flags(options):
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", str(value))]


class Process:
    def __init__(self, command, log_path, env=None, cwd=ROOT):
        self.command, self.log_path, self.cwd = command, log_path, cwd
        self.env = {**os.environ, **(env or {})}
        self.start()

    def start(self):
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self.popen = self._launch(log)

    def _launch(self, log):
        return subprocess.Popen(
            self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.env, cwd=self.cwd
        )

    @property
    def log(self):
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    @property
    def alive(self):
        return self.popen.poll() is None

    def wait_for(self, text, timeout_s=90):
        deadline = time.monotonic() + timeout_s
        while text not in self.log:
            assert self.alive and time.monotonic() < deadline, f"no {text!r} in:\n{self.log}"
            time.sleep(0.02)
        return self

    def child(self, word):
        children = psutil.Process(self.popen.pid).children()
        return next(child for child in children if word in child.cmdline())

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class ForkedProcess(Process):
    """Its command is the name of a function in entry_points.py, and that function's arguments."""

    def _launch(self, log):
        return Fork(self.command, stdout=log.name, stderr=log.name, env=self.env, cwd=self.cwd)


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.redis_url = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            process.kill()

    def spawn(self, command, *, kind=Process, **options):
        self.processes.append(kind(command, self.folder / f"{len(self.processes)}.log", **options))
        return self.processes[-1]

    def llamarelay(self, *words, **options):
        return self.spawn([*LLAMARELAY, *map(str, words)], **options)

    def _scripted_worker(self, env):
        return self.spawn([sys.executable, "-m", "tests.support.scripted"], env=env)

    def redis(self, *arguments, ready="Ready to accept", **options):
        """The first one started is the one that pods and workers use."""
        need_redis()
        port, folder = free_port(), self.folder / f"redis{len(self.processes)}"
        folder.mkdir()
        flags = as_flags({"port": port, "bind": "127.0.0.1", "dir": folder, **options})
        process = self.spawn(["redis-server", *arguments, *flags]).wait_for(ready)
        process.port, process.url = port, f"redis://127.0.0.1:{port}"
        self.redis_url = self.redis_url or process.url
        return process

    def command(self, *words):
        with redis.Redis.from_url(self.redis_url) as client:
            return client.execute_command(*words)

    def api(self, *, env=None, **options):
        options = {"redis_url": self.redis_url, "port": free_port(), **options}
        process = self.llamarelay("api", *as_flags(options), env=env)
        process.url = f"http://127.0.0.1:{options['port']}"
        return process.wait_for("listening on http")

    def worker(self, model=None, *, embeds=False, step_s=0.01, digest="scripted", memory="plain", **options):
        """A scripted one, unless a model is given."""
        options = {"redis_url": self.redis_url, **options}
        env = {f"LLAMARELAY_{name.upper()}": str(value) for name, value in options.items()}
        env |= {"SCRIPTED_STEP_S": str(step_s), "SCRIPTED_DIGEST": digest, "SCRIPTED_EMBEDS": "1" * embeds}
        env["SCRIPTED_MEMORY"] = memory
        process = self.llamarelay("worker", model, env=env) if model else self._scripted_worker(env)
        return process.wait_for("taking jobs")

    def serve(self, model, *, program=None, env=None, cwd=ROOT, **options):
        """It caches no prompts on disk, unless a test asks. An empty variable asks for the default."""
        port = free_port()
        cache = {} if "cache_dir" in options else {"LLAMARELAY_CACHE_DISK_MB": "0"}
        env = {**cache, "XDG_STATE_HOME": str(self.folder / "state"), **(env or {})}
        words = ["serve", str(model), *as_flags({"port": port, **options})]
        if program:
            process = self.spawn([*program, *words], env=env, cwd=cwd)
        else:
            process = self.llamarelay(*words, env=env, cwd=cwd)
        process.url = f"http://127.0.0.1:{port}"
        return process.wait_for("  curl ")

    def worker_named(self, worker_id):
        return next(process for process in self.processes if f'worker="{worker_id}" model=' in process.log)


class ForkingCluster(Cluster):
    """Its processes are forks, which start at once."""

    timers = TIMERS

    def llamarelay(self, *words, **options):
        return self.spawn(["llamarelay", list(map(str, words)), self.timers], kind=ForkedProcess, **options)

    def _scripted_worker(self, env):
        return self.spawn(["scripted_worker", self.timers], kind=ForkedProcess, env=env)


class QuickCluster(ForkingCluster):
    """Its pods and workers have short timers. `serve` keeps the real ones."""

    # A lease still lasts 1.5 s, which is longer than a loaded machine keeps a process waiting.
    timers = TIMERS.scaled(0.5)


def run_llamarelay(*words, env=None):
    """Runs the command to its end, as subprocess.run would."""
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        command, env = ["llamarelay", list(map(str, words)), TIMERS], {**os.environ, **(env or {})}
        fork = Fork(command, stdout=stdout.name, stderr=stderr.name, env=env, cwd=ROOT)
        try:
            return subprocess.CompletedProcess(words, fork.wait(), stdout.read(), stderr.read())
        finally:
            fork.kill()


def stop(process):
    process.signal(signal.SIGTERM)
    return process.popen.wait(60)
