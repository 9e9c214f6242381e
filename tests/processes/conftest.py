import asyncio

import httpx
import pytest


@pytest.fixture
async def connect():
    clients = []

    def connect(process):
        """The pods speak plain HTTP, and `verify` would load every root certificate."""
        clients.append(httpx.AsyncClient(base_url=process.url, timeout=60, verify=False))
        return clients[-1]

    yield connect
    for client in clients:
        await client.aclose()
    # A connection to a killed pod can be left half closed, and would fail a later test with its warning.
    for transport in list(asyncio.get_running_loop()._transports.values()):
        transport.abort()
