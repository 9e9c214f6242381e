"""The fold of a job's events: all that a whole reply is made from."""

from dataclasses import dataclass, field

from shared.protocol.events import Delta, Event, Finish, Logprob, Usage


@dataclass
class Call:
    id: str
    name: str
    arguments: str


@dataclass
class Choice:
    reasoning: str
    text: str
    calls: list[Call]
    logprobs: list[Logprob]
    finish: Finish
    stop: str | None


@dataclass
class Folded:
    usage: Usage
    choices: list[Choice] = field(default_factory=list)


def usage_of(events: list[Event]) -> Usage:
    """Raises unless the events are a success."""
    usage = events[-1]
    if not isinstance(usage, Usage):
        raise ValueError("the events do not end in a usage record")
    return usage


def fold(events: list[Event]) -> Folded:
    """Raises unless the events are a whole success."""
    usage = usage_of(events)
    deltas: dict[int, list[Delta]] = {}
    for event in events:
        if isinstance(event, Delta):
            deltas.setdefault(event.choice, []).append(event)
    return Folded(usage, [_choice(deltas[index]) for index in range(len(deltas))])


def _choice(deltas: list[Delta]) -> Choice:
    last = deltas[-1]
    if last.finish is None:
        raise ValueError("a choice has no end")
    pieces = [piece for delta in deltas for piece in delta.calls]
    arguments: dict[int, list[str]] = {}
    for piece in pieces:
        arguments.setdefault(piece.index, []).append(piece.arguments)
    return Choice(
        reasoning="".join(delta.reasoning for delta in deltas),
        text="".join(delta.text for delta in deltas),
        calls=[Call(p.id, p.name, "".join(arguments[p.index])) for p in pieces if p.id and p.name],
        logprobs=[logprob for delta in deltas for logprob in delta.logprobs],
        finish=last.finish,
        stop=last.stop,
    )
