"""What a library costs, and whether it answers all requests while its models come and go.

python -m benchmarks.library cost MODEL... [--rounds 3]
python -m benchmarks.library mix MODEL... [--libraries 2] [--kills 2]

`cost` times requests for one token. To a loaded model they alternate between a library and a plain `serve`.
To an unloaded one they are set against llama.cpp's two calls that load a model and make its context.
`mix` sends 100 interleaved requests to libraries that have room for two models each, and kills busy children.
"""

import argparse
import asyncio
import contextlib
import json
import random
import time
from pathlib import Path
from statistics import median

import llama_cpp
import psutil

from benchmarks.fleet import open_session, send, temporary_cluster
from tests.support.chat import Outcome, exactly, until
from tests.support.processes import Cluster, Process, free_port, stop
from worker.llama import ggml
from worker.models import fetch

_CONTEXT = 4096
_LOADED_PAIRS = 30
_REST_S = 1.5
_ROOM = 2
_REQUESTS, _CLIENTS, _TOKENS = 100, 10, 16


def write_config(cluster: Cluster, files: dict[str, Path], max_loaded: int) -> Path:
    tables = [f"[models.{name}]\nsource = {json.dumps(str(path))}" for name, path in files.items()]
    top = f"max_loaded = {max_loaded}\ncontext = {_CONTEXT}\nkv_tokens = {_CONTEXT}\ncache_dir = 'prompts'"
    (config := cluster.folder / "models.toml").write_text("\n".join([top, *tables]))
    return config


def own_load_s(path: Path) -> float:
    ggml.start()
    params = llama_cpp.llama_context_default_params()
    params.n_ctx = _CONTEXT
    began = time.perf_counter()
    model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
    context = llama_cpp.llama_init_from_model(model, params)
    seconds = time.perf_counter() - began
    llama_cpp.llama_free(context)
    llama_cpp.llama_model_free(model)
    return seconds


async def timed(session, server: Process, model: str) -> float:
    began = time.perf_counter()
    outcome = await send(session, server.url, exactly(1, model=model))
    if not outcome.done:
        raise SystemExit(f"A request failed: {outcome.error}\n{server.log[-2000:]}")
    return time.perf_counter() - began


async def unload(session, server: Process, model: str) -> None:
    async def is_gone() -> bool:
        return not loaded_children(server)

    body = {"model": model, "keep_alive": 0}
    async with session.post(f"{server.url}/api/generate", json=body, raise_for_status=True):
        await until(is_gone, timeout_s=60)


async def cost(model: str, rounds: int) -> None:
    path = fetch(model).path
    own_s = median(own_load_s(path) for _ in range(rounds))
    print(f"{model}: llama.cpp loads it in {own_s:.2f} s")
    with temporary_cluster() as cluster:
        port, config = free_port(), write_config(cluster, {"a": path, "b": path}, max_loaded=1)
        words = "serve", "--config", config, "--port", port, "--data-dir", cluster.folder / "data"
        library = cluster.llamarelay(*words, env={"XDG_STATE_HOME": str(cluster.folder / "library")})
        library.url = f"http://127.0.0.1:{port}"
        plain = cluster.serve(path, name="a", context=_CONTEXT, kv_tokens=_CONTEXT)
        library.wait_for("Offering")
        async with open_session(120) as session:
            await asyncio.sleep(_REST_S)
            first_s = await timed(session, library, "a") - own_s
            print(f"  unloaded, for the first time, which also times its steps: {first_s:.2f} s more")
            free, swapped, hurried = [], [], []
            for _ in range(rounds):
                await unload(session, library, "a")
                await asyncio.sleep(_REST_S)
                free.append(await timed(session, library, "a"))
                await asyncio.sleep(_REST_S)
                swapped.append(await timed(session, library, "b"))
                hurried.append(await timed(session, library, "a"))
            cases = {"into free room": free, "in place of another": swapped, "right after that": hurried}
            for case, times in cases.items():
                extra = [seconds - own_s for seconds in times]
                print(f"  unloaded, {case}: {median(extra):.2f} s more, and at worst {max(extra):.2f}")
            await asyncio.sleep(_REST_S)
            pairs = [
                [await timed(session, each, "a") for each in (library, plain)] for _ in range(_LOADED_PAIRS)
            ]
            in_library, in_plain = (median(times) * 1000 for times in zip(*pairs, strict=True))
            print(f"  loaded: {in_library:.1f} ms, and {in_plain:.1f} ms in a plain serve")
        for server in (library, plain):
            stop(server)


def loaded_children(library: Process) -> dict[psutil.Process, tuple[str, int]]:
    """The file that each has mapped, and its resident bytes."""
    found = {}
    for child in psutil.Process(library.popen.pid).children():
        with contextlib.suppress(psutil.Error):
            maps = child.memory_maps()
            if files := [each.path for each in maps if each.path.endswith(".gguf")]:
                found[child] = files[0], sum(each.rss for each in maps)
    return found


async def mix(models: list[str], count: int, kills: int) -> None:
    files, rng = {f"m{index}": fetch(model).path for index, model in enumerate(models)}, random.Random(0)
    waiting = iter(rng.sample(list(files) * _REQUESTS, _REQUESTS))
    outcomes: list[Outcome] = []
    planned: dict[str, int] = {}
    peaks: dict[str, int] = {}
    most_loaded, killed = 0, 0

    async def is_offered() -> bool:
        async with session.get(f"{pod.url}/v1/models/m0") as response:
            return response.ok

    async def client() -> None:
        for name in waiting:
            body = exactly(_TOKENS, f"Question {rng.random()}", model=name, stream=True)
            outcomes.append(await send(session, pod.url, body))

    async def watch() -> None:
        nonlocal most_loaded, killed
        async with session.get(f"{pod.url}/api/ps") as loaded, session.get(f"{pod.url}/status") as status:
            for each in (await loaded.json())["models"]:
                file = str(files[each["name"].removesuffix(":latest")].resolve())
                planned[file] = max(planned.get(file, 0), each["size"])
            busy = [
                str(files[each["name"]].resolve())
                for each in (await status.json())["models"]
                if each["running"]
            ]
        for children in map(loaded_children, libraries):
            most_loaded = max(most_loaded, len(children))
            for child, (file, size) in children.items():
                peaks[file] = max(peaks.get(file, 0), size)
                if file in busy and killed < min(kills, len(outcomes) * (kills + 2) // _REQUESTS):
                    child.kill()
                    killed += 1

    with temporary_cluster() as cluster:
        words = "worker", "--config", write_config(cluster, files, _ROOM), "--redis-url", cluster.redis().url
        libraries, pod = [cluster.llamarelay(*words) for _ in range(count)], cluster.api()
        async with open_session(600) as session:
            await until(is_offered, timeout_s=90)
            began, clients = time.monotonic(), asyncio.gather(*(client() for _ in range(_CLIENTS)))
            while not (await asyncio.wait([clients], timeout=0.2))[0]:
                await watch()
            await clients
        loads = [library.log.count(" loading ") for library in libraries]
    failed = [each for each in outcomes if not each.done or each.tokens[1] != _TOKENS]
    moved = sum(len(set(each.workers)) > 1 for each in outcomes)
    fullest = max(size / planned[file] for file, size in peaks.items())
    print(f"{len(outcomes)} requests in {time.monotonic() - began:.0f} s, of which {len(failed)} failed")
    print(f"{killed} children were killed, and {moved} answers went on in another")
    print(f"loads by library: {loads}, with at most {most_loaded} at once")
    print(f"the fullest child took {fullest:.0%} of its planned memory")
    if failed or most_loaded > _ROOM or fullest > 1 or killed < kills:
        raise SystemExit(f"The run did not hold. {[each.error for each in failed]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", choices=["cost", "mix"])
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--libraries", type=int, default=1)
    parser.add_argument("--kills", type=int, default=0)
    options = parser.parse_args()
    if options.run == "mix":
        asyncio.run(mix(options.models, options.libraries, options.kills))
    else:
        for model in options.models:
            asyncio.run(cost(model, options.rounds))


if __name__ == "__main__":
    main()
