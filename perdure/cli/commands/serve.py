"""`serve`."""

from typing import Annotated

import typer

from perdure.cli.render.output import out, plain


def serve(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="For HTTP. With 0, any that is free.")
    ] = None,
    host: Annotated[str | None, typer.Option(help="The address to listen on.")] = None,
) -> None:
    """Answer HTTP and the chat channels in the foreground, until Ctrl-C or SIGTERM."""
    import asyncio

    from perdure import service
    from perdure.cli.render.progress import fetch_progress
    from perdure.config.settings import Settings
    from perdure.gateway import serving

    settings = Settings()
    listener = serving.listen(settings, host, port)
    if service.starts_by_itself(settings):
        with fetch_progress() as on_progress:
            asyncio.run(service.ensure(settings, on_progress))
    out.print(plain(f"Serving on {serving.url_of(listener)}"))
    out.print("For a token: perdure tokens create. For the web app: perdure open")
    asyncio.run(serving.serve(settings, listener))
