import asyncio
import contextlib
import io

import pytest

from cli.chat import Conversation, chat, converse
from cli.http_client import Server
from cli.serve.registry import Running, registered
from shared.errors import StartupError
from shared.settings import ClientSettings


@pytest.fixture
async def settings(stack):
    await stack.worker()
    return ClientSettings(url=str((await stack.api(api_key=["secret"])).base_url), api_key=["secret"])


def pipe(monkeypatch, data):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))


async def test_a_prompt_on_a_pipe_is_answered_once_and_cannot_steer_the_terminal(
    settings, capsys, monkeypatch
):
    pipe(monkeypatch, "say a\x1b[2J\u2028b\n".encode())
    await asyncio.to_thread(chat, "", None, "", settings)
    assert capsys.readouterr().out == "a[2J\u2028b\n"
    with pytest.raises(StartupError, match=r"404.*'other' does not exist"):
        await asyncio.to_thread(chat, "other", "Hi", "", settings)


async def test_a_prompt_follows_the_text_on_the_pipe_to_the_running_serve(
    settings, capsys, monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    pipe(monkeypatch, b"say the file\n")
    with registered(Running(url=settings.url, redis_url=None, data_dir=None, asks_for_key=True), tmp_path):
        await asyncio.to_thread(chat, "", "and a question", "", ClientSettings(api_key=["secret"]))
    assert capsys.readouterr().out == "the file\n\nand a question\n"
    pipe(monkeypatch, b"\x89PNG")
    with pytest.raises(StartupError, match="not UTF-8"):
        await asyncio.to_thread(chat, "", "What is this?", "", settings)


async def test_a_conversation_keeps_its_turns_but_not_those_that_failed(settings, capsys, monkeypatch):
    typed = ["say gone", "/clear", '"""say one', 'two"""', "/load other", "say lost", "/model", "say three"]
    typed.append("/set verbose")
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
    complaints = capsys.readouterr().err
    assert "'other' does not exist" in complaints and "There is no command /set" in complaints
