"""The model's rows as unit vectors, or as scores. `first` is the index of the first row's input."""

from base64 import b64encode

import numpy as np
from numpy.typing import NDArray

from shared.errors import RelayError
from shared.protocol.events import Relevance, Vectors
from worker.pooling.backend import Pooled


def unit_vectors(first: int, rows: Pooled, dimensions: int | None = None) -> Vectors:
    kept = rows[:, :dimensions].astype(np.float64)
    norms = np.linalg.norm(kept, axis=1, keepdims=True)
    if not (usable := np.isfinite(norms) & (norms > 0)).all():
        param = f"input[{first + int(usable.argmin())}]"
        message = f"{param}: the model's vector is zero or not finite, so it cannot be normalised."
        raise RelayError(500, message, param=param, code="invalid_embedding")
    return Vectors(first, [b64encode(row.data).decode() for row in (kept / norms).astype("<f4")])


def relevance(first: int, rows: Pooled) -> Relevance:
    """A row is a cross-encoder's logit, or the probabilities of "yes" and "no"."""
    if not (usable := np.isfinite(rows).all(axis=1)).all():
        param = f"documents[{first + int(usable.argmin())}]"
        raise RelayError(500, f"{param}: the model's score is not finite.", param=param, code="invalid_score")
    # In float32, the scores of the best documents would all round to 1.
    wide = rows.astype(np.float64)
    scores = _sigmoid(wide[:, 0]) if wide.shape[1] == 1 else wide[:, 0] / wide.sum(axis=1)
    return Relevance(first, scores.tolist())


def _sigmoid(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    """In a form that cannot overflow."""
    return np.exp(-np.logaddexp(0, -logits))
