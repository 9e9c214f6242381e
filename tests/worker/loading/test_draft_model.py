"""--draft-model on llama.cpp, with tiny random models of each kind of memory."""

from contextlib import closing
from dataclasses import replace

import gguf
import pytest

from benchmarks.stand_ins import Size, write_stand_in
from shared.errors import StartupError
from shared.protocol.events import Delta
from shared.settings import WorkerSettings
from tests.support.conversations import text
from tests.support.drafting import GPU, SMALL_ON_GPU
from tests.support.engine import Bench, job_of, tokens_of
from tests.support.tiny import write_model
from tests.support.vocabulary import CHATML
from worker.library.config import parse_config
from worker.library.sizing import size_up
from worker.llama.context import Context
from worker.llama.model import OutOfMemory
from worker.loading import step_costs
from worker.loading.load import load
from worker.models import fetch
from worker.plan.facts import Machine

LETTERS = "abcdefghijklmnopqrstuvwx"
SETTINGS = {"context": 512, "kv_tokens": 1024, "slots": 3, "threads": 1, "gpu_layers": 0}


def tokenizer(letters=LETTERS):
    def add(writer):
        tokens = [*gguf.vocab.bytes_to_unicode().values(), *(f"Ġ{each}" for each in letters), "<|im_end|>"]
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_list(tokens)
        writer.add_token_types([1] * (len(tokens) - 1) + [3])
        writer.add_token_merges([f"Ġ {each}" for each in letters])
        writer.add_eos_token_id(len(tokens) - 1)
        writer.add_chat_template(CHATML)

    return add


def stand_in(path, architecture="llama", letters=LETTERS, layers=4):
    with closing(gguf.GGUFWriter(path.with_suffix(".donor"), architecture)) as donor:
        tokenizer(letters)(donor)
        donor.write_header_to_file()
        donor.write_kv_data_to_file()
    write_stand_in(path, architecture, Size(64, layers, 8), gguf.GGUFReader(path.with_suffix(".donor")))
    return str(path)


def loaded(model, draft=None):
    return load(fetch(model), WorkerSettings(**SETTINGS, cache_disk_mb=0, draft_model=draft))


def scores(log):
    return [event.token_logprobs[0].logprob for event in log if isinstance(event, Delta)]


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "gpt-oss", "qwen35"])
def test_drafts_leave_answers_as_they_are_and_repeat_exactly(tmp_path, architecture):
    """A model drafts for itself. Answers are sampled, so some of its guesses are wrong."""
    path = stand_in(tmp_path / "model.gguf", architecture)
    jobs = [
        job_of(text(90, n), temperature=0.6, logprobs=0, max_tokens=70, ignore_eos=True) for n in range(3)
    ]
    with loaded(path, path) as model:
        model.draft_model.costs = SMALL_ON_GPU
        bench = Bench(replace(model, costs=GPU))
        _, (second,), (third,) = (bench.run(jobs[0]) for _ in range(3))
        assert (tokens_of(second), scores(second)) == (tokens_of(third), scores(third))
        stats = bench.engine.stats()
        assert 30 < stats.draft_hit_tokens_total["model"] < stats.draft_tokens_total["model"]
        together = bench.run(*jobs[1:])
        bench.engine._scheduler.drafter.propose = lambda *_: {}
        for job, log in zip(jobs, [third, *together], strict=True):
            # From the same tokens, since rounding may flip a draw and so change all that follows.
            (plain,) = bench.run(job.model_copy(update={"retention": "none"}), history=log[:65])
            assert scores(plain)[0] == pytest.approx(scores(log)[65], abs=0.03)


@pytest.mark.parametrize("architecture", ["gemma3", "qwen35"])
def test_drafts_go_on_through_preemptions_and_takeovers(tmp_path, architecture):
    """Three answers of 260 tokens outgrow a pool of 512. A takeover computes its scores afresh."""
    path = stand_in(tmp_path / "model.gguf", architecture)
    settings = WorkerSettings(**SETTINGS | {"kv_tokens": 512}, cache_disk_mb=0, draft_model=path)
    jobs = [
        job_of(text(20, n), temperature=0.6, logprobs=0, max_tokens=260, ignore_eos=True) for n in range(3)
    ]
    with load(fetch(path), settings) as model:
        model.draft_model.costs = SMALL_ON_GPU
        bench = Bench(replace(model, costs=GPU))
        logs = bench.run(*jobs)
        stats = bench.engine.stats()
        assert stats.preemptions_total > 0 and stats.draft_hit_tokens_total["model"] > 30
        for job, log in zip(jobs, logs, strict=True):
            for cut in (190, 255):
                (taken_over,) = bench.run(job.model_copy(update={"retention": "none"}), history=log[:cut])
                assert len(tokens_of(taken_over)) == 260 - cut
                assert scores(taken_over)[0] == pytest.approx(scores(log)[cut], abs=0.03)


@pytest.mark.parametrize(
    ("letters", "reason"),
    [(LETTERS[:9], "has 266 tokens, and the model's 281"), (LETTERS[::-1], "differs .* in 24 of 281 tokens")],
)
def test_another_vocabulary_is_refused(tmp_path, letters, reason):
    model, draft = stand_in(tmp_path / "model.gguf"), stand_in(tmp_path / "small.gguf", letters=letters)
    with pytest.raises(StartupError, match=f"--draft-model small .*{reason}"), loaded(model, draft):
        pass


@pytest.mark.parametrize("letters", [LETTERS + "yz", LETTERS[:-2]], ids=["more", "fewer"])
def test_a_few_tokens_more_or_fewer_do_no_harm(tmp_path, letters):
    large = stand_in(tmp_path / "model.gguf", letters=LETTERS[:-1] if len(letters) < 24 else LETTERS + "y")
    with loaded(large, stand_in(tmp_path / "small.gguf", letters=letters)) as model:
        model.draft_model.costs = SMALL_ON_GPU
        bench = Bench(replace(model, costs=GPU))
        (log,) = bench.run(job_of("a w x y z", max_tokens=200, ignore_eos=True))
        assert len(tokens_of(log)) == 200 and bench.engine.stats().draft_tokens_total["model"] > 0


def test_an_embedding_model_neither_drafts_nor_is_drafted_for(tmp_path):
    chat, embedder = stand_in(tmp_path / "chat.gguf"), str(tmp_path / "embedder.gguf")
    write_model(embedder, "qwen3", pooling="last")
    for pair in ((chat, embedder), (embedder, chat)):
        with pytest.raises(StartupError, match="generates no text"), loaded(*pair):
            pass


def test_the_large_model_plans_smaller_where_the_two_do_not_fit_together(tmp_path, monkeypatch):
    large, small = stand_in(tmp_path / "large.gguf"), stand_in(tmp_path / "small.gguf", layers=1)
    settings = WorkerSettings(threads=1, gpu_layers=0, cache_disk_mb=0)
    with load(fetch(large), settings) as alone:
        room, held = alone.backend.capacity.kv_tokens, []

    def warm_up(context):
        if sum(held) + context.capacity.kv_tokens > room:
            raise OutOfMemory("no room")
        held.append(context.capacity.kv_tokens)

    monkeypatch.setattr(Context, "warm_up", warm_up)
    with load(fetch(large), settings.model_copy(update={"draft_model": small})) as model:
        assert model.draft_model and model.backend.capacity.kv_tokens < room


def test_a_librarys_draft_model_goes_to_the_models_that_it_suits(tmp_path):
    stand_in(tmp_path / "small.gguf", layers=1)
    stand_in(tmp_path / "large.gguf")
    stand_in(tmp_path / "other.gguf", letters=LETTERS[:9])
    stand_in(tmp_path / "alike.gguf", letters=LETTERS[::-1])
    tables = "".join(f"[models.{n}]\nsource = '{n}.gguf'\n" for n in ("small", "large", "other", "alike"))
    config = f"draft_model = 'small.gguf'\n{tables}".encode()
    models = parse_config(config, tmp_path / "models.toml", WorkerSettings(**SETTINGS)).models
    sized = {name: size_up(fetch(each.source), each, Machine(10**10)) for name, each in models.items()}
    assert [name for name, each in sized.items() if each.settings.draft_model] == ["large"]


def test_costs_are_kept_until_a_start_finds_that_the_machine_was_busy(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    path = stand_in(tmp_path / "model.gguf")

    def first_step_s(slowness):
        monkeypatch.setattr(step_costs, "time_step", lambda _, size, vocabulary_size: slowness * size)
        with loaded(path) as model:
            return model.costs.seconds(1)

    assert list(map(first_step_s, (2, 1.9, 5, 1, 2))) == [2, 2, 2, 1, 1]
    (kept,) = (tmp_path / "llamarelay/step-costs-v1").iterdir()
    kept.write_text('{"1": ')
    assert first_step_s(3) == 3
