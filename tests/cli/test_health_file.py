import asyncio

import pytest

from cli import health_file
from shared.errors import StartupError
from shared.process.shutdown import running
from tests.support.chat import until


async def test_the_file_is_touched_again_and_again(tmp_path, monkeypatch):
    monkeypatch.setattr(health_file, "_HEALTH_S", 0.01)
    path = tmp_path / "healthy"
    async with running(health_file.show_health(path)):
        for _ in range(3):
            await until(path.exists)
            path.unlink()


async def test_a_file_that_cannot_be_written_stops_the_worker(tmp_path):
    with pytest.raises(StartupError, match=r"--health-file .*/absent/healthy: No such file"):
        async with running(health_file.show_health(tmp_path / "absent/healthy")):
            await asyncio.sleep(30)
