"""Reshapes a conversation until the template shows all of it. Every string is escaped on the way in.

No step lets a message change how earlier ones are shown, since that would cut the cached prefix.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile
from typing import Any

from shared.errors import RelayError
from shared.protocol.job import JsonObject, Message, ToolCall
from worker.formats.families import Family
from worker.formats.prompt.instructions import dump, write_calls, write_results
from worker.formats.prompt.template import Template, Verbatim
from worker.formats.vocabulary import ESCAPE

Escape = Callable[[str], str]
_BLANK = ESCAPE  # Templates see a non-empty string, and it adds no token to the prompt.
_MAX_DEPTH = 256


@dataclass
class _Call:
    id: str
    name: str
    arguments: JsonObject


@dataclass
class _ChatTurn:
    role: str
    content: str = ""
    reasoning: str = ""
    calls: list[_Call] = field(default_factory=list)
    results: list[tuple[_Call, str]] = field(default_factory=list)


def escape_json(value: Any, escape: Escape, depth: int = 0) -> Any:
    if depth > _MAX_DEPTH:
        raise RelayError(400, f"The request holds JSON that nests deeper than {_MAX_DEPTH} levels.")
    if isinstance(value, dict):
        return {escape(key): escape_json(item, escape, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [escape_json(item, escape, depth + 1) for item in value]
    return escape(value) if isinstance(value, str) else value


def shape_history(
    messages: list[Message], notes: list[str], family: Family, template: Template, escape: Escape
) -> list[JsonObject]:
    """The template's `messages`. Our `notes` go to the end of the system message."""
    turns = _read_turns(messages, family, escape)
    system, turns = _take_system(turns)
    if not template.shows_late_system:
        turns = _without_system(turns)
    if notes:
        system = _join(template.default_system if system is None else system, *notes)
    _set_ids([call for turn in turns for call in turn.calls], family)
    if family.tools_prompt not in ("template", "listed"):
        turns = [part for turn in turns for part in _as_text(turn, family)]
    if family.alternates:
        turns = _merge_neighbours(turns)
    turns = [part for turn in turns for part in _split(turn, family)]
    if family.alternates:
        turns = _alternate(turns)
    folds = family.system_in_user or not template.shows_system
    needs_user = family.user_first or family.alternates or folds or (system is None and not turns)
    if needs_user and (not turns or turns[0].role != "user"):
        turns.insert(0, _ChatTurn("user", _BLANK))
    if folds:
        turns[0].content = _join(system or "", turns[0].content)
    elif system is not None:
        turns.insert(0, _ChatTurn("system", system))
    if family.system_in_user:
        # Mistral lists the tools before each user message that equals the last, so make the last unique.
        last_user = next(turn for turn in reversed(turns) if turn.role == "user")
        last_user.content += ESCAPE * 2
    return [message for turn in turns for message in _write(turn, family)]


def _join(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)


def _read_turns(messages: list[Message], family: Family, escape: Escape) -> list[_ChatTurn]:
    """Attach each tool result to the turn of its call. A result with no open call becomes a user's text."""
    # Name assistants only once there are several: the model would copy the prefix into its own replies.
    assistants: set[str] = set()
    turns: list[_ChatTurn] = []
    unanswered: list[_Call] = []
    for message in messages:
        content = escape(message.content)
        if message.role == "assistant" and message.name:
            assistants.add(message.name)
        if message.role != "tool":
            if message.name and content and (message.role != "assistant" or len(assistants) > 1):
                content = f"{escape(message.name)}: {content}"
            calls = [_read_call(call, escape) for call in message.calls]
            turns.append(_ChatTurn(message.role, content, escape(message.reasoning), calls))
            unanswered = list(calls)
        elif call := _answered_call(message, unanswered, escape):
            unanswered.remove(call)
            caller = next(turn for turn in reversed(turns) if turn.calls)
            caller.results.append((call, content))
        else:
            turns.append(
                _ChatTurn("user", write_results(family, [(escape(message.name or "a tool"), content)]))
            )
    for turn in turns:
        # Most templates show no ids, so only the order tells which call a result belongs to.
        order = {id(call): index for index, call in enumerate(turn.calls)}
        turn.results.sort(key=lambda result: order[id(result[0])])
    return turns


def _answered_call(result: Message, calls: list[_Call], escape: Escape) -> _Call | None:
    if result.call_id:
        call_id = escape(result.call_id)
        return next((call for call in calls if call.id == call_id), None)
    return next((call for call in calls if not result.name or call.name == escape(result.name)), None)


def _read_call(call: ToolCall, escape: Escape) -> _Call:
    def as_text(value: str) -> str:
        """JSON can spell a lone surrogate, which in a prompt would stand for a picture."""
        return escape(value.encode(errors="replace").decode())

    try:
        arguments = escape_json(json.loads(call.arguments.strip() or "{}"), as_text)
    except (ValueError, RecursionError, RelayError):
        arguments = None
    if not isinstance(arguments, dict):
        arguments = {"unparsed_arguments": escape(call.arguments)}
    return _Call(escape(call.id), escape(call.name), arguments)


def _take_system(turns: list[_ChatTurn]) -> tuple[str | None, list[_ChatTurn]]:
    texts = [turn.content for turn in takewhile(lambda turn: turn.role == "system", turns)]
    return _join(*texts) if texts else None, turns[len(texts) :]


def _without_system(turns: list[_ChatTurn]) -> list[_ChatTurn]:
    """Late system messages as users' text, each in its place.

    A user's turn makes templates drop the reasoning before it. So in a tool loop that has reasoning,
    the text goes after the last result instead.
    """
    kept: list[_ChatTurn] = []
    has_reasoned = False
    for turn in turns:
        if turn.role != "system":
            kept.append(turn)
        elif has_reasoned and kept[-1].results:
            call, result = kept[-1].results[-1]
            kept[-1].results[-1] = call, _join(result, turn.content)
        else:
            kept.append(replace(turn, role="user"))
        has_reasoned = kept[-1].role != "user" and (has_reasoned or bool(turn.reasoning))
    return kept


def _set_ids(calls: list[_Call], family: Family) -> None:
    for index, call in enumerate(calls):
        if family.ids == "short":
            call.id = hashlib.sha256(call.id.encode(errors="replace")).hexdigest()[:9]
        elif family.ids == "named":
            call.id = f"functions.{call.name}:{index}"


def _as_text(turn: _ChatTurn, family: Family) -> list[_ChatTurn]:
    if not turn.calls:
        return [turn]
    calls = write_calls(family.calls, [(call.name, call.arguments) for call in turn.calls])
    said = _ChatTurn(turn.role, f"{turn.content}\n{calls}" if turn.content else calls, turn.reasoning)
    results = [(call.name, content) for call, content in turn.results]
    return [said, _ChatTurn("user", write_results(family, results))] if results else [said]


def _merge_neighbours(turns: list[_ChatTurn]) -> list[_ChatTurn]:
    merged = []
    for (role, calling), group in groupby(turns, key=lambda turn: (turn.role, bool(turn.calls))):
        run = list(group)
        if calling:
            merged += run
        else:
            merged.append(
                _ChatTurn(role, _join(*(t.content for t in run)), _join(*(t.reasoning for t in run)))
            )
    return merged


def _split(turn: _ChatTurn, family: Family) -> list[_ChatTurn]:
    if not turn.calls:
        return [turn]
    parts = []
    if family.text_apart and turn.content:
        parts.append(_ChatTurn(turn.role, turn.content))
        turn = replace(turn, content="")
    if family.calls.between is not None:
        return [*parts, turn]
    for index, call in enumerate(turn.calls):
        results = [result for result in turn.results if result[0] is call]
        content, reasoning = ("", "") if index else (turn.content, turn.reasoning)
        parts.append(_ChatTurn(turn.role, content, reasoning, [call], results))
    return parts


def _alternate(turns: list[_ChatTurn]) -> list[_ChatTurn]:
    """Insert blank turns until roles alternate. Templates do not count turns with calls."""
    filled: list[_ChatTurn] = []
    last = "assistant"
    for turn in turns:
        if (turn.role == last and not turn.calls) or (not filled and turn.role != "user"):
            last = "user" if last == "assistant" else "assistant"
            filled.append(_ChatTurn(last, _BLANK))
        if turn.role != "system" and not turn.calls:
            last = turn.role
        filled.append(turn)
    return filled


def _write(turn: _ChatTurn, family: Family) -> list[JsonObject]:
    def function(call: _Call) -> JsonObject:
        arguments = Verbatim(dump(call.arguments)) if family.string_arguments else call.arguments
        return {"name": call.name, "arguments": arguments}

    message: JsonObject = {"role": turn.role, "content": turn.content or ("" if turn.calls else _BLANK)}
    if turn.reasoning and (thinking := family.thinking):
        if thinking.key:
            message[thinking.key] = turn.reasoning
        else:
            message["content"] = thinking.open + turn.reasoning + thinking.close + turn.content
    if turn.calls:
        message["tool_calls"] = [
            {"id": c.id, "type": "function", "function": function(c)} for c in turn.calls
        ]
        if family.null_content and not message["content"]:
            message["content"] = None
    results = [
        {"role": "tool", "tool_call_id": call.id, "name": call.name, "content": Verbatim(content)}
        for call, content in turn.results
    ]
    return [message, *results]
