from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from redis.exceptions import RedisError

from api.http.context import relay_of
from api.monitor.fleet import FleetMetrics
from api.monitor.metrics import PodMetrics
from shared.redis.fleet import Status, read_fleet

router = APIRouter(tags=["Monitoring"])


@router.get("/status")
async def status(request: Request) -> Status:
    """The models, their queues and their workers."""
    return Status(await read_fleet(relay_of(request).scripts))


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> PlainTextResponse:
    """Prometheus metrics of this pod and, while Redis answers, of the fleet."""
    own: PodMetrics = request.app.state.metrics
    try:
        models = await read_fleet(relay_of(request).scripts)
    except RedisError:
        models = None
    for model in models or []:
        own.expect(model.name)
    text = generate_latest(own.registry) + generate_latest(FleetMetrics(models))
    return PlainTextResponse(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
