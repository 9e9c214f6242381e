"""A model that generates text, and how a job becomes sequences for it."""

from dataclasses import dataclass, field
from functools import partial

from shared.errors import context_exceeded
from shared.limits.budget import checkpoint
from shared.protocol.events import Delta, Event, Scores, Tokens
from shared.protocol.job import Chat, Complete, Job, Sampling, Tokenize
from shared.redis.leases import Room
from worker.cache.store import Store
from worker.engine.backend import Backend
from worker.engine.drafting.costs import TYPICAL_COSTS, StepCosts
from worker.engine.drafting.drafter import Drafter
from worker.engine.drafting.model import DraftModel
from worker.engine.engine import Engine
from worker.engine.kv.marks import Boundaries
from worker.engine.pictures.tiles import Tiles
from worker.engine.reader import Reader
from worker.engine.sequence import Generation, Sequence
from worker.formats.chat import ChatFormat
from worker.formats.raw import RawReader, check_tokens, raw_prompt
from worker.formats.vocabulary import Vocabulary
from worker.serving.boundaries import find_boundaries
from worker.serving.metered import metered
from worker.serving.model import Emit, Prepared, not_supported
from worker.serving.resume import cannot_resume, fingerprint_of, variant_of, written_under
from worker.serving.sampling import OPENAI_DEFAULTS, SamplingDefaults, completed
from worker.serving.sight import Seen, Sight
from worker.serving.tokenize import listing_of, tokens_of_text

# What an answer with no token limit is taken to need. Asking for all would leave smaller workers idle.
_ASSUMED_ANSWER_TOKENS = 4096


@dataclass(frozen=True)
class _Inputs:
    prompts: list[list[int]]
    readers: list[Reader]
    """One for each choice."""
    listings: list[Tokens] = field(default_factory=list)
    scores_prompts: bool = False
    boundaries: Boundaries | None = None
    prediction: list[int] = field(default_factory=list)
    tiles: Tiles = field(default_factory=Tiles)


@dataclass
class _Progress:
    """What earlier workers wrote for one choice."""

    deltas: list[Delta] = field(default_factory=list)
    scores: int = 0


@dataclass(frozen=True)
class GenerationModel:
    name: str
    digest: str
    backend: Backend
    vocabulary: Vocabulary
    chat: ChatFormat
    store: Store = field(default_factory=Store)
    chat_template: str | None = None
    defaults: SamplingDefaults = OPENAI_DEFAULTS
    devices: dict[str, int] = field(default_factory=dict)
    costs: StepCosts = TYPICAL_COSTS
    draft_model: DraftModel | None = None
    sight: Sight | None = None

    @property
    def tasks(self) -> frozenset[str]:
        return frozenset({"chat", "complete", "pictures"} if self.sight else {"chat", "complete"})

    @property
    def variant(self) -> str:
        return variant_of(self.digest, self.chat_template or "", self.chat.family.name)

    @property
    def slots(self) -> int:
        return self.backend.capacity.slots

    @property
    def context(self) -> int:
        return self.backend.capacity.context

    def engine(self) -> Engine:
        drafter = Drafter(self.vocabulary.size, self.vocabulary.end_tokens, self.costs, self.draft_model)
        return Engine(self.backend, self.store, drafter)

    def is_quick(self, job: Job) -> bool:
        return False

    def tokenize(self, task: Tokenize, created: int) -> list[int]:
        if isinstance(task.source, Chat):
            return self.chat.prompt(task.source, created, self._see(task.source).tokens)
        tokens = tokens_of_text(task.source, task, self.vocabulary)
        return self.vocabulary.with_one_bos(tokens) if task.adds_bos else tokens

    def prepare(self, job: Job, history: list[Event], emit: Emit) -> Prepared:
        check_tokens(list(job.sampling.logit_bias), self.vocabulary, "logit_bias")
        match job.task:
            case Chat():
                inputs = self._chat(job, job.task)
            case Complete():
                inputs = self._completion(job, job.task)
            case _:
                raise not_supported(self)
        fingerprint = fingerprint_of(self.digest, inputs.prompts)
        sampling = completed(job.sampling, self.defaults, self.vocabulary)
        written = _progress(history, len(inputs.readers), fingerprint)
        context = min([self.context, *_contexts_reached(written, inputs.prompts, sampling)])
        generation = Generation(job.tenant, inputs.prompts, sampling, context, self.vocabulary.pieces, emit)
        generation.retention = job.retention
        generation.boundaries = inputs.boundaries
        generation.tiles = inputs.tiles
        generation.prediction = inputs.prediction
        listed = {event.prompt for event in history if isinstance(event, Tokens)}
        generation.opening += [listing for listing in inputs.listings if listing.prompt not in listed]
        sequences = []
        for choice, progress in enumerate(written):
            scored = progress.scores if inputs.scores_prompts else None
            sequence = Sequence(generation, choice, inputs.readers[choice], progress.deltas, scored)
            if sequence.replayed_to_end != any(delta.finish for delta in progress.deltas):
                raise cannot_resume("context limit")
            sequences.append(sequence)
        checkpoint()  # From here on the generation must be closed, which nobody would do for a cancelled job.
        generation.sequences = sequences
        return Prepared(generation, fingerprint, _room(generation))

    def _chat(self, job: Job, task: Chat) -> _Inputs:
        seen = self._see(task, job.kept_for)
        prepared = self.chat.prepare(job, self.context, seen.tokens)
        self._check_length(prepared.prompt, self.context - 1, "messages")
        readers: list[Reader] = [prepared.reader(choice) for choice in range(job.choices)]
        if task.tools or task.answer_schema is not None or task.answer_grammar:
            readers = metered(readers)
        prediction = self.vocabulary.tokenize(task.prediction[: self.context * 8]) if task.prediction else []
        render = partial(self.chat.prompt, created=job.created, pictures=seen.tokens, kept_for=job.kept_for)
        boundaries = find_boundaries(task, prepared.prompt, render, self.vocabulary)
        tiles = Tiles(prepared.prompt, seen.tiles)
        return _Inputs([prepared.prompt], readers, boundaries=boundaries, prediction=prediction, tiles=tiles)

    def _see(self, chat: Chat, kept_for: str | None = None) -> Seen:
        return self.sight.see(chat.picture_files, kept_for) if self.sight else Seen({}, [])

    def _completion(self, job: Job, task: Complete) -> _Inputs:
        room = self.context if job.sampling.max_tokens == 0 else self.context - 1
        prompts = []
        for index, prompt in enumerate(task.prompts):
            prompts.append(raw_prompt(prompt, task.suffix, self.vocabulary))
            self._check_length(prompts[-1], room, f"prompt[{index}]" if task.prompts[1:] else "prompt")
        readers = metered(list(self.chat.completion_readers(job, task)))
        return _Inputs(
            prompts,
            readers or [RawReader(self.vocabulary, job.sampling) for _ in range(job.choices)],
            [listing_of(index, prompt, self.vocabulary) for index, prompt in enumerate(prompts) if task.echo],
            scores_prompts=task.echo and job.sampling.logprobs is not None,
        )

    def _check_length(self, prompt: list[int], room: int, param: str) -> None:
        if len(prompt) > room:
            excess = f"the prompt has {len(prompt)}, which leaves no room for an answer. Shorten the {param}"
            raise context_exceeded(self.context, excess, param)


def _progress(history: list[Event], choices: int, fingerprint: str) -> list[_Progress]:
    progress = [_Progress() for _ in range(choices)]
    for event in written_under(fingerprint, history):
        if isinstance(event, Delta):
            progress[event.choice].deltas.append(event)
        elif isinstance(event, Scores):
            progress[event.choice].scores += len(event.logprobs)
    return progress


def _contexts_reached(written: list[_Progress], prompts: list[list[int]], sampling: Sampling) -> list[int]:
    """Where a smaller worker's context ended a choice. The other choices must end there too."""
    lengths = []
    for choice, progress in enumerate(written):
        tokens = sum(len(delta.tokens) for delta in progress.deltas)
        if any(delta.finish == "length" for delta in progress.deltas) and tokens != sampling.max_tokens:
            lengths.append(len(prompts[choice // sampling.n]) + tokens)
    return lengths


def _room(generation: Generation) -> Room:
    if (max_tokens := generation.sampling.max_tokens) is None:
        longest = max(len(sequence.tokens) for sequence in generation.sequences)
        return Room(needs=longest + 1, prefers=longest + _ASSUMED_ANSWER_TOKENS)
    most = max(map(len, generation.prompts)) + max_tokens
    return Room(needs=most, prefers=most)
