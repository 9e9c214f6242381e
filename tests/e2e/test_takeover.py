import asyncio
import json

import httpx
import jsonschema

from tests.support.chat import as_format, as_tool, ask, midway
from tests.support.needs import MODEL, need_redis

TALE = {
    "type": "object",
    "properties": {
        "tale": {"type": "string", "minLength": 300, "maxLength": 320},
        "sad": {"type": "boolean"},
    },
    "required": ["tale", "sad"],
    "additionalProperties": False,
}


async def test_serve_restarts_a_killed_worker_and_its_answers_go_on(cluster, model_path):
    need_redis()  # Without it the worker is no process of its own.
    server = cluster.serve(model_path, name=MODEL)
    bodies = [
        ask("Tell a tale.", model=MODEL, response_format=as_format(TALE), n=2, logprobs=True),
        ask("Tell a tale.", model=MODEL, tools=[as_tool(TALE)], tool_choice=as_tool(None)),
    ]
    async with httpx.AsyncClient(base_url=server.url, timeout=100) as client:
        streams = await asyncio.gather(*(midway(client, body) for body in bodies))
        server.child("worker").kill()
        answer, call = [await task for task, _ in streams]
    assert len(set(answer.workers)) == len(set(call.workers)) == 2
    for text in (answer.choices[0].content, answer.choices[1].content, call.choices[0].calls[0][1]):
        jsonschema.validate(json.loads(text), TALE)
    for said in answer.choices.values():
        assert bytes(byte for entry in said.logprobs for byte in entry["bytes"]).decode() == said.content
    assert answer.tokens[1] == sum(len(said.logprobs) + 1 for said in answer.choices.values())
