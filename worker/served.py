"""A loaded model, and how a job becomes work for it."""

import hashlib
from array import array
from collections.abc import Callable
from dataclasses import dataclass

from shared.errors import RelayError
from shared.events import Delta, Event, Started
from shared.job import Job
from worker.engine.backend import Backend
from worker.engine.sequence import Generation, Sequence
from worker.formats.chat import ChatFormat
from worker.formats.vocabulary import Vocabulary


@dataclass(frozen=True)
class ServedModel:
    name: str
    digest: str
    backend: Backend
    vocabulary: Vocabulary
    chat: ChatFormat


def prepare(
    model: ServedModel, job: Job, history: list[Event], emit: Callable[[list[Event]], None]
) -> tuple[Generation, str]:
    """Check a job against the model and replay what earlier workers wrote. Also returns its fingerprint."""
    sampling, context = job.sampling, model.backend.capacity.context
    if unknown := [token for token in sampling.logit_bias if token >= model.vocabulary.size]:
        message = f"logit_bias names token {unknown[0]}, but the model has {model.vocabulary.size} tokens."
        raise RelayError(400, message, param="logit_bias")
    prepared = model.chat.prepare(job)
    prompt = prepared.prompt
    if len(prompt) >= context:
        raise RelayError(
            400,
            f"This model's maximum context length is {context} tokens, but the prompt has {len(prompt)}, "
            "which leaves no room for an answer. Shorten the messages.",
            param="messages",
            code="context_length_exceeded",
        )
    max_length = min(context, len(prompt) + (sampling.max_tokens or context))
    fingerprint = hashlib.blake2b(
        model.digest.encode() + array("i", prompt).tobytes(), digest_size=8
    ).hexdigest()
    generation = Generation(job.tenant, prompt, sampling, max_length, model.vocabulary.pieces, emit)
    for choice, deltas in enumerate(_progress(history, sampling.n, fingerprint)):
        sequence = Sequence(generation, choice, prepared.reader(choice), deltas)
        if sequence.replayed_to_end != any(delta.finish for delta in deltas):
            raise _cannot_resume("context limit")
        generation.sequences.append(sequence)
    return generation, fingerprint


def _progress(history: list[Event], choices: int, fingerprint: str) -> list[list[Delta]]:
    """Each choice's deltas so far."""
    deltas: list[list[Delta]] = [[] for _ in range(choices)]
    written_under = fingerprint
    for event in history:
        if isinstance(event, Started):
            written_under = event.fingerprint
        elif isinstance(event, Delta):
            if written_under != fingerprint:
                raise _cannot_resume("model file or chat template")
            deltas[event.choice].append(event)
    return deltas


def _cannot_resume(difference: str) -> RelayError:
    message = f"The worker was lost, and the next one has another {difference}. Send the request again."
    return RelayError(503, message, code="cannot_resume")
