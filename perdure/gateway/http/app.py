"""Puts the routes together."""

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from perdure.client import Client
from perdure.gateway import web, webhooks
from perdure.gateway.http import (
    completions,
    decisions,
    health,
    plugin_routes,
    responses,
    runs,
    sessions,
)
from perdure.gateway.http.middleware import AccessMiddleware, Authenticator


def create_app(client: Client) -> FastAPI:
    """Routes act only through `client.acting_as`, for whoever has proved to be calling."""
    app = FastAPI(
        title="Perdure",
        version="1",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        # Its spans and logs would carry bodies and sign-in links, unmasked.
        telemetry={"tracing": False, "metrics": False, "logs": False, "operation_spans": False},
    )
    app.state.client = client
    authenticator = Authenticator(client)
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, authenticator.answer_error)
    app.include_router(health.router_for(client))
    for part in (runs, decisions, sessions, completions, responses, plugin_routes, webhooks):
        app.include_router(part.router)
    web.add_to(app)
    app.add_middleware(AccessMiddleware, authenticator=authenticator)
    return app
