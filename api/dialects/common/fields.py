"""What every dialect does between its own request and a job."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field
from starlette.requests import Request

from api.http.body import Fields
from api.http.context import visit_of
from api.relay.client import Relay
from shared.errors import RelayError
from shared.protocol.job import FORMAT_VERSION, Chat, Job, Sampling, Task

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
TokenId = Annotated[int, Field(ge=0, lt=2**31)]
Stops = Annotated[
    list[Annotated[str, Field(max_length=MAX_STOP_LENGTH)]],
    Field(max_length=MAX_STOPS),
    BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop),
]


# Fields that change the answer on other servers, with the values at which they do nothing.
UNSUPPORTED: Mapping[str, tuple[object, ...]] = {
    "audio": (),
    "modalities": (["text"], []),
    "web_search_options": (),
    "best_of": (1,),
    "echo": (False,),
    "use_beam_search": (False,),
    "add_generation_prompt": (True,),
    "chat_template": (),
    "stop_token_ids": ([],),
    "bad_words": ([],),
    "allowed_token_ids": (),
    "prompt_logprobs": (),
    "truncate_prompt_tokens": (),
    "include_stop_str_in_output": (False,),
    "grammar": ("",),
    "json_schema": (),
    "guided_json": (),
    "guided_regex": (),
    "guided_choice": (),
    "guided_grammar": (),
    "structured_outputs": (),
    "typical_p": (1,),
    "mirostat": (0,),
    "dry_multiplier": (0,),
    "xtc_probability": (0,),
    "dynatemp_range": (0,),
}


class OpenFields(Fields):
    """Keeps unknown fields, so that those which would change the answer elsewhere can be refused."""

    model_config = ConfigDict(extra="allow")

    def check_extras(self, unsupported: Mapping[str, tuple[object, ...]] = UNSUPPORTED) -> None:
        for name, value in (self.model_extra or {}).items():
            if name in unsupported and value not in unsupported[name]:
                raise refuse(name, "not supported by this server", "unsupported_parameter")


class SamplingFields(OpenFields):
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
        if max_tokens is not None and self.min_tokens > max_tokens:
            raise refuse("min_tokens", f"must not be above the token limit of {max_tokens}")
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


@dataclass(frozen=True)
class Origin:
    """All that a job takes from outside its request's body."""

    tenant: str
    request_id: str
    trace: str | None = None
    job_id: str = field(default_factory=lambda: secrets.token_hex(16))
    created: int = field(default_factory=lambda: int(time.time()))

    def job(self, model: str, task: Task, sampling: Sampling) -> Job:
        if isinstance(task, Chat) and any(len(message.calls) > MAX_TOOLS for message in task.messages):
            raise refuse("messages", f"one turn must not hold more than {MAX_TOOLS} calls")
        return Job(
            version=FORMAT_VERSION,
            id=self.job_id,
            request_id=self.request_id,
            trace=self.trace,
            model=model,
            tenant=self.tenant,
            created=self.created,
            task=task,
            sampling=sampling,
        )


def origin_of(request: Request) -> Origin:
    visit = visit_of(request.scope)
    return Origin(visit.tenant, visit.request_id, visit.trace)


def refuse(param: str, reason: str, code: str | None = None) -> RelayError:
    return RelayError(400, f"{param}: {reason}.", param=param, code=code)
