"""From an Embeddings request to a job."""

from api.dialects.common.prepared import PreparedRequest
from api.dialects.common.request.fields import is_token_list
from api.dialects.common.request.origin import Origin
from api.dialects.common.request.unsupported import ADAPTERS
from api.dialects.embeddings.render import EmbeddingsRenderer
from api.dialects.embeddings.request import EmbeddingRequest
from api.http.errors import refuse
from shared.protocol.job import Embed, Sampling

# Fields that change the vectors on other servers, with the values at which they do nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    **ADAPTERS,
    "add_special_tokens": (True,),
    "normalize": (True,),
    "embd_normalize": (2,),
    "embed_dtype": ("float32",),
    "stream": (False,),
}


async def translate(request: EmbeddingRequest, origin: Origin) -> PreparedRequest:
    request.check_extras(_UNSUPPORTED)
    for index, item in enumerate(request.input):
        if not (isinstance(item, str) or is_token_list(item)):
            raise refuse(f"input[{index}]", "should be a string or a list of token ids")
        if not item:
            raise refuse(f"input[{index}]", "must not be empty")
    task = Embed(kind="embed", inputs=request.input, dimensions=request.dimensions, truncation=request.cut)
    job = origin.job(request.model, task, Sampling(seed=0))
    renderer = EmbeddingsRenderer(job.model, len(task.inputs), request.encoding_format)
    return PreparedRequest(job, renderer)
