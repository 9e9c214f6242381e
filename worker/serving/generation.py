"""A loaded model, and how a job becomes work for it."""

import hashlib
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar

from shared.errors import RelayError
from shared.protocol.events import Delta, Event, Scores, Started, Tokens
from shared.protocol.job import MAX_LISTED_TOKENS, Chat, Complete, Detokenize, Embed, Job, Tokenize
from worker.embedding import backend as embedding
from worker.engine.backend import Backend
from worker.engine.reader import Reader
from worker.engine.sequence import Generation, Sequence
from worker.formats.chat import ChatFormat
from worker.formats.raw import RawReader, check_tokens, raw_prompt
from worker.formats.vocabulary import Vocabulary


@dataclass(frozen=True)
class ServedModel:
    name: str
    digest: str
    backend: Backend
    vocabulary: Vocabulary
    chat: ChatFormat

    embeds: ClassVar[bool] = False


@dataclass(frozen=True)
class EmbeddingModel:
    name: str
    digest: str
    backend: embedding.Backend
    vocabulary: Vocabulary
    head: list[int]
    tail: list[int]
    """The tokens that it expects before and after a text, such as CLS and SEP."""

    embeds: ClassVar[bool] = True

    def framed(self, tokens: list[int]) -> list[int]:
        return self.head + tokens + self.tail


AnyModel = ServedModel | EmbeddingModel


@dataclass(frozen=True)
class _Work:
    prompts: list[list[int]]
    readers: list[Reader] = field(default_factory=list)
    """One for each choice."""
    listings: list[Tokens] = field(default_factory=list)
    scores_prompts: bool = False
    prediction: list[int] = field(default_factory=list)


@dataclass
class _Progress:
    """What earlier workers wrote for one choice."""

    deltas: list[Delta] = field(default_factory=list)
    scores: int = 0


def prepare(
    model: ServedModel, job: Job, history: list[Event], emit: Callable[[list[Event]], None]
) -> tuple[Generation, str]:
    """Check a job against the model and replay what earlier workers wrote. Also returns its fingerprint."""
    sampling, context = job.sampling, model.backend.capacity.context
    check_tokens(list(sampling.logit_bias), model.vocabulary, "logit_bias")
    work = _work(model, job)
    fingerprint = fingerprint_of(model.digest, work.prompts)
    generation = Generation(job.tenant, work.prompts, sampling, context, model.vocabulary.pieces, emit)
    generation.prediction = work.prediction
    listed = {event.prompt for event in history if isinstance(event, Tokens)}
    generation.opening += [listing for listing in work.listings if listing.prompt not in listed]
    for choice, progress in enumerate(_progress(history, len(work.readers), fingerprint)):
        scored = progress.scores if work.scores_prompts else None
        sequence = Sequence(generation, choice, work.readers[choice], progress.deltas, scored)
        if sequence.replayed_to_end != any(delta.finish for delta in progress.deltas):
            raise _cannot_resume("context limit")
        generation.sequences.append(sequence)
    return generation, fingerprint


def _work(model: ServedModel, job: Job) -> _Work:
    vocabulary, context = model.vocabulary, model.backend.capacity.context
    match task := job.task:
        case Chat():
            prepared = model.chat.prepare(job, context)
            if len(prepared.prompt) >= context:
                raise _too_long(context, len(prepared.prompt), "messages")
            readers: list[Reader] = [prepared.reader(choice) for choice in range(job.choices)]
            prediction = vocabulary.tokenize(task.prediction[: context * 8]) if task.prediction else []
            return _Work([prepared.prompt], readers, prediction=prediction)
        case Complete():
            return _completion(task, job, vocabulary, context)
        case Tokenize():
            tokens = _tokenize(task, job.created, model)
            if task.reports == "count":
                return _Work([tokens])
            return _Work(
                [tokens], listings=[listing_of(0, tokens, vocabulary, spelled=task.reports == "pieces")]
            )
        case Detokenize():
            check_tokens(task.tokens, vocabulary, "tokens")
            return _Work([task.tokens], listings=[listing_of(0, task.tokens, vocabulary)])
        case Embed():
            message = f"The model {job.model!r} generates text and makes no embeddings."
            raise RelayError(400, message, param="model", code="model_not_supported")


def _completion(task: Complete, job: Job, vocabulary: Vocabulary, context: int) -> _Work:
    room = context if job.sampling.max_tokens == 0 else context - 1
    prompts = []
    for index, prompt in enumerate(task.prompts):
        prompts.append(raw_prompt(prompt, task.suffix, vocabulary))
        if len(prompts[-1]) > room:
            raise _too_long(context, len(prompts[-1]), f"prompt[{index}]" if task.prompts[1:] else "prompt")
    return _Work(
        prompts,
        [RawReader(vocabulary, job.sampling) for _ in range(job.choices)],
        [listing_of(index, prompt, vocabulary) for index, prompt in enumerate(prompts) if task.echo],
        scores_prompts=task.echo and job.sampling.logprobs is not None,
    )


def _tokenize(task: Tokenize, created: int, model: ServedModel) -> list[int]:
    if isinstance(task.source, Chat):
        return model.chat.prompt(task.source, created)
    vocabulary = model.vocabulary
    tokens = vocabulary.encode(task.source) if task.reads_markers else vocabulary.tokenize(task.source)
    return vocabulary.with_one_bos(tokens) if task.adds_bos else tokens


def listing_of(index: int, tokens: list[int], vocabulary: Vocabulary, *, spelled: bool = True) -> Tokens:
    if len(tokens) > MAX_LISTED_TOKENS:
        message = f"The prompt has {len(tokens)} tokens, and at most {MAX_LISTED_TOKENS} can be listed."
        raise RelayError(400, message, param="prompt")
    return Tokens(index, tokens, [list(vocabulary.pieces[token]) for token in tokens] if spelled else [])


def _progress(history: list[Event], choices: int, fingerprint: str) -> list[_Progress]:
    progress = [_Progress() for _ in range(choices)]
    for event in written_under(fingerprint, history):
        if isinstance(event, Delta):
            progress[event.choice].deltas.append(event)
        elif isinstance(event, Scores):
            progress[event.choice].scores += len(event.logprobs)
    return progress


def fingerprint_of(digest: str, prompts: list[list[int]]) -> str:
    tokens = b"".join(array("i", prompt).tobytes() for prompt in prompts)
    return hashlib.blake2b(digest.encode() + tokens, digest_size=8).hexdigest()


def written_under(fingerprint: str, history: list[Event]) -> Iterator[Event]:
    """What earlier workers wrote. Raises if any of it came from other weights or tokens."""
    writer = fingerprint
    for event in history:
        if isinstance(event, Started):
            writer = event.fingerprint
        elif writer != fingerprint:
            raise _cannot_resume("model file or chat template")
        else:
            yield event


def _too_long(context: int, length: int, param: str) -> RelayError:
    return RelayError(
        400,
        f"This model's maximum context length is {context} tokens, but the prompt has {length}, "
        f"which leaves no room for an answer. Shorten the {param}.",
        param=param,
        code="context_length_exceeded",
    )


def _cannot_resume(difference: str) -> RelayError:
    message = f"The worker was lost, and the next one has another {difference}. Send the request again."
    return RelayError(503, message, code="cannot_resume")
