import pytest

from api.relay.event_stream import EventStream
from shared.errors import RelayError
from shared.protocol.events import Delta, Failure, Usage, encode_events
from shared.redis import keys
from shared.redis.event_log import BEFORE_FIRST
from shared.redis.jobs import Progress


def entries_of(*events, after=BEFORE_FIRST):
    entries = [after]
    for event in events:
        entries.append(entries[-1].followed_by(encode_events([event])))
    return entries[1:]


def texts(*words):
    return [Delta(0, text=word) for word in words]


async def write_log(stack, entries):
    for entry in entries:
        await stack.redis.xadd(keys.LOG + "job", {"entry": entry.encode()}, id=f"{entry.number}-0")


async def read_to_end(stream):
    events = []
    while not stream.finished:
        events += await stream.read()
    return events


@pytest.fixture
def stream(stack):
    return EventStream(stack.scripts, "job", "model")


async def test_gaps_are_filled_from_the_log_and_repeats_dropped(stack, stream):
    events = [*texts("a", "b", "c"), Usage(1, 3)]
    entries = entries_of(*events)
    await write_log(stack, entries)
    for index in (0, 0, 3, 2):
        stream.deliver(entries[index].encode())
    assert await read_to_end(stream) == events


async def test_a_lost_last_entry_is_found_by_the_probe(stack, stream):
    entries = entries_of(*texts("a"), Usage(1, 1))
    await write_log(stack, entries)
    stream.deliver(entries[0].encode())
    assert await stream.read() == texts("a")
    assert await stream.read(0.01) == []
    stream.observe(Progress("ended", 2))
    assert await stream.read() == [Usage(1, 1)]


async def test_a_log_written_anew_is_never_spliced(stream):
    seen = entries_of(*texts("a", "b"))
    rewritten = entries_of(*texts("x", "c"), after=seen[0])
    for entry in seen + rewritten:
        stream.deliver(entry.encode())
    assert await stream.read() == texts("a", "b")
    with pytest.raises(RelayError, match="lost the state"):
        await stream.read()


async def test_a_job_that_ended_in_a_shorter_log_is_no_hang(stack, stream):
    seen = entries_of(*texts("a", "b", "c"))
    await write_log(stack, [seen[0], *entries_of(Usage(1, 1), after=seen[0])])
    for entry in seen:
        stream.deliver(entry.encode())
    await stream.read()
    stream.observe(Progress("ended", 2))
    with pytest.raises(RelayError, match="lost the state"):
        await stream.read()


async def test_a_failure_comes_after_the_text_before_it(stream):
    stream.deliver(BEFORE_FIRST.followed_by(encode_events([*texts("a"), Failure(500, "broken")])).encode())
    assert await stream.read() == texts("a")
    with pytest.raises(RelayError, match="broken"):
        await stream.read()


async def test_a_slow_reader_holds_little_and_misses_nothing(stack, stream):
    events = [*texts(*(f"{n:01000}" for n in range(2000))), Usage(1, 2000)]
    entries = entries_of(*events)
    await write_log(stack, entries)
    for entry in entries:
        stream.deliver(entry.encode())
    held = await stream.read()
    assert len(held) < 300
    assert held + await read_to_end(stream) == events
