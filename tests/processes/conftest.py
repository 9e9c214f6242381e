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
