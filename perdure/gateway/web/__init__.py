"""The web app: pages that are rendered on the server, and work without script."""

import asyncio

from fastapi import FastAPI

from perdure.gateway.web import (
    account,
    chat,
    history,
    inbox,
    jobs,
    oauth_callback,
    review,
    run_details,
    run_list,
    runs,
    sign_in,
    static_files,
    undo,
)


def add_to(app: FastAPI) -> None:
    app.state.undoing = {}
    app.state.connecting = {}
    app.state.stopping = asyncio.Event()  # Once it is set, the pages' event streams end.
    for part in (
        account,
        sign_in,
        inbox,
        chat,
        jobs,
        history,
        run_list,
        runs,
        run_details,
        undo,
        review,
        oauth_callback,
        static_files,
    ):
        app.include_router(part.router, include_in_schema=False)
