import httpx
import pytest


@pytest.fixture
async def connect():
    clients = []

    def connect(process):
        clients.append(httpx.AsyncClient(base_url=process.url, timeout=60))
        return clients[-1]

    yield connect
    for client in clients:
        await client.aclose()
