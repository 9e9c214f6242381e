"""How many prompt tokens are computed, on each kind of memory."""

import pytest

from shared.protocol.job import Grammar, Message, Priority, ToolCall
from tests.support.conversations import chat, files_in, store_in, text
from tests.support.engine import job_of, tokens_of
from tests.support.stepper import Stepper, each_memory
from worker.engine.kv.marks import Boundaries, plan_marks

SYSTEM = text(1500, "system")


def computed(stepper):
    return stepper.engine.stats().prefilled_tokens_total


def uncached(log):
    return log[-1].prompt_tokens - log[-1].cached_tokens


def turns_of(agent, count):
    """Each earlier answer comes back changed."""
    turns = [part for n in range(count) for part in (text(100, (agent, n)), "Done.")]
    return turns[:-1]


@each_memory
def test_an_agent_pays_only_for_its_new_messages(memory):
    stepper = Stepper(memory=memory)
    logs = [stepper.run(chat(SYSTEM, *turns_of(0, n)))[0] for n in range(1, 7)]
    assert computed(stepper) <= logs[-1][-1].prompt_tokens + 5 * len("<|im_end|>\n<|im_start|>assistant\n")


@each_memory
@pytest.mark.parametrize("at_once", [True, False])
def test_a_team_computes_its_system_prompt_once(memory, at_once):
    stepper = Stepper(memory=memory, slots=8, store=store_in())
    for turn in range(1, 4):
        jobs = [chat(SYSTEM, *turns_of(agent, turn)) for agent in range(6)]
        for burst in [jobs] if at_once else [[job] for job in jobs]:
            stepper.run(*burst)
    assert computed(stepper) <= len(SYSTEM) + 18 * 140


@pytest.mark.slow
@each_memory
@pytest.mark.parametrize("tier", ["ram", "disk"])
@pytest.mark.parametrize("where", ["system", "user", "history"])
def test_readers_come_back_to_documents_that_have_left_the_pool(memory, tier, where, tmp_path):
    def ask(reader, *questions):
        document = text(900, reader)
        if where == "system":
            return chat(document, questions[-1])
        if where == "user":
            return chat("", f"{document}\n\n{questions[-1]}")
        return chat("", f"{document}\n\n{questions[0]}", *(["Noted.", questions[1]] if questions[1:] else []))

    store = store_in(tmp_path, ram=0) if tier == "disk" else store_in()
    stepper = Stepper(memory=memory, context=2048, kv_tokens=2048, store=store)
    for reader in range(8):
        stepper.run(ask(reader, "What is it about?"))
    logs = stepper.run(*(ask(reader, "What is it about?", "Who wrote it?") for reader in range(8)))
    assert max(map(uncached, logs)) <= 75
    assert getattr(stepper.engine.stats(), f"{tier}_hit_tokens_total") > 6 * 800


@each_memory
def test_a_retry_replaces_its_earlier_answers_though_a_grammar_forces_their_opening(memory):
    stepper, sizes = Stepper(memory=memory, store=store_in()), []
    grammar = Grammar(syntax="regex", source="The answer is [a-z]{20}")
    job = job_of(text(100, 0), chat={"answer_grammar": grammar}, n=3, max_tokens=60)
    for _ in range(3):
        stepper.run(job)
        sizes.append(len(stepper.engine._scheduler.kv._idle))
    assert sizes == [3, 3, 3]


@each_memory
def test_the_second_miss_on_a_shared_beginning_is_the_last(memory):
    stepper, beginning = Stepper(memory=memory, store=store_in()), text(700, 0)
    logs = [stepper.run(chat("", beginning + letter * 600))[0] for letter in "abc"]
    assert logs[-1][-1].cached_tokens >= 700


@each_memory
def test_a_retry_and_further_choices_cost_only_the_generation_prompt(memory):
    stepper = Stepper(memory=memory)
    (first,) = stepper.run(chat(SYSTEM, "Go.", n=3, max_tokens=80))
    (again,) = stepper.run(chat(SYSTEM, "Go.", seed=2))
    assert uncached(again) <= 13 and computed(stepper) <= first[-1].prompt_tokens + 3 * 13


@each_memory
def test_a_quote_is_drafted(memory):
    stepper, quote = Stepper(memory=memory), text(200, 0).strip()
    (log,) = stepper.run(job_of(f"say {quote}"))
    assert bytes(tokens_of(log)[:-1]).decode() == quote and len(stepper.batches) < 40


@each_memory
def test_long_prompts_wait_for_room_instead_of_being_preempted(memory):
    stepper = Stepper(memory=memory, slots=8, kv_tokens=4096)
    logs = stepper.run(*(chat("", text(2500, n)) for n in range(8)))
    assert computed(stepper) <= sum(log[-1].prompt_tokens for log in logs)
    assert stepper.engine.stats().preemptions_total == 0


@each_memory
def test_a_preempted_sequence_comes_back_from_ram(memory):
    stepper = Stepper(memory=memory, context=1024, kv_tokens=1024, store=store_in())
    logs = stepper.run(*(chat("", text(300, n), max_tokens=400) for n in range(2)))
    stats = stepper.engine.stats()
    assert stats.preemptions_total > 0 and stats.ram_hit_tokens_total > 400
    assert stepper.decoded <= sum(log[-1].prompt_tokens + 400 for log in logs)


@each_memory
def test_a_restart_finds_what_was_written_at_exit_and_nothing_is_written_before(memory, tmp_path):
    first = Stepper(memory=memory, store=store_in(tmp_path))
    first.run(chat(SYSTEM, "Go."))
    first.model.store.disk.flush(30)
    assert not files_in(tmp_path)
    first.engine.close()
    assert uncached(*Stepper(memory=memory, store=store_in(tmp_path)).run(chat(SYSTEM, "Go."))) <= 13


@each_memory
@pytest.mark.parametrize("hands_over", [False, True])
def test_a_takeover_restores_the_prompt_and_most_of_the_answer(memory, hands_over, tmp_path):
    first, second = (
        Stepper(40, memory=memory, store=store_in(tmp_path, write_through=True)) for _ in range(2)
    )
    job = chat(SYSTEM, "Go.", max_tokens=400)
    log = first.add(job)
    first.step(330)
    if hands_over:
        first.engine._scheduler.kv.save_running()
    first.model.store.disk.flush(30)
    (rest,) = second.run(job, history=log)
    assert tokens_of(log + rest) == tokens_of(*Stepper().run(job))
    assert second.decoded - len(tokens_of(rest)) <= (0 if hands_over else 48)
    second.model.store.disk.flush(30)
    assert len(files_in(tmp_path)) < 20  # Each progress has replaced the last.


@each_memory
@pytest.mark.parametrize("other", [{"tenant": "other"}, {"identity": "other"}, {"retention": "none"}])
def test_no_tier_serves_another_key_or_model_or_a_request_that_declines(memory, other, tmp_path):
    first = Stepper(memory=memory, store=store_in(tmp_path, write_through=True))
    first.run(chat(SYSTEM, "Go."))
    first.model.store.disk.flush(30)
    if "identity" in other:
        (log,) = Stepper(memory=memory, store=store_in(tmp_path, **other)).run(chat(SYSTEM, "Go."))
    else:
        (log,) = first.run(chat(SYSTEM, "Go.", **other))
    assert log[-1].cached_tokens == 0


@each_memory
@pytest.mark.parametrize(("retention", "is_cached"), [("memory", True), ("none", False)])
@pytest.mark.parametrize("write_through", [False, True])
def test_a_request_can_stay_off_the_disk_or_out_of_the_cache(
    memory, retention, is_cached, write_through, tmp_path
):
    store = store_in(tmp_path, ram=80_000, write_through=write_through)
    stepper = Stepper(memory=memory, context=2048, kv_tokens=2048, store=store)
    for n in range(5):
        stepper.run(chat(text(1500, n), "Go.", n=2, retention=retention))
    assert computed(stepper) < 5 * 1600 and bool(store.ram.size_bytes) == is_cached
    (log,) = stepper.run(chat(text(1500, 3), "Go.", retention="memory"))
    stepper.engine.close()
    assert (log[-1].cached_tokens > 1500) == is_cached and not files_in(tmp_path)


@each_memory
def test_short_prompts_and_batch_lines_that_share_nothing_are_not_saved(memory, tmp_path):
    stepper = Stepper(memory=memory, slots=1, seq_ids=1, store=store_in(tmp_path, write_through=True))
    stepper.run(*(chat("", text(60, n)) for n in range(3)))
    stepper.run(*(chat("", text(600, n + 3), max_tokens=80) for n in range(3)), priority=Priority.BATCH)
    stepper.engine.close()
    assert not files_in(tmp_path)


def checkpoints_in(store):
    return sum(entry.key.kind == "checkpoint" for entry in store.ram.newest_first())


@pytest.mark.parametrize("way", ["in the pool", "evicted after each turn", "written through"])
def test_a_long_conversation_keeps_few_checkpoints_and_an_early_edit_still_finds_one(way, tmp_path):
    store = store_in(tmp_path, write_through=True) if way == "written through" else store_in()
    stepper = Stepper(40, memory="recurrent", context=8192, slots=1, seq_ids=1, store=store)
    for count in range(1, 25):
        stepper.run(chat(SYSTEM, *turns_of(0, count), max_tokens=70 if way == "written through" else 8))
        if way == "evicted after each turn":
            stepper.run(job_of(max_tokens=1))
    assert checkpoints_in(store) <= 13
    (log,) = stepper.run(chat(SYSTEM, *turns_of(0, 18)[:-1], "Something else."))
    assert log[-1].cached_tokens > 0.8 * log[-1].prompt_tokens


def test_a_long_tool_loop_keeps_the_checkpoints_of_its_system_prompt_and_its_task():
    stepper, system = Stepper(memory="recurrent", context=16384, store=store_in()), text(5000, 0)
    messages = [Message(role="system", content=system), Message(role="user", content=text(200, 1))]
    for n in range(20):
        stepper.run(job_of(chat={"messages": messages}, max_tokens=2))
        call = ToolCall(id=str(n), name="read", arguments="{}")
        messages = [
            *messages,
            Message(role="assistant", calls=[call]),
            Message(role="tool", content=text(200, n)),
        ]
    (other,) = stepper.run(chat(system, "Another task."))
    (rewritten,) = stepper.run(chat(system, text(200, 1), "The calls without their reasoning.", "Go on."))
    assert other[-1].cached_tokens > 5000 and rewritten[-1].cached_tokens > 5200


ONE_CONVERSATION = 3100 * 16


def alternate(memory, store, letters):
    """Conversations of 3,000 tokens take turns in a pool that holds one. Returns the last one's log."""
    stepper = Stepper(memory=memory, slots=1, seq_ids=1, store=store)
    return [stepper.run(chat(text(3000, letter), "Go."))[0] for letter in letters][-1]


@each_memory
def test_making_room_does_not_push_out_what_is_being_restored(memory):
    assert alternate(memory, store_in(ram=int(1.3 * ONE_CONVERSATION)), "aba")[-1].cached_tokens > 3000


@each_memory
def test_a_conversation_that_is_larger_than_ram_keeps_its_beginning(memory, monkeypatch):
    monkeypatch.setattr("worker.cache.store._RECENT_CHECKPOINTS", 0)
    assert alternate(memory, store_in(ram=int(0.9 * ONE_CONVERSATION)), "aba")[-1].cached_tokens >= 2048


@each_memory
def test_a_disk_that_is_behind_does_not_spoil_the_ram_tier(memory, tmp_path, monkeypatch):
    store = store_in(tmp_path, ram=3 * ONE_CONVERSATION)
    monkeypatch.setattr(store.disk, "write", lambda *_: False)
    assert alternate(memory, store, "abcdefe")[-1].cached_tokens > 3000


def test_a_choice_that_waited_for_its_prompt_passes_a_batch_line_that_does_not_fit():
    stepper = Stepper(context=2048, kv_tokens=2048)
    log = stepper.add(chat("", text(600, 0), n=2, max_tokens=100))
    stepper.add(chat("", text(1900, 1)), priority=Priority.BATCH)
    stepper.step(10)
    assert tokens_of(log, 1)


def test_a_very_long_prompt_gets_few_marks_and_no_large_gap():
    marks = plan_marks(Boundaries(100_000, [20_000]), start=0, parting=0)
    assert {20_000, 100_000} <= set(marks) and len(marks) <= 10
    assert max(after - before for before, after in zip([0, *marks], marks, strict=False)) <= 16_384
