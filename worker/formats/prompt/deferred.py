"""Tools that are loaded late. Each is shown where it is loaded, so that the prompt before it stays."""

from collections.abc import Callable

from shared.protocol.job import Chat, Message, Tool


def known_tools(chat: Chat) -> list[Tool]:
    """The tools that the model has been shown by the end of the chat."""
    loaded = {name for message in chat.messages for name in message.loads_tools}
    return [tool for tool in chat.tools if not tool.deferred or tool.name in loaded]


def with_loaded_tools(
    messages: list[Message], tools: list[Tool], describe: Callable[[list[Tool]], str]
) -> list[Message]:
    """The messages, with each deferred tool described at the first one that loads it."""
    waiting = {tool.name: tool for tool in tools if tool.deferred}
    shown = []
    for message in messages:
        loaded = [waiting.pop(name) for name in message.loads_tools if name in waiting]
        if not loaded:
            shown.append(message)
        elif message.role == "assistant":
            shown += [Message(role="system", content=describe(loaded)), message]
        else:
            content = "\n\n".join(filter(None, [message.content, describe(loaded)]))
            shown.append(message.model_copy(update={"content": content}))
    return shown
