"""The web inbox: pages that are rendered on the server, and need no script."""

from fastapi import FastAPI

from perdure.gateway.web import connections, inbox, review, runs, sign_in, static_files, undo


def add_to(app: FastAPI) -> None:
    app.state.undoing = {}
    for part in (sign_in, inbox, runs, undo, review, connections, static_files):
        app.include_router(part.router, include_in_schema=False)
