import json

import httpx
import jsonschema
import openai

from tests.support.batches import break_things, ended, jsonl, line, restarts, text_of
from tests.support.chat import PATH, as_format, ask
from tests.support.needs import MODEL

REVIEW = {
    "type": "object",
    "properties": {
        "words": {"type": "string", "minLength": 30, "maxLength": 40},
        "good": {"type": "boolean"},
    },
    "required": ["words", "good"],
    "additionalProperties": False,
}


async def test_the_sdk_runs_a_batch_through_the_deaths_of_its_worker_and_its_pod(cluster, model_path):
    cluster.redis()
    worker, pod = cluster.worker(model_path, name=MODEL, slots=4), cluster.api()
    names = [f"film {number}" for number in range(24)]
    data = jsonl(
        line(name, ask(f"Review {name}.", model=MODEL, response_format=as_format(REVIEW))) for name in names
    )
    async with (
        openai.AsyncOpenAI(base_url=f"{pod.url}/v1", api_key="unused") as sdk,
        httpx.AsyncClient(base_url=pod.url) as http,
    ):
        hour = {"anchor": "created_at", "seconds": 3600}
        file = await sdk.files.create(file=("in.jsonl", data), purpose="batch", expires_after=hour)
        batch = await sdk.batches.create(
            input_file_id=file.id, endpoint=PATH, completion_window="24h", output_expires_after=hour
        )
        await break_things(
            http, batch.to_dict(), [restarts(worker, "taking jobs"), restarts(pod, "listening on")]
        )
        await ended(http, batch.to_dict())

        (batch,) = [batch async for batch in sdk.batches.list(limit=1)]
        assert batch == await sdk.batches.retrieve(batch.id)
        assert (batch.status, batch.error_file_id, batch.request_counts.completed) == ("completed", None, 24)
        saved = list(map(json.loads, (await sdk.files.content(batch.output_file_id)).text.splitlines()))
        assert sorted(result["custom_id"] for result in saved) == sorted(names)
        for result in saved:
            jsonschema.validate(json.loads(text_of(result)), REVIEW)
        lifetimes = []
        async for stored in sdk.files.list(limit=1):
            lifetimes.append(stored.expires_at - stored.created_at)
            assert (await sdk.files.delete(stored.id)).deleted
        assert lifetimes == [3600, 3600]
