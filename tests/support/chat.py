"""Requests for tests to send, and a strict reading of the replies."""

import asyncio
import json
import time
from dataclasses import dataclass, field

PATH = "/v1/chat/completions"
SCRIPTED = "test/scripted"

LONG_SCHEMA = {
    "type": "object",
    "properties": {
        "tale": {"type": "string", "minLength": 120, "maxLength": 140},
        "mood": {"enum": ["dark", "light"]},
        "stars": {"type": "integer", "minimum": 1, "maximum": 5},
    },
    "required": ["tale", "mood", "stars"],
    "additionalProperties": False,
}


def ask(content="Hello", **fields):
    return {"model": SCRIPTED, "messages": [{"role": "user", "content": content}], "seed": 1, **fields}


def exactly(tokens, content="Hello", **fields):
    return ask(content, max_tokens=tokens, ignore_eos=True, **fields)


def as_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "out", "strict": True, "schema": schema}}


def as_tool(schema, name="tell", **fields):
    return {"type": "function", "function": {"name": name, "parameters": schema, **fields}}


@dataclass
class Said:
    content: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    logprobs: list = field(default_factory=list)
    finish: str | None = None


@dataclass
class Outcome:
    """Two are equal if they say the same, however they were sent."""

    status: int = 0
    choices: dict = field(default_factory=dict)
    tokens: tuple | None = None
    error: dict | None = None
    cached_tokens: int = field(default=0, compare=False)
    workers: list = field(default_factory=list, compare=False)
    chunks: list = field(default_factory=list, compare=False, repr=False)
    done: bool = field(default=False, compare=False)

    @property
    def text(self):
        return self.choices[0].content if self.choices else ""

    def add_usage(self, usage):
        self.tokens = (usage["prompt_tokens"], usage["completion_tokens"])
        self.cached_tokens = usage["prompt_tokens_details"]["cached_tokens"]

    def add_choice(self, choice, part):
        assert (choice["index"] not in self.choices) == ("role" in part), "the role must come first and once"
        said = self.choices.setdefault(choice["index"], Said())
        assert said.finish is None, "a choice goes on after its end"
        said.content += part.get("content") or ""
        said.reasoning += part.get("reasoning_content") or ""
        said.logprobs += (choice["logprobs"] or {}).get("content", [])
        said.finish = choice["finish_reason"]
        for call in part.get("tool_calls", []):
            if "id" in call:
                assert call.get("index", len(said.calls)) == len(said.calls)
                said.calls.append([call["function"]["name"], ""])
            said.calls[call.get("index", -1)][1] += call["function"]["arguments"]

    def add_line(self, line):
        if line.startswith(": worker "):
            self.workers.append(line.removeprefix(": worker "))
        elif line.startswith("data: "):
            assert not self.done and not self.error, "the stream goes on after its end"
            self.done = line == "data: [DONE]"
            if not self.done:
                self.add_chunk(json.loads(line.removeprefix("data: ")))

    def add_chunk(self, chunk):
        self.chunks.append(chunk)
        self.error = chunk.get("error")
        if chunk.get("usage"):
            self.add_usage(chunk["usage"])
        for choice in chunk.get("choices", []):
            self.add_choice(choice, choice["delta"] if "delta" in choice else choice["message"])


async def whole(client, body, **options):
    response = await client.post(PATH, json=body, **options)
    outcome = Outcome(response.status_code, done=response.is_success)
    outcome.add_chunk(response.json())
    return outcome


async def streamed(client, body, into=None, **options):
    outcome = into or Outcome()
    body = {**body, "stream": True, "stream_options": {"include_usage": True}}
    async with client.stream("POST", PATH, json=body, **options) as response:
        outcome.status = response.status_code
        if not response.is_success:
            outcome.add_chunk(json.loads(await response.aread()))
            return outcome
        async for line in response.aiter_lines():
            outcome.add_line(line)
    assert outcome.done or outcome.error, "the stream ended cleanly with neither [DONE] nor an error"
    return outcome


async def midway(client, body, chunks=10):
    """Start a stream and return its task, and its outcome so far, once it is well under way."""
    outcome = Outcome()
    task = asyncio.create_task(streamed(client, body, outcome))
    await until(lambda: len(outcome.chunks) >= chunks or task.done())
    assert not task.done(), task.result()
    return task, outcome


async def until(condition, timeout_s=30):
    """The timeout only turns a hang into a failure. It is no claim about speed."""
    began = time.monotonic()
    while True:
        value = condition()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        waited_s = time.monotonic() - began
        assert waited_s < timeout_s, "the condition never came true"
        # A long wait asks less often, as asking takes CPU from what it waits for.
        await asyncio.sleep(min(0.01 + waited_s / 20, 0.1))
