"""From --draft-model to a model that guesses for the one that is served."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import zip_longest

from shared.errors import StartupError
from shared.settings import WorkerSettings
from worker import gguf_file
from worker.engine.backend import Capacity
from worker.engine.drafting.model import DraftModel
from worker.llama.context import Context
from worker.llama.model import Model
from worker.llama.spinning import adaptive_spinning
from worker.loading.step_costs import step_costs
from worker.models import ModelFile, fetch
from worker.plan.capacity import with_window
from worker.plan.draft import left_by, plan_draft
from worker.plan.facts import Facts, Machine
from worker.plan.fit import Plan
from worker.plan.header import read_facts

# Sizes of one family differ in their padding and in a few special tokens. That costs only those guesses.
_MOST_UNLIKE = 0.01


@dataclass(frozen=True)
class PlannedDraft:
    file: ModelFile
    plan: Plan


def set_draft_aside(
    target: Facts, machine: Machine, settings: WorkerSettings
) -> tuple[PlannedDraft | None, Machine]:
    """Fetches and plans the draft model, if there is one. Also returns the memory that it leaves."""
    if settings.draft_model is None:
        return None, machine
    file = fetch(settings.draft_model)
    facts = read_facts(file.path)
    if reason := why_unsuited(facts, target):
        raise _refusal(file, reason)
    plan = plan_draft(facts, machine, settings)
    return PlannedDraft(file, plan), left_by(plan, machine, settings)


def why_unsuited(draft: Facts, target: Facts) -> str | None:
    """As far as their kinds and sizes tell."""
    if target.pooling:
        return "the model that is served generates no text"
    if draft.pooling or not draft.is_causal:
        return "it generates no text"
    if stuck := [each.architecture for each in (draft, target) if not each.can_fork]:
        return f"llama.cpp cannot take back a wrong guess on {stuck[0]}"
    if abs(draft.vocabulary_size - target.vocabulary_size) > _MOST_UNLIKE * target.vocabulary_size:
        return f"its vocabulary has {draft.vocabulary_size} tokens, and the model's {target.vocabulary_size}"
    return None


def why_unlike(draft: ModelFile, target: ModelFile) -> str | None:
    """Vocabularies of one size can still spell other tokens."""
    mine, theirs = gguf_file.tokens(draft.path), gguf_file.tokens(target.path)
    unlike = sum(one != other for one, other in zip_longest(mine, theirs))
    if unlike > _MOST_UNLIKE * len(theirs):
        return f"its vocabulary differs from the model's in {unlike} of {len(theirs)} tokens"
    return None


def check_vocabulary(draft: ModelFile, target: ModelFile) -> None:
    if reason := why_unlike(draft, target):
        raise _refusal(draft, reason)


@contextmanager
def load_draft(draft: PlannedDraft, target: Facts, settings: WorkerSettings) -> Iterator[DraftModel]:
    """Before the large model, whose plan can then still shrink if the two do not fit together."""
    capacity, placement = draft.plan.capacity, draft.plan.placement
    assert isinstance(capacity, Capacity)
    with (
        closing(Model(draft.file.path, placement)) as model,
        closing(Context(model, settings, with_window(capacity, model.window))) as context,
    ):
        with adaptive_spinning(context.threads):
            context.warm_up()
            costs = step_costs(context, draft.file.digest, model.facts, placement)
        yield DraftModel(context, costs, min(model.facts.vocabulary_size, target.vocabulary_size))


def _refusal(draft: ModelFile, reason: str) -> StartupError:
    advice = "A draft model is a small chat model of the same family."
    return StartupError(f"--draft-model {draft.name} cannot be used: {reason}. {advice}")
