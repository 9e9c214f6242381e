from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from redis.exceptions import RedisError

from api.http.context import context_of, relay_of, visible_models
from api.monitor.fleet import FleetMetrics
from api.monitor.metrics import PodMetrics
from api.monitor.usage import KeyMetrics, SeenBy, usage_seen_by
from shared.redis.fleet import Status

router = APIRouter(tags=["Monitoring"])


@router.get("/status")
async def status(request: Request) -> Status:
    """The models, their queues and their workers."""
    return Status(await visible_models(request))


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> PlainTextResponse:
    """Prometheus metrics of this pod and, while Redis answers, of the fleet and the named keys."""
    own: PodMetrics = request.app.state.metrics
    caller = context_of(request.scope).caller
    try:
        models = await visible_models(request)
        usage = await usage_seen_by(caller, relay_of(request).scripts)
    except RedisError:
        models, usage = None, []
    for model in models or []:
        own.expect(model.name)
    text = generate_latest(SeenBy(caller, own.registry)) + generate_latest(FleetMetrics(models))
    text += generate_latest(KeyMetrics(usage))
    return PlainTextResponse(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
