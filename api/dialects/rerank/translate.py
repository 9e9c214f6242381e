"""From a Rerank request to a job."""

from typing import Any

from api.dialects.common.prepared import PreparedRequest
from api.dialects.common.request.origin import Origin
from api.dialects.common.request.unsupported import ADAPTERS
from api.dialects.rerank.render import RerankRenderer
from api.dialects.rerank.request import RerankRequest
from api.http.errors import refuse
from shared.protocol.job import Rerank, Sampling, Truncation

# Fields that change the scores on other servers, with the values at which they do nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    **ADAPTERS,
    "max_chunks_per_doc": (1,),
    "max_tokens_per_query": (0,),
    "instruction": ("",),
    "chat_template_kwargs": ({},),
    "raw_scores": (False,),
    "use_activation": (True,),
    "return_embeddings": (False,),
    "stream": (False,),
}


async def translate(request: RerankRequest, origin: Origin) -> PreparedRequest:
    request.check_extras(_UNSUPPORTED)
    fields = list(dict.fromkeys(request.rank_fields))
    texts = [_text_of(each, fields, f"documents[{index}]") for index, each in enumerate(request.documents)]
    task = Rerank(
        kind="rerank",
        query=request.query,
        documents=texts,
        truncation=_truncation(request),
        document_tokens=request.max_tokens_per_doc,
    )
    job = origin.job(request.model, task, Sampling(seed=0))
    renderer = RerankRenderer(job.id, job.model, request.documents, request.top_n, request.return_documents)
    return PreparedRequest(job, renderer)


def _truncation(request: RerankRequest) -> Truncation | None:
    if request.max_tokens_per_doc and not request.cut:
        return Truncation(keeps_end=request.keeps_end)
    return request.cut


def _text_of(document: Any, fields: list[str], param: str) -> str:
    """Several fields are read as Cohere reads them: a line for each, with its name."""
    if isinstance(document, str):
        return document
    if not isinstance(document, dict):
        raise refuse(param, "should be a string or an object")
    if document.get("image") and "image" not in fields:
        raise refuse(f"{param}.image", "only text can be ranked", "unsupported_parameter")
    for name in fields:
        if not isinstance(document.get(name), str):
            raise refuse(param, f"should have a string in {name[:64]!r}. rank_fields names what is read")
    if len(fields) == 1:
        return str(document[fields[0]])
    return "\n".join(f"{name}: {document[name]}" for name in fields)
