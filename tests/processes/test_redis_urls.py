import asyncio
import subprocess

import pytest
import uvloop
from redis.exceptions import RedisError

from shared.errors import StartupError
from shared.redis.connection import connected
from tests.support.chat import ask, whole
from tests.support.processes import free_port


@pytest.fixture
def tls(cluster, tmp_path):
    """The port and query of a Redis whose certificate names localhost only."""
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    )
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    cluster.redis(tls_port=port, tls_cert_file=certificate, tls_key_file=key, tls_auth_clients="no")
    return f"{port}?ssl_ca_certs={certificate}"


async def serves_through(url, cluster, connect):
    cluster.worker(redis_url=url)
    return (await whole(connect(cluster.api(redis_url=url)), ask("say ok"))).text == "ok"


async def test_tls(cluster, connect, tls):
    assert await serves_through(f"rediss://localhost:{tls}", cluster, connect)


async def test_tls_checks_the_host_name(tls):
    with pytest.raises(StartupError, match="cannot reach Redis"):
        async with connected(f"rediss://127.0.0.1:{tls}"):
            pass


async def test_a_unix_socket_with_an_awkward_password(cluster, connect, tmp_path):
    cluster.redis(unixsocket=tmp_path / "s", requirepass="p@ss/w:rd", ready="eady to accept")
    assert await serves_through(f"unix://:p%40ss%2Fw%3Ard@{tmp_path}/s?db=2", cluster, connect)


def test_a_write_to_a_closed_socket_is_a_redis_error_on_uvloop_too(cluster):
    async def write_after_reset():
        async with connected(cluster.redis().url) as redis:
            connection = await redis.connection_pool.get_connection()
            connection._writer.transport.abort()
            await asyncio.sleep(0.01)
            with pytest.raises(RedisError):
                await connection.send_command("PING")

    uvloop.run(write_after_reset())
