"""The routes and the middleware, put together."""

from functools import cache, partial

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route

from api.batches import routes as batches
from api.dialects import models, tokenize
from api.dialects.registry import DIALECTS
from api.files import routes as files
from api.http import ignored
from api.http.auth import AuthMiddleware
from api.http.context import ContextMiddleware
from api.http.errors import error_response
from api.http.intake import IntakeMiddleware
from api.http.openapi import openapi_document
from api.http.paths import PathMiddleware
from api.http.resources import Resources
from api.monitor import health, page
from api.monitor import routes as monitor
from api.monitor.metrics import MetricsMiddleware, PodMetrics
from api.monitor.traces import TracingMiddleware
from api.relay.client import Relay
from shared.process.shutdown import Shutdown
from shared.process.tracing import is_tracing
from shared.settings import ApiSettings


def create_app(relay: Relay, settings: ApiSettings, shutdown: Shutdown) -> FastAPI:
    app = FastAPI(
        docs_url=None,  # FastAPI's own loads from a CDN, and cannot send a key.
        redoc_url=None,
        # FastAPI's own would export query strings and the messages of exceptions, which can quote a request.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={HTTPException: _handle, RequestValidationError: _handle},
    )
    app.state.relay, app.state.shutdown = relay, shutdown
    app.state.metrics = PodMetrics()
    app.state.error_shapes = [dialect.errors for dialect in DIALECTS if dialect.errors]
    routers = [dialect.router for dialect in DIALECTS]
    routers += [module.router for module in (files, batches, tokenize, models, health, monitor, page)]
    # `include_router` would have each request walk a tree of routers, and each app build all routes anew.
    routes = [route for router in routers for route in router.routes]
    app.router.routes += routes
    app.openapi = cache(partial(openapi_document, routers))  # type: ignore[method-assign]

    # The last one added is the outermost. CORS is outside auth, as a preflight carries no key.
    app.add_middleware(IntakeMiddleware, Resources(settings.request_memory_mb), streaming_paths={"/v1/files"})
    app.add_middleware(AuthMiddleware, settings, open_paths={"/health", "/ready", *page.PAGE_PATHS})
    if settings.cors_origin:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origin,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["x-request-id", "retry-after", ignored.HEADER],
        )
    if is_tracing():
        app.add_middleware(TracingMiddleware)
    app.add_middleware(MetricsMiddleware, app.state.metrics)
    paths = [route.path for route in routes if isinstance(route, Route)]
    app.add_middleware(PathMiddleware, paths)
    app.add_middleware(ContextMiddleware)
    return app


async def _handle(request: Request, error: Exception) -> Response:
    return error_response(request.scope, error)
