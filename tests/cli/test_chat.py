import asyncio
import contextlib
import io

import pytest

from cli.batch.server import Server
from cli.chat import Conversation, chat, converse
from shared.errors import StartupError
from shared.settings import ClientSettings


@pytest.fixture
async def settings(stack):
    await stack.worker()
    return ClientSettings(url=str((await stack.api(api_key=["secret"])).base_url), api_key=["secret"])


async def test_a_prompt_on_a_pipe_is_answered_once_and_cannot_steer_the_terminal(
    settings, capsys, monkeypatch
):
    monkeypatch.setattr("sys.stdin", io.StringIO("say a\x1b[2J\u2028b\n"))
    await asyncio.to_thread(chat, "", None, "", settings)
    assert capsys.readouterr().out == "a[2J\u2028b\n"
    with pytest.raises(StartupError, match=r"404.*'other' does not exist"):
        await asyncio.to_thread(chat, "other", "Hi", "", settings)


async def test_a_conversation_keeps_its_turns_but_not_those_that_failed(settings, capsys, monkeypatch):
    typed = ["say gone", "/clear", '"""say one', 'two"""', "/model other", "say lost", "/model", "say three"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(typed)))
    with contextlib.closing(Server(settings)) as server:
        conversation = Conversation(server, "", "")
        await asyncio.to_thread(converse, conversation)
    assert [turn["content"] for turn in conversation.messages] == [
        "say one\ntwo",
        "one\ntwo",
        "say three",
        "three",
    ]
    assert "'other' does not exist" in capsys.readouterr().err
