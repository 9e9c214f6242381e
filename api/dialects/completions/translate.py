"""From a Completions request to a job."""

from api.dialects.common.prepared import PreparedRequest
from api.dialects.common.request.fields import MAX_CHOICES
from api.dialects.common.request.origin import Origin
from api.dialects.common.request.response_format import format_constraint
from api.dialects.common.request.unsupported import UNSUPPORTED
from api.dialects.completions.render import CompletionsRenderer
from api.dialects.completions.request import CompletionRequest
from api.http.errors import refuse
from shared.protocol.job import Complete

_UNSUPPORTED = {**UNSUPPORTED, "add_special_tokens": (True,)}
_MAX_ECHOED = 4_000_000
_DEFAULT_LIMIT = 16


async def translate(request: CompletionRequest, origin: Origin) -> PreparedRequest:
    request.check_extras(_UNSUPPORTED)
    if request.best_of not in (1, request.n):
        raise refuse("best_of", "must equal n, as choices are not ranked")
    if len(request.prompt) * request.n > MAX_CHOICES:
        raise refuse("prompt", f"the number of prompts times n must not be above {MAX_CHOICES}")
    if request.suffix and request.echo:
        raise refuse("suffix", "cannot be combined with echo")
    if request.echo and sum(map(len, request.prompt)) * request.n > _MAX_ECHOED:
        raise refuse("echo", f"the prompts' length times n must not be above {_MAX_ECHOED}")
    constraint = request.constraint(format_constraint(request.response_format))
    task = Complete(
        kind="complete",
        prompts=request.prompt,
        suffix=request.suffix or None,
        echo=request.echo,
        answer_schema=constraint.schema,
        answer_grammar=constraint.grammar,
    )
    has_limit = request.model_fields_set & {"max_tokens", "n_predict"}
    sampling = request.sampling(request.max_tokens if has_limit else _DEFAULT_LIMIT, request.logprobs)
    job = origin.job(request.model, task, sampling, request.retention, given=request.model_fields_set)
    renderer = CompletionsRenderer(job, task, include_usage=request.stream_options.include_usage)
    return PreparedRequest(
        job, renderer, request.prompt_cache_key, constraint.params, schemas=constraint.schemas
    )
