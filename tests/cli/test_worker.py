import threading

from cli import worker
from tests.support.chat import until
from tests.support.seeing import write_seeing_model


async def test_the_thread_that_loads_a_model_ends_and_takes_its_openmp_team_along(
    stack, tmp_path, monkeypatch
):
    loaders, load = [], worker.load

    def noting_the_thread(*arguments):
        loaders.append(threading.current_thread())
        return load(*arguments)

    monkeypatch.setattr(worker, "load", noting_the_thread)
    await stack.worker_on(write_seeing_model(tmp_path, "llama"), mmproj="none")
    (loader,) = loaders
    await until(lambda: not loader.is_alive())
