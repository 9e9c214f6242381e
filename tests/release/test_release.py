"""What the first release stored and offered still works.

The samples in v1/ were written by commit 0e70fc4 and are never regenerated: if a test here fails, an upgrade
would break somebody's data or scripts. Keys and formats are spelled out, so that they cannot follow the code.
"""

import hashlib
import json
import os
import re
import time
import zlib
from pathlib import Path

import pytest
import typer.main
from huggingface_hub import constants
from prometheus_client.parser import text_string_to_metric_families
from pydantic_settings import BaseSettings

from cli.main import app
from tests.support.batches import ended, ok, results
from tests.support.batches import text_of as text_of_result
from tests.support.chat import PATH, ask, until
from tests.support.dialects import RESPONSES, events_in, respond, text_of
from tests.worker.models.builders import write_gguf
from worker.models import fetch

V1 = Path(__file__).parent / "v1"
SNAPSHOT, EXPECTED, CACHE, SURFACE = (
    json.loads((V1 / f"{name}.json").read_text()) for name in ("redis", "expected", "model_cache", "surface")
)
MILLISECONDS = re.compile(r"\b1\d{12}\b")
SECONDS = re.compile(r'(?<=_at":)\d{10}\b')


async def restore(redis, age_s):
    """Load the snapshot as if it had been taken `age_s` ago."""
    shift_s = int(time.time()) - SNAPSHOT["taken_at"] - age_s

    def stored(value):
        if isinstance(value, dict):
            return zlib.compress(value["zlib"].encode())
        value = MILLISECONDS.sub(lambda found: str(int(found[0]) + shift_s * 1000), str(value))
        return SECONDS.sub(lambda found: str(int(found[0]) + shift_s), value)

    async with redis.pipeline() as pipe:
        for row in SNAPSHOT["keys"]:
            key, value = row["key"], row["value"]
            match row["type"]:
                case "string":
                    pipe.set(key, stored(value))
                case "hash":
                    pipe.hset(key, mapping={name: stored(item) for name, item in value.items()})
                case "zset":
                    pipe.zadd(key, {member: int(stored(score)) for member, score in value.items()})
                case "stream":
                    for entry_id, fields in value.items():
                        pipe.xadd(key, fields, entry_id)
            # The old pod lives on, or workers would drop the jobs that it waits for.
            if not key.startswith("llamarelay:1:pod:"):
                pipe.pexpire(key, row["ttl_ms"] - age_s * 1000)
        await pipe.execute()


@pytest.fixture
async def client(stack):
    """A new pod on the old data, once the old worker's leases have run out. There is no new worker yet."""
    await restore(stack.redis, age_s=5)
    client = await stack.api(api_key=[EXPECTED["api_key"]])
    client.headers["x-api-key"] = EXPECTED["api_key"]
    return client


async def finished_log(redis, job_id):
    """A job's events, read as the released pod reads them."""

    async def has_ended():
        return not await redis.exists(f"llamarelay:1:state:{job_id}")

    await until(has_ended)
    events, checksum = [], 0
    for number, (_, fields) in enumerate(await redis.xrange(f"llamarelay:1:log:{job_id}"), 1):
        *head, data = fields[b"entry"].split(b" ", 2)
        checksum = zlib.crc32(data, checksum)
        assert list(map(int, head)) == [number, checksum]
        events += json.loads(data)
    assert {event["type"] for event in events} == {"started", "delta", "usage"}, events[-1:]
    assert events[-1]["type"] == "usage"
    return events


def holds(now, released):
    """Whether all that was released is still there. An object may have gained fields."""
    if isinstance(released, dict):
        return isinstance(now, dict) and all(k in now and holds(now[k], v) for k, v in released.items())
    if isinstance(released, list):
        return isinstance(now, list) and len(now) == len(released) and all(map(holds, now, released))
    return now == released


@pytest.mark.parametrize(("name", "workers"), [("queued_job", 1), ("half_written_job", 2)])
async def test_a_job_ends_in_the_answer_that_the_release_gave(stack, client, name, workers):
    await stack.worker()
    events = await finished_log(stack.redis, EXPECTED[name]["id"])
    assert "".join(event.get("text", "") for event in events) == EXPECTED[name]["text"]
    assert len({event["worker"] for event in events if event["type"] == "started"}) == workers


async def test_an_old_worker_and_its_queues_are_in_the_status(stack):
    client = await stack.api()
    await restore(stack.redis, age_s=-60)  # Its registration outlasts even a slow test.
    status = ok(await client.get("/status"))
    assert holds(status, EXPECTED["status"]), status


@pytest.mark.parametrize("name", ["stored_response", "ended_background_response"])
async def test_a_response_reads_the_same_and_can_be_continued(stack, client, name):
    released = EXPECTED[name]
    path = f"{RESPONSES}/{released['body']['id']}"
    body = ok(await client.get(path))
    assert holds(body, released["body"]), body
    items = ok(await client.get(f"{path}/input_items"))
    assert holds(items, released["input_items"]), items

    await stack.worker()
    following = ok(await client.post(RESPONSES, json=respond("say more", previous_response_id=body["id"])))
    assert (text_of(following), following["usage"]["input_tokens"]) == ("more", released["next_input_tokens"])


async def test_an_unfinished_background_response_goes_on(stack, client):
    released = EXPECTED["unfinished_background_response"]
    path = f"{RESPONSES}/{released['id']}"
    so_far = ok(await client.get(path))
    assert (so_far["status"], text_of(so_far)) == ("in_progress", released["text_so_far"])

    await stack.worker()
    events = events_in((await client.get(path, params={"stream": True})).text)
    assert "".join(event.get("delta", "") for event in events) == released["text"]
    done = ok(await client.get(path))
    assert (done["status"], text_of(done)) == ("completed", released["text"])


async def test_a_file_is_listed_and_reads_the_same(client):
    released = EXPECTED["file"]
    (listed,) = ok(await client.get("/v1/files"))["data"]
    assert holds(listed, released["body"]), listed
    assert (await client.get(f"/v1/files/{listed['id']}/content")).text == released["content"]


async def test_a_batch_completes_with_each_line_once(stack, client):
    released = EXPECTED["batch"]
    (batch,) = ok(await client.get("/v1/batches"))["data"]
    assert holds(batch, released["body"]), batch

    await stack.worker()
    batch = await ended(client, batch)
    assert batch["status"] == "completed"
    output, errors = await results(client, batch)
    assert {name: text_of_result(result) for name, result in output.items()} == released["answers"]
    assert list(errors) == released["refused"]


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty Hugging Face cache, with no way to the network."""
    monkeypatch.setattr(constants, "HF_HOME", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return tmp_path


@pytest.mark.parametrize("sample", CACHE["names"], ids=lambda sample: sample["model"])
def test_a_cached_model_is_found_by_its_name(home, sample):
    record = home / sample["record"]
    record.parent.mkdir(parents=True)
    record.write_text(sample["record_text"])
    path = write_gguf(home / sample["gguf"])
    # A newer snapshot, which would be taken if the record were missed.
    newer = write_gguf(home / sample["gguf"].replace("a" * 40, "b" * 40)).parent
    os.utime(newer, (time.time() + 60,) * 2)
    assert fetch(sample["model"]).path == path


def test_a_conversion_is_not_made_again(home):
    """Its name holds a hash of the source's absolute path, so the sample gives the text that is hashed."""
    sample = CACHE["conversion"]
    folder = home / sample["folder"]
    folder.mkdir(parents=True)
    for name, text in sample["files"].items():
        (folder / name).write_text(text)
        os.utime(folder / name, ns=(sample["mtime_ns"],) * 2)
    hashed = sample["hashed"].format(folder=folder.resolve())
    path = write_gguf(home / sample["gguf"].format(hash=hashlib.sha256(hashed.encode()).hexdigest()[:16]))
    assert fetch(str(folder)).path == path


def settings_defaults(base=BaseSettings):
    """Pairs of a variable and its default, from all settings classes that the command line has loaded."""
    for settings in base.__subclasses__():
        if settings.model_config["env_prefix"] == "LLAMARELAY_":
            for name, field in settings.model_fields.items():
                yield f"LLAMARELAY_{name.upper()}", field.get_default(call_default_factory=True)
        yield from settings_defaults(settings)


def variables():
    return {f"{name} = {json.dumps(default)}" for name, default in settings_defaults()}


def command_line(command, words="llamarelay"):
    yield words
    settings_type = getattr(command.callback, "settings_type", BaseSettings)
    defaults, position = {name: field.default for name, field in settings_type.model_fields.items()}, 0
    for parameter in command.params:
        names = parameter.opts
        if parameter.param_type_name == "argument":
            position += 1
            names = [f"argument {position}"]
        default = parameter.default
        if default is None:  # An option that is left out falls back on its setting.
            default = defaults.get(parameter.name)
        for name in names:
            yield f"{words} {name}"
            if not parameter.required:
                yield f"{words} {name} = {json.dumps(default)}"
            if parameter.multiple or parameter.nargs == -1:
                yield f"{words} {name} repeats"
            if parameter.envvar:
                yield f"{words} {name} from {parameter.envvar}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_line(subcommand, f"{words} {name}")


async def routes(client):
    paths = ok(await client.get("/openapi.json"))["paths"]
    found = {f"{method.upper()} {re.sub(r'{.*?}', '{}', path)}" for path in paths for method in paths[path]}
    for route in ("GET /", "HEAD /", "GET /docs", "GET /openapi.json"):  # The schema leaves these out.
        if (await client.request(*route.split())).is_success:
            found.add(route)
    return found


async def metrics(client):
    """A series with labels shows only once it has counted something."""
    ok(await client.post(PATH, json=ask("say hi")))
    await client.post(PATH, json={})
    found = set()
    for family in text_string_to_metric_families((await client.get("/metrics")).text):
        for sample in family.samples:
            if sample.name.startswith("llamarelay_"):
                found |= {f"{sample.name} {family.type}", *(f"{sample.name} by {x}" for x in sample.labels)}
    return found


def missing(part, now):
    return sorted(set(SURFACE[part]) - set(now))


def test_every_command_option_and_variable_is_still_there():
    assert missing("command_line", command_line(typer.main.get_command(app))) == []
    assert missing("variables", variables()) == []


async def test_every_route_and_metric_is_still_there(stack):
    await stack.worker()
    client = await stack.api()
    assert missing("routes", await routes(client)) == []
    assert missing("metrics", await metrics(client)) == []
