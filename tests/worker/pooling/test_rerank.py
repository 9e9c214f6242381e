from dataclasses import replace

import numpy as np
import pytest

from shared.errors import RelayError
from shared.protocol.job import Truncation
from tests.support.embedder import EmbeddingBench
from tests.support.reranker import score_of, scores_of, scripted_reranker, task_of
from tests.support.vocabulary import byte_vocabulary
from worker.formats.pairs import Templated
from worker.pooling.outputs import relevance

DOCUMENTS = [f"text {number}" for number in range(10)]


def test_pairs_of_several_jobs_share_a_batch():
    bench = EmbeddingBench(scripted_reranker())
    bench.model.backend.batches = []
    logs = [bench.add_task(task_of(query, DOCUMENTS[:5])) for query in "ab"]
    bench.finish()
    assert list(map(len, bench.model.backend.batches)) == [10]
    assert scores_of(logs[1]) == pytest.approx([score_of("b", text) for text in DOCUMENTS[:5]])


def test_a_takeover_scores_only_what_is_not_logged():
    first, second = (EmbeddingBench(scripted_reranker(batch_inputs=4)) for _ in range(2))
    history = first.add_task(task_of("q", DOCUMENTS))
    first.step()
    rest = second.add_task(task_of("q", DOCUMENTS), history=history)
    second.finish()
    assert (len(scores_of(history)), len(scores_of(rest))) == (4, 6)
    assert scores_of(history + rest) == pytest.approx([score_of("q", text) for text in DOCUMENTS])


def test_the_surest_scores_still_differ():
    logits = relevance(0, np.array([[30], [20], [-200], [-1000]], np.float32)).scores
    assert 1 > logits[0] > logits[1] > logits[2] > logits[3] == 0
    answers = relevance(0, np.array([[1, 1e-12], [1, 1e-10]], np.float32)).scores
    assert answers[0] > answers[1]


def test_a_score_that_is_not_finite_is_an_error_that_names_its_document():
    with pytest.raises(RelayError, match=r"documents\[6\]"):
        relevance(5, np.array([[1], [np.nan]], np.float32))


def test_a_token_across_a_seam_of_the_template_is_the_documents():
    vocabulary = byte_vocabulary(words=[" cat", "s."])
    pair = Templated(vocabulary, "D: {document}. Q: {query}").for_query("q")("cat eats")
    assert ["".join(map(vocabulary.spell, part)) for part in pair] == ["D:", " cat eats.", " Q: q"]
    assert len(pair.document) == len([" cat", *" eat", "s."])


@pytest.mark.parametrize("keeps_end", [False, True])
def test_a_template_that_is_shorter_with_no_document_hides_no_lack_of_room(keeps_end):
    """Its two line ends are one token only while nothing stands between them."""
    pairs = Templated(byte_vocabulary(words=["\n\n"]), "{query}\n{document}\n")
    bench = EmbeddingBench(replace(scripted_reranker(context=8), pairs=pairs))
    with pytest.raises(RelayError, match="no room for a document"):
        bench.add_task(task_of("q" * 6, ["abc"], truncation=Truncation(keeps_end=keeps_end)))
