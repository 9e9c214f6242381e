"""One agent and its server. The caller has put this process in a network namespace with only loopback."""

import asyncio
import base64
import os
import re
import socket
import sys
from dataclasses import dataclass, field
from pathlib import Path

from shared.protocol.job import Chat, Message
from tests.agents.plays import CONTEXT, EDITED, PLAYS, SECRET
from tests.support.scripted import scripted_model
from tests.support.stack import Stack
from worker.formats.prompt.instructions import write_calls
from worker.serving.generation import GenerationModel

PICTURE = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
TURN = re.compile(r"Do step (\d) now")
TURN_S = 150


@dataclass(frozen=True)
class Actor(GenerationModel):
    """Tells the scripted model its line, by the turn and the calls that it has made in it."""

    turns: list = field(default_factory=list)
    chats: list = field(default_factory=list)

    def prepare(self, job, history, emit):
        cue = [
            Message(role="assistant", content="."),
            Message(role="user", content=f"say {self._line(job.chat)}"),
        ]
        chat = job.chat.model_copy(update={"messages": job.chat.messages + cue})
        return super().prepare(job.model_copy(update={"task": chat}), history, emit)

    def _line(self, chat: Chat):
        if not chat.tools:
            return "A title"
        self.chats.append(chat)
        turn = made = 0
        for message in chat.messages:
            if message.role == "user" and (asked := TURN.search(message.content)):
                turn, made = int(asked[1]), 0
            made += len(message.calls)
        calls = self.turns[turn][made : made + 1]
        return write_calls(self.chat.family.calls, calls) if calls else f"Step {turn} is done."


async def perform(name, modules):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this process can reach a network"
    home, stack = Path.home(), Stack()
    project = home / "project"
    project.mkdir()
    (project / "note.txt").write_text(f"{SECRET}\n")
    (project / "red.png").write_bytes(base64.b64decode(PICTURE))
    try:
        play = PLAYS[name](str((await stack.api()).base_url).rstrip("/"), project)
        for path, text in play.files.items():
            (home / path).parent.mkdir(parents=True)
            (home / path).write_text(text)
        actor = Actor(**vars(scripted_model(name=play.model, slots=2, context=CONTEXT)), turns=play.turns)
        await stack.worker_for(actor)
        for turn, words in enumerate([play.first, play.later, play.later]):
            output = await run(
                [min(modules.glob(play.program)), *words, f"Do step {turn} now"], play.env, project
            )
            assert f"Step {turn} is done." in output, output
    finally:
        await stack.close()
    check(play, actor.chats[-1], project)


async def run(command, env, project):
    log = project.with_name("agent.log")
    with log.open("w") as output:
        agent = await asyncio.create_subprocess_exec(
            *command,
            cwd=project,
            env=os.environ | env | {"PWD": str(project)},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        await asyncio.wait_for(agent.wait(), TURN_S)
    except TimeoutError:
        agent.kill()
    assert await agent.wait() == 0, log.read_text()
    return log.read_text()


def check(play, chat, project):
    """The last request must hold all three turns."""
    told = "\n".join(message.content for message in chat.messages if message.role in ("tool", "user"))
    results = [message.content[:300] for message in chat.messages if message.role == "tool"]
    made = [call.name for message in chat.messages for call in message.calls]
    assert made == [name for turn in play.turns for name, _ in turn], made
    assert SECRET in told and "unsupported call" not in told, results
    assert "A picture was left out here" in told, results
    assert (project / "note.txt").read_text() == f"{EDITED}\n", results
    assert any(message.loads_tools for message in chat.messages) == any("earch" in name for name in made), (
        results
    )


if __name__ == "__main__":
    asyncio.run(perform(sys.argv[1], Path(sys.argv[2])))
