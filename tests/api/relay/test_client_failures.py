"""A stream that fails after its first words must raise in each client, and never pass for a short answer.

The clients take seconds to import, so only the process that runs this file imports them.
"""

import pytest

from shared.errors import RelayError
from tests.support.chat import SCRIPTED
from worker.formats.output.detokenizer import Detokenizer

SAY = "say abc!def"


async def openai_raw(sdk):
    async with await sdk.responses.create(model=SCRIPTED, input=SAY, stream=True) as stream:
        async for event in stream:
            yield getattr(event, "delta", "")


async def openai_helper(sdk):
    async with sdk.responses.stream(model=SCRIPTED, input=SAY, background=True) as stream:
        async for event in stream:
            yield getattr(event, "delta", "")


async def openai_completions(sdk):
    prompt = f"<|im_start|>user\n{SAY}<|im_end|>\n<|im_start|>assistant\n"
    async with await sdk.completions.create(model=SCRIPTED, prompt=prompt, stream=True) as stream:
        async for chunk in stream:
            yield chunk.choices[0].text


async def anthropic_helper(sdk):
    import anthropic

    request = {"model": SCRIPTED, "max_tokens": 99, "messages": [{"role": "user", "content": SAY}]}
    url = str(sdk.base_url).removesuffix("v1/")
    async with (
        anthropic.AsyncAnthropic(base_url=url, api_key="unused") as client,
        client.messages.stream(**request) as stream,
    ):
        async for text in stream.text_stream:
            yield text


async def pydantic_ai_agent(sdk):
    import pydantic_ai
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = pydantic_ai.Agent(OpenAIResponsesModel(SCRIPTED, provider=OpenAIProvider(openai_client=sdk)))
    async with agent.run_stream(SAY) as run:
        async for text in run.stream_text(delta=True, debounce_by=None):
            yield text


async def agents_sdk(sdk):
    import agents

    agent = agents.Agent(name="Sayer", model=agents.OpenAIResponsesModel(SCRIPTED, sdk))
    run = agents.Runner.run_streamed(agent, SAY, run_config=agents.RunConfig(tracing_disabled=True))
    async for event in run.stream_events():
        yield getattr(getattr(event, "data", None), "delta", "")


@pytest.mark.filterwarnings("ignore:deprecated")  # What the SDK says of Completions.
@pytest.mark.parametrize(
    "read", [openai_raw, openai_helper, openai_completions, anthropic_helper, pydantic_ai_agent, agents_sdk]
)
async def test_a_failure_in_mid_stream_raises_with_its_message(client, monkeypatch, read):
    import openai

    add = Detokenizer.add

    def break_at_the_mark(text, data, *arguments, **options):
        if data == b"!":
            raise RelayError(500, "The model broke.")
        add(text, data, *arguments, **options)

    monkeypatch.setattr(Detokenizer, "add", break_at_the_mark)
    said = ""
    async with openai.AsyncOpenAI(base_url=f"{client.base_url}/v1", api_key="unused", max_retries=0) as sdk:
        with pytest.raises(Exception, match="The model broke"):
            async for text in read(sdk):
                said += text
    assert said == "abc"
