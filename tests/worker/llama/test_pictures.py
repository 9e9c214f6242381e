"""Pictures on llama.cpp, with each kind of projector and memory. The weights are random."""

import ctypes
import threading
from contextlib import ExitStack, closing
from dataclasses import replace

import llama_cpp
import numpy as np
import pytest
from llama_cpp import mtmd_cpp as mtmd

from shared.errors import RelayError, StartupError
from shared.pictures import PictureFile
from shared.protocol.events import Delta, Failure, Started
from shared.protocol.job import Message, Picture, Tokenize
from shared.settings import WorkerSettings
from tests.support.drafting import GPU, SMALL_ON_GPU
from tests.support.engine import Bench, job_of, tokens_of
from tests.support.seeing import PROJECTORS, file_of, noise, write_seeing_model
from worker.engine.drafting.costs import TYPICAL_COSTS
from worker.llama.context import Context
from worker.llama.model import Model
from worker.llama.projector import Cut, Projector
from worker.loading.load import load
from worker.models import fetch
from worker.serving.prepare import prepare

SETTINGS = {
    "context": 4096,
    "slots": 4,
    "threads": 1,
    "cache_disk_mb": 0,
    "cache_ram_mb": 50,
    "gpu_layers": 0,
}
IMAGES = {"a": noise(1, (160, 144)), "b": noise(2, (160, 144)), "c": noise(3, (50, 90))}
"""The first two are longer than a batch and than a block of the cache, where the size is free."""
PREAMBLE = "Some text that comes before the picture, and is long enough to be worth keeping. " * 2

each_kind = pytest.mark.parametrize("architecture", PROJECTORS)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: write_seeing_model(tmp_path_factory.mktemp(name), name) for name in PROJECTORS}


@pytest.fixture
def start(folders, architecture):
    with ExitStack() as stack:

        def start(**options):
            settings = WorkerSettings(**SETTINGS | options)
            model = stack.enter_context(load(fetch(str(folders[architecture])), settings))
            bench = Bench(replace(model, costs=TYPICAL_COSTS))  # Measured ones would make drafts vary.
            bench.closing = stack.enter_context(ExitStack())
            bench.closing.callback(bench.engine.close)
            return bench

        yield start


@pytest.fixture
def encodings(monkeypatch):
    calls, encode = [], Cut.encode
    monkeypatch.setattr(Cut, "encode", lambda cut, part: calls.append(part) or encode(cut, part))
    return calls


def user(*parts):
    """A part that is a key of IMAGES is that picture."""
    content, pictures = "", []
    for part in parts:
        if part in IMAGES:
            pictures.append(Picture(at=len(content), digest=part))
        else:
            content += part
    return Message(role="user", content=content, pictures=pictures)


def asking(*messages, images=IMAGES, **options):
    shown = {picture.digest for message in messages for picture in message.pictures}
    files = {name: PictureFile(file_of(images[name]), *images[name].size) for name in sorted(shown)}
    sampling = {"temperature": 0, "max_tokens": 8, "ignore_eos": True, "logprobs": 1} | options
    return job_of(chat={"messages": list(messages), "picture_files": files}, **sampling)


def scores(events, choice=0):
    deltas = [event for event in events if isinstance(event, Delta) and event.choice == choice]
    return [entry.logprob for delta in deltas for entry in delta.token_logprobs]


def assert_same(events, expected, choice=0):
    assert tokens_of(events, choice) == tokens_of(expected)
    assert scores(events, choice) == pytest.approx(scores(expected), abs=0.02)


def by_mtmds_helper(folder, text, images, steps):
    """The greedy tokens and their log probabilities, with llama.cpp's own code for the whole prompt."""
    with ExitStack() as stack:
        model = stack.enter_context(closing(Model(folder / "tiny.gguf")))
        context = stack.enter_context(closing(Context(model, WorkerSettings(**SETTINGS))))._pointer
        projector = stack.enter_context(closing(Projector(folder / "mmproj-F32.gguf", model, None, 1, None)))
        pixels = [
            (ctypes.c_uint8 * len(data)).from_buffer_copy(data) for data in (i.tobytes() for i in images)
        ]
        bitmaps = [
            mtmd.mtmd_bitmap_init(*image.size, data) for image, data in zip(images, pixels, strict=True)
        ]
        chunks, position = mtmd.mtmd_input_chunks_init(), ctypes.c_int32()
        given = ctypes.pointer(mtmd.mtmd_input_text(text, len(text), False, True))
        array = (mtmd.mtmd_bitmap_p_ctypes * len(images))(*bitmaps)
        assert not mtmd.mtmd_tokenize(projector.pointer, chunks, given, array, len(images))
        arguments = projector.pointer, context, chunks, 0, 0, 256, True, ctypes.pointer(position)
        assert not mtmd.mtmd_helper_eval_chunks(*arguments)
        size, found = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model.pointer)), []
        for _ in range(steps):
            logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(context, -1), (size,))
            found.append((int(logits.argmax()), -np.log(np.exp(logits - logits.max()).sum())))
            token = (llama_cpp.llama_token * 1)(found[-1][0])
            batch = llama_cpp.llama_batch_get_one(token, 1)
            batch.pos = ctypes.pointer(position)
            assert not llama_cpp.llama_decode(context, batch)
            position.value += 1
        return mtmd.mtmd_helper_get_n_tokens(chunks), *map(list, zip(*found, strict=True))


@each_kind
def test_the_answer_is_that_of_mtmds_own_helper(start, folders, architecture):
    (events,) = start().run(asking(user("One:", "a", "Two:", "c", "Which?")))
    text = b"<|im_start|>user\nOne:<__media__>Two:<__media__>Which?<|im_end|>\n<|im_start|>assistant\n"
    count, tokens, logprobs = by_mtmds_helper(folders[architecture], text, [IMAGES["a"], IMAGES["c"]], 8)
    assert (events[-1].prompt_tokens, tokens_of(events)) == (count, tokens)
    assert scores(events) == pytest.approx(logprobs, abs=0.02)


@each_kind
def test_a_follow_up_is_cached_and_another_picture_is_not(start, encodings):
    warm, first = start(), user(PREAMBLE, "a", "What is it?")
    warm.run(asking(first))
    tiles = len(encodings)
    follow_up = asking(first, Message(role="assistant", content="Noise."), user("Sure?"))
    new_question, other = asking(user(PREAMBLE, "a", "And now?")), asking(user(PREAMBLE, "b", "What is it?"))
    results = [warm.run(job)[0] for job in (follow_up, new_question)]
    assert len(encodings) == tiles
    assert results[0][-1].cached_tokens > results[0][-1].prompt_tokens - 60
    results += warm.run(other)
    assert results[2][-1].cached_tokens < len(PREAMBLE)
    for job, events in zip((follow_up, new_question, other), results, strict=True):
        assert_same(events, start().run(job)[0])


@pytest.mark.parametrize("architecture", ["gemma3"])
def test_a_picture_is_encoded_once_for_each_key_that_lets_it_be_kept(start, encodings):
    bench, counts = start(), []
    for lead, options in enumerate([{}, {}, {"tenant": "other"}, {"retention": "none"}]):
        bench.run(asking(user(str(lead), "a", "What?"), **options))
        counts.append(len(encodings))
    assert counts == [1, 1, 2, 3]


@each_kind
def test_pictures_come_back_from_the_disk_in_another_worker(start, encodings, tmp_path):
    turns = [user(PREAMBLE, "a", "and", "b", "Which?")]
    first = start(cache_dir=tmp_path, cache_disk_mb=100)
    first.run(asking(*turns))
    first.closing.close()
    job = asking(*turns, Message(role="assistant", content="Both."), user("Sure?"))
    encodings.clear()
    (events,) = start(cache_dir=tmp_path, cache_disk_mb=100).run(job)
    assert not encodings and events[-1].cached_tokens > events[-1].prompt_tokens - 60
    assert_same(events, start().run(job)[0])


@pytest.mark.parametrize("architecture", ["llama"])
def test_a_restore_that_fails_inside_a_tile_goes_on_from_its_start(start, tmp_path, monkeypatch):
    job = asking(user(PREAMBLE, "a", "Which?"))
    first = start(cache_dir=tmp_path, cache_disk_mb=100)
    (expected,) = first.run(job)
    first.closing.close()
    load_cells = Context.load_cells
    monkeypatch.setattr(
        Context, "load_cells", lambda self, seq, at, data: not at and load_cells(self, seq, at, data)
    )
    (events,) = start(cache_dir=tmp_path, cache_disk_mb=100).run(job)
    assert len(PREAMBLE) < events[-1].cached_tokens < 256
    assert_same(events, expected)


@each_kind
def test_choices_neighbours_and_preemption_change_no_answer(start):
    jobs = [asking(user(name, "Describe it."), max_tokens=150, tenant=name) for name in "ab"]
    jobs.append(asking(user("Only text."), max_tokens=150))
    alone = [start().run(job)[0] for job in jobs]
    pool = sum(events[-1].prompt_tokens for events in alone) + 200
    tight = start(context=pool, kv_tokens=pool)
    for events, expected in zip(tight.run(*jobs), alone, strict=True):
        assert tokens_of(events)[:20] == tokens_of(expected)[:20] and len(tokens_of(events)) == 150
    assert tight.engine.stats().preemptions_total
    (both,) = start().run(asking(user("a", "Describe it."), n=2))
    for choice in (0, 1):
        assert tokens_of(both, choice) == tokens_of(alone[0])[:8]


@each_kind
def test_drafts_and_penalties_work_after_a_picture(start, monkeypatch):
    job = asking(user("a", "Describe it."), max_tokens=40, logprobs=None, repetition_penalty=1.3)
    bench = start()
    (plain,) = bench.run(job)
    flawed = [token if index % 12 < 11 else 0 for index, token in enumerate(tokens_of(plain))]
    monkeypatch.setattr(bench.model.vocabulary, "tokenize", lambda text: flawed)
    (drafted,) = bench.run(job.with_chat(job.chat.model_copy(update={"prediction": "flawed"})))
    assert tokens_of(drafted) == tokens_of(plain)
    stats = bench.engine.stats()
    assert stats.draft_tokens_total["prediction"] > stats.draft_hit_tokens_total["prediction"] > 0


@each_kind
def test_a_draft_model_guesses_past_a_picture_that_it_cannot_see(start, folders, architecture):
    # A draft rounds differently, so the question is one whose answers have no near tie between two tokens.
    job = asking(user("a", "What do you see?"), max_tokens=40, logprobs=None)
    bench = start(draft_model=str(folders[architecture]))
    bench.model.draft_model.costs = SMALL_ON_GPU
    bench.engine._scheduler.drafter.costs = GPU
    assert tokens_of(bench.run(job)[0]) == tokens_of(start().run(job)[0])
    assert bench.engine.stats().draft_tokens_total["model"] > 0


@each_kind
def test_only_a_worker_that_sees_the_same_goes_on_with_an_answer(start):
    job, first = asking(user("a", "What is it?")), start()
    (whole,) = first.run(job)
    history = [Started("w", prepare(first.model, job, [], print).fingerprint, 0), *whole[:3]]
    (rest,) = start().run(job, history=history)
    assert tokens_of(history + rest) == tokens_of(whole)
    with pytest.raises(RelayError) as refusal:
        prepare(first.model, asking(user("b", "What is it?")), history, print)
    assert refusal.value.code == "cannot_resume"


@pytest.mark.parametrize("architecture", ["llama"])
def test_a_stream_goes_on_while_a_picture_is_encoded_and_a_failure_ends_only_its_job(start, monkeypatch):
    bench, text_has_ended = start(), threading.Event()

    def encode(cut, part):
        assert text_has_ended.wait(30)
        raise RuntimeError("no memory")

    monkeypatch.setattr(Cut, "encode", encode)
    remove = bench.engine._scheduler.remove
    monkeypatch.setattr(bench.engine._scheduler, "remove", lambda each: (remove(each), text_has_ended.set()))
    picture, text = bench.run(asking(user("a", "What?"), n=2), asking(user("Hello"), max_tokens=50))
    assert picture == [Failure(500, "The worker failed with RuntimeError.", code="internal_error")]
    assert len(tokens_of(text)) == 50


@pytest.mark.parametrize("architecture", ["gemma3"])
def test_an_encoder_that_hangs_ends_the_worker(start, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(Cut, "encode", lambda cut, part: released.wait(30))
    monkeypatch.setattr("worker.engine.pictures.encoder._STUCK_S", 0.01)
    with pytest.raises(TimeoutError, match="encoding one tile"):
        start().run(asking(user("a", "What?")))
    released.set()


@pytest.mark.parametrize(("architecture", "limit"), [("llama", 200), ("gemma3", 64), ("qwen35", 30)])
def test_image_tokens_bounds_pictures_of_any_shape(start, limit):
    bench = start(image_tokens=limit)
    for size in ((1, 1), (3000, 1), (2, 5000), (640, 480), (100, 700)):
        job = asking(user("a", "What?"), images={"a": noise(0, size)}, max_tokens=1)
        tokens = bench.model.tokenize(Tokenize(kind="tokenize", source=job.chat), 0)
        assert 0 < sum(token < 0 for token in tokens) <= limit
        assert bench.run(job)[0][-1].prompt_tokens == len(tokens)


@pytest.mark.parametrize("architecture", ["gemma3"])
def test_what_cannot_work_is_told_at_the_start(start, folders, architecture):
    with pytest.raises(StartupError, match="at least 64 tokens for a picture: more than --image-tokens 63"):
        start(image_tokens=63)
    with pytest.raises(StartupError, match="is not a vision projector"):
        start(mmproj=str(folders["llama"] / "tiny.gguf"))
    with pytest.raises(StartupError, match="neither a file nor none"):
        start(mmproj="missing.gguf")
    with pytest.raises(RelayError, match="cannot see pictures"):
        start(mmproj="none").run(asking(user("a", "What?")))
