"""Field types and limits that the requests of all dialects share."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field

from api.http.request_model import Fields
from shared.protocol.job import ReasoningEffort

MAX_MESSAGES = 10_000
MAX_TOOLS = 512
MAX_INPUTS = 2048
MAX_CHOICES = 128
MAX_STOPS = 64
MAX_STOP_LENGTH = 1024
MAX_GRAMMAR_LENGTH = 100_000

ModelName = Annotated[
    str, Field(max_length=512, description="A name or an alias. May be left out if only one model suits.")
]
ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")]


def _whole_number(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _not_zero(limit: int) -> int:
    if not limit:
        raise ValueError("should be at least 1, or -1 for no limit")
    return limit


Integer = Annotated[int, BeforeValidator(_whole_number)]
TokenCount = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_whole_number)]
CountOrAll = Annotated[
    int, Field(ge=-1, lt=2**63, description="-1 is no limit."), BeforeValidator(_whole_number)
]
TokenLimit = Annotated[CountOrAll, AfterValidator(_not_zero)]
ThinkingBudget = Annotated[
    CountOrAll | None,
    AfterValidator(lambda budget: None if budget == -1 else budget),
    Field(
        validation_alias=AliasChoices(
            "thinking_token_budget", "reasoning_budget_tokens", "thinking_budget_tokens"
        )
    ),
]
GrammarText = Annotated[str, Field(max_length=MAX_GRAMMAR_LENGTH)]
TokenId = Annotated[int, Field(ge=0, lt=2**31)]
Stops = Annotated[
    list[Annotated[str, Field(max_length=MAX_STOP_LENGTH)]],
    Field(max_length=MAX_STOPS),
    BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop),
]


Effort = Literal[ReasoningEffort, "max"]


def as_effort(asked: Effort | bool | None) -> ReasoningEffort | None:
    """Some clients send a switch in place of a level, and some call the highest level max."""
    if isinstance(asked, bool):
        return "medium" if asked else "none"
    return "xhigh" if asked == "max" else asked


def is_token_list(value: Any) -> bool:
    return isinstance(value, list) and all(type(token) is int and 0 <= token < 2**31 for token in value)


class StreamOptions(Fields):
    include_usage: bool = False
