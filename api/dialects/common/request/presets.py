"""Fills in what a request leaves open from its model's offer: the defaults and the system prompt."""

from collections.abc import Set

from shared.protocol.job import MODEL_SETTINGS, Chat, Message, Sampling, Task
from shared.protocol.offer import Offer


def preset_sampling(sampling: Sampling, offer: Offer, given: Set[str]) -> Sampling:
    """`given` names the request's own fields."""
    if "repeat_penalty" in given:
        given = {*given, "repetition_penalty"}
    values = offer.defaults.model_dump(exclude_none=True, exclude={*given, "max_tokens", "reasoning_effort"})
    if sampling.max_tokens is None and offer.defaults.max_tokens:
        values["max_tokens"] = max(offer.defaults.max_tokens, sampling.min_tokens)
    if sampling.uses_model_defaults:
        values["overrides"] = sorted({*sampling.overrides, *values.keys() & set(MODEL_SETTINGS)})
    return sampling.model_copy(update=values)


def preset_task(task: Task, offer: Offer) -> Task:
    if isinstance(task, Chat):
        return _preset_chat(task, offer)
    if task.kind == "tokenize" and isinstance(task.source, Chat):
        return task.model_copy(update={"source": _preset_chat(task.source, offer)})
    return task


def _preset_chat(chat: Chat, offer: Offer) -> Chat:
    changes: dict[str, object] = {}
    if offer.system and all(message.role != "system" for message in chat.messages):
        changes["messages"] = [Message(role="system", content=offer.system), *chat.messages]
    has_own_say = chat.reasoning_budget is not None or {"enable_thinking", "thinking"} & set(
        chat.template_kwargs
    )
    if chat.reasoning_effort is None and not has_own_say:
        changes["reasoning_effort"] = offer.defaults.reasoning_effort
    return chat.model_copy(update=changes)
