"""A reranker that needs no weights: `stack.worker_for(scripted_reranker())`.

Its score is a function of a pair's tokens: CLS, the query's bytes, SEP, the document's bytes and SEP.
"""

import math

from shared.protocol.events import Relevance
from shared.protocol.job import Rerank
from tests.support.embedder import CLS, SEP, VOCABULARY, EmbeddingBench, ScriptedEmbedder, framed
from worker.formats.pairs import Separated
from worker.serving.rerank import RerankModel

RERANKER = "test/reranker"
RERANK = "/v1/rerank"


def scripted_reranker(**backend):
    pairs = Separated(VOCABULARY, [CLS], [SEP], [SEP])
    return RerankModel(RERANKER, "scripted", ScriptedEmbedder(width=1, **backend), VOCABULARY, pairs)


def score_of(query, document):
    ((logit,),) = ScriptedEmbedder(width=1).embed([[*framed(query), *document.encode(), SEP]])
    return 1 / (1 + math.exp(-logit))


def rerank(query, documents, **fields):
    return {"model": RERANKER, "query": query, "documents": documents, **fields}


def task_of(query, documents, **fields):
    return Rerank(kind="rerank", query=query, documents=documents, **fields)


def scores_in(reply):
    """In the order of the documents."""
    results = sorted(reply["results"], key=lambda result: result["index"])
    assert [result["index"] for result in results] == list(range(len(results)))
    return [result["relevance_score"] for result in results]


def scores_of(events):
    return [score for event in events if isinstance(event, Relevance) for score in event.scores]


def scores_by_hand(model, query, documents, **fields):
    """Steps the model's engine in the test's own thread."""
    bench = EmbeddingBench(model)
    log = bench.add_task(task_of(query, documents, **fields))
    bench.finish()
    return scores_of(log)
