"""Lets all the database engines of a process share their compiled statements.

A test, and each command that `user` runs, opens a store of its own. Compiling the same statements
for each of them took a quarter of their time.
"""

from unittest.mock import patch

from sqlalchemy.util import LRUCache

from perdure.store import engines


def shared():
    create, dialects, statements = engines._create, {}, LRUCache(4000)

    def create_sharing(url, **options):
        engine = create(url, **options)
        # The dialect is part of a statement's key. It is set up by its engine's first connection.
        dialect = dialects.get(engine.name)
        if dialect and getattr(dialect, "default_isolation_level", None):
            engine.dialect = dialect
        else:
            dialects[engine.name] = engine.dialect
        engine.update_execution_options(compiled_cache=statements)
        return engine

    return patch.object(engines, "_create", create_sharing)
