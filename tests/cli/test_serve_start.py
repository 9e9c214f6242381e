"""What `serve` does before it greets, without its processes."""

from redis.exceptions import TimeoutError

from cli.serve import command
from cli.serve.data_dir import held
from tests.support.chat import SCRIPTED


def test_a_port_gets_its_folder_back_after_another_has_borrowed_it(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with held(None, 8000) as first, held(None, 9000) as second:
        assert first != second
    with held(None, 7000) as borrowed, held(None, 8000) as meanwhile:
        assert borrowed == first != meanwhile
    with held(None, 9000) as of_9000, held(None, 8000) as of_8000:
        assert (of_8000, of_9000) == (first, second)


async def test_it_waits_out_a_redis_that_stalls_as_its_worker_comes_up(stack, tmp_path, monkeypatch):
    await stack.worker()
    read_fleet = command.read_fleet

    async def stall_once(_):
        monkeypatch.setattr(command, "read_fleet", read_fleet)
        raise TimeoutError("Timeout reading from Redis")

    monkeypatch.setattr(command, "read_fleet", stall_once)
    assert (await command._served(stack.redis, SCRIPTED, tmp_path)).name == SCRIPTED
