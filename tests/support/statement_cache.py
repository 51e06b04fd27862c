"""Lets all the SQLite engines of a process share their compiled statements.

A test, and each command that `user` runs, opens a store of its own. Compiling the same statements
for each of them took a quarter of their time.
"""

from contextlib import contextmanager
from unittest.mock import patch

from sqlalchemy.util import LRUCache

from perdure.store import engines


@contextmanager
def shared(folder):
    make_engine, statements = engines.sqlite, LRUCache(2000)
    first = make_engine(folder / "empty.db")
    first.connect().close()  # A dialect learns the database's version from its first connection.
    first.dispose()

    def make_sharing_engine(path):
        engine = make_engine(path)
        engine.dialect = first.dialect  # It is part of a statement's key in the cache.
        engine.update_execution_options(compiled_cache=statements)
        return engine

    with patch.object(engines, "sqlite", make_sharing_engine):
        yield
