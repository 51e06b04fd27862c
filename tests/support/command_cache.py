"""Typer builds every command anew for each call, which takes longer than most of them run."""

from functools import cache
from unittest.mock import patch

import typer.main

from perdure.cli.main import app

_build = typer.main.get_command


@cache
def command():
    return _build(app)


def built_once():
    return patch.object(
        typer.main, "get_command", lambda wanted: command() if wanted is app else _build(wanted)
    )
