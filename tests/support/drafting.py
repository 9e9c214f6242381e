"""Engines that draft, on machines that exist only as a table of costs."""

from dataclasses import replace

import numpy as np

from tests.support.scripted import VOCABULARY, ScriptedBackend
from tests.support.stepper import Stepper
from worker.engine.drafting.costs import StepCosts
from worker.engine.drafting.model import CONTEXT, SEQUENCES, DraftModel

# Seconds of a step by its tokens. The first three are SmolLM2 on two cores.
Q8 = StepCosts({1: 0.125, 4: 0.255, 8: 0.331, 16: 0.607, 32: 1.044})
Q4 = StepCosts({1: 0.055, 4: 0.150, 8: 0.282, 16: 0.473, 32: 0.780})
SMALL = StepCosts({1: 0.011, 4: 0.020, 16: 0.050})
GPU = StepCosts({1: 0.020, 16: 0.022, 64: 0.026})
SMALL_ON_GPU = StepCosts({1: 0.002, 64: 0.003})


class Understudy(ScriptedBackend):
    """The scripted model as its own draft model. It is sure of every guess, and right about some."""

    def __init__(self, right=1.0, *, context=CONTEXT, memory="plain"):
        ids = 2 * SEQUENCES
        super().__init__(
            slots=ids, seq_ids=ids, context=context, kv_tokens=SEQUENCES * context, memory=memory
        )
        self.batches, self._right = [], right

    def decode(self, chunks):
        assert all(0 <= token < VOCABULARY.size for chunk in chunks for token in chunk.tokens)
        rows = super().decode(chunks)
        states = [self.cells[chunk.seq_id][-1].state for chunk in chunks if chunk.outputs]
        return [self._sure(row, state) for row, state in zip(rows, states, strict=True)]

    def _sure(self, row, state):
        is_right = np.random.default_rng(state).random() < self._right
        row = row.copy()
        row[row.argmax() if is_right else ord("#")] = 200
        return row


class Drafting(Stepper):
    def __init__(self, costs=GPU, understudy=None, understudy_costs=SMALL_ON_GPU, **options):
        super().__init__(**options)
        draft_model = understudy and DraftModel(understudy, understudy_costs, VOCABULARY.size)
        self.model = replace(self.model, costs=costs, draft_model=draft_model)
        self.engine = self.model.engine()
        self._tables = [(costs, self.batches), (understudy_costs, understudy.batches if understudy else [])]

    @property
    def seconds(self):
        """What all steps so far would have taken."""
        return sum(
            costs.seconds(sum(len(chunk.tokens) for chunk in batch))
            for costs, batches in self._tables
            for batch in batches
        )

    @property
    def guessed(self):
        return self.engine.stats().draft_tokens_total

    @property
    def hits(self):
        return self.engine.stats().draft_hit_tokens_total

    def without_drafts(self):
        self.engine._scheduler.drafter.propose = lambda step, candidates: {}
        return self
