"""`llamarelay chat`: a conversation in the terminal with a running server."""

import contextlib
import json
import re
import sys
from collections.abc import Iterator

from rich.console import Console

from cli.http_client import Server
from cli.serve.registry import find_serve
from shared.errors import StartupError
from shared.protocol.job import JsonObject
from shared.settings import ClientSettings, ServerChoice

_FENCE = '"""'
_HELP = f"""/model NAME   go on with another model
/system TEXT  set the system prompt
/clear        forget the conversation
/bye          leave, as Ctrl-D does
{_FENCE}           begin and end a message of several lines
Ctrl-C        stop an answer"""
# A model's text must not be able to steer the terminal.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def chat(model: str, prompt: str | None, system: str, settings: ClientSettings) -> None:
    """Given a prompt, text on a pipe or both, it answers once."""
    if "url" not in settings.model_fields_set:
        with contextlib.suppress(StartupError):  # With no `serve`, or several, the default address counts.
            settings = settings.model_copy(update={"url": find_serve(ServerChoice()).url})
    with contextlib.closing(Server(settings)) as server:
        conversation = Conversation(server, model, system)
        if prompt is None and sys.stdin.isatty():
            import readline  # noqa: F401  It gives `input` line editing and a history.

            server.call("GET", f"/models/{model}" if model else "/models")
            converse(conversation)
        elif text := "\n\n".join(filter(None, [_piped(), prompt])):
            conversation.say(text)
        else:
            raise StartupError("there is no prompt: give one after the model, or on standard input")


def _piped() -> str:
    try:
        return "" if sys.stdin.isatty() else sys.stdin.buffer.read().decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise StartupError("standard input is not UTF-8 text") from None


class Conversation:
    def __init__(self, server: Server, model: str, system: str) -> None:
        self.model = model
        self.system = system
        self.messages: list[JsonObject] = []
        self._server = server

    def say(self, text: str) -> None:
        """A turn that fails or is stopped leaves the history as it was."""
        messages = [*self.messages, {"role": "user", "content": text}]
        system = [{"role": "system", "content": self.system}] if self.system else []
        body = {"model": self.model, "messages": [*system, *messages], "stream": True}
        aside = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True, style="dim")
        answer, finish, has_thought = "", None, False
        try:
            for choice in self._choices(body):
                if reasoning := choice["delta"].get("reasoning_content"):
                    aside.print(_CONTROLS.sub("", reasoning), end="")
                    has_thought = True
                if content := choice["delta"].get("content"):
                    if has_thought and not answer:
                        aside.print("\n")
                    print(_CONTROLS.sub("", content), end="", flush=True)
                    answer += content
                finish = choice.get("finish_reason") or finish
        finally:
            if answer or has_thought:
                print()
        if finish == "length":
            aside.print("[The answer reached its token limit.]")
        self.messages = [*messages, {"role": "assistant", "content": answer}]

    def _choices(self, body: JsonObject) -> Iterator[JsonObject]:
        for line in self._server.lines("/chat/completions", body):
            data = line.removeprefix("data: ")
            if data == "[DONE]":
                return
            if data != line:
                chunk = json.loads(data)
                if "error" in chunk:
                    raise StartupError(chunk["error"]["message"])
                yield from chunk["choices"]
        raise StartupError("the server ended the answer early")


def converse(conversation: Conversation) -> None:
    print("Type a message, or /help.")
    while True:
        try:
            text = _read_message()
            command, _, rest = text.partition(" ")
            match command:
                case "/bye" | "/exit" | "/quit":
                    return
                case "/help" | "/?":
                    print(_HELP)
                case "/clear":
                    conversation.messages = []
                case "/model" | "/load":
                    conversation.model = rest.strip()
                case "/system":
                    conversation.system = rest.strip()
                case _ if re.fullmatch(r"/[a-z]+", command):  # A path has more slashes, and is a message.
                    print(f"There is no command {command}.\n{_HELP}", file=sys.stderr)
                case _ if text:
                    conversation.say(text)
                    print()
        except KeyboardInterrupt:
            print()
        except EOFError:
            print()
            return
        except StartupError as error:
            print(f"llamarelay: {error}", file=sys.stderr)


def _read_message() -> str:
    text = input(">>> ").strip()
    if not text.startswith(_FENCE):
        return text
    text = text.removeprefix(_FENCE)
    while not text.rstrip().endswith(_FENCE):
        text += "\n" + input("... ")
    return text.rstrip().removesuffix(_FENCE).strip()
