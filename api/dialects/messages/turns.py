"""From the turns and blocks of a Messages request to a conversation."""

from itertools import groupby

from api.dialects.common.request.content import newest_user_turn, own_words, system_text
from api.dialects.common.request.media import Media
from api.dialects.common.request.tools import Toolbox, as_json_text, function_tool
from api.dialects.messages.request import Block, ClientTool, CountRequest, Source, Turn
from shared.protocol.job import Message, ToolCall

_NOT_SHOWN = ("thinking", "redacted_thinking", "tool_use", "tool_result")


def declare(tool: ClientTool, place: str, toolbox: Toolbox, *, is_late: bool = False) -> None:
    if tool.is_foreign:
        toolbox.leave_out(tool.type, place)
        return
    declared = function_tool(tool.name, tool.description, tool.input_schema, strict=tool.strict)
    toolbox.add(declared, f"{place}.input_schema", deferred=tool.defer_loading or is_late, may_repeat=is_late)


def declare_added_tools(turns: list[Turn], toolbox: Toolbox) -> None:
    for index, turn in enumerate(turns):
        for n, block in enumerate(turn.content):
            if block.tool and block.tool.definition:
                place = f"messages[{index}].content[{n}].tool.definition"
                declare(block.tool.definition, place, toolbox, is_late=True)


def removed_tools(turns: list[Turn]) -> set[str]:
    """A removed tool can no longer be called. Its definition stays, so that the prompt stays cached."""
    last_change = {_named_tool(block): block.type for turn in turns for block in turn.content if block.tool}
    return {name for name, change in last_change.items() if change == "tool_removal"}


def to_messages(request: CountRequest, toolbox: Toolbox, media: Media) -> list[Message]:
    system = system_text([block.text for block in request.system])
    messages = [Message(role="system", content=system)] if system else []
    newest = newest_user_turn([_role(turn) for turn in request.messages])
    for role, numbered in groupby(enumerate(request.messages), key=lambda pair: pair[1].role):
        blocks: list[Block] = []
        texts: list[str] = []
        for index, turn in numbered:
            blocks += turn.content
            if role == "assistant":
                texts += _texts(own_words(turn.content, media.ignored), media, None)
            else:
                texts += _texts(turn.content, media, f"messages[{index}]" if index == newest else None)
        results = [_result(block, toolbox, media) for block in blocks if block.type == "tool_result"]
        said = Message(
            role=role,
            content=system_text(texts) if role == "system" else "\n".join(texts),
            reasoning="\n\n".join(block.thinking for block in blocks if block.thinking),
            calls=[_call(block) for block in blocks if block.type == "tool_use"],
            loads_tools=_loaded(blocks, toolbox),
        )
        messages += results
        if said.content or not results:
            messages.append(said)
    return media.placed(messages)


def _role(turn: Turn) -> str:
    return "tool" if any(block.type == "tool_result" for block in turn.content) else turn.role


def _call(block: Block) -> ToolCall:
    return ToolCall(id=block.id, name=block.name, arguments=as_json_text(block.input))


def _result(block: Block, toolbox: Toolbox, media: Media) -> Message:
    # Chat templates have no flag for a tool that failed.
    lead = "Error: " if block.is_error or block.status == "failed" else ""
    content = lead + "\n".join(_texts(block.content, media, None))
    loaded = _loaded(block.content, toolbox)
    return Message(role="tool", content=content, call_id=block.tool_use_id, loads_tools=loaded)


def _loaded(blocks: list[Block], toolbox: Toolbox) -> list[str]:
    """A call loads its tool too, as a client that shortens its history may drop the reference."""
    names = [_named_tool(block) or block.name for block in blocks if block.type != "tool_removal"]
    return toolbox.deferred_among(names)


def _named_tool(block: Block) -> str:
    if block.tool:
        return block.tool.definition.name if block.tool.definition else block.tool.name
    return block.tool_name


def _texts(blocks: list[Block], media: Media, refused_as: str | None) -> list[str]:
    return [
        _text(block, media, refused_as and f"{refused_as}.content[{index}]")
        for index, block in enumerate(blocks)
        if block.type not in _NOT_SHOWN
    ]


def _text(block: Block, media: Media, refused_as: str | None) -> str:
    source = block.source
    if block.type == "text":
        return block.text
    if name := _named_tool(block):
        return f"{'Removed' if block.type == 'tool_removal' else 'Loaded'} the tool {name}."
    if block.type == "compaction":
        return "\n".join(_texts(block.content, media, None))
    if block.type == "search_result":
        origin = source if isinstance(source, str) else ""
        return _labelled({"Title": block.title, "Source": origin}, _texts(block.content, media, refused_as))
    if block.type == "document" and isinstance(source, Source) and source.type in ("text", "content"):
        inner = _texts(source.content, media, refused_as and f"{refused_as}.source")
        return _labelled({"Title": block.title, "Context": block.context}, inner or [source.data])
    return media.text_for(block.type, block.picture, refused_as)


def _labelled(labels: dict[str, str], texts: list[str]) -> str:
    return "\n".join([*(f"{name}: {value}" for name, value in labels.items() if value), *texts])
