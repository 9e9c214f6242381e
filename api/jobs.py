"""What every dialect does between its own request and a job."""

import asyncio
import secrets
import time
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field
from starlette.requests import Request

from api.body import Fields
from api.relay import Relay
from api.visit import visit_of
from shared.job import FORMAT_VERSION, Chat, Job, Sampling
from shared.schemas import check_schema

MAX_MESSAGES = 10_000
MAX_TOOLS = 512
MAX_CHOICES = 128
MAX_STOPS = 64
MAX_STOP_LENGTH = 1024

ModelName = Annotated[str, Field(max_length=512)]
ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")]


def _whole_number(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _token_ids(bias: dict[str, float]) -> dict[str, float]:
    if not all(key.isascii() and key.isdigit() and len(key) < 10 for key in bias):
        raise ValueError("its keys must be token ids")
    return bias


Integer = Annotated[int, BeforeValidator(_whole_number)]
TokenCount = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_whole_number)]
TokenLimit = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_whole_number)]
Stops = Annotated[
    list[Annotated[str, Field(max_length=MAX_STOP_LENGTH)]],
    Field(max_length=MAX_STOPS),
    BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop),
]


class SamplingFields(Fields):
    """OpenAI's sampling fields, and those that vLLM and llama-server have made usual."""

    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    top_k: Integer = Field(0, ge=-1, lt=2**63, description="0 and -1 keep all tokens.")
    min_p: float = Field(0, ge=0, le=1)
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    repeat_penalty: float = Field(
        1, ge=0.01, le=100, description="llama-server's name for repetition_penalty."
    )
    logit_bias: Annotated[
        dict[str, Annotated[float, Field(ge=-100, le=100)]],
        Field(max_length=4096),
        AfterValidator(_token_ids),
    ] = {}
    seed: Annotated[Integer, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: Stops = []
    n: Integer = Field(1, ge=1, le=MAX_CHOICES)
    min_tokens: TokenCount = 1
    ignore_eos: bool = False

    def sampling(self, max_tokens: int | None, logprobs: int | None) -> Sampling:
        return Sampling(
            seed=secrets.randbits(63) if self.seed is None else self.seed,
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=max(self.top_k, 0),
            min_p=self.min_p,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            repetition_penalty=self.repetition_penalty or self.repeat_penalty,
            logit_bias={int(token): bias for token, bias in self.logit_bias.items()},
            max_tokens=max_tokens,
            min_tokens=self.min_tokens,
            ignore_eos=self.ignore_eos,
            stop=[stop for stop in self.stop if stop],
            n=self.n,
            logprobs=logprobs,
        )


def relay_of(request: Request) -> Relay:
    relay: Relay = request.app.state.relay
    return relay


def new_job(request: Request, model: str, task: Chat, sampling: Sampling) -> Job:
    visit = visit_of(request.scope)
    return Job(
        version=FORMAT_VERSION,
        id=secrets.token_hex(16),
        request_id=visit.request_id,
        trace=visit.trace,
        model=model,
        tenant=visit.tenant,
        created=int(time.time()),
        task=task,
        sampling=sampling,
    )


async def check_schemas(chat: Chat, *, answer_param: str, tool_param: str) -> None:
    """Refuse what cannot be enforced before it is queued. `tool_param` has a {} for the tool's index."""

    def check() -> None:
        if chat.answer_schema is not None:
            check_schema(chat.answer_schema, param=answer_param, strict=True)
        for index, tool in enumerate(chat.tools):
            check_schema(tool.parameters, param=tool_param.format(index), strict=tool.strict)

    if chat.tools or chat.answer_schema is not None:
        await asyncio.to_thread(check)
