"""Sign-ins to outside accounts. A connection belongs to one principal, and has a name.

`Connection.access_token()` gives a token. After a 401, pass `rejected=token` to get another.

Raise `SignInNeeded`, or let it pass, only where nothing has taken effect: whichever activity meets
it parks its run. So never catch it with a broad `except`. `TokenUnavailable` is a passing failure.

An integration adds a kind with `plugin.connection(NAME, ConnectionKind(...))`. A kind with a flow
of its own names a subclass of `Flow`, which keeps its state in `Connection.records`.
"""
