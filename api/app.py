"""The routes and the middleware, put together."""

from functools import partial
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from api.http.auth import Access
from api.http.body import hoist_definitions
from api.http.context import Visits
from api.http.errors import ErrorBody, error_response
from api.monitor import page
from api.monitor import routes as monitor
from api.monitor.metrics import Measured, PodMetrics
from api.monitor.traces import Traced
from api.relay.client import Relay
from api.routes import ROUTERS
from shared.process.shutdown import Shutdown
from shared.process.tracing import is_tracing
from shared.settings import ApiSettings


def create_app(relay: Relay, settings: ApiSettings, shutdown: Shutdown) -> FastAPI:
    app = FastAPI(
        title="llamarelay",
        version=version("llamarelay"),
        redoc_url=None,
        # FastAPI's own would export query strings and the messages of exceptions, which can quote a request.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        responses={"4XX": {"model": ErrorBody}, "5XX": {"model": ErrorBody}},
        exception_handlers={HTTPException: _handle, RequestValidationError: _handle},
    )
    app.state.relay, app.state.shutdown = relay, shutdown
    app.state.metrics = PodMetrics()
    for router in (*ROUTERS, monitor.router, page.router):
        app.include_router(router)
    app.openapi = partial(hoist_definitions, app.openapi)  # type: ignore[method-assign]

    # The last one added is the outermost. CORS is outside Access, as a preflight carries no key.
    app.add_middleware(Access, settings)
    if settings.cors_origin:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origin,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["x-request-id", "retry-after"],
        )
    if is_tracing():
        app.add_middleware(Traced)
    app.add_middleware(Measured, app.state.metrics)
    app.add_middleware(Visits)
    return app


async def _handle(request: Request, error: Exception) -> Response:
    return error_response(request.scope, error)
