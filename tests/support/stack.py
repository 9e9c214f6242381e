"""Pods and scripted workers inside the test's own event loop, on a Redis or else on fakeredis."""

import asyncio
import socket

import httpx
from arq.connections import ArqRedis
from fakeredis import FakeAsyncRedis, FakeServer
from redis.asyncio import Redis

from api.service import bind, run_api
from cli.worker import work
from shared.process.shutdown import Shutdown
from shared.protocol.timers import TIMERS
from shared.redis.fleet import read_fleet
from shared.redis.scripts import Scripts
from shared.settings import ApiSettings, WorkerSettings
from tests.support.chat import until
from tests.support.embedder import scripted_embedder
from tests.support.library import Host
from tests.support.scripted import scripted_model
from worker.models import fetch
from worker.service import run_worker


class Stack:
    def __init__(self, redis_url=None):
        self._redis_url = redis_url
        self._server = FakeServer()
        self._clients = []
        self._services = []
        self._connections = []
        self._backends = []
        self.timers = TIMERS
        self.redis = self._connect()
        self.scripts = Scripts(self.redis)

    async def api(self, **options):
        """Returns an httpx client for a new pod."""
        settings = ApiSettings(port=0, **options)
        listener = bind(settings)
        # uvloop sets this for a real pod. Without it each reply waits 40 ms for a delayed ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        shutdown = Shutdown()
        self._start(run_api(self._connect(), settings, listener, shutdown, self.timers), shutdown)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        client = httpx.AsyncClient(base_url=url, timeout=30, verify=False, limits=httpx.Limits())
        self._clients.append(client)
        await client.get("/ready")
        return client

    async def worker(self, *, embeds=False, **options):
        """Returns the new worker's Shutdown. The options are `scripted_model`'s or `scripted_embedder`'s."""
        if embeds:
            return await self.worker_for(scripted_embedder(**options))
        model = scripted_model(**options)
        self._backends.append(model.backend)
        return await self.worker_for(model)

    def hurry(self):
        """Ends the `step_s` of those workers. A test can have them crawl until it has acted in mid-answer."""
        for backend in self._backends:
            backend.step_s = 0

    async def worker_for(self, model):
        return await self._registered(
            lambda shutdown: run_worker(self._connect(), model, shutdown, self.timers)
        )

    async def worker_on(self, path, **options):
        """On llama.cpp, and with an offer, as `llamarelay worker` makes one."""
        file = fetch(str(path))
        settings = WorkerSettings(slots=4, threads=1, cache_disk_mb=0, gpu_layers=0, **options)
        return await self._registered(
            lambda shutdown: work(self._connect(), file, settings, shutdown, self.timers)
        )

    async def _registered(self, worker):
        known = await self.workers()
        shutdown = Shutdown()
        self._start(worker(shutdown), shutdown)

        async def has_registered():
            return (await self.workers()).keys() - known.keys()

        await until(has_registered)
        return shutdown

    async def library(self, **options):
        """Returns the new library's Host, once it has made its offers."""
        host, shutdown = Host(self._connect(), self.timers, **options), Shutdown()
        self._start(host.run(shutdown), shutdown)
        await asyncio.wait_for(host.library.has_offered.wait(), 30)
        return host

    async def workers(self):
        return {worker.id: worker for model in await read_fleet(self.scripts) for worker in model.workers}

    async def until_jobs(self, *, waiting, running):
        async def matches():
            fleet = await read_fleet(self.scripts)
            return (sum(m.waiting for m in fleet), sum(m.running for m in fleet)) == (waiting, running)

        await until(matches)

    async def stop_newest(self):
        task, shutdown = self._services.pop()
        shutdown.ask(0)
        await task

    async def close(self):
        for client in self._clients:
            await client.aclose()
        for _, shutdown in self._services:
            shutdown.ask(0)
        await asyncio.gather(*(task for task, _ in self._services))
        for redis in self._connections:
            await redis.connection_pool.disconnect()

    def _connect(self):
        client = Redis.from_url(self._redis_url) if self._redis_url else FakeAsyncRedis(server=self._server)
        self._connections.append(ArqRedis(client.connection_pool))
        return self._connections[-1]

    def _start(self, service, shutdown):
        self._services.append((asyncio.create_task(service), shutdown))
