"""Sign-ins to outside accounts. A connection belongs to one principal, and has a name.

Using one (`connection.py`)::

    token = await Connection(settings, store, principal, "gmail").access_token()

After a 401, pass `rejected=token` to get another, and send once more. In a tool or a source,
`Connection.of(tool_env, name)` makes the same handle.

See `errors.py`. Raise `SignInNeeded`, or let it pass, only where nothing has taken
effect: whichever activity meets it parks its run, and the owner gets one link. So never catch it
with a broad `except`. `TokenUnavailable` is a passing failure, to treat like a refused connection.

Adding a kind (`kinds.py`), in a `register` function::

    plugin.connection("example", ConnectionKind("Example", OAuthSettings(...)))

`perdure connect example` then signs in with the authorization code flow of `oauth.py`. A kind with
a flow of its own names a subclass of `Flow` (`connection.py`) or of `OAuthFlow`, as in
`ConnectionKind("Example", flow="module:Class")`. A configured MCP server gets the kind `mcp`.
A package of the core that adds a kind is listed under `connection` in `registry/built_in.py`.

A flow keeps its state in `connection.records` (`records.py`): encrypted text by key, with `get`,
`compare_and_set` and a time to live, as the MCP SDK's `OAuthStore` needs. Tokens in a JSON record
are masked from the moment it is read or written. `locks.exclusively` lets one worker at a time
refresh. `sign_in.py` begins and finishes a sign-in of any kind, and removes a connection.

`placeholders.py` fills in `{connection.NAME}`. The waiting is in `effects/sign_in_waits.py`, and
the link is sent by `service/lapsed_connections.py`.
"""
